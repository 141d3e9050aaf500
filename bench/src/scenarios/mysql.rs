//! Our figures on MySQL or MariaDB, beside the statements that one would write by hand.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use onceward::{Fingerprint, Key, Store};
use onceward_bench::environment::{Environment, PAYLOAD};
use onceward_bench::measure::{alternate, load, per_second};
use onceward_mysql::MySql;
use sqlx::mysql::MySqlPoolOptions;
use sqlx::{AssertSqlSafe, MySqlConnection, MySqlPool, query, query_as, query_scalar, raw_sql};

use super::drain;
use super::requests::{CALLERS, round};
use super::shapes::REMOTE_CALLERS;
use crate::plan::Plan;
use crate::service;

/// What `MySql::connect` sets.
pub const LINGER: Duration = Duration::from_millis(5);
/// More than the callers, so that none waits for a connection that is on its way back to the pool.
const CONNECTIONS: u32 = 20;
const DATABASE: &str = "onceward_bench";
const TABLES: &str = "
    CREATE TABLE orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE request_keys (
        tenant VARBINARY(64), request_key VARBINARY(255), fingerprint VARBINARY(64) NOT NULL, status SMALLINT,
        response MEDIUMBLOB, created_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
        PRIMARY KEY (tenant, request_key), INDEX (created_at));
    CREATE TABLE outbox (
        id BIGINT AUTO_INCREMENT PRIMARY KEY, queue VARBINARY(64) NOT NULL, message_id BINARY(16) NOT NULL,
        payload MEDIUMBLOB NOT NULL, attempts INT NOT NULL DEFAULT 0,
        visible_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6), INDEX (queue, visible_at))";
const CLAIM: &str =
    "INSERT IGNORE INTO request_keys (tenant, request_key, fingerprint) VALUES ('bench', ?, ?)";
const ENQUEUE: &str = "INSERT INTO outbox (queue, message_id, payload) VALUES ('bench', ?, ?)";
const RESPOND: &str =
    "UPDATE request_keys SET status = 201, response = ? WHERE tenant = 'bench' AND request_key = ?";
const TAKE: &str = "SELECT id, payload FROM outbox WHERE queue = 'bench' AND visible_at <= NOW(6)
                    ORDER BY visible_at LIMIT 1 FOR UPDATE SKIP LOCKED";

/// A pool on a fresh database.
async fn fresh(environment: &Environment) -> Result<MySqlPool> {
    let options = MySql::connect_options(environment.mysql_url()?).await?;
    let server = MySqlPool::connect_with(options.clone()).await?;
    let durable =
        "SELECT @@innodb_flush_log_at_trx_commit = 1 AND (NOT @@log_bin OR @@sync_binlog = 1)";
    ensure!(
        query_scalar::<_, bool>(durable).fetch_one(&server).await?,
        "this server's commits are not durable"
    );
    let create = format!(
        "DROP DATABASE IF EXISTS {DATABASE}; CREATE DATABASE {DATABASE}; USE {DATABASE}; {TABLES}"
    );
    raw_sql(AssertSqlSafe(create)).execute(&server).await?;
    server.close().await;
    let pool = MySqlPoolOptions::new().min_connections(CONNECTIONS).max_connections(CONNECTIONS);
    Ok(pool.connect_with(options.database(DATABASE)).await?)
}

async fn store(pool: &MySqlPool, linger: Duration) -> Result<Store<MySql>> {
    let store = Store::new(MySql::new(pool.clone()).with_linger(linger));
    store.migrate().await?;
    Ok(store)
}

/// Checks that the work was really done.
async fn close(pool: MySqlPool, table: &str, expected: u64) -> Result<()> {
    let found: i64 = query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}")))
        .fetch_one(&pool)
        .await?;
    ensure!(
        found.unsigned_abs() == expected,
        "expected {expected} rows in {table}, and found {found}"
    );
    pool.close().await;
    Ok(())
}

async fn insert_order(connection: &mut MySqlConnection) -> Result<()> {
    query("INSERT INTO orders (body) VALUES (?)").bind(&PAYLOAD[..]).execute(connection).await?;
    Ok(())
}

async fn enqueue(connection: &mut MySqlConnection) -> Result<()> {
    query(ENQUEUE)
        .bind(&uuid::Uuid::new_v4().as_bytes()[..])
        .bind(&PAYLOAD[..])
        .execute(connection)
        .await?;
    Ok(())
}

async fn our_request(store: Store<MySql>) -> Result<()> {
    service::request(&store, Key::random(), insert_order).await
}

async fn textbook_request(pool: MySqlPool) -> Result<()> {
    let (key, mut transaction) = (Key::random(), pool.begin().await?);
    let claim = query(CLAIM).bind(key.as_str()).bind(Fingerprint::of(PAYLOAD).as_bytes());
    ensure!(claim.execute(&mut *transaction).await?.rows_affected() == 1, "a new key was taken");
    insert_order(&mut transaction).await?;
    enqueue(&mut transaction).await?;
    query(RESPOND).bind(&PAYLOAD[..]).bind(key.as_str()).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub async fn request(plan: &Plan, linger: Duration) -> Result<(f64, f64)> {
    compare(&plan.environment, plan.rounds, CALLERS, linger).await
}

pub async fn remote(plan: &Plan) -> Result<(f64, f64)> {
    compare(&plan.environment.remote_mysql()?, plan.rounds, REMOTE_CALLERS, LINGER).await
}

async fn compare(
    environment: &Environment,
    rounds: usize,
    callers: usize,
    linger: Duration,
) -> Result<(f64, f64)> {
    let ours = async || {
        let pool = fresh(environment).await?;
        let store = store(&pool, linger).await?;
        let done = load(callers, round(environment), move || our_request(store.clone())).await?;
        close(pool, "onceward_messages", done.count).await.map(|()| done.per_second)
    };
    let textbook = async || {
        let pool = fresh(environment).await?;
        let shared = pool.clone();
        let done =
            load(callers, round(environment), move || textbook_request(shared.clone())).await?;
        close(pool, "outbox", done.count).await.map(|()| done.per_second)
    };
    alternate(rounds, ours, textbook).await
}

pub async fn drain(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let ours = async || {
        let (pool, count) = (fresh(environment).await?, drain::backlog(environment) / 2);
        let store = store(&pool, LINGER).await?;
        drain::fill(&store, count, |_| service::message()).await?;
        let rate = drain::drain_rate(&store, service::QUEUE.into(), count).await?;
        close(pool, "onceward_messages", 0).await.map(|()| rate)
    };
    let one_at_a_time = async || {
        let (pool, count) = (fresh(environment).await?, drain::backlog(environment) / 50);
        let mut connection = pool.acquire().await?;
        raw_sql("BEGIN").execute(&mut *connection).await?;
        for _ in 0..count {
            enqueue(&mut connection).await?;
        }
        raw_sql("COMMIT").execute(&mut *connection).await?;
        let started = Instant::now();
        for _ in 0..count {
            let mut transaction = sqlx::Connection::begin(&mut *connection).await?;
            let (id, _): (i64, Vec<u8>) = query_as(TAKE).fetch_one(&mut *transaction).await?;
            query("DELETE FROM outbox WHERE id = ?").bind(id).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        let rate = per_second(count, started.elapsed());
        drop(connection);
        close(pool, "outbox", 0).await.map(|()| rate)
    };
    alternate(*rounds, ours, one_at_a_time).await
}

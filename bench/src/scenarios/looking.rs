//! How long an operator waits for an answer when the tables hold 10,000,000 rows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use onceward::admin::Admin;
use onceward::{
    Backend, Delivery, DeliveryError, Failure, Fingerprint, Key, Message, Queue, Request, Store,
    Subject, Tenant, Worker,
};
use onceward_bench::environment::payload;
use onceward_bench::measure::{percentile, until};
use onceward_dashboard::{Dashboard, User};
use onceward_sqlite::Sqlite;
use sqlx::AssertSqlSafe;
use tower::ServiceExt;

use super::drain::{fill, while_running};
use crate::plan::Plan;

const ALLOWED_MS: f64 = 200.0;
const TENANTS: u64 = 1000;
const DAY: Duration = Duration::from_secs(24 * 3600);
const PAGES: [&str; 10] = [
    "queues",
    "queue&name=payments",
    "dead",
    "operations",
    "operations&status=processing",
    "timeline&tenant=tenant-3&key=order-0000000003",
    "search&q=order-0000000003",
    "search&q=nothing-has-this",
    "acts",
    "doctor",
];

/// What differs between the two databases' SQL.
struct Dialect {
    prefix: String,
    /// An id in the same scope as `{column}`, made of the number `n`.
    new_id: &'static str,
    second: &'static str,
}

impl Dialect {
    /// Each table, with which of its rows to copy, how often, and the columns that differ in copy `n`.
    fn copies(&self, times: u64) -> [Copies; 4] {
        let id = |column: &str| self.new_id.replace("{column}", column);
        let numbered = |column: &str| format!("{column} || '-' || n");
        let mixed = |column: &str| format!("{column} / 2 + n * 1234567890123");
        let earlier = format!("stored_at - n * {}", self.second);
        let of_messages = ["message_id", "operation_key"].map(|column| (column, numbered(column)));
        let of_attempts = ["key_hash", "message_hash"].map(|column| (column, mixed(column)));
        [
            (
                "messages",
                "message_id <> 'head'",
                times,
                [&of_messages[..], &[("decides", id("decides"))]].concat(),
            ),
            ("operations", "true", times, vec![("id", id("id")), ("key", numbered("key"))]),
            ("history", "message_hash IS NULL", 1000, vec![("stored_at", earlier.clone())]),
            (
                "history",
                "message_hash IS NOT NULL",
                times,
                [&of_attempts[..], &[("stored_at", earlier)]].concat(),
            ),
        ]
    }

    fn insert(&self, (table, filter, times, changed): &Copies, columns: &[String]) -> String {
        let columns =
            Vec::from_iter(columns.iter().map(String::as_str).filter(|it| *it != "row_id"));
        let value = |column: &&str| {
            changed.iter().find(|it| it.0 == *column).map_or(column.to_string(), |it| it.1.clone())
        };
        let (values, prefix) = (Vec::from_iter(columns.iter().map(value)).join(", "), &self.prefix);
        format!(
            "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {times}),
                  seeds AS MATERIALIZED (SELECT * FROM {prefix}{table} WHERE {filter})
             INSERT INTO {prefix}{table} ({}) SELECT {values} FROM copies CROSS JOIN seeds",
            columns.join(", ")
        )
    }
}

type Copies = (&'static str, &'static str, u64, Vec<(&'static str, String)>);

pub async fn on_postgres(plan: &Plan) -> Result<(f64, f64)> {
    let schema = plan.environment.create_schema("looking").await?;
    let store = schema.store().await?;
    seed(&store).await?;
    let dialect = Dialect {
        prefix: format!("{}.", schema.name),
        new_id: "substr({column}, 1, 8) || decode(lpad(to_hex(n), 48, '0'), 'hex')",
        second: "interval '1 second'",
    };
    let copy = async |all: &[Copies]| {
        for copies in all {
            let columns = "SELECT column_name::text FROM information_schema.columns WHERE table_schema = $1 AND table_name = $2";
            let columns: Vec<String> = sqlx::query_scalar(columns)
                .bind(&schema.name)
                .bind(copies.0)
                .fetch_all(&schema.pool)
                .await?;
            schema.run(&dialect.insert(copies, &columns)).await?;
            schema.run(&format!("VACUUM ANALYZE {{schema}}.{}", copies.0)).await?;
        }
        anyhow::Ok(())
    };
    let all = dialect.copies(plan.environment.sized(3000, 100));
    tokio::try_join!(copy(&all[..1]), copy(&all[1..]))?;
    let mut rows = 0;
    for table in ["messages", "operations", "history"] {
        rows += schema.count(table).await?;
    }
    let slowest = look(plan, store.admin(), rows).await?;
    schema.clear().await.map(|()| (slowest, ALLOWED_MS))
}

pub async fn on_sqlite(plan: &Plan) -> Result<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    let store = Store::new(Sqlite::open(folder.path().join("bench.db")).await?);
    store.migrate().await?;
    seed(&store).await?;
    let dialect = Dialect {
        prefix: "onceward_".into(),
        new_id: "iif({column} IS NULL, NULL, unhex(hex(substr({column}, 1, 8)) || printf('%048x', n)))",
        second: "1000000",
    };
    // Only the connection that fills the tables gets the large cache, and it is closed afterwards.
    let (mut connection, mut rows) = (store.backend().pool().acquire().await?.detach(), 0);
    sqlx::raw_sql("PRAGMA cache_size = -4000000").execute(&mut connection).await?;
    for copies in dialect.copies(plan.environment.sized(3000, 100)) {
        let columns = sqlx::query_scalar("SELECT name FROM pragma_table_info('onceward_' || ?)")
            .bind(copies.0);
        let insert = dialect.insert(&copies, &columns.fetch_all(&mut connection).await?);
        rows += sqlx::query(AssertSqlSafe(insert)).execute(&mut connection).await?.rows_affected();
    }
    sqlx::Connection::close(connection).await?;
    Ok((look(plan, store.admin(), rows).await?, ALLOWED_MS))
}

fn subject(number: u64) -> Result<(Tenant, Key)> {
    Ok((Tenant::new(format!("tenant-{number}"))?, Key::new(format!("order-{number:010}"))?))
}

/// Stores, through the API, the rows that are then copied: 1,000 payments of as many tenants, each with
/// one attempt, and 635 other messages that are due, scheduled or blocked.
async fn seed<B: Backend>(store: &Store<B>) -> Result<()> {
    for number in 0..TENANTS {
        let (tenant, key) = subject(number)?;
        let message = Message::new("payments", payload())?.with_id(number.to_string())?;
        let _ = store.accept(&Request::new(tenant, key, Fingerprint::of("")), message).await?;
    }
    let handler = async |delivery: Delivery| match delivery.provider_key().parse::<u64>()? {
        number if number % 10 < 3 => Ok(()),
        number if number % 30 == 3 => Err(DeliveryError::give_up(Failure::rejected("declined"))),
        _ => Err(DeliveryError::retry_after(Failure::unknown("timeout"), DAY)),
    };
    let worker = Worker::builder(store.clone()).poll_interval(Duration::from_millis(100));
    let (worker, admin) =
        (worker.handle(Queue::new("payments").history(DAY), handler).build()?, store.admin());
    let attempts = async || {
        Ok::<u64, anyhow::Error>(
            admin.samples("payments").await?.iter().map(|it| it.delivered + it.failed).sum(),
        )
    };
    while_running(worker, async |_| until(async || Ok(attempts().await? == TENANTS)).await).await?;
    admin.set_limit("payments", onceward::Limit::queue().concurrency(10)).await?;

    fill(store, 300, |_| Ok(Message::new("emails", payload())?)).await?;
    fill(store, 150, |_| Ok(Message::new("reports", payload())?.with_delay(DAY))).await?;
    let ordered = |n| {
        Message::new("ledger", payload())?.with_ordering_key("k")?.with_id(if n == 0 {
            "head"
        } else {
            "next"
        })
    };
    fill(store, 185, |n| Ok(ordered(n)?)).await
}

/// Prints the median time of each read, and returns the longest.
async fn look(plan: &Plan, admin: Admin, rows: u64) -> Result<f64> {
    ensure!(rows >= plan.environment.sized(10_000_000, 300_000), "there are only {rows} rows");
    eprintln!("  {rows} rows");
    let (tenant, key) = subject(3)?;
    let payment = Subject::Operation(tenant, key);
    let user = User::new("bench").may_act().may_see_payloads();
    let dashboard = Dashboard::new(admin.clone(), move |_| std::future::ready(Some(user.clone())));
    let read = async |name: &str| {
        match name {
            "status" => ensure!(admin.quick_overview().await?.queues.len() == 4),
            "doctor" => ensure!(!admin.diagnose().await?.is_empty()),
            "timeline" => {
                ensure!(admin.timeline(&payment).await?.is_some_and(|it| it.events.len() == 4))
            }
            page => {
                let request = axum::http::Request::get(format!("http://localhost/{page}"));
                let reply = dashboard.clone().oneshot(request.body(String::new())?).await?;
                ensure!(reply.status() == 200, "{page} gave {}", reply.status());
            }
        }
        Ok(())
    };
    let mut slowest = 0f64;
    let pages = PAGES.map(|page| format!("?page={page}"));
    for name in ["status", "doctor", "timeline"].into_iter().chain(pages.iter().map(String::as_str))
    {
        let mut times = Vec::new();
        for _ in 0..plan.rounds {
            let started = Instant::now();
            read(name).await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        let (first, median) = (times[0], percentile(times, 0.5));
        eprintln!("  {median:6.1} ms, and {first:6.1} ms the first time: {name}");
        slowest = slowest.max(median);
    }
    Ok(slowest)
}

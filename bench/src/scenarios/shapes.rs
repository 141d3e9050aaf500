//! One business transaction, with each kind of protection and on each driver, and what it costs.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use onceward::{Key, Store};
use onceward_bench::environment::{Environment, PAYLOAD, Schema};
use onceward_bench::measure::{alternate, load};
use onceward_postgres::Postgres;

use super::requests::{CALLERS, round};
use crate::baselines::hand_written::HandWritten;
use crate::plan::Plan;
use crate::report::Cost;
use crate::service::{self, PostgresService};

/// So few that the link sets the pace, and not the cores.
pub const REMOTE_CALLERS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub enum Driver {
    Sqlx,
    TokioPostgres,
}

#[derive(Clone, Copy, Debug)]
enum Protection {
    Bare,
    Textbook,
    Onceward,
}

type Call = Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<()>> + Send>> + Send + Sync>;

fn call<F: Future<Output = Result<()>> + Send + 'static>(
    call: impl Fn() -> F + Send + Sync + 'static,
) -> Call {
    Arc::new(move || Box::pin(call()))
}

/// A fresh schema, and a call that makes one request in it.
struct Shape {
    schema: Schema,
    protection: Protection,
    call: Call,
}

impl Shape {
    async fn new(
        environment: &Environment,
        driver: Driver,
        protection: Protection,
    ) -> Result<Self> {
        let (schema, call) = match protection {
            Protection::Onceward => ours(environment, driver).await?,
            _ => by_hand(environment, driver, protection).await?,
        };
        Ok(Self { schema, protection, call })
    }

    /// Checks that each of `count` calls left its rows.
    async fn clear(self, count: u64) -> Result<()> {
        let tables: &[&str] = match self.protection {
            Protection::Bare => &["orders"],
            Protection::Textbook => &["keys WHERE status = 201", "orders", "outbox"],
            Protection::Onceward => &["operations WHERE state = 2", "orders", "messages"],
        };
        for rows in tables {
            self.schema.expect(rows, count).await?;
        }
        self.schema.clear().await
    }

    async fn number(&self, sql: &str) -> Result<f64> {
        let sql = self.schema.sql(&format!("SELECT ({sql})::float8"));
        Ok(sqlx::query_scalar(sql).fetch_one(&self.schema.pool).await?)
    }
}

async fn ours(environment: &Environment, driver: Driver) -> Result<(Schema, Call)> {
    let schema = environment.create_schema("ours").await?;
    let service = PostgresService::new(&schema).await?;
    let call = match driver {
        Driver::Sqlx => call(move || service.clone().request(Key::random())),
        Driver::TokioPostgres => {
            let (pool, config) = environment.deadpool().await?;
            let backend = Postgres::tokio_postgres(pool, config, tokio_postgres::NoTls);
            let (store, order) =
                (Store::new(backend.with_schema(&schema.name)?), schema.insert_order());
            call(move || {
                let (store, order) = (store.clone(), order.clone());
                async move {
                    service::request(&store, Key::random(), async move |client| {
                        service::run(&*client, &order, &[&&PAYLOAD[..]]).await.map(drop)
                    })
                    .await
                }
            })
        }
    };
    Ok((schema, call))
}

async fn by_hand(
    environment: &Environment,
    driver: Driver,
    protection: Protection,
) -> Result<(Schema, Call)> {
    let sql = HandWritten::new(environment).await?;
    let schema = sql.schema.clone();
    let call = match (driver, protection) {
        (Driver::Sqlx, Protection::Bare) => call(move || sql.clone().bare()),
        (Driver::Sqlx, _) => call(move || sql.clone().request(Key::random())),
        (Driver::TokioPostgres, protection) => {
            let (pool, _) = environment.deadpool().await?;
            match protection {
                Protection::Bare => call(move || sql.clone().bare_on(pool.clone())),
                _ => call(move || sql.clone().request_on(pool.clone(), Key::random())),
            }
        }
    };
    Ok((schema, call))
}

async fn rate(
    environment: &Environment,
    callers: usize,
    driver: Driver,
    protection: Protection,
) -> Result<f64> {
    let shape = Shape::new(environment, driver, protection).await?;
    let call = shape.call.clone();
    let done = load(callers, round(environment), move || call()).await?;
    shape.clear(done.count).await.map(|()| done.per_second)
}

pub async fn on_loopback(
    Plan { environment, rounds, .. }: &Plan,
    driver: Driver,
) -> Result<(f64, f64)> {
    let rate = async |protection| rate(environment, CALLERS, driver, protection).await;
    alternate(
        *rounds,
        async || rate(Protection::Onceward).await,
        async || rate(Protection::Textbook).await,
    )
    .await
}

pub async fn remote(plan: &Plan, driver: Driver) -> Result<(f64, f64)> {
    let (environment, _) = plan.environment.remote()?;
    let rate = async |protection| rate(&environment, REMOTE_CALLERS, driver, protection).await;
    alternate(
        plan.rounds,
        async || rate(Protection::Onceward).await,
        async || rate(Protection::Bare).await,
    )
    .await
}

/// Counts what one request costs in each shape, through the relay.
pub async fn costs(plan: &Plan) -> Result<Vec<Cost>> {
    const LOG: &str = "pg_current_wal_insert_lsn() - '0/0'";
    const STORED: &str = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class \
                          WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r'";
    let (environment, relay) = plan.environment.remote()?;
    let mut costs = Vec::new();
    for driver in [Driver::TokioPostgres, Driver::Sqlx] {
        for protection in [Protection::Bare, Protection::Textbook, Protection::Onceward] {
            let shape = Shape::new(&environment, driver, protection).await?;
            let run = async |duration| {
                let call = shape.call.clone();
                anyhow::Ok(load(CALLERS, duration, move || call()).await?.count)
            };
            let keys = format!("{STORED} AND relname IN ('keys', 'operations')");
            let sizes = async || {
                anyhow::Ok([
                    shape.number(LOG).await?,
                    shape.number(STORED).await?,
                    shape.number(&keys).await?,
                ])
            };
            // Statements are prepared, and the tables' first pages written, before the count begins.
            let warm_up = run(round(&environment) / 4).await?;
            let (before, first_trip) = (sizes().await?, relay.round_trips());
            let count = run(round(&environment)).await?;
            let (round_trips, after) = (relay.round_trips() - first_trip, sizes().await?);
            let each = |index: usize| (after[index] - before[index]) / count as f64;
            costs.push(Cost {
                shape: format!("{protection:?} on {driver:?}"),
                round_trips: round_trips as f64 / count as f64,
                log_bytes: each(0),
                stored_bytes: each(1),
                key_bytes: each(2),
            });
            shape.clear(warm_up + count).await?;
        }
    }
    Ok(costs)
}

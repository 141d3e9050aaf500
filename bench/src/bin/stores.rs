//! What one worker costs with one idle store and with a thousand, and how soon it starts a message.
//! Its connections pass through the relay, which counts round trips.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use onceward::{CancellationToken, Delivery, Message, Store, Stores, Worker, WorkerBuilder};
use onceward_bench::environment::{Environment, payload};
use onceward_bench::measure::{per_second, percentile};
use onceward_postgres::Postgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, PgPool};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};

const QUEUE: &str = "bench";
const SESSIONS: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1";
const BUSY_MS: &str = "SELECT active_time FROM pg_stat_database WHERE datname = current_database()";

/// Measures one worker on many stores.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    environment: Environment,
}

fn stores(pool: &PgPool, count: usize) -> Result<Stores<Postgres>> {
    let stores = Stores::new(async |_| Ok(None));
    for name in (0..count).map(|number| format!("onceward_bench_store_{number}")) {
        stores.insert(&name, Store::new(Postgres::new(pool.clone()).with_schema(&name)?))?;
    }
    Ok(stores)
}

async fn measure(
    environment: &Environment,
    (label, count): (&str, usize),
    worker: impl FnOnce(Stores<Postgres>) -> Option<WorkerBuilder<Postgres>>,
) -> Result<()> {
    let (own, (remote, relay)) = (environment.pool().await?, environment.remote()?);
    let options = remote.url().parse::<PgConnectOptions>()?.application_name(label);
    let pool = PgPoolOptions::new().max_connections(16).connect_lazy_with(options);
    let (producers, (sender, mut starts)) = (stores(&own, count)?, unbounded_channel());
    let handler =
        move |_: Delivery| std::future::ready(sender.send(Instant::now()).map_err(Into::into));
    let worker =
        worker(stores(&pool, count)?).context("no store")?.handle(QUEUE, handler).build()?;
    let stop = CancellationToken::new();
    let running = tokio::spawn(worker.run(stop.clone().cancelled_owned()));
    let mut next_start =
        async || timeout(Duration::from_secs(60), starts.recv()).await?.context("the worker ended");

    sleep(Duration::from_secs(5)).await;
    let busy = async || sqlx::query_scalar::<_, f64>(BUSY_MS).fetch_one(&own).await;
    let (before, busy_before, idle) =
        (relay.round_trips(), busy().await?, Duration::from_secs(environment.sized(60, 10)));
    sleep(idle).await;
    let trips = per_second(relay.round_trips() - before, idle);
    let busy = (busy().await? - busy_before) / idle.as_secs_f64();
    let sessions: i64 = sqlx::query_scalar(SESSIONS).bind(label).fetch_one(&own).await?;
    println!(
        "{label}: idle, {sessions} connections, {trips:.1} round trips and {busy:.0} ms of server time a second"
    );

    let names = producers.names();
    for (announced, how) in [(true, "announced"), (false, "by SQL")] {
        let mut waits = Vec::new();
        for sample in 0..environment.sized(30, 10) {
            // Steps that share no factor with the poll, so that the samples fall all over it.
            sleep(Duration::from_millis(137 * (sample as u64 % 7))).await;
            let (name, sent) =
                (&names[(sample * 331 + usize::from(announced)) % count], Instant::now());
            match producers.get(name).filter(|_| announced) {
                Some(store) => store.enqueue([Message::new(QUEUE, payload())?]).await?,
                None => {
                    let enqueue = format!("SELECT {name}.enqueue('{QUEUE}', '')");
                    sqlx::raw_sql(AssertSqlSafe(enqueue)).execute(&own).await?;
                }
            }
            waits.push((next_start().await? - sent).as_secs_f64() * 1000.0);
        }
        let longest = waits.iter().copied().fold(0.0, f64::max);
        println!(
            "{label}: a message {how} starts after {:.0} ms, and at most {longest:.0}",
            percentile(waits, 0.5)
        );
    }

    stop.cancel();
    running.await??;
    pool.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { environment } = Arguments::parse();
    environment.check().await?;
    let (pool, count) = (environment.pool().await?, environment.sized(1000, 200));
    let (all, started) = (stores(&pool, count)?, Instant::now());
    let failed = all.admin().migrate(|_| {}).await;
    ensure!(failed.is_empty(), "{failed:?}");
    println!("{count} stores were migrated in {:.0} s", started.elapsed().as_secs_f64());
    sqlx::raw_sql("CHECKPOINT").execute(&pool).await?;

    let alone =
        |stores: Stores<Postgres>| Some(Worker::builder(stores.get(stores.names().first()?)?));
    measure(&environment, ("one store", 1), alone).await?;
    measure(&environment, ("all stores", count), |stores| Some(Worker::across(stores))).await?;
    for name in all.names() {
        sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {name} CASCADE"))).execute(&pool).await?;
    }
    Ok(())
}

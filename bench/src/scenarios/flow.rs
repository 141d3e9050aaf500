//! How soon a fair queue starts another tenant's message, and how much of a rate four processes use.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use onceward::{Delivery, DeliveryError, Limit, Queue, Rate, Store, Tenant, Worker};
use onceward_bench::environment::{Environment, Schema};
use onceward_bench::measure::{alternate, percentile, until};
use onceward_postgres::Postgres;

use super::drain::{fill, while_running};
use super::latency;
use crate::plan::Plan;
use crate::progress::{Progress, median_latency};
use crate::service::{QUEUE, message};

/// How long each handler takes.
const HANDLER: Duration = Duration::from_millis(10);
const PROCESSES: usize = 4;
const RATE: Rate = Rate::per_second(200);

async fn work() -> Result<(), DeliveryError> {
    tokio::time::sleep(HANDLER).await;
    Ok(())
}

/// The median time from another tenant's commit to its handler, while one tenant's backlog drains.
async fn behind_a_backlog(schema: &Schema, environment: &Environment) -> Result<f64> {
    let (progress, other) = (Arc::<Progress>::default(), Tenant::new("other")?);
    let handler = {
        let (progress, other) = (progress.clone(), other.clone());
        move |delivery: Delivery| {
            if delivery.tenant() == Some(&other) {
                progress.handled();
            }
            work()
        }
    };
    let producer = Schema { pool: environment.pool().await?, ..schema.clone() }.store().await?;
    let send = async || latency::commit(&producer, message()?.with_tenant(&other)).await;
    let worker = Worker::builder(schema.store().await?).handle(Queue::new(QUEUE).fair(), handler);
    while_running(worker.build()?, async |_| median_latency(environment, &progress, send).await)
        .await
}

/// The baseline is the most that is allowed: twice the idle latency, and one handler's time.
pub async fn fair_latency(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let (schema, backlog) =
        (environment.create_schema("backlog").await?, environment.sized(1_000_000, 100_000));
    let (store, tenant) = (schema.store().await?, Tenant::new("batch")?);
    let ours = async || {
        let missing = backlog - schema.count("messages").await?.min(backlog);
        fill(&store, missing, |_| Ok(message()?.with_tenant(&tenant))).await?;
        schema.run("VACUUM ANALYZE {schema}.messages").await?;
        behind_a_backlog(&schema, environment).await
    };
    let allowed =
        async || Ok(2.0 * latency::ours(environment).await? + HANDLER.as_secs_f64() * 1e3);
    let figures = alternate(*rounds, ours, allowed).await?;
    schema.clear().await.map(|()| figures)
}

/// The life of one of the processes of [`rate_limit`]. It prints the time at which each handler starts.
pub async fn limited_worker(environment: &Environment, schema: &str) -> Result<()> {
    let store = Store::new(Postgres::new(environment.pool().await?).with_schema(schema)?);
    let handler = async |_: Delivery| {
        println!("{}", UNIX_EPOCH.elapsed()?.as_secs_f64());
        work().await
    };
    let queue = Queue::new(QUEUE).limit(Limit::queue().rate(RATE));
    Ok(Worker::builder(store).handle(queue, handler).build()?.run(tokio::signal::ctrl_c()).await?)
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns when each handler started, in seconds and in order.
async fn starts_under_the_rate(environment: &Environment) -> Result<Vec<f64>> {
    let (schema, count) = (environment.create_schema("ours").await?, environment.sized(2000, 1000));
    fill(&schema.store().await?, count, |_| message()).await?;
    let (mut processes, mut readers) = (Vec::new(), Vec::new());
    for _ in 0..PROCESSES {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["--limited-worker", &schema.name])
            .env("ONCEWARD_TEST_POSTGRES_URL", environment.url())
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        readers
            .push(tokio::task::spawn_blocking(|| lines.map(|line| Ok(line?.parse()?)).collect()));
        processes.push(Process(child));
    }
    until(async || Ok(schema.count("messages").await? == 0)).await?;
    drop(processes);
    let mut starts = Vec::new();
    for reader in readers {
        let own: Result<Vec<f64>> = reader.await?;
        ensure!(own.as_ref().is_ok_and(|own| !own.is_empty()), "a process started nothing");
        starts.extend(own?);
    }
    ensure!(starts.len() as u64 == count, "{} deliveries of {count} messages", starts.len());
    starts.sort_by(f64::total_cmp);
    schema.clear().await.map(|()| starts)
}

/// The rate that was used, and the limit. It fails if any window held more than the limit allows.
pub async fn rate_limit(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let (limit, mut rates) = (f64::from(RATE.count()), Vec::new());
    for round in 1..=*rounds {
        let starts = starts_under_the_rate(environment).await?;
        // How far each start is ahead of the rate. A window's excess is the rise of that, plus one.
        let (mut lowest, mut excess) = (f64::MAX, 0f64);
        for (count, start) in starts.iter().enumerate() {
            let ahead = count as f64 - (start - starts[0]) * limit;
            lowest = lowest.min(ahead);
            excess = excess.max(ahead - lowest + 1.0);
        }
        ensure!(excess <= f64::from(RATE.burst()), "a window held {excess:.0} more than the rate");
        // The first second is left out, since its burst would flatter the result.
        let steady = &starts[RATE.count() as usize..];
        let rate = (steady.len() - 1) as f64 / (steady[steady.len() - 1] - steady[0]);
        eprintln!(
            "  round {round} of {rounds}: {rate:.2}, with a burst of {excess:.0} of {}",
            RATE.burst()
        );
        rates.push(rate);
    }
    Ok((percentile(rates, 0.5), limit))
}

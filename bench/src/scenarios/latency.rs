//! The time from sending COMMIT until a handler starts, in a worker that shares nothing with the
//! producer.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use onceward::{Message, Store};
use onceward_bench::environment::{Environment, Schema};
use onceward_bench::measure::alternate;
use onceward_postgres::Postgres;

use super::drain::with_worker;
use crate::baselines::graphile;
use crate::plan::Plan;
use crate::progress::{Progress, median_latency};
use crate::service::{QUEUE, message};

/// Commits `message` in a transaction of the caller's, and returns when the commit began.
pub async fn commit(producer: &Store<Postgres>, message: Message) -> Result<Instant> {
    let mut transaction = producer.backend().pool().begin().await?;
    producer.on(&mut transaction).enqueue([message]).await?;
    let committing = Instant::now();
    transaction.commit().await?;
    producer.wake();
    Ok(committing)
}

pub async fn ours(environment: &Environment) -> Result<f64> {
    let (schema, progress) = (environment.create_schema("ours").await?, Arc::<Progress>::default());
    let producer = Schema { pool: environment.pool().await?, ..schema.clone() }.store().await?;
    let send = async || commit(&producer, message()?).await;
    let median = with_worker(&schema.store().await?, QUEUE.into(), &progress, async |_| {
        median_latency(environment, &progress, send).await
    })
    .await?;
    schema.expect("messages", 0).await?;
    schema.clear().await.map(|()| median)
}

pub async fn latency(Plan { environment, rounds, tuning }: &Plan) -> Result<(f64, f64)> {
    alternate(
        *rounds,
        async || ours(environment).await,
        async || graphile::latency(environment, *tuning).await,
    )
    .await
}

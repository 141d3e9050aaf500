//! Our figures on SQLite, each beside the rate of bare one-row transactions on the same file.

use anyhow::{Result, ensure};
use onceward::{Key, Store};
use onceward_bench::environment::{Environment, PAYLOAD};
use onceward_bench::measure::{alternate, load};
use onceward_sqlite::Sqlite;
use sqlx::SqliteConnection;

use super::drain;
use super::requests::{ACCEPT_CALLERS, CALLERS, cycle, round};
use crate::plan::Plan;
use crate::service;

#[derive(Clone, Copy)]
pub enum Work {
    Request,
    Accept,
    Replay,
    Drain,
    Bare,
}

pub async fn compare(Plan { environment, rounds, .. }: &Plan, work: Work) -> Result<(f64, f64)> {
    alternate(
        *rounds,
        async || measure(environment, work).await,
        async || measure(environment, Work::Bare).await,
    )
    .await
}

async fn insert_order(connection: &mut SqliteConnection) -> Result<()> {
    sqlx::query("INSERT INTO orders (body) VALUES ($1)")
        .bind(&PAYLOAD[..])
        .execute(connection)
        .await?;
    Ok(())
}

async fn request(store: Store<Sqlite>, key: Key) -> Result<()> {
    service::request(&store, key, insert_order).await
}

async fn bare(store: Store<Sqlite>) -> Result<()> {
    let mut transaction = store.backend().pool().begin_with("BEGIN IMMEDIATE").await?;
    insert_order(&mut transaction).await?;
    Ok(transaction.commit().await?)
}

async fn measure(environment: &Environment, work: Work) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let store = Store::new(Sqlite::open(folder.path().join("bench.db")).await?);
    store.migrate().await?;
    let (pool, admin, time) =
        (store.backend().pool().clone(), store.admin(), round(environment) / 2);
    sqlx::query("CREATE TABLE orders (id INTEGER PRIMARY KEY, body BLOB NOT NULL)")
        .execute(&pool)
        .await?;
    let counted = |done: onceward_bench::measure::LoadResult| (done.per_second, done.count);
    let (rate, messages) = match work {
        Work::Request => {
            counted(load(CALLERS, time, move || request(store.clone(), Key::random())).await?)
        }
        Work::Accept => {
            counted(load(ACCEPT_CALLERS, time, move || service::accept(store.clone())).await?)
        }
        // There is one caller, since more would only sleep in SQLite's busy handler.
        Work::Bare => (load(1, time, move || bare(store.clone())).await?.per_second, 0),
        Work::Replay => {
            let keys: Vec<_> = (0..200).map(|_| Key::random()).collect();
            for key in &keys {
                request(store.clone(), key.clone()).await?;
            }
            let key = cycle(&keys);
            (
                load(CALLERS, time, move || service::replay(store.clone(), key()))
                    .await?
                    .per_second,
                keys.len() as u64,
            )
        }
        Work::Drain => {
            let count = drain::backlog(environment) / 2;
            drain::fill(&store, count, |_| service::message()).await?;
            (drain::drain_rate(&store, service::QUEUE.into(), count).await?, 0)
        }
    };
    let stored: u64 =
        admin.overview().await?.queues.iter().map(|queue| queue.due + queue.leased).sum();
    ensure!(stored == messages, "expected {messages} messages, and found {stored}");
    pool.close().await;
    Ok(rate)
}

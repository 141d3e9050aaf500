//! Connections that pass from one operation to the next.

use std::time::Duration;

use anyhow::{Result, ensure};
use onceward::{Begin, Error, Replay, Response, Store};
use onceward_conformance::Harness;
use onceward_mysql::MySql;
use sqlx::Connection;
use tokio::time::{Instant, sleep};

use crate::case::{Case, request, won};
use crate::harness::run;

const LONGEST: Duration = Duration::from_secs(1);
const PINGS: &str = "SHOW SESSION STATUS LIKE 'Com_admin_commands'";
const IS_CLEAN: &str = "SELECT @@autocommit AND @@wait_timeout = @@GLOBAL.wait_timeout
    AND @@innodb_lock_wait_timeout = @@GLOBAL.innodb_lock_wait_timeout";

/// Completes an operation, and gives its connection's id and how often that has been pinged.
async fn complete(store: &Store<MySql>, key: &str) -> Result<(Option<i64>, String)> {
    let mut operation = won(store.begin(&request(key)?).await?)?;
    let id = run(operation.connection(), "SELECT CONNECTION_ID()").await?;
    let (_, pings): (String, _) = sqlx::query_as(PINGS).fetch_one(operation.connection()).await?;
    operation.complete(Response::new(200)).await?;
    Ok((id, pings))
}

/// Runs operations until one has left a connection that the next took without a ping.
async fn until_handed_on(store: &Store<MySql>, name: &str) -> Result<()> {
    let mut last = None;
    for round in 0..20 {
        let seen = complete(store, &format!("{name}{round}")).await?;
        if last.replace(seen.clone()) == Some(seen) {
            return Ok(());
        }
    }
    anyhow::bail!("every operation went through the pool")
}

pub(crate) async fn a_connection_that_is_handed_on_keeps_every_guard<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    case.harness.as_owner("CREATE TABLE orders (id INT)").await?;
    let store = Store::new(case.store.backend().clone().with_linger(LONGEST));
    until_handed_on(&store, "a").await?;
    let mut operation = won(store.begin(&request("lost")?).await?)?;
    assert_eq!(run(operation.connection(), "SELECT @@wait_timeout").await?, Some(60));
    operation.connection().begin().await?.commit().await?;
    run(operation.connection(), "ROLLBACK; INSERT INTO orders VALUES (1)").await?;
    let completed = operation.complete(Response::new(200)).await;
    ensure!(matches!(completed, Err(Error::TransactionLost)), "{completed:?}");
    assert_eq!(case.harness.as_owner("SELECT COUNT(*) FROM orders").await?, Some(0));

    let elsewhere = Store::new(case.harness.connect(1, None).await?);
    let _twin = won(elsewhere.begin(&request("twin")?).await?)?;
    until_handed_on(&store, "b").await?;
    let busy = store.begin(&request("twin")?).await?;
    ensure!(matches!(busy, Begin::Replay(Replay::InFlight)), "{busy:?}");
    until_handed_on(&store, "c").await?;
    let again = store.begin(&request("a0")?).await?;
    ensure!(matches!(again, Begin::Replay(Replay::Completed(_))), "{again:?}");
    Ok(())
}

pub(crate) async fn a_connection_goes_back_as_it_came<const M: bool>(case: &Case<M>) -> Result<()> {
    for (key, linger) in [("a", LONGEST), ("b", Duration::ZERO)] {
        let backend = case.harness.connect(2, None).await?.with_linger(linger);
        let backend = backend.with_transaction_timeout(Some(Duration::from_secs(40)));
        complete(&Store::new(backend.clone()), key).await?;
        for mut connection in [backend.pool().acquire().await?, backend.pool().acquire().await?] {
            assert_eq!(run(&mut connection, IS_CLEAN).await?, Some(1));
            ensure!(!connection.is_in_transaction(), "sqlx counts a transaction");
        }
    }
    Ok(())
}

pub(crate) async fn the_pool_sees_a_connection_that_is_wanted_or_long_absent<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    let exhausted = Store::new(case.harness.connect(1, None).await?.with_linger(LONGEST));
    let (first, second) = (complete(&exhausted, "a").await?, complete(&exhausted, "b").await?);
    ensure!(first != second, "a connection bypassed the queue of an exhausted pool");

    let store = Store::new(case.store.backend().clone().with_linger(LONGEST));
    let (first, started) = (complete(&store, "c").await?, Instant::now());
    for round in 0.. {
        let is_overdue = started.elapsed() > LONGEST;
        complete(&store, &format!("d{round}")).await?;
        if is_overdue {
            break;
        }
        sleep(LONGEST / 10).await;
    }
    ensure!(complete(&store, "e").await? != first, "a connection never went back");
    Ok(())
}

//! One worker on many schemas of a pool.

use std::time::Duration;

use anyhow::{Result, ensure};
use onceward::{CancellationToken, Delivery, Message, Store, Stores, Worker};
use onceward_conformance::Proxy;
use onceward_conformance::cluster::Cluster;
use onceward_postgres::Postgres;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, PgConnection};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::service::{OWNER, options};

const SESSIONS: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker'";

struct Running {
    cluster: Cluster,
    proxy: Proxy,
    health: onceward::Health,
    /// The store of each delivery.
    delivered: UnboundedReceiver<String>,
    _stop: tokio_util::sync::DropGuard,
}

/// Migrates the schemas `s0` and so on, and starts a worker on them and on `bare`, which has no tables.
async fn start(count: usize, poll: Duration) -> Result<Running> {
    let cluster = Cluster::started().await?;
    let proxy = Proxy::start(cluster.address().to_string()).await?;
    let on = |options| {
        let pool = PgPoolOptions::new().max_connections(3).connect_lazy_with(options);
        let stores = Stores::new(async |_| Ok(None));
        for name in (0..count).map(|number| format!("s{number}")) {
            stores.insert(&name, Store::new(Postgres::new(pool.clone()).with_schema(&name)?))?;
        }
        anyhow::Ok((stores, pool))
    };
    let failed = on(options(&cluster, OWNER)?)?.0.admin().migrate(|_| {}).await;
    ensure!(failed.is_empty(), "{failed:?}");
    let (stores, pool) =
        on(options(&cluster, OWNER)?.port(proxy.address().port()).application_name("worker"))?;
    stores.insert("bare", Store::new(Postgres::new(pool).with_schema("bare")?))?;

    let ((sender, delivered), stop) = (unbounded_channel(), CancellationToken::new());
    let handler = move |delivery: Delivery| {
        std::future::ready(
            sender.send(delivery.store().unwrap_or_default().to_owned()).map_err(Into::into),
        )
    };
    let worker = Worker::across(stores).poll_interval(poll).handle("work", handler).build()?;
    let health = worker.health();
    tokio::spawn(worker.run(stop.clone().cancelled_owned()));
    Ok(Running { cluster, proxy, health, delivered, _stop: stop.drop_guard() })
}

impl Running {
    /// Enqueues by SQL, which tells no worker, and waits for the delivery.
    async fn deliver(&mut self, schema: &str) -> Result<()> {
        self.cluster.sql(&format!("SELECT {schema}.enqueue('work', '')")).await?;
        let store = self.delivered.recv().await;
        ensure!(
            store.as_deref() == Some(schema),
            "expected a delivery in {schema}, and got {store:?}"
        );
        Ok(())
    }

    async fn until_failing(&self, expected: &[&str]) {
        while !self.health.failing_stores().keys().eq(expected) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

pub(crate) async fn idle_schemas_share_their_queries_and_connections() -> Result<()> {
    let mut running = start(120, Duration::from_secs(1)).await?;
    running.until_failing(&["bare"]).await;
    for schema in ["s0", "s57", "s99"] {
        running.deliver(schema).await?;
    }
    // The pool's three, two spares, one for renewals and one that listens.
    let sessions: u32 = running.cluster.sql(SESSIONS).await?.trim().parse()?;
    ensure!(sessions <= 7, "the worker has {sessions} connections");
    // A slow machine only makes fewer. Polling each store would make 600.
    for _ in 0..20 {
        let before = running.proxy.round_trips();
        tokio::time::sleep(Duration::from_secs(5)).await;
        if running.proxy.round_trips() - before < 250 {
            return running.deliver("s119").await;
        }
    }
    anyhow::bail!("the worker never settled below 50 round trips a second")
}

pub(crate) async fn a_locked_or_dropped_schema_holds_up_no_other() -> Result<()> {
    let mut running = start(4, Duration::from_millis(100)).await?;
    let mut holder = PgConnection::connect(&running.cluster.url()).await?;
    sqlx::raw_sql("BEGIN; LOCK s1.messages; SELECT s1.enqueue('work', '')")
        .execute(&mut holder)
        .await?;
    running.cluster.sql("DROP SCHEMA s0 CASCADE").await?;
    running.until_failing(&["bare", "s0", "s1"]).await;
    running.deliver("s2").await?;
    running.deliver("s3").await?;
    sqlx::raw_sql("COMMIT").execute(&mut holder).await?;
    ensure!(running.delivered.recv().await.as_deref() == Some("s1"));
    running.until_failing(&["bare", "s0"]).await;
    Ok(())
}

pub(crate) async fn another_processes_wake_up_reaches_its_schema_before_the_poll() -> Result<()> {
    let mut running = start(3, Duration::from_secs(3600)).await?;
    // A listener that has been quiet for a while sends an empty SELECT.
    let listening = "SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ '^(LISTEN|SELECT$)' AND state = 'idle'";
    running.until_failing(&["bare"]).await;
    running.cluster.until(listening).await?;
    let producer = Postgres::connect(&running.cluster.url()).await?.with_schema("s2")?;
    Store::new(producer).enqueue([Message::new("work", "")?]).await?;
    ensure!(running.delivered.recv().await.as_deref() == Some("s2"));
    Ok(())
}

//! What a service does with a cluster.

#[path = "../conformance/grants.rs"]
pub(crate) mod grants;

use anyhow::{Result, anyhow, bail, ensure};
use onceward::admin::{Finding, Severity};
use onceward::{Delivery, Error, Message, Store, Worker};
use onceward_conformance::cluster::Cluster;
use onceward_postgres::Postgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

pub(crate) const OWNER: &str = "postgres";
pub(crate) const SERVICE: &str = "shop";

pub(crate) fn options(cluster: &Cluster, role: &str) -> Result<PgConnectOptions> {
    Ok(cluster.url().parse::<PgConnectOptions>()?.username(role))
}

/// A store on one new connection.
pub(crate) fn store(cluster: &Cluster, role: &str) -> Result<Store<Postgres>> {
    Ok(store_with(options(cluster, role)?))
}

pub(crate) fn store_with(options: PgConnectOptions) -> Store<Postgres> {
    Store::new(Postgres::new(PgPoolOptions::new().max_connections(1).connect_lazy_with(options)))
}

/// A migrated cluster, on which [`SERVICE`] has the manual's grants and no others.
pub(crate) async fn migrated() -> Result<Cluster> {
    let cluster = Cluster::started().await?;
    store(&cluster, OWNER)?.migrate().await?;
    let role = "CREATE ROLE shop LOGIN; REVOKE ALL ON ALL FUNCTIONS IN SCHEMA onceward FROM PUBLIC";
    cluster.sql(&format!("{role}; {}", grants::documented("onceward", SERVICE)?)).await?;
    Ok(cluster)
}

/// Enqueues each id in a transaction of its own, all under one ordering key.
pub(crate) async fn enqueue(store: &Store<Postgres>, ids: &[&str]) -> Result<()> {
    for id in ids {
        let message = Message::new("ledger", "")?.with_id(*id)?.with_ordering_key("account")?;
        store.enqueue([message]).await?;
    }
    Ok(())
}

/// Delivers all that is due, and returns the ids in the order of their delivery.
pub(crate) async fn deliver(store: &Store<Postgres>) -> Result<Vec<String>> {
    let (sender, ids) = std::sync::mpsc::channel();
    let handler = move |delivery: Delivery| {
        sender.send(delivery.provider_key().to_owned()).ok();
        async { Ok(()) }
    };
    let worker = Worker::builder(store.clone()).handle("ledger", handler).build()?;
    while worker.run_due().await? > 0 {}
    Ok(ids.try_iter().collect())
}

/// Starts a worker that should refuse, and returns its error.
pub(crate) async fn start_worker(store: &Store<Postgres>) -> Result<onceward::Result<()>> {
    let run = Worker::builder(store.clone()).build()?.run(std::future::pending::<()>());
    let time_limit = std::time::Duration::from_secs(30);
    tokio::time::timeout(time_limit, run).await.map_err(|_| anyhow!("the worker started"))
}

pub(crate) fn expect_setup_error(result: onceward::Result<()>, words: &str) -> Result<()> {
    match result {
        Err(Error::Setup(cause)) if cause.to_string().contains(words) => Ok(()),
        other => bail!("expected a set-up error with {words:?}, and got {other:?}"),
    }
}

pub(crate) async fn expect_finding(
    store: &Store<Postgres>,
    severity: Severity,
    words: &str,
) -> Result<()> {
    let findings = store.admin().diagnose().await?;
    let matches = |found: &Finding| found.severity == severity && found.message.contains(words);
    ensure!(findings.iter().any(matches), "no {severity:?} with {words:?} in {findings:#?}");
    Ok(())
}

pub(crate) async fn expect_clean(store: &Store<Postgres>) -> Result<()> {
    let mut findings = store.admin().diagnose().await?;
    findings.retain(|finding| finding.severity != Severity::Ok);
    ensure!(findings.is_empty(), "expected a clean check-up, and got {findings:#?}");
    Ok(())
}

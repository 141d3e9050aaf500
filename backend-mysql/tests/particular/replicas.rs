//! Servers that stop being the primary, and replicas that take over.

use anyhow::{Result, ensure};
use onceward::admin::Severity::{Critical, Warning};
use onceward::{Begin, Error, Replay, Response, Store};
use onceward_conformance::Proxy;
use onceward_mysql::MySql;
use sqlx::mysql::MySqlPoolOptions;

use crate::case::{expect_finding, request, won};
use crate::harness::run;
use crate::server::{Flavour, Server};

/// With one connection, so that a stale one cannot hide among others.
async fn store(url: &str) -> Result<Store<MySql>> {
    let pool = MySqlPoolOptions::new().max_connections(1).connect(url).await?;
    Ok(Store::new(MySql::new(pool)))
}

async fn complete(store: &Store<MySql>, key: &str) -> Result<()> {
    Ok(won(store.begin(&request(key)?).await?)?.complete(Response::new(200)).await?)
}

async fn connection_id(store: &Store<MySql>) -> Result<Option<i64>> {
    run(&mut *store.backend().pool().acquire().await?, "SELECT CONNECTION_ID()").await
}

/// A read succeeds on such a server, so no error tells the pool to leave it.
async fn a_read_leaves_no_connection(store: &Store<MySql>) -> Result<()> {
    let before = connection_id(store).await?;
    store.admin().overview().await?;
    ensure!(connection_id(store).await? != before, "a read-only connection stayed in the pool");
    Ok(())
}

pub(crate) async fn a_switchover_keeps_keys_and_moves_the_pool(
    flavour: &'static Flavour,
) -> Result<()> {
    let mut old = Server::started(flavour).await?;
    let address = Proxy::start(old.address().to_string()).await?;
    let url = old.url().replace(&old.address().to_string(), &address.address().to_string());
    let (service, reader) = (store(&url).await?, store(&url).await?);
    service.migrate().await?;
    let new = old.replica().await?;
    complete(&service, "before").await?;

    let findings = service.admin().diagnose().await?;
    ensure!(findings.iter().all(|it| it.severity < Warning), "{findings:#?}");
    old.sql(&format!("SET GLOBAL rpl_semi_sync_{}_wait_point = AFTER_COMMIT", flavour.source))
        .await?;
    expect_finding(&service, Warning, "AFTER_SYNC").await?;

    let open = won(service.begin(&request("during")?).await?)?;
    old.demote().await?;
    let refused = open.complete(Response::new(200)).await;
    ensure!(matches!(refused, Err(Error::Unavailable(_))), "{refused:?}");
    expect_finding(&reader, Critical, "read_only is ON").await?;
    a_read_leaves_no_connection(&reader).await?;

    new.promote().await?;
    address.redirect(new.address().to_string());
    complete(&service, "during").await?;
    let again = service.begin(&request("before")?).await?;
    ensure!(matches!(again, Begin::Replay(Replay::Completed(_))), "{again:?}");

    // The procedures came through the binary log, and must still not wait for a twin.
    let (elsewhere, twin) = (store(&url).await?, request("twin")?);
    let _first = won(elsewhere.begin(&twin).await?)?;
    let second = service.begin(&twin).await?;
    ensure!(matches!(second, Begin::Replay(Replay::InFlight)), "{second:?}");
    Ok(())
}

/// Aurora's readers are read-only in this way, and leave `read_only` off.
pub(crate) async fn a_read_only_engine_is_no_primary(flavour: &'static Flavour) -> Result<()> {
    let mut server = Server::started(flavour).await?;
    let service = store(&server.url()).await?;
    service.migrate().await?;
    server.restart_with("--innodb-read-only").await?;

    let refused = service.begin(&request("a")?).await;
    ensure!(matches!(refused, Err(Error::Unavailable(_))), "{refused:?}");
    a_read_leaves_no_connection(&service).await?;
    expect_finding(&service, Critical, "innodb_read_only is ON").await
}

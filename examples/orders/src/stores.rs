//! The main database, and those of tenants that have their own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use onceward::{Store, Stores};
use tokio::time::sleep;

use crate::database;
use crate::options::Options;
use crate::repository::Repository;

/// No tenant's store has this name, since the flag that gives it one ends its name at an `=`.
pub(crate) const MAIN: &str = "=main";
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// A set that holds the main database, in which every tenant lives that has no other.
pub(crate) async fn open_main<B: Repository>(options: &Options) -> Result<Stores<B>> {
    let apart =
        Arc::new(BTreeSet::from_iter(options.tenant_database.iter().map(|it| it.0.clone())));
    let stores = Stores::new(async move |tenant| {
        Ok(Some(if apart.contains(&tenant) { tenant.to_string() } else { MAIN.to_owned() }))
    });
    stores.insert(MAIN, open(&options.database_url, options).await?)?;
    Ok(stores)
}

/// Adds each tenant's database once it is ready, so that one which is down keeps nobody else waiting.
/// Its tenant gets 503 until then.
pub(crate) async fn add_others<B: Repository>(stores: &Stores<B>, options: &Options) {
    join_all(options.tenant_database.iter().map(|(tenant, url)| async move {
        let add = async || anyhow::Ok(stores.insert(tenant.as_str(), open(url, options).await?)?);
        while let Err(error) = add().await {
            tracing::warn!(%tenant, "a tenant's database is not ready: {error:#}");
            sleep(RETRY_EVERY).await;
        }
    }))
    .await;
}

async fn open<B: Repository>(url: &str, options: &Options) -> Result<Store<B>> {
    let store = Store::new(database::open::<B>(url, options.transaction_timeout).await?);
    store.migrate().await.context("cannot migrate")?;
    store.backend().create_tables().await.context("cannot create the service's tables")?;
    Ok(store)
}

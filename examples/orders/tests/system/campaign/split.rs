//! A campaign over three databases, one of which goes away.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use onceward_conformance::cluster::Cluster;
use tokio::time::sleep;

use super::clients::{Clients, TENANTS};
use super::record::{Action, CRASH_STAGE};
use crate::context::{Engine, TestContext, eventually};
use crate::sql;

/// The server of the last tenant's database.
pub(super) struct Split(Cluster);

impl Split {
    /// The first tenant stays in the main database, and the second gets another on the same server.
    pub(super) async fn set_up(context: &mut TestContext, engine: &Engine) -> Result<Self> {
        let server = Cluster::started().await?;
        let own_server = Engine::Server(server.url().parse()?);
        for (tenant, engine) in TENANTS[1..].iter().zip([engine, &own_server]) {
            context.apart.push((tenant, TestContext::create(engine).await?));
        }
        Ok(Self(server))
    }

    /// Kills the server, and starts it again only once each other tenant has had an order decided.
    pub(super) async fn go_away(
        &mut self,
        length: Duration,
        context: &TestContext,
        clients: &Clients<'_>,
    ) -> Result<()> {
        self.0.crash().await?;
        sleep(length).await;
        for (tenant, url) in TENANTS.iter().zip([&context.url, &context.apart[0].1.url]) {
            let serial = format!("{CRASH_STAGE}-meanwhile-{:08}", clients.record.requests().len());
            let sku = format!("book-{serial}");
            let entry = clients.record.add(
                tenant,
                &serial,
                Action::Order { sku: sku.clone(), quantity: 1 },
            );
            clients.send_copies(entry, &mut Rng::with_seed(0)).await?;
            let decided =
                format!("SELECT id FROM orders WHERE sku = '{sku}' AND status <> 'pending'");
            let is_decided =
                async || Ok(sql::run(url, &decided).await.is_ok_and(|rows| !rows.is_empty()));
            eventually("an order is decided while another tenant's database is away", is_decided)
                .await?;
        }
        self.0.start().await?;
        Ok(())
    }

    /// Each database must hold its own tenant's keys, and no other's.
    pub(super) async fn check_places(context: &TestContext) -> Result<()> {
        let urls = [&context.url].into_iter().chain(context.apart.iter().map(|(_, it)| &it.url));
        for (tenant, url) in TENANTS.iter().zip(urls) {
            let owners = "SELECT scope FROM onceward.operations WHERE space = 0 UNION SELECT tenant FROM orders";
            let owners = sql::run(url, owners).await?.concat();
            ensure!(owners == [*tenant], "the database of {tenant} holds the rows of {owners:?}");
        }
        Ok(())
    }
}

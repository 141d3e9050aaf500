//! The database of a campaign, and what can be done to its server.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use onceward_conformance::Proxy;
use reqwest::Url;
use tokio::time::sleep;

use super::outage_kind::Outage;
use super::plan::Plan;
use super::server::Server;
use crate::context::{Engine, TestContext, eventually, proxy_to, shell};

pub(super) enum Database {
    Sqlite,
    Throwaway(Box<Servers>),
    /// Someone else's server, with the shell commands that crash and start it, if any.
    External(Option<(String, String)>),
}

/// Servers behind one address, as a managed service has them.
pub(super) struct Servers {
    address: Proxy,
    primary: Server,
    replica: Option<Server>,
    /// A former primary, which runs on and keeps its sessions.
    demoted: Option<Server>,
}

impl Database {
    pub(super) async fn open(plan: &Plan) -> Result<(Self, Engine)> {
        let commands = plan.crash_command.clone().zip(plan.start_command.clone());
        let name = plan.database.trim().to_lowercase();
        ensure!(commands.is_none() || name.contains("://"), "--crash-command needs a server's URL");
        if name == "sqlite" {
            return Ok((Self::Sqlite, Engine::Sqlite));
        }
        if let Some(primary) = Server::started(&name).await? {
            let (address, url) = proxy_to(&primary.url(), primary.address().port()).await?;
            let servers = Servers { address, primary, replica: None, demoted: None };
            return Ok((Self::Throwaway(Box::new(servers)), Engine::Server(url.parse()?)));
        }
        let url = Url::parse(&plan.database)
            .ok()
            .filter(|url| matches!(url.scheme(), "postgres" | "postgresql" | "mysql" | "mssql"))
            .context(
                "--database takes sqlite, postgres, mysql, mariadb, \
                 or a postgres://, mysql:// or mssql:// URL",
            )?;
        Ok((Self::External(commands), Engine::Server(url)))
    }

    pub(super) fn is_throwaway_postgres(&self) -> bool {
        matches!(self, Self::Throwaway(servers) if matches!(servers.primary, Server::Postgres(_)))
    }

    pub(super) fn supports(&self, outage: Outage) -> bool {
        match (outage, self) {
            (Outage::WriteLock, _) => matches!(self, Self::Sqlite),
            (_, Self::Sqlite) => false,
            (Outage::Restart, _) => self.can_crash(),
            (_, Self::External(_)) => Outage::ON_ANY_SERVER.contains(&outage),
            (_, Self::Throwaway(_)) => true,
        }
    }

    pub(super) fn can_crash(&self) -> bool {
        matches!(self, Self::Throwaway(_) | Self::External(Some(_)))
    }

    /// Crashes the server, starts it after `length`, and returns once it answers.
    pub(super) async fn crash_for(
        &mut self,
        length: Duration,
        context: &TestContext,
    ) -> Result<()> {
        match self {
            Self::Throwaway(servers) => {
                servers.primary.crash().await?;
                sleep(length).await;
                servers.primary.start().await?;
            }
            Self::External(Some((crash, start))) => {
                shell(crash).await?;
                sleep(length).await;
                shell(start).await?;
            }
            _ => bail!("this database cannot be crashed"),
        }
        eventually("the database is back", async || Ok(context.count("orders").await.is_ok())).await
    }

    pub(super) fn servers(&mut self) -> Result<&mut Servers> {
        match self {
            Self::Throwaway(servers) => Ok(servers),
            _ => bail!("this needs a throwaway server"),
        }
    }
}

impl Servers {
    /// Starts a synchronous replica, unless there is one.
    pub(super) async fn add_replica(&mut self) -> Result<()> {
        if self.replica.is_none() {
            self.replica = Some(self.primary.replica().await?);
        }
        Ok(())
    }

    /// The primary dies, and the address leads to the replica for `length` before it is promoted.
    pub(super) async fn fail_over(&mut self, length: Duration) -> Result<()> {
        let replica = self.replica.take().context("there is no replica")?;
        self.address.redirect(replica.address().to_string());
        self.primary.crash().await?;
        sleep(length).await;
        replica.promote().await?;
        self.primary = replica;
        Ok(())
    }

    /// Every connection is closed, and for `length` the address leads to the replica. That stays a
    /// standby, and keeps the sessions that it got.
    pub(super) async fn lead_to_standby(&self, length: Duration) -> Result<()> {
        let replica = self.replica.as_ref().context("there is no replica")?;
        self.address.redirect(replica.address().to_string());
        self.address.cut();
        sleep(length).await;
        self.address.redirect(self.primary.address().to_string());
        Ok(())
    }

    /// The primary turns read-only, and after `length` the address leads to the promoted replica.
    pub(super) async fn switch_over(&mut self, length: Duration) -> Result<()> {
        let replica = self.replica.take().context("there is no replica")?;
        self.primary.demote().await?;
        sleep(length).await;
        replica.promote().await?;
        self.address.redirect(replica.address().to_string());
        self.demoted = Some(std::mem::replace(&mut self.primary, replica));
        Ok(())
    }

    pub(super) async fn fill(&self) -> Result<Box<dyn Send>> {
        self.primary.fill().await
    }
}

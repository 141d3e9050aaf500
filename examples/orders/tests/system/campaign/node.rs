//! The processes that a campaign runs.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward_conformance::Proxy;
use orders::demo::Server;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::clients::Endpoint;
use crate::context::{PROGRAM, TestContext, eventually, signal};

/// One `orders serve` through all its restarts, with its own proxy to the database.
pub(super) struct Node<'a> {
    server: Server,
    command: Command,
    pub(super) proxy: Option<Proxy>,
    pub(super) endpoint: &'a Endpoint,
    log: PathBuf,
}

impl<'a> Node<'a> {
    pub(super) async fn start(
        context: &TestContext,
        provider_url: &str,
        flags: &[&str],
        endpoint: &'a Endpoint,
    ) -> Result<Self> {
        let (proxy, url) =
            if context.is_sqlite() { None } else { Some(context.proxied().await?) }.unzip();
        let (file, log): (File, _) =
            tempfile::Builder::new().suffix(".log").tempfile_in(context.folder())?.keep()?;
        let mut command =
            Server::command(PROGRAM, url.as_ref().unwrap_or(&context.url), provider_url);
        command.args(
            context
                .apart
                .iter()
                .map(|(tenant, it)| format!("--tenant-database={tenant}={}", it.url)),
        );
        let server = Server::start(command.args(flags).stderr(file)).await?;
        endpoint.url.replace(server.url.clone());
        Ok(Self { server, command, proxy, endpoint, log })
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        self.check()?;
        Ok(self.server.process.kill().await?)
    }

    pub(super) async fn freeze(&self, length: Duration) -> Result<()> {
        signal(&self.server.process, "STOP").await?;
        sleep(length).await;
        signal(&self.server.process, "CONT").await
    }

    /// Starts the process again. It keeps trying, as a supervisor would, since a start fails while
    /// the database is down.
    pub(super) async fn restart(&mut self) -> Result<()> {
        let started = async || {
            let server = Server::start(&mut self.command).await;
            Ok(server.map(|server| self.server = server).is_ok())
        };
        eventually("a process starts again", started).await?;
        self.endpoint.url.replace(self.server.url.clone());
        Ok(())
    }

    pub(super) async fn terminate(&mut self) -> Result<()> {
        self.check()?;
        signal(&self.server.process, "TERM").await?;
        let ending = timeout(Duration::from_secs(90), self.server.process.wait());
        let status = ending.await.context("a process did not stop at SIGTERM")??;
        ensure!(status.success(), "SIGTERM ended a process with {status}");
        Ok(())
    }

    /// Fails if the process has panicked or ended by itself, which no fault excuses.
    pub(super) fn check(&mut self) -> Result<()> {
        let ended = self.server.process.try_wait()?;
        ensure!(ended.is_none(), "a process ended by itself: {ended:?}");
        ensure!(!std::fs::read_to_string(&self.log)?.contains("panicked"), "a process panicked");
        Ok(())
    }
}

//! Throwaway Redis servers on loopback.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward_conformance::server;
use onceward_redis::redis::{self, FromRedisValue};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

pub(crate) const BIN: &str = "ONCEWARD_TEST_REDIS_BIN";

pub(crate) struct Redis {
    pub(crate) port: u16,
    /// For TLS, or for a cluster's bus. `{second}` in an option stands for it.
    pub(crate) second_port: u16,
    process: Child,
    _folder: TempDir,
}

impl Redis {
    pub(crate) async fn start(options: &str) -> Result<Self> {
        // Another test may take a port between our look and the server's start.
        for _ in 0..5 {
            let mut redis = Self::spawn(options)?;
            let own = format!("process_id:{}\r", redis.process.id().context("it has ended")?);
            eventually("Redis starts or ends", async || {
                let is_up =
                    redis.ask::<String>("INFO server").await.is_ok_and(|it| it.contains(&own));
                Ok(is_up || redis.process.try_wait()?.is_some())
            })
            .await?;
            if redis.process.try_wait()?.is_none() {
                return Ok(redis);
            }
        }
        anyhow::bail!("Redis does not start with {options:?}")
    }

    fn spawn(options: &str) -> Result<Self> {
        let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let (port, second_port) =
            (listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port());
        drop(listeners);
        let folder = tempfile::tempdir()?;
        let process = Command::new(server(BIN)?)
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()])
            .args(options.replace("{second}", &second_port.to_string()).split_whitespace())
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { port, second_port, process, _folder: folder })
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command whose words are separated by spaces.
    pub(crate) async fn ask<T: FromRedisValue>(&self, line: &str) -> Result<T> {
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let client = redis::Client::open(self.url())?;
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(line.split_whitespace()));
        let ask = async {
            command
                .query_async(
                    &mut client.get_multiplexed_async_connection_with_config(&patient).await?,
                )
                .await
        };
        Ok(timeout(Duration::from_secs(10), ask).await??)
    }

    /// Every value that it holds.
    pub(crate) async fn values(&self) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for key in self.ask::<Vec<String>>("KEYS *").await? {
            let value: Option<Vec<u8>> = self.ask(&format!("GET {key}")).await?;
            values.extend(value.map(|value| String::from_utf8_lossy(&value).into_owned()));
        }
        Ok(values)
    }

    pub(crate) async fn signal(&self, name: &str) -> Result<()> {
        let kill = format!("kill -s {name} {}", self.process.id().context("it has ended")?);
        ensure!(Command::new("sh").args(["-c", &kill]).status().await?.success(), "{kill} failed");
        Ok(())
    }
}

pub(crate) async fn eventually(
    what: &str,
    mut holds: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let wait = async {
        while !holds().await? {
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    timeout(Duration::from_secs(60), wait)
        .await
        .with_context(|| format!("gave up until: {what}"))?
}

//! Throwaway Postgres servers on loopback, for this repository's own tests.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::{env, wait};

/// The longest that a program or a change of state may take. It is generous, for loaded machines.
const WAIT_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

/// A server with a folder and a port of its own. Dropping it ends the server and removes the
/// folder.
///
/// Its own commands use a Unix socket in that folder, so they work whatever authentication TCP
/// clients are asked for. If one of its futures is dropped, the step may be half done, and the
/// cluster should be dropped too.
#[derive(Debug)]
pub struct Cluster {
    postmaster: Option<Child>,
    bin: PathBuf,
    folder: PathBuf,
    port: u16,
    /// Postgres refuses to run as root, so root runs it as this user and group.
    owner: Option<(u32, u32)>,
}

/// Whether a primary's commits wait for a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    /// Commits wait until the replica has stored them.
    Synchronous,
    /// Commits do not wait for the replica.
    Asynchronous,
}

impl Cluster {
    /// The variable that names the folder of `initdb`.
    pub const BIN: &str = "ONCEWARD_TEST_POSTGRES_BIN";

    /// Makes a cluster that trusts the user `postgres`, and does not start it.
    pub async fn create() -> Result<Self> {
        let bin = env::text(Self::BIN).with_context(|| format!("set {}", Self::BIN))?;
        let cluster = Self::without_data(bin.as_ref()).await?;
        let options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        cluster.run("initdb", &options).await?;
        Ok(cluster)
    }

    /// Makes a cluster and starts it.
    pub async fn started() -> Result<Self> {
        let mut cluster = Self::create().await?;
        cluster.start().await?;
        Ok(cluster)
    }

    async fn without_data(bin: &Path) -> Result<Self> {
        let bin = bin.canonicalize().with_context(|| format!("cannot find {}", bin.display()))?;
        let port = free_port()?;
        let folder = std::env::temp_dir().join(format!("onceward-{:x}", fastrand::u64(..)));
        DirBuilder::new().mode(0o700).create(&folder)?;
        let mut cluster = Self { postmaster: None, bin, folder, port, owner: None };
        if cluster.folder.metadata()?.uid() == 0 {
            cluster.owner = Some((id_of_nobody("-u").await?, id_of_nobody("-g").await?));
            cluster.give_to_server_user(&cluster.folder)?;
        }
        Ok(cluster)
    }

    /// The address on which the server listens.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// The URL of the database `postgres`, for the superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address())
    }

    /// What the server has logged so far.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.folder.join("log"))?).into_owned())
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) -> Result<()> {
        let mut file = File::options().append(true).open(self.data().join("postgresql.conf"))?;
        Ok(writeln!(file, "{lines}")?)
    }

    /// Replaces the rules of `pg_hba.conf` for TCP clients, for the next start or reload.
    pub fn authenticate(&self, lines: &str) -> Result<()> {
        let rules = format!("local all all trust\nlocal replication all trust\n{lines}\n");
        self.write("pg_hba.conf", rules).map(drop)
    }

    /// Writes a file in the data folder that only the server's user can read, as a TLS key must be.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let (path, mut options) = (self.data().join(name), OpenOptions::new());
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(&path)?.write_all(content.as_ref())?;
        self.give_to_server_user(&path)?;
        Ok(path)
    }

    /// Starts the server, and returns once it takes connections. If it exits instead, the error
    /// holds its log.
    pub async fn start(&mut self) -> Result<()> {
        ensure!(self.postmaster.is_none(), "the server is running already");
        let log = File::options().create(true).append(true).open(self.folder.join("log"))?;
        let mut postgres = self.command("postgres");
        postgres.args(["-h", "127.0.0.1", "-c", &format!("cluster_name={}", self.name()), "-k"]);
        let mut postmaster =
            postgres.arg(&self.folder).stdout(Stdio::null()).stderr(log).spawn()?;
        let ready = wait::until(POLL, || {
            let (cluster, exit) = (&*self, postmaster.try_wait());
            async move {
                ensure!(exit?.is_none(), "Postgres exited:\n{}", cluster.log()?);
                Ok(cluster.run("pg_isready", &[]).await.is_ok())
            }
        });
        timeout(WAIT_LIMIT, ready).await.context("Postgres did not start")??;
        self.postmaster = Some(postmaster);
        Ok(())
    }

    /// Ends every session and shuts down cleanly.
    pub async fn stop(&mut self) -> Result<()> {
        self.shut_down("fast").await
    }

    /// Every server process exits at once, with no checkpoint; the next start replays the log.
    pub async fn crash(&mut self) -> Result<()> {
        self.shut_down("immediate").await
    }

    /// Stops the server and starts it again.
    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.start().await
    }

    async fn shut_down(&mut self, mode: &str) -> Result<()> {
        if self.postmaster.is_some() {
            self.run("pg_ctl", &["stop", "--no-wait", "--mode", mode]).await?;
        }
        if let Some(mut postmaster) = self.postmaster.take() {
            timeout(WAIT_LIMIT, postmaster.wait()).await.context("Postgres did not stop")??;
        }
        Ok(())
    }

    /// Runs SQL as the superuser, in one transaction. Returns a line for each row, with `|` between
    /// its columns.
    pub async fn sql(&self, sql: &str) -> Result<String> {
        let rows = self.run("psql", &["-XqAt", "-c", sql]).await?;
        Ok(rows.trim_end().to_owned())
    }

    /// Waits until a query of one boolean answers true.
    pub async fn until(&self, query: &str) -> Result<()> {
        let poll = wait::until(POLL, || async { Ok(self.sql(query).await? == "t") });
        timeout(WAIT_LIMIT, poll).await.with_context(|| format!("never true: {query}"))?
    }

    /// Changes a setting of the running server, for open sessions too.
    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{}'", value.replace('\'', "''"))).await?;
        self.reload().await
    }

    /// Makes the running server read its configuration files again.
    pub async fn reload(&self) -> Result<()> {
        let asked = self.sql("SELECT now() FROM pg_reload_conf()").await?;
        self.until(&format!("SELECT pg_conf_load_time() >= '{asked}'")).await
    }

    /// Runs one of Postgres's programs, such as `pg_dump`, and returns what it printed.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = timeout(WAIT_LIMIT, self.command(program).args(arguments).output()).await;
        let output = output.with_context(|| format!("{program} did not end"))?;
        let output = output.with_context(|| format!("cannot run {program}"))?;
        ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// One of Postgres's programs, set to run as the server's user and to reach this cluster.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::from(self.blocking_command(program));
        command.kill_on_drop(true);
        command
    }

    fn blocking_command(&self, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new(self.bin.join(program));
        // The caller's own `PG` variables could lead the program to another server.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command.current_dir(&self.folder).stdin(Stdio::null());
        command.env("HOME", &self.folder).env("PGHOST", &self.folder).env("PGDATA", self.data());
        command.env("PGPORT", self.port.to_string()).env("PGUSER", "postgres");
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    /// Copies this running cluster, and starts the copy as a standby that streams from it.
    pub async fn replica(&self, replication: Replication) -> Result<Self> {
        // A replica that was stopped for a while must still find the log that it missed.
        self.set("wal_keep_size", "256MB").await?;
        let mut replica = Self::without_data(&self.bin).await?;
        let data = format!("--pgdata={}", replica.data().display());
        let options = [&data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"];
        self.run("pg_basebackup", &options).await?;
        replica.start().await?;
        // Once promoted, the copy must not wait for the original's replicas.
        replica.set("synchronous_standby_names", "").await?;
        let mut streams =
            format!("application_name = '{}' AND state = 'streaming'", replica.name());
        if replication == Replication::Synchronous {
            self.set("synchronous_standby_names", &replica.name()).await?;
            streams.push_str(" AND sync_state = 'sync'");
        }
        self.until(&format!("SELECT count(*) = 1 FROM pg_stat_replication WHERE {streams}"))
            .await?;
        Ok(replica)
    }

    /// Makes a standby a primary, and returns once it takes writes. Its sessions stay open.
    pub async fn promote(&self) -> Result<()> {
        self.sql("SELECT pg_promote(wait => false)").await?;
        self.until("SELECT NOT pg_is_in_recovery()").await
    }

    /// Makes a primary read-only, as a managed service does in a switchover. Its sessions stay
    /// open, and from their next transaction on they answer each write with SQLSTATE 25006.
    pub async fn demote(&self) -> Result<()> {
        self.set("default_transaction_read_only", "on").await
    }

    fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// The name by which a primary knows this cluster, when it is a standby.
    fn name(&self) -> String {
        format!("cluster_{}", self.port)
    }

    fn give_to_server_user(&self, path: &Path) -> Result<()> {
        Ok(self.owner.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Killing the postmaster alone would leave its children and its shared memory behind.
        if self.postmaster.is_some() {
            self.blocking_command("pg_ctl").args(["stop", "--mode", "immediate"]).output().ok();
        }
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// A port below the range that the system hands out, so that it stays free while its server is down.
pub fn free_port() -> Result<u16> {
    (0..100)
        .map(|_| fastrand::u16(20_000..30_000))
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no port is free")
}

async fn id_of_nobody(which: &str) -> Result<u32> {
    let output = Command::new("id").args([which, "nobody"]).output().await?;
    str::from_utf8(&output.stdout)?.trim().parse().context("there is no user `nobody`")
}

//! A throwaway MySQL or MariaDB on loopback that can be crashed, replicated and promoted. The crash
//! campaign of `examples/orders` uses it too.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward_conformance::cluster::free_port;
use onceward_conformance::{server, wait};
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row, raw_sql};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::timeout;

const WAIT_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);
/// A server that is read-only still lets its administrator write.
const SERVICE_USER: &str = "CREATE USER service@'127.0.0.1';
    GRANT ALL ON `orders%`.* TO service@'127.0.0.1'; CREATE DATABASE orders";

/// What the two servers spell differently.
pub(crate) struct Flavour {
    /// The variable that names the server's program.
    pub(crate) program: &'static str,
    /// What its settings call a primary and a replica.
    pub(crate) source: &'static str,
    replica: &'static str,
    /// MariaDB has a program of its own for that.
    installer: Option<&'static str>,
    settings: &'static str,
    /// Follows the primary from its first transaction, and lacks only the port.
    follow: &'static str,
}

pub(crate) const MYSQL: Flavour = Flavour {
    program: "ONCEWARD_TEST_MYSQLD",
    source: "source",
    replica: "replica",
    installer: None,
    settings: "mysqlx = OFF
        gtid_mode = ON
        enforce_gtid_consistency = ON
        plugin_load_add = semisync_source.so;semisync_replica.so
        loose_replica_parallel_workers = 0",
    follow:
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_USER = 'root',
        SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 600, SOURCE_AUTO_POSITION = 1, SOURCE_PORT =",
};

pub(crate) const MARIADB: Flavour = Flavour {
    program: "ONCEWARD_TEST_MARIADBD",
    source: "master",
    replica: "slave",
    installer: Some("mariadb-install-db"),
    settings: "log_slave_updates = ON
        sync_binlog = 1
        rpl_semi_sync_master_wait_point = AFTER_SYNC",
    follow: "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root',
        MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos, MASTER_PORT =",
};

/// Dropping it kills the server and removes its files.
pub(crate) struct Server {
    process: Option<Child>,
    flavour: &'static Flavour,
    folder: TempDir,
    port: u16,
    /// For each start from now on.
    flags: Vec<String>,
}

impl Server {
    pub(crate) async fn started(flavour: &'static Flavour) -> Result<Self> {
        let primary = Self::empty(flavour).await?;
        primary.sql(SERVICE_USER).await?;
        Ok(primary)
    }

    async fn empty(flavour: &'static Flavour) -> Result<Self> {
        let port = free_port()?;
        let folder = tempfile::Builder::new().prefix("onceward-").tempdir()?;
        let (path, own) = (folder.path().display(), flavour.settings);
        // `user` counts only if root starts the server.
        let settings = format!(
            "[mysqld]
            user = root
            datadir = {path}/data
            tmpdir = {path}
            socket = {path}/socket
            bind_address = 127.0.0.1
            port = {port}
            server_id = {port}
            log_bin = binlog
            performance_schema = OFF
            innodb_file_per_table = OFF
            {own}\n"
        );
        fs::write(folder.path().join("my.cnf"), settings)?;
        let mut new = Self { process: None, flavour, folder, port, flags: Vec::new() };
        let mut install = new.command(flavour.installer)?;
        install.args(match flavour.installer {
            Some(_) => &["--auth-root-authentication-method=normal", "--skip-test-db"][..],
            None => &["--initialize-insecure"],
        });
        // What it logged would clash with a primary's own history.
        let status = timeout(WAIT_LIMIT, install.arg("--skip-log-bin").status()).await??;
        ensure!(status.success(), "the server could not be set up:\n{}", new.log()?);
        new.start().await?;
        Ok(new)
    }

    fn command(&self, other_program: Option<&str>) -> Result<Command> {
        let folder = self.folder.path();
        let log = File::options().create(true).append(true).open(folder.join("log"))?;
        let mut command = Command::new(other_program.unwrap_or(&server(self.flavour.program)?));
        command.arg(format!("--defaults-file={}/my.cnf", folder.display())).args(&self.flags);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).kill_on_drop(true);
        Ok(command)
    }

    fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("log"))?)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    /// For a user with rights only on databases whose names begin with `orders`.
    pub(crate) fn url(&self) -> String {
        format!("mysql://service@{}/orders?ssl-mode=disabled", self.address())
    }

    /// Runs SQL as the administrator.
    pub(crate) async fn sql(&self, sql: &str) -> Result<Vec<MySqlRow>> {
        let run = async {
            let url = format!("mysql://root@{}?ssl-mode=disabled", self.address());
            let mut connection = MySqlConnection::connect(&url).await?;
            let rows = raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
            connection.close().await.map(|()| rows)
        };
        timeout(WAIT_LIMIT, Box::pin(run)).await?.with_context(|| sql.to_owned())
    }

    /// Waits until a column of the query's answer has these words.
    async fn until(&self, query: &str, words: &str) -> Result<()> {
        let has_words = |row: &MySqlRow| {
            (0..row.len())
                .any(|at| row.try_get_unchecked(at).is_ok_and(|it: &str| it.contains(words)))
        };
        let seen = async || Ok(self.sql(query).await.is_ok_and(|rows| rows.iter().any(has_words)));
        match timeout(WAIT_LIMIT, wait::until(POLL, seen)).await {
            Ok(seen) => seen,
            Err(_) => anyhow::bail!("{query} never said {words:?}:\n{}", self.log()?),
        }
    }

    pub(crate) async fn start(&mut self) -> Result<()> {
        self.process = Some(self.command(None)?.spawn()?);
        self.until("SELECT 'up'", "up").await
    }

    /// SIGKILL, so that the next start recovers from the log.
    #[allow(dead_code, reason = "only the campaign crashes its servers")]
    pub(crate) async fn crash(&mut self) -> Result<()> {
        Ok(self.process.take().context("the server is not running")?.kill().await?)
    }

    /// Shuts down cleanly, and starts with one more flag.
    #[allow(dead_code, reason = "the campaign only crashes its servers")]
    pub(crate) async fn restart_with(&mut self, flag: &str) -> Result<()> {
        // The connection may be closed before the answer comes.
        drop(self.sql("SHUTDOWN").await);
        timeout(WAIT_LIMIT, self.process.take().context("it is not running")?.wait()).await??;
        self.flags.push(flag.to_owned());
        self.start().await
    }

    /// Starts a read-only replica that has replayed all of this server's log. From then on, commits
    /// wait until the replica has stored them.
    pub(crate) async fn replica(&mut self) -> Result<Self> {
        let Flavour { source, replica: role, follow, .. } = self.flavour;
        let replica = Self::empty(self.flavour).await?;
        let follow = format!(
            "SET GLOBAL read_only = ON, GLOBAL rpl_semi_sync_{role}_enabled = ON;
             {follow} {}; START REPLICA",
            self.port
        );
        replica.sql(&follow).await?;
        self.until(&format!("SHOW STATUS LIKE 'Rpl_semi_sync_{source}_clients'"), "1").await?;
        // After the timeout, the primary would go on without its replica.
        for setting in ["timeout=600000", "enabled=ON"] {
            self.sql(&format!("SET GLOBAL rpl_semi_sync_{source}_{setting}")).await?;
            self.flags.push(format!("--rpl_semi_sync_{source}_{setting}"));
        }
        let mark = format!("caught_up_{}", replica.port);
        self.sql(&format!("CREATE DATABASE {mark}")).await?;
        replica.until("SHOW DATABASES", &mark).await?;
        Ok(replica)
    }

    /// Makes a replica a primary, once it has applied what it has stored. Its sessions stay open.
    pub(crate) async fn promote(&self) -> Result<()> {
        self.until("SHOW REPLICA STATUS", "has read all relay log").await?;
        let role = self.flavour.replica;
        let promote = format!(
            "STOP REPLICA; RESET REPLICA ALL;
             SET GLOBAL rpl_semi_sync_{role}_enabled = OFF, GLOBAL read_only = OFF"
        );
        self.sql(&promote).await.map(drop)
    }

    /// Its sessions stay open, and each write or commit of theirs is refused.
    pub(crate) async fn demote(&self) -> Result<()> {
        self.sql("SET GLOBAL read_only = ON").await.map(drop)
    }
}

//! A database for one test, and the `orders` processes that run on it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward::admin::Admin;
use onceward::{Key, Store};
use onceward_conformance::{Ignored, Proxy, server};
use onceward_mssql::Mssql;
use onceward_mysql::MySql;
use onceward_postgres::Postgres;
use onceward_sqlite::Sqlite;
use orders::demo::{Answer, Provider, Server};
use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::sql::{self, Rows};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_orders");
pub(crate) const TENANT: &str = "demo";
/// The provider of a process with `--no-worker`. Only a sale would call it, and the tests send such
/// a process none.
const UNUSED_PROVIDER: &str = "http://provider.invalid/";
const WAIT_LIMIT: Duration = Duration::from_secs(120);

pub(crate) enum Engine {
    Sqlite,
    Server(Url),
}

impl Engine {
    pub(crate) fn named_by(variable: &str) -> Result<Self> {
        let url = Url::parse(&server(variable)?).ok().filter(Url::has_host);
        let not_a_url = || Ignored::because(format!("{variable} is not a URL with a host"));
        Ok(Self::Server(url.ok_or_else(not_a_url)?))
    }
}

pub(crate) struct TestContext {
    pub(crate) url: String,
    folder: TempDir,
    /// The server's own URL, and the statement that drops this database.
    removal: Option<(Url, String)>,
    /// The tenants that have databases of their own. Queries run on all, and their rows are joined.
    pub(crate) apart: Vec<(&'static str, TestContext)>,
    pub(crate) is_citus: bool,
}

impl TestContext {
    pub(crate) async fn create(engine: &Engine) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("orders.").tempdir()?;
        let Engine::Server(server) = engine else {
            let url = format!("sqlite://{}", folder.path().join("orders.db").display());
            return Ok(Self { url, folder, removal: None, apart: Vec::new(), is_citus: false });
        };
        let has_citus = "SELECT extname::text FROM pg_extension WHERE extname = 'citus'";
        let is_postgres = server.scheme().starts_with("postgres");
        if is_postgres && !sql::run(server.as_str(), has_citus).await?.is_empty() {
            return Self::on_citus(server, folder).await;
        }
        let name = format!("orders_{:08x}", fastrand::u32(..));
        administer(server, &format!("CREATE DATABASE {name}")).await?;
        let mut url = server.clone();
        url.set_path(&name);
        let force = if is_postgres { " WITH (FORCE)" } else { "" };
        let removal = Some((server.clone(), format!("DROP DATABASE {name}{force}")));
        Ok(Self { url: url.into(), folder, removal, apart: Vec::new(), is_citus: false })
    }

    /// A new database would be no part of the cluster, so all tables go into one distributed schema.
    async fn on_citus(server: &Url, folder: TempDir) -> Result<Self> {
        administer(server, "SET citus.enable_schema_based_sharding = on; CREATE SCHEMA onceward")
            .await?;
        let mut url = server.clone();
        url.query_pairs_mut().append_pair("options", "-csearch_path=onceward");
        let removal = Some((server.clone(), "DROP SCHEMA onceward CASCADE".to_owned()));
        Ok(Self { url: url.into(), folder, removal, apart: Vec::new(), is_citus: true })
    }

    pub(crate) async fn remove(self) -> Result<()> {
        for (_, apart) in self.apart {
            Box::pin(apart.remove()).await?;
        }
        let Some((server, drop)) = &self.removal else { return Ok(()) };
        // The server takes a moment to notice that killed processes have gone.
        eventually(drop, async || Ok(administer(server, drop).await.is_ok())).await
    }

    /// Leaves the database and the folder for a post-mortem.
    pub(crate) fn keep(self) -> std::path::PathBuf {
        self.folder.keep()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        self.removal.is_none()
    }

    /// A proxy to the server, and this database's URL through it.
    pub(crate) async fn proxied(&self) -> Result<(Proxy, String)> {
        let usual_port = match self.url.split(':').next() {
            Some("mssql") => 1433,
            Some("mysql") => 3306,
            _ => 5432,
        };
        proxy_to(&self.url, usual_port).await
    }

    /// Starts a process with no worker. Its transaction timeout is long, so that a test can hold a
    /// request up.
    pub(crate) async fn without_worker(&self) -> Result<Server> {
        let mut command = Server::command(PROGRAM, &self.url, UNUSED_PROVIDER);
        Server::start(command.args(["--no-worker", "--transaction-timeout=2m"])).await
    }

    pub(crate) async fn with_worker(&self, provider: &Provider, flags: &[&str]) -> Result<Server> {
        Server::start(Server::command(PROGRAM, &self.url, provider.url()).args(flags)).await
    }

    pub(crate) async fn admin(&self) -> Result<Admin> {
        Ok(match self.url.strip_prefix("sqlite://") {
            Some(path) => Store::new(Sqlite::open(path).await?).admin(),
            None if self.url.starts_with("mssql") => {
                Store::new(Box::pin(Mssql::connect(&self.url)).await?).admin()
            }
            None if self.url.starts_with("mysql") => {
                Store::new(MySql::connect(&self.url).await?).admin()
            }
            None => Store::new(Postgres::connect(&self.url).await?).admin(),
        })
    }

    pub(crate) async fn sql(&self, sql: &str) -> Result<Rows> {
        let mut rows = Vec::new();
        for url in self.apart.iter().map(|(_, apart)| &apart.url).chain([&self.url]) {
            rows.extend(sql::run(url, sql).await.with_context(|| sql.to_owned())?);
        }
        Ok(rows)
    }

    /// `rows` is a table, with or without a `WHERE`.
    pub(crate) async fn count(&self, rows: &str) -> Result<usize> {
        let counts = self.sql(&format!("SELECT COUNT(*) FROM {rows}")).await?;
        counts.iter().map(|row| Ok(row[0].parse::<usize>()?)).sum()
    }

    /// Orders, operations and messages.
    pub(crate) async fn counts(&self) -> Result<[usize; 3]> {
        let [orders, operations, messages] =
            ["orders", "onceward.operations", "onceward.messages"].map(|table| self.count(table));
        Ok(tokio::try_join!(orders, operations, messages)?.into())
    }
}

/// Makes or drops one database at a time: a server may refuse to change its catalogue twice at once.
async fn administer(server: &Url, statement: &str) -> Result<()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    sql::run(server.as_str(), statement).await.map(drop)
}

/// A proxy to the host of `url`, and `url` through it.
pub(crate) async fn proxy_to(url: &str, usual_port: u16) -> Result<(Proxy, String)> {
    let mut url = Url::parse(url)?;
    let host = url.host_str().context("the URL has no host")?;
    let proxy = Proxy::start(format!("{host}:{}", url.port().unwrap_or(usual_port))).await?;
    url.set_host(Some("127.0.0.1"))?;
    url.set_port(Some(proxy.address().port())).ok().context("the URL takes no port")?;
    Ok((proxy, url.into()))
}

pub(crate) fn order(server: &Server, key: &Key, sku: &str) -> RequestBuilder {
    server.post(TENANT, "/orders", key.as_str(), &json!({ "sku": sku, "quantity": 1 }).to_string())
}

/// Places an order, and returns its `Location`.
pub(crate) async fn place(server: &Server, sku: &str) -> Result<String> {
    let answer = Answer::to(order(server, &Key::random(), sku)).await?;
    ensure!(answer.status == 202, "{answer:?}");
    Ok(answer.location()?.to_owned())
}

pub(crate) async fn fetch(request: RequestBuilder) -> Result<(u16, Value)> {
    let answer = Answer::to(request).await?;
    Ok((answer.status, serde_json::from_slice(&answer.body).context(format!("{answer:?}"))?))
}

/// Polls an operation until it is no longer processing.
pub(crate) async fn outcome(server: &Server, location: &str) -> Result<(u16, Value)> {
    let look = || fetch(server.get(TENANT, location));
    eventually("the operation ends", async || Ok(look().await?.0 != 202)).await?;
    look().await
}

pub(crate) async fn eventually(
    what: &str,
    mut holds: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let wait = async {
        while !holds().await? {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    timeout(WAIT_LIMIT, wait).await.with_context(|| format!("gave up waiting until: {what}"))?
}

/// The shell's `kill` is on every Unix, and needs no `unsafe`.
pub(crate) async fn signal(child: &Child, name: &str) -> Result<()> {
    let pid = child.id().context("the process has ended")?;
    shell(&format!("kill -s {name} {pid}")).await
}

pub(crate) async fn shell(command: &str) -> Result<()> {
    let status = Command::new("sh").args(["-c", command]).status().await?;
    ensure!(status.success(), "`{command}` ended with {status}");
    Ok(())
}

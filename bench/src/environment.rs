//! The server under test, and a fresh schema on it for each measurement.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};
use onceward::{Bytes, Store};
use onceward_postgres::Postgres;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};

use crate::relay::Relay;

/// Every payload, business row and stored response has this many bytes.
pub const PAYLOAD: [u8; 256] = [b'x'; 256];
/// Both sides of every comparison get a pool of this size.
const CONNECTIONS: u32 = 16;

pub fn payload() -> Bytes {
    Bytes::from_static(&PAYLOAD)
}

#[derive(Clone, Debug, clap::Args)]
pub struct Environment {
    /// The Postgres server. Schemas named `onceward_bench_*` are dropped and made there. Without
    /// it, a throwaway server is started.
    #[arg(long, value_name = "URL", env = "ONCEWARD_TEST_POSTGRES_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// The MySQL or MariaDB server. The database `onceward_bench` is dropped and made there. Without
    /// it, a throwaway MySQL is started.
    #[arg(long, value_name = "URL", env = "ONCEWARD_TEST_MYSQL_URL", hide_env_values = true)]
    mysql_url: Option<String>,
    /// Smaller and shorter rounds.
    #[arg(long)]
    pub quick: bool,
}

fn behind_relay(url: &str, default_port: u16) -> Result<(String, Relay)> {
    let mut url = url::Url::parse(url)?;
    let host = url.host_str().context("the relay needs a URL with a host")?;
    let relay = Relay::start(format!("{host}:{}", url.port().unwrap_or(default_port)))?;
    let moved = url.set_ip_host(relay.address.ip()).and(url.set_port(Some(relay.address.port())));
    ensure!(moved.is_ok(), "the URL cannot be pointed at the relay");
    Ok((url.into(), relay))
}

/// It returns only if the script cannot be run.
fn run_again_under(script: &str) -> anyhow::Error {
    let mut again =
        std::process::Command::new(format!("{}/../scripts/{script}", env!("CARGO_MANIFEST_DIR")));
    let run = |program| again.arg(program).args(std::env::args_os().skip(1)).exec();
    std::env::current_exe().map_or_else(|error| error, run).into()
}

impl Environment {
    /// Checks that the server's commits are durable. Without a URL, it replaces this process with
    /// `scripts/with-postgres`, which starts a server and runs the program again.
    pub async fn check(&self) -> Result<()> {
        if self.database_url.is_none() {
            return Err(run_again_under("with-postgres"));
        }
        let durable = "SELECT current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'";
        let durable: bool = sqlx::query_scalar(durable).fetch_one(&self.pool().await?).await?;
        ensure!(
            durable,
            "this server's commits are not durable; turn on fsync and synchronous_commit"
        );
        Ok(())
    }

    /// The same for MySQL, whose scenarios check it themselves.
    pub fn check_mysql(&self) -> Result<()> {
        self.mysql_url().map(drop).map_err(|_| run_again_under("with-mysql"))
    }

    pub fn mysql_url(&self) -> Result<&str> {
        self.mysql_url.as_deref().context("there is no MySQL URL")
    }

    /// Chooses between the full size of something and its size under `--quick`.
    pub fn sized<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Returns a new pool with every connection already open, so that no round pays for connecting.
    pub async fn pool(&self) -> Result<PgPool> {
        let options =
            PgPoolOptions::new().min_connections(CONNECTIONS).max_connections(CONNECTIONS);
        Ok(options.connect(self.url()).await?)
    }

    /// The same on tokio-postgres, with the settings that it connects with.
    pub async fn deadpool(&self) -> Result<(deadpool_postgres::Pool, tokio_postgres::Config)> {
        let config: tokio_postgres::Config = self.url().parse()?;
        let manager = deadpool_postgres::Manager::new(config.clone(), tokio_postgres::NoTls);
        let pool =
            deadpool_postgres::Pool::builder(manager).max_size(CONNECTIONS as usize).build()?;
        let mut open = Vec::new();
        for _ in 0..CONNECTIONS {
            open.push(pool.get().await?);
        }
        Ok((pool, config))
    }

    /// The same server, a millisecond away.
    pub fn remote(&self) -> Result<(Self, Relay)> {
        let (url, relay) = behind_relay(self.url(), 5432)?;
        Ok((Self { database_url: Some(url), ..self.clone() }, relay))
    }

    /// The same, for MySQL.
    pub fn remote_mysql(&self) -> Result<Self> {
        Ok(Self { mysql_url: Some(behind_relay(self.mysql_url()?, 3306)?.0), ..self.clone() })
    }

    pub fn url(&self) -> &str {
        self.database_url.as_deref().unwrap_or_default().trim()
    }

    /// Creates a schema that holds only a table of business rows, named `orders`.
    pub async fn create_schema(&self, name: &str) -> Result<Schema> {
        let schema = Schema { pool: self.pool().await?, name: format!("onceward_bench_{name}") };
        schema
            .run_each(
                "DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema};
             CREATE TABLE {schema}.orders (id bigserial PRIMARY KEY, body bytea NOT NULL)",
            )
            .await?;
        Ok(schema)
    }
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub pool: PgPool,
    pub name: String,
}

impl Schema {
    pub fn sql(&self, text: &str) -> sqlx::SqlStr {
        sqlx::SqlSafeStr::into_sql_str(AssertSqlSafe(std::sync::Arc::<str>::from(
            text.replace("{schema}", &self.name),
        )))
    }

    pub async fn run(&self, text: &str) -> Result<()> {
        sqlx::raw_sql(self.sql(text)).execute(&self.pool).await?;
        Ok(())
    }

    /// One statement at a time, as Citus needs changes to a schema.
    pub async fn run_each(&self, text: &str) -> Result<()> {
        for statement in text.split(';') {
            self.run(statement).await?;
        }
        Ok(())
    }

    pub fn insert_order(&self) -> sqlx::SqlStr {
        self.sql("INSERT INTO {schema}.orders (body) VALUES ($1)")
    }

    pub async fn store(&self) -> Result<Store<Postgres>> {
        let store = Store::new(Postgres::new(self.pool.clone()).with_schema(&self.name)?);
        store.migrate().await?;
        Ok(store)
    }

    /// Counts rows. `rows` is a table's name, with a `WHERE` clause if need be.
    pub async fn count(&self, rows: &str) -> Result<u64> {
        let count: i64 =
            sqlx::query_scalar(self.sql(&format!("SELECT count(*) FROM {{schema}}.{rows}")))
                .fetch_one(&self.pool)
                .await?;
        Ok(count.unsigned_abs())
    }

    /// Checks a count of rows, to show that the measured work was really done.
    pub async fn expect(&self, rows: &str, expected: u64) -> Result<()> {
        let found = self.count(rows).await?;
        ensure!(found == expected, "expected {expected} rows in {rows}, and found {found}");
        Ok(())
    }

    pub async fn clear(self) -> Result<()> {
        self.run("DROP SCHEMA {schema} CASCADE").await?;
        self.pool.close().await;
        Ok(())
    }
}

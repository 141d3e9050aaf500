//! Opens any of the three databases as an `Admin`.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use onceward::admin::Admin;
use onceward::contract::{SchemaName, SchemaVersion};
use onceward::{Backend, Error, Store};
use onceward_mssql::{Mssql, PoolBuilder, tiberius};
use onceward_postgres::Postgres;
use onceward_postgres::sqlx::PgPool;
use onceward_postgres::sqlx::postgres::PgConnectOptions;
use onceward_sqlite::Sqlite;
use onceward_sqlite::sqlx::SqlitePool;
use onceward_sqlite::sqlx::sqlite::SqliteConnectOptions;
use tokio::time::timeout;

use crate::address::{Address, Dialect};
use crate::args::Options;
use crate::exit::Exit;
use crate::{console, parse};

/// Bounds the closing of connections, which must not hold up the result.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

type CloseFuture = Pin<Box<dyn Future<Output = ()>>>;

/// What to do if a SQLite file does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Refuse,
    Create,
}

pub(crate) struct Database {
    pub(crate) admin: Admin,
    pub(crate) operator: String,
    pub(crate) reason: Option<String>,
    /// The schema's version. An error in reading it is kept for the command, since `doctor` can
    /// explain it.
    version: onceward::Result<SchemaVersion>,
    /// The database's name for messages, without credentials.
    pub(crate) display_name: String,
    schema: SchemaName,
    confirmed: bool,
    closing: CloseFuture,
}

impl Database {
    /// Connects and reads the schema's version. Opening changes nothing, not even a journal mode.
    pub(crate) async fn open(options: &Options, missing: IfMissing) -> Result<Self> {
        let address = Address::parse(options.database_url.as_deref())?;
        let (display_name, schema) = (address.to_string(), SchemaName::new(&options.schema)?);
        let _progress = console::progress("Connecting");
        let open = async {
            let (admin, closing) = connect(address, schema.as_str(), missing).await?;
            let version = match admin.schema_version().await {
                refusal @ Err(Error::Setup(_)) => refusal,
                version => Ok(version?),
            };
            anyhow::Ok((version, admin, closing))
        };
        let limit = humantime::format_duration(options.connect_timeout);
        let (version, admin, closing) = timeout(options.connect_timeout, open)
            .await
            .unwrap_or_else(|_| Err(Exit::Unavailable.because(format!("no answer within {limit}"))))
            .with_context(|| format!("cannot open {display_name}"))?;
        let tidy = |text: &String| text.trim_matches(parse::is_invisible).to_owned();
        let operator = options.by.clone().or_else(|| std::env::var("ONCEWARD_OPERATOR").ok());
        let operator = operator.as_ref().map(tidy).filter(|name| !name.is_empty());
        let operator = operator.or_else(|| whoami::username().ok()).unwrap_or_default();
        let reason = options.reason.as_deref().map(|it| parse::without_line_end(it).to_owned());
        let admin = reason.iter().fold(admin.acting_as(&operator), Admin::because);
        let confirmed = options.yes;
        Ok(Self { admin, operator, reason, version, display_name, schema, confirmed, closing })
    }

    pub(crate) fn version(&self) -> Result<SchemaVersion> {
        let advice =
            || format!("cannot open {} (`onceward doctor` may say more)", self.display_name);
        self.version.clone().with_context(advice)
    }

    pub(crate) fn check_schema(&self) -> Result<()> {
        let version = self.version()?;
        if version.installed == 0 {
            bail!(
                "{} has no Onceward tables under the schema {:?}; check the URL and --schema, or \
                 run `onceward migrate`",
                self.display_name,
                self.schema.as_str()
            );
        }
        Ok(version.check()?)
    }

    /// Asks before doing `what`, unless `--yes` was given.
    pub(crate) fn confirm(&self, what: &str, consequence: &str) -> Result<()> {
        if self.confirmed {
            return Ok(());
        }
        console::confirm(&format!("This will {what} in {}. {consequence}", self.display_name))
    }

    pub(crate) async fn close(self) {
        let _ = timeout(CLOSE_TIMEOUT, self.closing).await;
    }
}

async fn connect(
    address: Address,
    schema: &str,
    missing: IfMissing,
) -> Result<(Admin, CloseFuture)> {
    Ok(match address {
        Address::Sqlite(options) => {
            let file = options.get_filename();
            if missing == IfMissing::Refuse && !file.try_exists()? {
                bail!(
                    "there is no such file; to make a new database, run `onceward migrate --create`"
                );
            }
            let pool = SqlitePool::connect_lazy_with(
                options.create_if_missing(missing == IfMissing::Create),
            );
            let backend = Sqlite::new(pool.clone()).with_schema(schema)?;
            (admin(backend), Box::pin(async move { pool.close().await }))
        }
        Address::Postgres(url) => {
            // `--connect-timeout` is the deadline, unless the URL sets a shorter one.
            let divider = if url.contains('?') { '&' } else { '?' };
            let url = if url.contains("connect_timeout=") {
                url
            } else {
                format!("{url}{divider}connect_timeout=0")
            };
            // A plain pool keeps read-only connections, so a standby can be inspected.
            let pool = PgPool::connect_lazy_with(Postgres::connect_options(&url).await?);
            let backend = Postgres::new(pool.clone()).with_schema(schema)?;
            (admin(backend), Box::pin(async move { pool.close().await }))
        }
        Address::Mssql(text) => {
            let backend = Mssql::connect(&text).await?.with_schema(schema)?;
            let pool = backend.pool().clone();
            (admin(backend), Box::pin(async move { pool.close() }))
        }
    })
}

/// The migrations as SQL. The pools here are lazy and never used, so nothing connects.
pub(crate) fn migration_script(dialect: Dialect, schema: &str, from: u32) -> Result<String> {
    let admin = match dialect {
        Dialect::Sqlite => {
            let pool = SqlitePool::connect_lazy_with(SqliteConnectOptions::new());
            admin(Sqlite::new(pool).with_schema(schema)?)
        }
        Dialect::Postgres => {
            let pool = PgPool::connect_lazy_with(PgConnectOptions::new_without_pgpass());
            admin(Postgres::new(pool).with_schema(schema)?)
        }
        Dialect::Mssql => {
            let pool = PoolBuilder::from_config(tiberius::Config::new()).build()?;
            admin(Mssql::new(pool).with_schema(schema)?)
        }
    };
    Ok(admin.migration_script_from(from)?)
}

fn admin(backend: impl Backend) -> Admin {
    Store::new(backend).admin()
}

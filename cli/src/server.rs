//! A pool on any kind of database, which the stores in that database share.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use onceward::admin::Admin;
use onceward::{Backend, Store};
use onceward_mssql::{Mssql, PoolBuilder, tiberius};
use onceward_mysql::MySql;
use onceward_mysql::sqlx::MySqlPool;
use onceward_mysql::sqlx::mysql::MySqlPoolOptions;
use onceward_postgres::Postgres;
use onceward_postgres::sqlx::PgPool;
use onceward_postgres::sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use onceward_redis::RedisCache;
use onceward_sqlite::Sqlite;
use onceward_sqlite::sqlx::SqlitePool;
use onceward_sqlite::sqlx::sqlite::SqliteConnectOptions;
use tokio::time::{Instant, timeout, timeout_at};

use crate::address::{Address, Dialect};
use crate::args::Options;
use crate::exit::Exit;
use crate::parse;

/// Bounds the closing of connections, which must not hold up the result.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The default of sqlx's pools.
const LONGEST_ACQUIRE: Duration = Duration::from_secs(30);

/// What to do if a SQLite file does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Refuse,
    Create,
}

pub(crate) struct Server {
    /// Its name for messages, without credentials.
    pub(crate) display_name: String,
    pool: Pool,
    cache: Option<RedisCache>,
}

enum Pool {
    Sqlite(Sqlite),
    Postgres(Postgres),
    Mssql(Mssql),
    MySql(MySql),
}

/// Bounds the wait for a database's first answers, to `--connect-timeout` from `started`.
pub(crate) async fn opening<T>(
    name: &str,
    options: &Options,
    started: Instant,
    open: impl Future<Output = Result<T>>,
) -> Result<T> {
    let limit = humantime::format_duration(options.connect_timeout);
    timeout_at(started + options.connect_timeout.min(Duration::from_secs(u32::MAX.into())), open)
        .await
        .unwrap_or_else(|_| Err(Exit::Unavailable.because(format!("no answer within {limit}"))))
        .with_context(|| format!("cannot open {name}"))
}

impl Server {
    /// Opening changes nothing, not even a journal mode.
    pub(crate) async fn open(
        url: Option<&str>,
        options: &Options,
        missing: IfMissing,
    ) -> Result<Self> {
        let cache = options.replay_cache.as_deref().map(parse::bare).filter(|url| !url.is_empty());
        // The command only checks the cache and removes entries, which needs no service's name.
        let cache = cache.map(|url| RedisCache::open(url, "")).transpose()?;
        if cache.is_some() {
            // The library warns when it cannot reach the cache, and then waits for ten seconds.
            let log = tracing_subscriber::fmt().with_env_filter("onceward::store::cache=warn");
            drop(
                log.with_writer(std::io::stderr)
                    .without_time()
                    .with_target(false)
                    .with_ansi(false)
                    .try_init(),
            );
        }
        let address = Address::parse(url)?;
        let display_name = address.to_string();
        let pool =
            opening(&display_name, options, Instant::now(), connect(address, missing, options))
                .await?;
        Ok(Self { display_name, pool, cache })
    }

    /// A server that is never connected to, for the text of its migrations.
    pub(crate) fn imagined(dialect: Dialect) -> Result<Self> {
        let pool = match dialect {
            Dialect::Sqlite => Pool::Sqlite(Sqlite::new(SqlitePool::connect_lazy_with(
                SqliteConnectOptions::new(),
            ))),
            Dialect::Postgres => Pool::Postgres(Postgres::new(PgPool::connect_lazy_with(
                PgConnectOptions::new_without_pgpass(),
            ))),
            Dialect::Mysql => {
                Pool::MySql(MySql::new(MySqlPool::connect_lazy_with(Default::default())))
            }
            Dialect::Mssql => {
                Pool::Mssql(Mssql::new(PoolBuilder::from_config(tiberius::Config::new()).build()?))
            }
        };
        Ok(Self { display_name: String::new(), pool, cache: None })
    }

    pub(crate) fn admin(&self, schema: &str) -> onceward::Result<Admin> {
        Ok(match &self.pool {
            Pool::Sqlite(backend) => self.admin_on(backend.clone().with_schema(schema)?),
            Pool::Postgres(backend) => self.admin_on(backend.clone().with_schema(schema)?),
            Pool::MySql(backend) => self.admin_on(backend.clone().with_schema(schema)?),
            Pool::Mssql(backend) => self.admin_on(backend.clone().with_schema(schema)?),
        })
    }

    fn admin_on(&self, backend: impl Backend) -> Admin {
        self.cache
            .iter()
            .cloned()
            .fold(Store::builder(backend), |it, cache| it.replay_cache(cache))
            .build()
            .admin()
    }

    pub(crate) async fn close(&self) {
        match &self.pool {
            Pool::Sqlite(backend) => _ = timeout(CLOSE_TIMEOUT, backend.pool().close()).await,
            Pool::Postgres(backend) => _ = timeout(CLOSE_TIMEOUT, backend.pool().close()).await,
            Pool::MySql(backend) => _ = timeout(CLOSE_TIMEOUT, backend.pool().close()).await,
            Pool::Mssql(backend) => backend.pool().close(),
        }
    }
}

async fn connect(address: Address, missing: IfMissing, options: &Options) -> Result<Pool> {
    // sqlx tries a server that refuses it for all of this time, and the dashboard's pages wait as long.
    let patience = options.connect_timeout.min(LONGEST_ACQUIRE);
    Ok(match address {
        Address::Sqlite(options) => {
            if missing == IfMissing::Refuse && !options.get_filename().try_exists()? {
                bail!(
                    "there is no such file; to make a new database, run `onceward migrate --create`"
                );
            }
            let options = options.create_if_missing(missing == IfMissing::Create);
            Pool::Sqlite(Sqlite::new(SqlitePool::connect_lazy_with(options)))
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
            let pool = PgPoolOptions::new().acquire_timeout(patience);
            Pool::Postgres(Postgres::new(
                pool.connect_lazy_with(Postgres::connect_options(&url).await?),
            ))
        }
        Address::MySql(url) => {
            let pool = MySqlPoolOptions::new().acquire_timeout(patience);
            Pool::MySql(MySql::new(pool.connect_lazy_with(MySql::connect_options(&url).await?)))
        }
        Address::Mssql(text) => Pool::Mssql(Mssql::connect(&text).await?),
    })
}

//! Chooses the backend by URL. A service on one kind of database needs none of this.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use onceward_mssql::Mssql;
use onceward_mysql::MySql;
use onceward_postgres::Postgres;
use onceward_sqlite::Sqlite;
use sqlx::sqlite::SqliteConnectOptions;

#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    Sqlite,
    Postgres,
    MySql,
    Mssql,
}

impl Kind {
    pub(crate) fn of(url: &str) -> Result<Self> {
        Ok(match &*url.trim().split_once(':').unwrap_or_default().0.to_ascii_lowercase() {
            "sqlite" => Self::Sqlite,
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::MySql,
            "mssql" => Self::Mssql,
            _ => bail!(
                "the database URL must start with sqlite://, postgres://, mysql:// or mssql://"
            ),
        })
    }
}

/// Errors never quote the URL, which may hold a password.
pub(crate) async fn open<B: Open>(url: &str, transaction_timeout: Duration) -> Result<B> {
    B::open_url(url.trim(), transaction_timeout).await.context("cannot open the database")
}

#[async_trait]
pub(crate) trait Open: Sized {
    async fn open_url(url: &str, transaction_timeout: Duration) -> Result<Self>;
}

#[async_trait]
impl Open for Sqlite {
    async fn open_url(url: &str, _: Duration) -> Result<Self> {
        let rest = url.split_once(':').unwrap_or_default().1;
        ensure!(
            !rest.contains(":memory:") && !rest.contains("mode=memory"),
            "an in-memory database forgets its keys; give sqlite://PATH"
        );
        let options: SqliteConnectOptions = format!("sqlite:{rest}").parse()?;
        Ok(Self::open(options.get_filename()).await?)
    }
}

#[async_trait]
impl Open for Postgres {
    async fn open_url(url: &str, transaction_timeout: Duration) -> Result<Self> {
        // A transaction whose connection fell silent keeps its locks until the server ends it.
        Ok(Self::connect(url).await?.with_transaction_timeout(Some(transaction_timeout)))
    }
}

#[async_trait]
impl Open for MySql {
    async fn open_url(url: &str, transaction_timeout: Duration) -> Result<Self> {
        Ok(Self::connect(url).await?.with_transaction_timeout(Some(transaction_timeout)))
    }
}

#[async_trait]
impl Open for Mssql {
    async fn open_url(url: &str, _: Duration) -> Result<Self> {
        Ok(Self::connect(url).await?)
    }
}

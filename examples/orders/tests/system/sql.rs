//! Plain SQL on a fresh connection, with every value read as text.

use anyhow::{Context, Result};
use onceward_mssql::PooledClient;
use onceward_mssql::tiberius::ColumnData;
use sqlx::{
    AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection, raw_sql,
};

pub(crate) type Rows = Vec<Vec<String>>;

/// The rows of a sqlx connection, whose columns are text or integers.
macro_rules! sqlx_rows {
    ($connection:ty, $url:expr, $sql:expr) => {{
        let mut connection = <$connection>::connect($url).await?;
        let rows = raw_sql(AssertSqlSafe($sql)).fetch_all(&mut connection).await?;
        connection.close().await?;
        let cells = |row: &<<$connection as Connection>::Database as sqlx::Database>::Row| {
            let cell = |at| row.try_get_unchecked(at);
            (0..row.len()).map(cell).collect::<sqlx::Result<Vec<String>>>()
        };
        Ok(rows.iter().map(cells).collect::<sqlx::Result<_>>()?)
    }};
}

/// Onceward's tables are written as `onceward.NAME`, also where they have a prefix.
pub(crate) async fn run(url: &str, sql: &str) -> Result<Rows> {
    // The drivers make a future so large that a few would overflow a test's stack.
    Box::pin(connect_and_run(url, sql)).await
}

async fn connect_and_run(url: &str, sql: &str) -> Result<Rows> {
    if url.starts_with("sqlite:") {
        sqlx_rows!(SqliteConnection, url, sql.replace("onceward.", "onceward_"))
    } else if url.starts_with("postgres") {
        sqlx_rows!(PgConnection, url, sql.to_owned())
    } else if url.starts_with("mysql") {
        sqlx_rows!(MySqlConnection, url, sql.replace("onceward.", "onceward_"))
    } else {
        let pool = onceward_mssql::Pool::connect(url).await?;
        let rows = pool.get().await?.simple_query(sql).await?.into_first_result().await?;
        pool.close();
        rows.into_iter().map(|row| row.into_iter().map(text).collect()).collect()
    }
}

/// A transaction that has run some SQL, and keeps its locks until it is released or dropped.
pub(crate) enum HeldLock {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Mssql(Box<PooledClient>),
}

impl HeldLock {
    pub(crate) async fn take(url: &str, sql: &str) -> Result<Self> {
        let mut hold = if url.starts_with("sqlite:") {
            Self::Sqlite(SqliteConnection::connect(url).await?)
        } else if url.starts_with("postgres") {
            Self::Postgres(PgConnection::connect(url).await?)
        } else if url.starts_with("mysql") {
            Self::MySql(MySqlConnection::connect(url).await?)
        } else {
            let connect = async { onceward_mssql::Pool::connect(url).await?.get().await };
            Self::Mssql(Box::new(Box::pin(connect).await?))
        };
        // Above this level, InnoDB would lock every row that the statement passes over.
        let begin = match hold {
            Self::MySql(_) => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN",
            _ => "BEGIN TRANSACTION",
        };
        hold.run(&format!("{begin}; {sql}")).await?;
        Ok(hold)
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        self.run("ROLLBACK").await
    }

    async fn run(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(on) => raw_sql(AssertSqlSafe(sql)).execute(on).await.map(drop)?,
            Self::Postgres(on) => raw_sql(AssertSqlSafe(sql)).execute(on).await.map(drop)?,
            Self::MySql(on) => raw_sql(AssertSqlSafe(sql)).execute(on).await.map(drop)?,
            Self::Mssql(on) => drop(on.simple_query(sql).await?.into_results().await?),
        }
        Ok(())
    }
}

fn text(cell: ColumnData<'_>) -> Result<String> {
    let text = match cell {
        ColumnData::String(text) => text.map(String::from),
        ColumnData::Binary(bytes) => {
            bytes.map(|bytes| String::from_utf8(bytes.into())).transpose()?
        }
        ColumnData::I32(number) => number.map(|number| number.to_string()),
        ColumnData::I64(number) => number.map(|number| number.to_string()),
        _ => None,
    };
    text.context("a value is neither text nor an integer")
}

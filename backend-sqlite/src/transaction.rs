use onceward::contract::{self, Capabilities, Placement, Transactions, async_trait};
use onceward::{Isolation, Result};
use sqlx::{Connection, SqliteConnection};

use crate::backend::Sqlite;
use crate::error;
use crate::writers::SqliteTransaction;

#[async_trait]
impl contract::Transaction for SqliteTransaction {
    type Connection = SqliteConnection;

    fn connection(&mut self) -> &mut SqliteConnection {
        &mut self.inner
    }

    async fn commit(self) -> Result<()> {
        // Once sqlx has noticed that a transaction is gone, it answers a commit with Ok.
        if !self.inner.is_in_transaction() {
            return Err(onceward::Error::TransactionLost);
        }
        let Self { inner, _turn } = self;
        inner.commit().await.map_err(error::at_commit)
    }

    async fn rollback(self) -> Result<()> {
        let Self { inner, _turn } = self;
        inner.rollback().await.map_err(error::classify)
    }
}

#[async_trait]
impl Transactions for Sqlite {
    type Connection = SqliteConnection;
    type Transaction = SqliteTransaction;

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_connections = Some(self.pool().options().get_max_connections() as usize);
        capabilities.revision = 2;
        capabilities
    }

    fn placement(&self) -> Option<Placement> {
        Some(Placement::new(
            std::ptr::from_ref(self.pool().options()).addr(),
            self.sql.schema.clone(),
        ))
    }

    /// Every transaction of SQLite is serialisable.
    async fn begin(&self, _: Isolation) -> Result<SqliteTransaction> {
        self.writers.begin().await
    }

    async fn begin_reserved(&self) -> Result<SqliteTransaction> {
        self.writers.begin_for_worker().await
    }

    async fn in_transaction(&self, connection: &mut SqliteConnection) -> Result<bool> {
        if connection.is_in_transaction() {
            return Ok(true);
        }
        // sqlx knows only of transactions that it began itself, but SQLite refuses a second BEGIN.
        match connection.begin().await {
            Ok(probe) => probe.rollback().await.map(|()| false).map_err(error::classify),
            Err(error) if error::is_plain_refusal(&error) => Ok(true),
            Err(error) => Err(error::classify(error)),
        }
    }

    fn is_conflict(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        error.downcast_ref().is_some_and(error::is_busy)
    }

    fn is_unique_violation(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        let cause = error.downcast_ref::<sqlx::Error>().and_then(sqlx::Error::as_database_error);
        cause.is_some_and(|cause| cause.is_unique_violation())
    }
}

mod diagnose;
mod migrate;

use std::time::Duration;

use onceward::Result;
use onceward::admin::{BlockedKey, Finding, Overview};
use onceward::contract::sql::{Migrator, Row, micros};
use onceward::contract::{
    Administration, MessageQuery, MessageRow, Migration, OperationQuery, OperationRow,
    SchemaVersion, State, Transaction, Usage, async_trait,
};
use sqlx::query;

use self::migrate::MIGRATIONS;
use crate::backend::Sqlite;
use crate::error::classify;
use crate::rows::{self, Columns};
use crate::values::{self, now};
use crate::writers::while_busy;

#[async_trait]
impl Administration for Sqlite {
    async fn migrate(&self) -> Result<()> {
        let read = || async { self.try_read_version(&mut *self.pool().acquire().await?).await };
        let version = self.writers.within_timeout(while_busy(read)).await??;
        // A schema that this code must not touch is refused before the journal mode is changed.
        let up_to_date = version.pending(MIGRATIONS)?.is_empty();
        self.turn_on_wal().await?;
        if up_to_date { Ok(()) } else { self.apply_pending(MIGRATIONS).await }
    }

    fn migration_script(&self) -> String {
        self.script(MIGRATIONS)
    }

    fn migration_script_from(&self, installed: u32) -> Result<String> {
        Ok(self.script(Migration::after(MIGRATIONS, installed)?))
    }

    async fn schema_version(&self) -> Result<SchemaVersion> {
        self.read_version(&mut *self.reader().await?).await
    }

    async fn list_operations(&self, filter: &OperationQuery) -> Result<Vec<OperationRow>> {
        let statement = match filter.state {
            None | Some(State::Completed) => self.sql.list_operations(),
            Some(_) => self.sql.list_unfinished(),
        };
        let mut connection = self.reader().await?;
        let list = query(statement)
            .bind(now())
            .bind(filter.after.as_bytes())
            .bind(filter.until.as_bytes())
            .bind(filter.space as i16)
            .bind(&filter.scope)
            .bind(filter.state.map(|state| state as i16))
            .bind(values::limit(filter.limit));
        rows::each(list.fetch_all(&mut *connection).await.map_err(classify)?, Row::operation)
    }

    async fn list_messages(&self, filter: &MessageQuery) -> Result<Vec<MessageRow>> {
        let mut connection = self.reader().await?;
        let list = query(self.sql.list_messages())
            .bind(now())
            .bind(filter.after)
            .bind(&filter.queue)
            .bind(&filter.id)
            .bind(filter.state.map(|state| state as i16))
            .bind(values::limit(filter.limit))
            .bind(filter.payloads)
            .bind(&filter.tenant);
        rows::each(list.fetch_all(&mut *connection).await.map_err(classify)?, Row::message)
    }

    async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>> {
        let mut connection = self.reader().await?;
        let list = query(self.sql.blocked_keys()).bind(now()).bind(values::limit(limit));
        rows::each(list.fetch_all(&mut *connection).await.map_err(classify)?, Row::blocked_key)
    }

    async fn overview(&self) -> Result<Overview> {
        let mut snapshot = self.pool().begin().await.map_err(classify)?;
        let queues = query(self.sql.overview_queues()).bind(now());
        let queues = queues.fetch_all(&mut *snapshot).await.map_err(classify)?;
        let spaces = query(self.sql.overview_unfinished()).bind(now());
        let spaces = spaces.fetch_all(&mut *snapshot).await.map_err(classify)?;
        snapshot.rollback().await.map_err(classify)?;

        let mut overview = Overview::default();
        overview.queues = rows::each(queues, Row::queue_overview)?;
        spaces.into_iter().try_for_each(|row| Columns(row).unfinished_into(&mut overview))?;
        Ok(overview)
    }

    async fn purge(&self, limit: usize) -> Result<u64> {
        let mut transaction = self.writers.begin().await?;
        let purge = query(self.sql.purge()).bind(now()).bind(values::limit(limit));
        let purged = purge.execute(transaction.connection()).await.map_err(classify)?;
        let controls = query(self.sql.purge_controls()).bind(now()).bind(values::limit(limit));
        let controls = controls.bind(micros(Usage::KEPT_FOR)).execute(transaction.connection());
        controls.await.map_err(classify)?;
        transaction.commit().await?;
        Ok(purged.rows_affected())
    }

    async fn advance_time(&self, period: Duration) -> Result<()> {
        let mut transaction = self.writers.begin().await?;
        for sql in [
            self.sql.advance_messages(),
            self.sql.advance_operations(),
            self.sql.advance_controls(),
        ] {
            let advance = query(sql).bind(micros(period));
            advance.execute(transaction.connection()).await.map_err(classify)?;
        }
        transaction.commit().await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.diagnose_file().await
    }
}

mod diagnose;
mod migrate;

use std::time::Duration;

use onceward::Result;
use onceward::admin::{BlockedKey, Finding, MessageState, Overview};
use onceward::contract::sql::{Migrator, Row, micros};
use onceward::contract::{
    Administration, Count, Entries, EntryRow, Find, HistoryQuery, MessageQuery, MessageRow,
    Migration, OperationId, OperationName, OperationQuery, OperationRow, RowRange, SchemaVersion,
    State, Timestamp, Transaction, Usage, async_trait,
};
use sqlx::sqlite::SqliteArguments;
use sqlx::{SqliteConnection, query, query_scalar};

use self::migrate::MIGRATIONS;
use crate::backend::Sqlite;
use crate::error::classify;
use crate::history;
use crate::rows::{self, Columns};
use crate::values::{self, now};
use crate::writers::while_busy;

impl Sqlite {
    async fn select<T>(
        &self,
        select: query::Query<'_, sqlx::Sqlite, SqliteArguments>,
        read: fn(&Columns) -> Result<T>,
    ) -> Result<Vec<T>> {
        rows::each(select.fetch_all(&mut *self.reader().await?).await.map_err(classify)?, read)
    }

    async fn unfinished(&self, connection: &mut SqliteConnection, cap: usize) -> Result<Overview> {
        let count = query(self.sql.overview_unfinished()).bind(now()).bind(values::limit(cap));
        let mut overview = Overview::default();
        for row in count.fetch_all(connection).await.map_err(classify)? {
            Columns(row).unfinished_into(&mut overview)?;
        }
        Ok(overview)
    }
}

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
        let list = query(statement)
            .bind(now())
            .bind(filter.after.as_bytes())
            .bind(filter.until.as_bytes())
            .bind(filter.space as i16)
            .bind(&filter.scope)
            .bind(filter.state.map(|state| state as i16))
            .bind(values::limit(filter.limit))
            .bind(filter.created_since.map(Timestamp::as_micros))
            .bind(filter.created_before.map(Timestamp::as_micros));
        self.select(list, Row::operation).await
    }

    async fn list_messages(&self, filter: &MessageQuery) -> Result<Vec<MessageRow>> {
        let statement = match filter.state {
            Some(MessageState::Dead) => self.sql.list_dead(),
            _ => self.sql.list_messages(),
        };
        let list = query(statement)
            .bind(now())
            .bind(filter.after)
            .bind(&filter.queue)
            .bind(&filter.id)
            .bind(filter.state.map(|state| state as i16))
            .bind(values::limit(filter.limit))
            .bind(filter.payloads)
            .bind(&filter.tenant)
            .bind(filter.until.unwrap_or(i64::MAX))
            .bind(&filter.operation_key)
            .bind(filter.created_since.map(Timestamp::as_micros))
            .bind(filter.created_before.map(Timestamp::as_micros));
        self.select(list, Row::message).await
    }

    async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>> {
        let list = query(self.sql.blocked_keys()).bind(now()).bind(values::limit(limit));
        self.select(list, Row::blocked_key).await
    }

    async fn overview(&self) -> Result<Overview> {
        let mut snapshot = self.pool().begin().await.map_err(classify)?;
        let queues = query(self.sql.overview_queues()).bind(now());
        let queues = queues.fetch_all(&mut *snapshot).await.map_err(classify)?;
        let mut overview = self.unfinished(&mut snapshot, usize::MAX).await?;
        snapshot.rollback().await.map_err(classify)?;
        overview.queues = rows::each(queues, Row::queue_overview)?;
        Ok(overview)
    }

    async fn count_messages(&self, only: Option<&str>, cap: usize) -> Result<Vec<Count>> {
        let (mut connection, mut counts) = (self.reader().await?, Vec::new());
        // No queue has the empty name, so the walk starts there.
        let mut next = Some(only.unwrap_or_default().to_owned());
        while let Some(queue) = next.take() {
            let count = query(self.sql.count_messages()).bind(now()).bind(&queue);
            let rows = count.bind(values::limit(cap)).fetch_all(&mut *connection).await;
            counts.extend(rows::each(rows.map_err(classify)?, Row::message_count)?);
            if only.is_none() {
                let seek = query_scalar(self.sql.next_queue()).bind(queue);
                next = seek.fetch_one(&mut *connection).await.map_err(classify)?;
            }
        }
        Ok(counts)
    }

    async fn count_unfinished(&self, cap: usize) -> Result<Overview> {
        self.unfinished(&mut *self.reader().await?, cap).await
    }

    async fn row_range(&self, after: i64, limit: usize) -> Result<RowRange> {
        let range = query(self.sql.row_range()).bind(after).bind(values::limit(limit));
        Ok(self.select(range, Row::row_range).await?.pop().unwrap_or_default())
    }

    async fn find_messages(&self, find: Find<'_>) -> Result<Vec<MessageRow>> {
        let (rows, decides, id) = match find {
            Find::Rows(rows) => (rows, None, None),
            Find::Deciding(operation) => (&[][..], Some(*operation.as_bytes()), None),
            Find::DecidingWithId(id) => (&[][..], None, Some(id)),
        };
        let rows = values::row_list(rows.iter().copied());
        let select = query(self.sql.find_messages()).bind(now()).bind(rows).bind(decides).bind(id);
        self.select(select, Row::message).await
    }

    async fn seek_operations(&self, starts: &[OperationId]) -> Result<Vec<OperationName>> {
        let starts =
            serde_json::Value::from_iter(starts.iter().map(|id| hex::encode(id.as_bytes())));
        let seek = query(self.sql.seek_operations()).bind(starts.to_string());
        self.select(seek, Row::operation_name).await
    }

    async fn list_history(&self, filter: &HistoryQuery) -> Result<Vec<EntryRow>> {
        self.select(history::list(&self.sql, filter), Row::entry).await
    }

    async fn delete_history(&self, entries: Entries, limit: usize) -> Result<u64> {
        let mut transaction = self.writers.begin().await?;
        let delete = history::on(&self.sql.delete_history(), entries).bind(values::limit(limit));
        let deleted = delete.execute(transaction.connection()).await.map_err(classify)?;
        transaction.commit().await.map(|()| deleted.rows_affected())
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
            self.sql.advance_history(),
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

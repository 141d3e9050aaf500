mod diagnose;
mod migrate;
mod purge;
mod row_numbers;

use std::time::Duration;

use onceward::Result;
use onceward::admin::{BlockedKey, Finding, Overview};
use onceward::contract::sql::{Migrator, Row};
use onceward::contract::{
    Administration, Count, Entries, EntryRow, Find, HistoryQuery, MessageQuery, MessageRow,
    Migration, OperationId, OperationName, OperationQuery, OperationRow, RowRange, SchemaVersion,
    Transaction, async_trait,
};

use crate::backend::Postgres;
use crate::connection::{Begin, Held};
use crate::driver::Driver;
use crate::history;
use crate::query::Query;
use crate::rows::{self, Columns};
use crate::statements::{BY_INDEX, MIGRATIONS, render, sql_file};
use crate::transaction::{PostgresTransaction, Source};

impl<D: Driver> Postgres<D> {
    /// Fills in a statement that runs too seldom to be kept.
    fn render(&self, sql: &str) -> String {
        render(&self.sql.schema, sql)
    }

    /// For work that locks a table. Everyone else queues behind that request, so its wait is short.
    async fn begin_locking(&self) -> Result<PostgresTransaction<D>> {
        self.begin_admin("SET LOCAL lock_timeout = '10s'").await
    }

    /// For an operator's statements, whose best plan depends on their parameters.
    async fn begin_admin(&self, settings: &str) -> Result<PostgresTransaction<D>> {
        let then = format!(
            "{}; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off; {settings}",
            Begin::INTERNAL.then
        );
        self.begin_with(Source::Application, Begin { then: &then, ..Begin::INTERNAL }).await
    }

    async fn read(&self, query: Query<'_>) -> Result<Vec<Columns>> {
        self.read_with("", query).await
    }

    async fn read_with(&self, settings: &str, query: Query<'_>) -> Result<Vec<Columns>> {
        let mut transaction = self.begin_admin(settings).await?;
        let rows = self.on(transaction.connection()).fetch(query).await?;
        transaction.commit().await.map(|()| rows)
    }

    async fn unfinished(&self, settings: &str, cap: Option<usize>) -> Result<Overview> {
        let (mut overview, query) =
            (Overview::default(), Query::new(self.sql.overview_operations()));
        for row in self.read_with(settings, query.bind(cap)).await? {
            row.unfinished_into(&mut overview)?;
        }
        Ok(overview)
    }
}

#[async_trait]
impl<D: Driver> Administration for Postgres<D> {
    async fn migrate(&self) -> Result<()> {
        // An up-to-date schema is seen without taking the lock.
        if !self.schema_version().await?.pending(MIGRATIONS)?.is_empty() {
            self.apply_pending(MIGRATIONS).await?;
        }
        self.mend_row_numbers().await
    }

    fn migration_script(&self) -> String {
        MIGRATIONS.iter().map(|step| self.script(step)).collect()
    }

    fn migration_script_from(&self, installed: u32) -> Result<String> {
        Ok(Migration::after(MIGRATIONS, installed)?.iter().map(|step| self.script(step)).collect())
    }

    async fn schema_version(&self) -> Result<SchemaVersion> {
        let mut checkout = self.checkout().await?;
        self.version_on(checkout.connection()).await.inspect(|_| checkout.release())
    }

    async fn check_schema(&self) -> Result<()> {
        self.schema_version().await?.check()?;
        self.check_row_numbers().await
    }

    async fn list_operations(&self, query: &OperationQuery) -> Result<Vec<OperationRow>> {
        let query = Query::new(self.sql.list_operations())
            .bind(&query.after)
            .bind(&query.until)
            .bind(query.space as i16)
            .bind(query.scope.as_deref())
            .bind(query.state.map(|state| state as i16))
            .bind(query.limit)
            .bind(query.created_since)
            .bind(query.created_before);
        rows::each(self.read(query).await?, Row::operation)
    }

    async fn list_messages(&self, query: &MessageQuery) -> Result<Vec<MessageRow>> {
        let query = Query::new(self.sql.list_messages())
            .bind(query.after)
            .bind(query.queue.as_deref())
            .bind(query.id.as_deref())
            .bind(query.state.map(|state| state as i16))
            .bind(query.limit)
            .bind(query.payloads)
            .bind(query.tenant.as_deref())
            .bind(query.operation_key.as_deref())
            .bind(query.until)
            .bind(query.created_since)
            .bind(query.created_before);
        rows::each(self.read(query).await?, Row::message)
    }

    async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>> {
        let query = Query::new(self.sql.blocked_keys()).bind(limit);
        rows::each(self.read(query).await?, Row::blocked_key)
    }

    async fn overview(&self) -> Result<Overview> {
        let queues = self.read(Query::new(self.sql.overview_queues())).await?;
        let mut overview = self.unfinished("", None).await?;
        overview.queues = rows::each(queues, Row::queue_overview)?;
        Ok(overview)
    }

    async fn count_messages(&self, queue: Option<&str>, cap: usize) -> Result<Vec<Count>> {
        let query = Query::new(self.sql.count_messages()).bind(queue).bind(cap);
        rows::each(self.read_with(BY_INDEX, query).await?, Row::message_count)
    }

    async fn count_unfinished(&self, cap: usize) -> Result<Overview> {
        self.unfinished(BY_INDEX, Some(cap)).await
    }

    async fn row_range(&self, after: i64, limit: usize) -> Result<RowRange> {
        let query = Query::new(self.sql.row_range()).bind(after).bind(limit);
        rows::only(self.read_with(BY_INDEX, query).await?)?.row_range()
    }

    async fn find_messages(&self, find: Find<'_>) -> Result<Vec<MessageRow>> {
        let (rows, decides, id) = match find {
            Find::Rows(rows) => (rows, None, None),
            Find::Deciding(operation) => (&[][..], Some(operation), None),
            Find::DecidingWithId(id) => (&[][..], None, Some(id)),
        };
        let query = Query::new(self.sql.find_messages()).bind_all(rows.iter().copied());
        rows::each(self.read_with(BY_INDEX, query.bind(decides).bind(id)).await?, Row::message)
    }

    async fn seek_operations(&self, starts: &[OperationId]) -> Result<Vec<OperationName>> {
        let query = Query::new(self.sql.seek_operations()).bind_all(starts);
        rows::each(self.read_with(BY_INDEX, query).await?, Row::operation_name)
    }

    async fn list_history(&self, query: &HistoryQuery) -> Result<Vec<EntryRow>> {
        rows::each(self.read_with(BY_INDEX, history::list(&self.sql, query)).await?, Row::entry)
    }

    async fn delete_history(&self, entries: Entries, limit: usize) -> Result<u64> {
        let mut transaction = self.begin_admin(BY_INDEX).await?;
        let delete = history::on(&self.sql.delete_history(), entries).bind(limit);
        let deleted = self.on(transaction.connection()).execute(delete).await?;
        transaction.commit().await.map(|()| deleted)
    }

    async fn purge(&self, limit: usize) -> Result<u64> {
        self.purge_batch(limit).await
    }

    async fn advance_time(&self, period: Duration) -> Result<()> {
        let mut transaction = self.begin_admin("").await?;
        for sql in [
            sql_file!("advance_messages"),
            sql_file!("advance_operations"),
            sql_file!("advance_controls"),
            sql_file!("advance_history"),
        ] {
            let query = Query::new(self.render(sql)).bind(period);
            self.on(transaction.connection()).execute(query).await?;
        }
        transaction.commit().await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let mut findings = self.diagnose_server().await?;
        findings.push(self.diagnose_row_numbers().await?);
        Ok(findings)
    }
}

mod diagnose;

use std::time::Duration;

use onceward::admin::{BlockedKey, Finding, Overview};
use onceward::contract::sql::{Migrator, Row};
use onceward::contract::{
    Administration, Count, Entries, EntryRow, Find, HistoryQuery, MessageQuery, MessageRow,
    Migration, OperationId, OperationName, OperationQuery, OperationRow, RowRange, SchemaVersion,
    Transaction, Transactions, async_trait,
};
use onceward::{Cause, Error, Isolation, Result};

use crate::backend::Mssql;
use crate::client::{Client, Reply};
use crate::statement::administration::{self as statement, MIGRATIONS};
use crate::statement::history;
use crate::transaction::MssqlTransaction;

/// Each wait for the lock lasts 10 s, so another process has ten minutes to finish migrating.
const MIGRATION_WAITS: usize = 60;

#[async_trait]
impl Administration for Mssql {
    async fn migrate(&self) -> Result<()> {
        self.apply_pending(MIGRATIONS).await?;
        self.check_row_numbers().await.map(drop)
    }

    fn migration_script(&self) -> String {
        statement::script(&self.schema, MIGRATIONS)
    }

    fn migration_script_from(&self, installed: u32) -> Result<String> {
        Ok(statement::script(&self.schema, Migration::after(MIGRATIONS, installed)?))
    }

    async fn schema_version(&self) -> Result<SchemaVersion> {
        version(&self.run(statement::schema_version()).await?)
    }

    async fn check_schema(&self) -> Result<()> {
        self.schema_version().await?.check()?;
        self.check_row_numbers().await.map(drop)
    }

    async fn list_operations(&self, query: &OperationQuery) -> Result<Vec<OperationRow>> {
        self.run(statement::list_operations(query)).await?.operations()
    }

    async fn list_messages(&self, query: &MessageQuery) -> Result<Vec<MessageRow>> {
        self.run(statement::list_messages(query)).await?.messages()
    }

    async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>> {
        let reply = self.run(statement::blocked_keys(limit)).await?;
        reply.rows("waiting").map(Row::blocked_key).collect()
    }

    async fn overview(&self) -> Result<Overview> {
        let reply = self.run(statement::overview()).await?;
        let mut overview = unfinished(&reply)?;
        overview.queues = reply.rows("queue").map(Row::queue_overview).collect::<Result<_>>()?;
        Ok(overview)
    }

    async fn count_messages(&self, queue: Option<&str>, cap: usize) -> Result<Vec<Count>> {
        let reply = self.run(statement::count_messages(queue, cap)).await?;
        reply.rows("capped").map(Row::message_count).collect()
    }

    async fn count_unfinished(&self, cap: usize) -> Result<Overview> {
        unfinished(&self.run(statement::count_unfinished(cap)).await?)
    }

    async fn row_range(&self, after: i64, limit: usize) -> Result<RowRange> {
        self.run(statement::row_range(after, limit)).await?.row("last_row")?.row_range()
    }

    async fn find_messages(&self, find: Find<'_>) -> Result<Vec<MessageRow>> {
        self.run(statement::find_messages(find)).await?.messages()
    }

    async fn seek_operations(&self, starts: &[OperationId]) -> Result<Vec<OperationName>> {
        let mut names = Vec::new();
        for seek in Vec::from_iter(statement::seek_operations(starts)) {
            for row in self.run(seek).await?.rows("scope") {
                names.push(row.operation_name()?);
            }
        }
        Ok(names)
    }

    async fn list_history(&self, query: &HistoryQuery) -> Result<Vec<EntryRow>> {
        self.run(history::list(query)).await?.rows("stored_at").map(Row::entry).collect()
    }

    async fn delete_history(&self, entries: Entries, limit: usize) -> Result<u64> {
        self.run(history::delete(entries, limit)).await?.row("purged")?.number("purged")
    }

    async fn purge(&self, limit: usize) -> Result<u64> {
        self.run(statement::purge(limit)).await?.row("purged")?.number("purged")
    }

    async fn advance_time(&self, period: Duration) -> Result<()> {
        self.run(statement::advance_time(period)).await.map(drop)
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.diagnose_database().await
    }
}

#[async_trait]
impl Migrator for Mssql {
    async fn begin_migration(&self) -> Result<MssqlTransaction> {
        let mut transaction = self.begin(Isolation::ReadCommitted).await?;
        for _ in 0..MIGRATION_WAITS {
            let reply = self.run_on(transaction.connection(), statement::lock_migrations()).await?;
            if reply.row("result")?.number::<i64>("result")? >= 0 {
                return Ok(transaction);
            }
        }
        Err(Error::Unavailable(Cause::new("another process is still migrating this schema")))
    }

    async fn read_version(&self, client: &mut Client) -> Result<SchemaVersion> {
        version(&self.run_on(client, statement::schema_version()).await?)
    }

    async fn apply(&self, client: &mut Client, migration: &Migration) -> Result<()> {
        for batch in statement::migration(&self.schema, migration) {
            Reply::to_batch(client, &batch).await?;
        }
        Ok(())
    }
}

impl Mssql {
    /// Refuses an identity that is behind the rows, and otherwise returns whether it could be seen.
    ///
    /// Row order is an ordering key's order, and replication copies rows without their identity.
    async fn check_row_numbers(&self) -> Result<bool> {
        let reply = self.run(statement::row_numbers()).await?;
        let Some(row) = reply.rows("drawn").next() else { return Ok(false) };
        match (row.integer("highest")?, row.integer("drawn")?) {
            (Some(highest), Some(drawn)) if drawn < highest => {
                let schema = self.schema.as_str();
                Err(Error::Setup(Cause::new(format!(
                    "the identity that numbers messages is at {drawn}, behind the rows in the table, \
                     so new messages would overtake older ones; as the schema's owner, run \
                     DBCC CHECKIDENT ('[{schema}].messages', RESEED, {highest}). Any message \
                     enqueued since it fell behind stays ahead of the older ones of its ordering key"
                ))))
            }
            (highest, drawn) => Ok(highest.is_none() || drawn.is_some()),
        }
    }
}

fn unfinished(reply: &Reply) -> Result<Overview> {
    let mut overview = Overview::default();
    reply.rows("processing").try_for_each(|row| row.unfinished_into(&mut overview))?;
    Ok(overview)
}

fn version(reply: &Reply) -> Result<SchemaVersion> {
    let (installed, oldest_code) = match reply.rows("installed").next() {
        Some(row) => (row.number("installed")?, row.number("oldest_code")?),
        None => (0, 0),
    };
    let version = SchemaVersion::new(installed, oldest_code, MIGRATIONS);
    if !reply.has("has_tables") {
        return Ok(version);
    }
    version.with_markers(&reply.texts("marker")?)
}

mod enqueue;
mod flow;
mod lease;
mod settle;

use std::time::Duration;

use onceward::Result;
use onceward::contract::sql::Row;
use onceward::contract::{
    ControlChange, ControlRow, Disposition, Entries, Fenced, LeaseRequest, Leased, Lookup,
    MessageRow, NewEntry, NewMessage, Outbox, Selection, Survey, SurveyRequest, Token, Usage, Work,
    WorkQuery, async_trait,
};
use sqlx::{SqliteConnection, query};

use crate::backend::Sqlite;
use crate::error::{classify, in_transaction};
use crate::statements;
use crate::values::{self, now, row_list};
use crate::{history, rows};

#[async_trait]
impl Outbox for Sqlite {
    async fn enqueue(
        &self,
        connection: &mut SqliteConnection,
        messages: &[NewMessage],
    ) -> Result<()> {
        enqueue::insert(&self.sql, connection, messages).await.map_err(in_transaction)
    }

    async fn lease(&self, request: &LeaseRequest) -> Result<Leased> {
        if !request.shares.is_empty() {
            self.index_tenants().await?;
        }
        // A read comes first, so that an idle worker does not take the write lock at each poll.
        let mut reader = self.writers.reader_for_worker().await?;
        let next_due = lease::next_due(&self.sql, &mut reader, &request.queue).await;
        drop(reader);
        match next_due.map_err(classify)? {
            Some(Duration::ZERO) => {
                lease::take(&self.sql, self.writers.begin_for_worker().await?, request).await
            }
            later => {
                let mut nothing = Leased::default();
                nothing.next_due = later;
                Ok(nothing)
            }
        }
    }

    async fn extend(&self, leases: &[(i64, Token)], lease: Duration) -> Result<Vec<Fenced>> {
        lease::extend(&self.sql, self.writers.begin_renewal().await?, leases, lease).await
    }

    async fn settle(
        &self,
        connection: &mut SqliteConnection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        settle::apply(&self.sql, connection, dispositions).await.map_err(in_transaction)
    }

    async fn lock_messages(
        &self,
        connection: &mut SqliteConnection,
        selection: Selection<'_>,
    ) -> Result<Vec<MessageRow>> {
        self.take_write_lock(connection).await?;
        let select = match selection {
            Selection::Rows(rows) => {
                query(self.sql.lock_messages()).bind(now()).bind(row_list(rows.iter().copied()))
            }
            Selection::Deciding(id) => {
                query(self.sql.lock_deciding()).bind(now()).bind(id.as_bytes())
            }
        };
        rows::each(select.fetch_all(connection).await.map_err(in_transaction)?, Row::message)
    }

    async fn read_messages(
        &self,
        connection: &mut SqliteConnection,
        lookup: Lookup<'_>,
    ) -> Result<Vec<MessageRow>> {
        // A write follows, and SQLite fails a transaction at once if another has written since it read.
        self.take_write_lock(connection).await?;
        let select = match lookup {
            Lookup::Row(row) => query(self.sql.read_message()).bind(now()).bind(row),
            Lookup::DecidingWithId(id) => query(self.sql.read_deciding()).bind(now()).bind(id),
        };
        rows::each(select.fetch_all(connection).await.map_err(in_transaction)?, Row::message)
    }

    async fn record(&self, connection: &mut SqliteConnection, entries: &[NewEntry]) -> Result<()> {
        history::record(&self.sql, connection, entries).await.map_err(in_transaction)
    }

    async fn redact_history(
        &self,
        connection: &mut SqliteConnection,
        entries: Entries,
    ) -> Result<()> {
        let redact = history::on(&self.sql.redact_history(), entries);
        redact.execute(connection).await.map(drop).map_err(in_transaction)
    }

    async fn overdue(&self, queue: &str, limit: usize) -> Result<Vec<MessageRow>> {
        let mut reader = self.writers.reader_for_worker().await?;
        let select = query(self.sql.overdue()).bind(now()).bind(queue).bind(values::limit(limit));
        rows::each(select.fetch_all(&mut *reader).await.map_err(classify)?, Row::message)
    }

    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        let mut reader = self.writers.reader_for_worker().await?;
        let select = query(self.sql.controls()).bind(now()).bind(queue);
        rows::each(select.fetch_all(&mut *reader).await.map_err(classify)?, Row::control)
    }

    async fn find_work(&self, work: &WorkQuery) -> Result<Vec<Work>> {
        let mut reader = self.writers.reader_for_worker().await?;
        let [queues, pauses] =
            [&work.queues, &work.pauses].map(|it| serde_json::json!(it).to_string());
        let select =
            query(statements::find_work(&work.schemas)).bind(now()).bind(queues).bind(pauses);
        rows::each(select.fetch_all(&mut *reader).await.map_err(classify)?, Row::work)
    }

    async fn set_control(&self, change: &ControlChange) -> Result<()> {
        self.write_control(change).await
    }

    async fn survey(&self, request: &SurveyRequest) -> Result<Survey> {
        self.read_survey(request).await
    }

    async fn usage(&self, queue: &str, tenants: &[String]) -> Result<Usage> {
        self.read_usage(queue, tenants).await
    }
}

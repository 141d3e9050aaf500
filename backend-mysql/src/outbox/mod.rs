pub(crate) mod enqueue;
mod flow;
mod lease;
mod order;
mod settle;

use std::time::Duration;

use onceward::Result;
use onceward::contract::sql::{Row, micros};
use onceward::contract::{
    ControlChange, ControlRow, Disposition, Entries, Fenced, LeaseRequest, Leased, Lookup,
    MessageRow, NewEntry, NewMessage, Outbox, Selection, Survey, SurveyRequest, Token, Usage, Work,
    WorkQuery, async_trait,
};
use sqlx::MySqlConnection;

use crate::backend::MySql;
use crate::pools::Source;
use crate::rows::Columns;
use crate::statement::{NOW, Statement, any, one_of, sql};

/// The condition that chooses these entries of history.
pub(crate) fn chosen(entries: Entries) -> Statement {
    let (condition, [first, second]) = entries.condition(NOW, "{first}", "{second}");
    any([condition]).set("first", first).set("second", second)
}

#[async_trait]
impl Outbox for MySql {
    async fn enqueue(
        &self,
        connection: &mut MySqlConnection,
        messages: &[NewMessage],
    ) -> Result<()> {
        self.insert_messages(&mut self.on(connection), messages).await
    }

    async fn lease(&self, request: &LeaseRequest) -> Result<Leased> {
        self.take(request).await
    }

    async fn extend(&self, leases: &[(i64, Token)], lease: Duration) -> Result<Vec<Fenced>> {
        self.extend_leases(leases, lease).await
    }

    async fn settle(
        &self,
        connection: &mut MySqlConnection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        self.apply(self.on(connection), dispositions).await
    }

    async fn lock_messages(
        &self,
        connection: &mut MySqlConnection,
        selection: Selection<'_>,
    ) -> Result<Vec<MessageRow>> {
        let mut link = self.on(connection);
        let rows = match selection {
            Selection::Rows(rows) => rows.to_vec(),
            // A locking search would lock a gap, and this transaction's snapshot may be old. That
            // snapshot comes first, so that no row that is found is purged before it is locked.
            Selection::Deciding(id) => {
                let select = sql!(self, "deciding", id = id);
                let own = link.each(select.clone(), Columns::row_id).await?;
                [own, self.read(Source::Beside, select, Columns::row_id).await?].concat()
            }
        };
        let lock = sql!(self, "lock_messages", rows = one_of("row_id", &rows));
        link.each(lock.only_if(!rows.is_empty()), Row::message).await
    }

    async fn read_messages(
        &self,
        connection: &mut MySqlConnection,
        lookup: Lookup<'_>,
    ) -> Result<Vec<MessageRow>> {
        let mut link = self.on(connection);
        match lookup {
            Lookup::Row(row) => {
                link.each(sql!(self, "read_message", row = row), Row::message).await
            }
            Lookup::DecidingWithId(id) => {
                let select = sql!(self, "read_deciding", id = id);
                match link.each(select.clone(), Row::message).await? {
                    own if own.is_empty() => self.read(Source::Beside, select, Row::message).await,
                    own => Ok(own),
                }
            }
        }
    }

    async fn overdue(&self, queue: &str, limit: usize) -> Result<Vec<MessageRow>> {
        self.read(Source::Worker, sql!(self, "overdue", queue = queue, limit = limit), Row::message)
            .await
    }

    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        self.read(Source::Worker, sql!(self, "controls", queue = queue), Row::control).await
    }

    async fn set_control(&self, change: &ControlChange) -> Result<()> {
        let write = match &change.value {
            Some(value) => {
                sql!(self, "set_control", value = value, lasts = change.lasts.map(micros))
            }
            None => sql!(self, "delete_control"),
        };
        self.write(Source::Worker, write.set("queue", &change.queue).set("name", &change.name))
            .await
    }

    async fn survey(&self, request: &SurveyRequest) -> Result<Survey> {
        self.read_survey(request).await
    }

    async fn usage(&self, queue: &str, tenants: &[String]) -> Result<Usage> {
        let select = sql!(self, "usage", queue = queue, tenants = one_of("tenant", tenants));
        let (rows, mut usage) = (self.read_rows(Source::Worker, select).await?, Usage::default());
        rows.iter().try_for_each(|row| row.usage_into(&mut usage)).map(|()| usage)
    }

    async fn record(&self, connection: &mut MySqlConnection, entries: &[NewEntry]) -> Result<()> {
        self.insert_entries(self.on(connection), entries).await
    }

    async fn redact_history(
        &self,
        connection: &mut MySqlConnection,
        entries: Entries,
    ) -> Result<()> {
        let redact = sql!(self, "redact_history", entries = chosen(entries));
        self.on(connection).fetch(redact).await.map(drop)
    }

    async fn find_work(&self, work: &WorkQuery) -> Result<Vec<Work>> {
        let mut selects = Statement::default();
        for schema in &work.schemas {
            let select = Statement::new(schema, include_str!("../../sql/find_work.sql"));
            let select = select.set("pauses", one_of("name", &work.pauses));
            selects = work
                .queues
                .iter()
                .fold(selects, |all, queue| all.then(select.clone().set("queue", queue)));
        }
        self.read(Source::Worker, selects, Row::work).await
    }
}

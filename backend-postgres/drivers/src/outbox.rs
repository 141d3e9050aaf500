use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use onceward::Result;
use onceward::contract::sql::Row;
use onceward::contract::{
    ControlChange, ControlRow, Cursor, Disposition, Entries, Fenced, LeaseRequest, Leased, Lookup,
    MessageRow, NewEntry, NewMessage, Outbox, Scan, SchemaName, Selection, Session, Survey,
    SurveyRequest, Token, Transaction, Transactions, Usage, Wake, WakeIn, Work, WorkQuery,
    async_trait,
};

use crate::backend::Postgres;
use crate::connection::Execute;
use crate::deadline::Deadline;
use crate::driver::Driver;
use crate::history;
use crate::pool::Checkout;
use crate::query::{Query, bind};
use crate::reserve::checkout;
use crate::rows::{self, Columns};
use crate::transaction::Connection;

#[async_trait]
impl<D: Driver> Outbox for Postgres<D> {
    async fn enqueue(&self, connection: &mut Connection<D>, messages: &[NewMessage]) -> Result<()> {
        self.on(connection).insert_messages(messages).await
    }

    async fn lease(&self, request: &LeaseRequest) -> Result<Leased> {
        let query = Query::new(self.sql.lease())
            .bind(request.queue.as_str())
            .bind(count(request.limit))
            .bind(request.max_bytes)
            .bind(request.lease)
            .bind(request.token)
            .bind(request.after.map(|cursor| cursor.visible_at))
            .bind(request.after.map_or(0, |cursor| cursor.row));
        let (charge, none) = (request.charge.as_ref(), Vec::new());
        let query = bind!(query, each request.shares, |share| [&*share.tenant, count(share.limit)])
            .bind(charge.is_some())
            .bind(charge.and_then(|charge| charge.version));
        let spends = charge.map_or(&none, |charge| &charge.spends);
        let query = bind!(query, each spends, |spend| [&*spend.tenant, spend.from, spend.each]);
        leased(self.at_read_committed(&query).await?)
    }

    async fn extend(&self, leases: &[(i64, Token)], lease: Duration) -> Result<Vec<Fenced>> {
        let query =
            bind!(Query::new(self.sql.extend()), each leases, |it| [it.0, it.1]).bind(lease);
        self.run_renewal(&query, leases.len()).await
    }

    async fn settle(
        &self,
        connection: &mut Connection<D>,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        self.on(connection).settle(dispositions).await
    }

    async fn lock_messages(
        &self,
        connection: &mut Connection<D>,
        selection: Selection<'_>,
    ) -> Result<Vec<MessageRow>> {
        self.on(connection).lock_messages(selection).await
    }

    async fn read_messages(
        &self,
        connection: &mut Connection<D>,
        lookup: Lookup<'_>,
    ) -> Result<Vec<MessageRow>> {
        self.on(connection).read_messages(lookup).await
    }

    async fn record(&self, connection: &mut Connection<D>, entries: &[NewEntry]) -> Result<()> {
        for query in Vec::from_iter(history::record(&self.sql, entries)) {
            self.on(&mut *connection).execute(query).await?;
        }
        Ok(())
    }

    async fn redact_history(&self, connection: &mut Connection<D>, entries: Entries) -> Result<()> {
        let query = history::on(&self.sql.redact_history(), entries);
        self.on(connection).execute(query).await.map(drop)
    }

    async fn overdue(&self, queue: &str, limit: usize) -> Result<Vec<MessageRow>> {
        let query = Query::new(self.sql.overdue()).bind(queue).bind(limit);
        rows::each(self.reserve.for_worker(checkout).await?.fetch(&query).await?, Row::message)
    }

    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        let query = Query::new(self.sql.controls()).bind(queue);
        rows::each(self.reserve.for_worker(checkout).await?.fetch(&query).await?, Row::control)
    }

    async fn set_control(&self, change: &ControlChange) -> Result<()> {
        let named = |sql| Query::new(sql).bind(change.queue.as_str()).bind(change.name.as_str());
        let query = match change.value.as_deref() {
            Some(value) => named(self.sql.set_control()).bind(value).bind(change.lasts),
            None => named(self.sql.delete_control()),
        };
        let mut transaction = self.begin_reserved().await?;
        self.on(transaction.connection()).execute(query).await?;
        transaction.commit().await
    }

    async fn survey(&self, request: &SurveyRequest) -> Result<Survey> {
        let after = match &request.scan {
            Scan::Oldest => None,
            Scan::TenantsAfter(tenant) => tenant.as_deref(),
        };
        let query = Query::new(self.sql.survey())
            .bind(request.queue.as_str())
            .bind(request.scan == Scan::Oldest)
            .bind(after)
            .bind(count(request.limit));
        let (rows, mut survey) = (self.at_read_committed(&query).await?, Survey::default());
        rows.iter().try_for_each(|row| row.survey_into(&mut survey)).map(|()| survey)
    }

    async fn usage(&self, queue: &str, tenants: &[String]) -> Result<Usage> {
        let query =
            Query::new(self.sql.usage()).bind(queue).bind_all(tenants.iter().map(String::as_str));
        let rows = self.reserve.for_worker(checkout).await?.fetch(&query).await?;
        let mut usage = Usage::default();
        rows.iter().try_for_each(|row| row.usage_into(&mut usage)).map(|()| usage)
    }

    async fn notify(&self, queues: &[String]) -> Result<()> {
        let all = [String::new()];
        let queues = if queues.is_empty() { &all } else { queues };
        let query = Query::new(self.sql.notify()).bind_all(queues.iter().map(String::as_str));
        Checkout::repeatable(self.driver.pool(), &query).await.map(drop)
    }

    async fn listen(&self, wake: &Wake) -> Result<()> {
        let schemas = std::slice::from_ref(&self.sql.schema);
        self.relay_notifications(schemas, || wake(None), |_, queue| wake(queue)).await
    }

    /// It uses the connection for renewals, so that one session keeps the plans of all the schemas.
    async fn find_work(&self, query: &WorkQuery) -> Result<Vec<Work>> {
        let query = Query::new(self.sql.find_work())
            .bind_all(query.schemas.iter().map(SchemaName::as_str))
            .bind_all(query.queues.iter().map(String::as_str))
            .bind_all(query.pauses.iter().map(String::as_str));
        rows::each(self.reserve.for_renewal(checkout).await?.fetch(&query).await?, Row::work)
    }

    async fn listen_in(&self, schemas: &[SchemaName], wake: &WakeIn) -> Result<()> {
        self.relay_notifications(schemas, || {}, wake).await
    }
}

impl<D: Driver> Postgres<D> {
    /// Calls a function that returns no rows only if the session is above READ COMMITTED.
    async fn at_read_committed(&self, query: &Query<'_>) -> Result<Vec<Columns>> {
        if !self.strict_by_default.load(Relaxed) {
            let rows = self.reserve.for_worker(checkout).await?.fetch(query).await?;
            if !rows.is_empty() {
                return Ok(rows);
            }
            self.strict_by_default.store(true, Relaxed);
        }
        let mut transaction = self.begin_reserved().await?;
        let rows = Deadline::SHORT.run(transaction.connection().fetch(query)).await?;
        transaction.commit().await.map(|()| rows)
    }
}

fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// The one row without a message says whether there is more, and when the next message is due.
fn leased(rows: Vec<Columns>) -> Result<Leased> {
    let mut leased = Leased::default();
    for row in rows {
        if row.integer("row_id")?.is_some() {
            leased.messages.push(row.message()?);
        } else {
            let now = SystemTime::from(row.required("read_at", Row::time)?);
            let due = row.time("due_at")?.map(SystemTime::from);
            leased.next_due = due.and_then(|due| due.duration_since(now).ok());
            leased.more = row.flag("more")?;
        }
    }
    leased.messages.sort_by_key(|message| (message.due_at, message.row));
    leased.cursor = leased.messages.last().map(|last| {
        let mut cursor = Cursor::default();
        (cursor.visible_at, cursor.row) = (last.due_at.unwrap_or_default(), last.row);
        cursor
    });
    Ok(leased)
}

//! Backends that misjudge a message's neighbours in its ordering key, or lock the wrong one.
//!
//! The contract has no way to make a blocked message ready, so those that do write to the Postgres
//! backend's table.

use std::time::Duration;

use async_trait::async_trait;
use onceward::admin::MessageState;
use onceward::contract::{
    Action, Disposition, Fenced, LeaseRequest, Leased, MessageQuery, MessageRow, NewMessage,
    Selection, Transaction,
};
use onceward::{Cause, Error, Isolation, Result};
use onceward_conformance::mutation::{Connection, Decorator, Inner};
use sqlx::{AssertSqlSafe, PgConnection};

use crate::open_work::OpenWork;

/// How long a slow scan lasts at most, if the commit that would end it never comes.
const SLOWEST_SCAN: Duration = Duration::from_secs(30);

/// Looks for a removed message's successor with a scan that skips uncommitted rows. The scan is slow:
/// an enqueue that is open when it starts has committed by the time it reaches the last row.
#[derive(Default)]
pub(crate) struct SuccessorScanSkipsUncommitted(OpenWork<()>);

#[async_trait]
impl Decorator for SuccessorScanSkipsUncommitted {
    async fn enqueue(&self, inner: &Inner, on: &mut Connection, all: &[NewMessage]) -> Result<()> {
        self.0.record(on, ());
        inner.enqueue(on, all).await
    }

    async fn settle(
        &self,
        inner: &Inner,
        on: &mut Connection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        let enqueue = self.0.open().pop();
        let results = inner.settle(on, dispositions).await?;
        if let Some(((), ended)) = enqueue
            && tokio::time::timeout(SLOWEST_SCAN, ended.cancelled()).await.is_ok()
        {
            let last = "UPDATE {messages} SET stage = 0 WHERE row_id = (SELECT max(row_id) FROM {messages})";
            execute(inner, on, last).await?;
        }
        Ok(results)
    }
}

/// Looks for a message's predecessor with a dirty read, to which an uncommitted removal has happened.
#[derive(Default)]
pub(crate) struct PredecessorReadDirty(OpenWork<i64>);

#[async_trait]
impl Decorator for PredecessorReadDirty {
    async fn settle(
        &self,
        inner: &Inner,
        on: &mut Connection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        removals(dispositions).for_each(|removal| self.0.record(on, removal.row));
        inner.settle(on, dispositions).await
    }

    async fn lease(&self, inner: &Inner, request: &LeaseRequest) -> Result<Leased> {
        let removed: Vec<_> = self.0.open().into_iter().map(|(row, _)| row).collect();
        check_order(inner, &format!("AND row_id <> ALL (ARRAY{removed:?}::bigint[])")).await?;
        inner.lease(request).await
    }
}

/// Looks for a message's predecessor with SKIP LOCKED, and so takes a locked one for none.
#[derive(Default)]
pub(crate) struct PredecessorSkippedIfLocked;

#[async_trait]
impl Decorator for PredecessorSkippedIfLocked {
    async fn lease(&self, inner: &Inner, request: &LeaseRequest) -> Result<Leased> {
        check_order(inner, "FOR UPDATE SKIP LOCKED").await?;
        inner.lease(request).await
    }
}

/// Locks the first message of the key whenever it removes one, even from the middle.
#[derive(Default)]
pub(crate) struct RemovalLocksTheHead;

#[async_trait]
impl Decorator for RemovalLocksTheHead {
    async fn settle(
        &self,
        inner: &Inner,
        on: &mut Connection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        for removal in removals(dispositions) {
            if let Some(head) = head_of_key(inner, removal.row).await? {
                inner.lock_messages(on, Selection::Rows(&[head.row])).await?;
            }
        }
        inner.settle(on, dispositions).await
    }
}

/// Has no bug, but takes the liberties that the contract allows while a message is being removed:
/// a fenced removal from the same ordering key is busy, and a lease passes over the key's first
/// message if none has taken it before.
#[derive(Default)]
pub(crate) struct RemovalHoldsItsKey(OpenWork<Option<[u8; 32]>>);

#[async_trait]
impl Decorator for RemovalHoldsItsKey {
    async fn settle(
        &self,
        inner: &Inner,
        on: &mut Connection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>> {
        let (held, mut results) = (self.0.open(), Vec::new());
        for disposition in dispositions {
            let head = match disposition.action {
                Action::Remove => head_of_key(inner, disposition.row).await?,
                _ => None,
            };
            if let Some(head) = head {
                let key = head.envelope.ordering_hash();
                if disposition.fence.is_some() && held.iter().any(|(it, _)| *it == key) {
                    results.push(Fenced::Busy);
                    continue;
                }
                self.0.record(on, key);
                if head.state == MessageState::Due && head.tally.attempts == 0 {
                    inner.lock_messages(on, Selection::Rows(&[head.row])).await?;
                }
            }
            results.extend(inner.settle(on, std::slice::from_ref(disposition)).await?);
        }
        Ok(results)
    }
}

fn removals(dispositions: &[Disposition]) -> impl Iterator<Item = &Disposition> {
    dispositions.iter().filter(|disposition| disposition.action == Action::Remove)
}

/// The first committed message of the ordering key that the message in `row` has, if it has one.
async fn head_of_key(inner: &Inner, row: i64) -> Result<Option<MessageRow>> {
    let mut query = MessageQuery::default();
    query.limit = 1000;
    let stored = inner.list_messages(&query).await?;
    let key = stored.iter().find(|it| it.row == row).and_then(|it| it.envelope.ordering_hash());
    Ok(stored.into_iter().find(|it| key.is_some() && it.envelope.ordering_hash() == key))
}

/// Makes each unchecked message ready unless an earlier one is found by a query that ends in `fault`.
async fn check_order(inner: &Inner, fault: &str) -> Result<()> {
    let sql = "UPDATE {messages} m SET stage = 0
        WHERE row_id IN (SELECT row_id FROM {messages} WHERE stage = 1 FOR UPDATE SKIP LOCKED)
        AND NOT EXISTS (
            SELECT FROM {messages} WHERE ordering_hash = m.ordering_hash AND row_id < m.row_id {fault})";
    let mut transaction = inner.begin(Isolation::ReadCommitted).await?;
    execute(inner, &mut transaction, &sql.replace("{fault}", fault)).await?;
    transaction.commit().await
}

/// Runs `sql` on Postgres, with the case's own table in place of `{messages}`.
async fn execute(inner: &Inner, on: &mut Connection, sql: &str) -> Result<()> {
    let not_postgres = || Error::Setup(Cause::new("this mutant runs only on Postgres"));
    let script = inner.migration_script();
    let schema =
        script.split('"').find(|word| word.starts_with("case_")).ok_or_else(not_postgres)?;
    let sql = sql.replace("{messages}", &format!("{schema}.messages"));
    let connection: &mut PgConnection = on.0.driver().downcast_mut().ok_or_else(not_postgres)?;
    let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await;
    result.map(drop).map_err(|error| Error::Database(Cause::new(error)))
}

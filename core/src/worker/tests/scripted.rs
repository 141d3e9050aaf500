//! A backend that answers a worker's calls from a script, and notes when each was made.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::contract::*;
use crate::model::report::{BlockedKey, Overview};
use crate::model::{Cause, Error, Isolation, Result};
use crate::store::Store;
use crate::worker::health::Health;
use crate::worker::leased::LeasedMessage;
use crate::worker::options::Queue;
use crate::worker::prefetcher::Room;
use crate::worker::queue_worker::QueueWorker;

pub(super) const LEASE: Duration = Duration::from_secs(12);
pub(super) const POLL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Lease,
    Extend,
    Settle,
}

/// How a call goes wrong.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Silent,
    Unavailable,
    /// Every row gets this result.
    Rows(Fenced),
}

pub(super) struct Scripted {
    started: Instant,
    /// The rows that are due.
    pub(super) due: Mutex<VecDeque<MessageRow>>,
    /// Each is spent on the next call of its kind.
    faults: Mutex<Vec<(Call, Fault)>>,
    calls: Mutex<Vec<(Call, Duration)>>,
    /// The batches that were applied.
    pub(super) settled: Mutex<Vec<Vec<Disposition>>>,
}

/// A store that has this many due messages, with row ids from 1.
pub(super) fn store(messages: i64) -> Store<Scripted> {
    let tally = Tally { attempts: 1, ..Tally::default() };
    let due = (1..=messages).map(|row| MessageRow { row, tally, ..MessageRow::default() });
    let (faults, calls, settled) = Default::default();
    Store::new(Scripted {
        started: Instant::now(),
        due: Mutex::new(due.collect()),
        faults,
        calls,
        settled,
    })
}

pub(super) fn worker(messages: i64, queue: impl Into<Queue>) -> Arc<QueueWorker<Scripted>> {
    QueueWorker::new(store(messages), queue.into(), LEASE, Some(POLL), Health::default(), None)
}

pub(super) async fn lease_all(worker: &QueueWorker<Scripted>) -> Vec<Arc<LeasedMessage>> {
    let room = Room { messages: usize::MAX, bytes: usize::MAX, ..Room::default() };
    worker.lease(worker.request(room)).await.unwrap().0
}

impl Scripted {
    pub(super) fn fail(&self, call: Call, faults: &[Fault]) {
        self.faults.lock().extend(faults.iter().map(|fault| (call, *fault)));
    }

    /// The whole seconds at which calls of this kind were made.
    pub(super) fn seconds_of(&self, call: Call) -> Vec<u64> {
        self.calls.lock().iter().filter(|it| it.0 == call).map(|it| it.1.as_secs()).collect()
    }

    async fn answer(&self, call: Call, rows: usize) -> Result<Vec<Fenced>> {
        self.calls.lock().push((call, self.started.elapsed()));
        let fault = self.faults.lock().extract_if(.., |fault| fault.0 == call).next();
        match fault.map_or(Fault::Rows(Fenced::Applied), |fault| fault.1) {
            Fault::Silent => std::future::pending().await,
            Fault::Unavailable => Err(Error::Unavailable(Cause::new("scripted"))),
            Fault::Rows(result) => Ok(vec![result; rows]),
        }
    }
}

pub(super) struct Open(());

#[async_trait]
impl Transaction for Open {
    type Connection = ();

    fn connection(&mut self) -> &mut () {
        &mut self.0
    }

    async fn commit(self) -> Result<()> {
        Ok(())
    }

    async fn rollback(self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Transactions for Scripted {
    type Connection = ();
    type Transaction = Open;

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn begin(&self, _: Isolation) -> Result<Open> {
        Ok(Open(()))
    }

    fn is_unique_violation(&self, _: &(dyn std::error::Error + 'static)) -> bool {
        false
    }
}

#[async_trait]
impl Outbox for Scripted {
    async fn lease(&self, request: &LeaseRequest) -> Result<Leased> {
        self.answer(Call::Lease, 0).await?;
        let mut due = self.due.lock();
        let count = due.len().min(request.limit);
        Ok(Leased { messages: due.drain(..count).collect(), ..Leased::default() })
    }

    async fn extend(&self, leases: &[(i64, Token)], _: Duration) -> Result<Vec<Fenced>> {
        self.answer(Call::Extend, leases.len()).await
    }

    async fn settle(&self, (): &mut (), dispositions: &[Disposition]) -> Result<Vec<Fenced>> {
        let results = self.answer(Call::Settle, dispositions.len()).await?;
        self.settled
            .lock()
            .extend(results.contains(&Fenced::Applied).then(|| dispositions.to_vec()));
        Ok(results)
    }

    async fn enqueue(&self, (): &mut (), _: &[NewMessage]) -> Result<()> {
        unscripted()
    }

    async fn lock_messages(&self, (): &mut (), _: Selection<'_>) -> Result<Vec<MessageRow>> {
        unscripted()
    }
}

#[rustfmt::skip]
#[async_trait]
impl Operations for Scripted {
    async fn find(&self, _: &OperationId) -> Result<Option<OperationRow>> { unscripted() }
    async fn claim(&self, (): &mut (), _: &Claim) -> Result<Claimed> { unscripted() }
    async fn finish(&self, (): &mut (), _: &Finish) -> Result<bool> { unscripted() }
    async fn renew(&self, _: &OperationId, _: Token, _: Duration) -> Result<Fenced> { unscripted() }
    async fn lock(&self, (): &mut (), _: &OperationId) -> Result<Option<OperationRow>> { unscripted() }
    async fn rewrite(&self, (): &mut (), _: &[Rewrite]) -> Result<()> { unscripted() }
    async fn remove(&self, (): &mut (), _: &OperationId) -> Result<()> { unscripted() }
    async fn redact(&self, (): &mut (), _: &[OperationId]) -> Result<()> { unscripted() }
}

#[rustfmt::skip]
#[async_trait]
impl Administration for Scripted {
    async fn schema_version(&self) -> Result<SchemaVersion> { Ok(SchemaVersion::default()) }
    fn migration_script(&self) -> String { String::new() }
    async fn migrate(&self) -> Result<()> { unscripted() }
    async fn list_operations(&self, _: &OperationQuery) -> Result<Vec<OperationRow>> { unscripted() }
    async fn list_messages(&self, _: &MessageQuery) -> Result<Vec<MessageRow>> { unscripted() }
    async fn blocked_keys(&self, _: usize) -> Result<Vec<BlockedKey>> { unscripted() }
    async fn overview(&self) -> Result<Overview> { unscripted() }
    async fn purge(&self, _: usize) -> Result<u64> { unscripted() }
}

fn unscripted<T>() -> Result<T> {
    Err(Error::Database(Cause::new("the script has no answer to this call")))
}

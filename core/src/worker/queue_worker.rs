//! What the parts that work on one queue share: its settings, and its calls to the database.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::controls::ControlCache;
use super::health::Health;
use super::leased::LeasedMessage;
use super::observer::Observer;
use super::options::Queue;
use super::prefetcher::{Prefetcher, Room};
use super::slots::Share;
use crate::contract::{Action, Backend, Fenced, LeaseRequest, Leased, MessageRow, Transaction};
use crate::format::headers::is_marked_uncertain;
use crate::model::limits::{CALL_TIMEOUT, FAILOVER_TIMEOUT};
use crate::model::{Result, Token};
use crate::rules::attempt::{Attempt, AttemptResult, Decision, Ending, decide};
use crate::runtime::calls::{retry_conflicts, with_timeout};
use crate::runtime::telemetry::QueueMetrics;
use crate::store::Store;

pub(super) struct QueueWorker<B> {
    pub(super) store: Store<B>,
    pub(super) queue: Queue,
    lease: Duration,
    pub(super) health: Health,
    /// Set if the worker has many stores.
    pub(super) share: Option<Arc<Share>>,
    pub(super) prefetcher: Arc<Prefetcher>,
    pub(super) controls: ControlCache<B>,
    /// Whether due messages wait for a settlement to make room under a limit.
    pub(super) held_back: AtomicBool,
    pub(super) metrics: QueueMetrics,
    /// Deliveries and failed attempts since the last sample.
    pub(super) delivered: AtomicU64,
    pub(super) failed: AtomicU64,
    pub(super) sampled_at: Mutex<Instant>,
    /// Set only in an application's test.
    pub(super) observer: OnceLock<Arc<Observer>>,
}

impl<B: Backend> QueueWorker<B> {
    /// `poll` is `None` in an application's test.
    pub(super) fn new(
        store: Store<B>,
        queue: Queue,
        lease: Duration,
        poll: Option<Duration>,
        health: Health,
        share: Option<Arc<Share>>,
    ) -> Arc<Self> {
        let (prefetcher, metrics) =
            (Arc::new(Prefetcher::new(&queue, share.clone())), QueueMetrics::new(&queue.name));
        Arc::new(Self {
            controls: ControlCache::new(store.clone(), &queue, poll),
            held_back: AtomicBool::new(false),
            store,
            queue,
            lease,
            health,
            share,
            prefetcher,
            metrics,
            delivered: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            sampled_at: Mutex::new(Instant::now()),
            observer: OnceLock::new(),
        })
    }

    pub(super) fn attempt<'a>(&'a self, message: &'a LeasedMessage) -> Attempt<'a> {
        let attempt = self.attempt_on(&message.row, message.token, message.leased_at.elapsed());
        let running_for = attempt.history.and(message.started_at.get()).map(Instant::elapsed);
        Attempt { running_for, ..attempt }
    }

    pub(super) fn attempt_on<'a>(
        &'a self,
        row: &'a MessageRow,
        token: Token,
        elapsed: Duration,
    ) -> Attempt<'a> {
        let (retry, notice_queue) = (self.queue.retry, self.queue.notice_queue.as_deref());
        let (store, history) = (&self.store.0.settings, self.queue.history);
        Attempt { row, token, elapsed, retry, notice_queue, store, history, running_for: None }
    }

    /// Decides on a message for which no handler has run, and frees its slot.
    pub(super) fn skip(&self, message: &LeasedMessage, result: AttemptResult) -> Decision {
        message.mark_handled(None);
        decide(&self.attempt(message), result)
    }

    /// A request for whatever is due longest.
    pub(super) fn request(&self, room: Room) -> LeaseRequest {
        let (queue, lease, token) = (self.queue.name.clone(), self.lease, Token::random());
        let (limit, max_bytes) = (room.messages, room.bytes);
        LeaseRequest { queue, limit, max_bytes, lease, token, ..LeaseRequest::default() }
    }

    /// Leases messages, unless the limit is zero. It returns them apart from the rest of the answer.
    pub(super) async fn lease(
        &self,
        request: LeaseRequest,
    ) -> Result<(Vec<Arc<LeasedMessage>>, Leased)> {
        if request.limit == 0 {
            return Ok(Default::default());
        }
        let asked = Instant::now();
        let mut leased = self.store.backend().lease(&request).await?;
        let times = (asked, Instant::now());
        let hold = |mut row: MessageRow| {
            row.tally.uncertain |= is_marked_uncertain(&row.envelope.headers);
            LeasedMessage::new(row, &request, times, &self.health.leases, &self.prefetcher)
        };
        Ok((std::mem::take(&mut leased.messages).into_iter().map(hold).collect(), leased))
    }

    /// Stores decisions in a transaction of their own. Their rows are distinct and sorted.
    pub(super) async fn commit(&self, decisions: &[&Decision]) -> Result<Vec<Fenced>> {
        let commit = retry_conflicts(|| async {
            let mut transaction = self.store.backend().begin_reserved().await?;
            let results = self.write(transaction.connection(), decisions).await?;
            transaction.commit().await.map(|()| results)
        });
        with_timeout(CALL_TIMEOUT, commit).await.inspect(|results| self.report(decisions, results))
    }

    /// Asks whether the message could be settled now.
    pub(super) async fn probe(&self, message: &LeasedMessage) -> Result<Vec<Fenced>> {
        let hold = self.attempt(message).hold(message.token);
        with_timeout(FAILOVER_TIMEOUT, self.commit(&[&hold])).await
    }

    /// Writes in the order in which everyone locks: messages, operations, ordering keys.
    pub(super) async fn write(
        &self,
        connection: &mut B::Connection,
        decisions: &[&Decision],
    ) -> Result<Vec<Fenced>> {
        let backend = self.store.backend();
        let dispositions: Vec<_> = decisions.iter().map(|it| it.disposition.clone()).collect();
        let results = backend.settle(connection, &dispositions).await?;
        let applied = || applied(decisions, &results);
        let mut rewrites: Vec<_> = applied().filter_map(|it| it.rewrite.clone()).collect();
        if !rewrites.is_empty() {
            rewrites.sort_unstable_by_key(|rewrite| rewrite.id);
            backend.rewrite(connection, &rewrites).await?;
        }
        let messages: Vec<_> = applied().flat_map(|it| it.messages.clone()).collect();
        if !messages.is_empty() {
            backend.enqueue(connection, &messages).await?;
        }
        let entries = applied().filter_map(|it| it.entry.as_deref().cloned()).collect();
        self.store.0.record(connection, entries).await.map(|()| results)
    }

    /// Counts and logs decisions that have been committed, and wakes the workers that they concern.
    pub(super) fn report(&self, decisions: &[&Decision], results: &[Fenced]) {
        let (notifier, mut wake, mut released) = (&self.store.0.notifier, false, false);
        for decision in applied(decisions, results) {
            decision.ending.into_iter().for_each(|ending| self.metrics.ended(ending));
            if let Some(failed) = decision.entry.as_ref().and(decision.has_failed()) {
                let is_delivery = decision.ending != Some(Ending::Postponed) && !failed;
                self.delivered.fetch_add(is_delivery.into(), Ordering::Relaxed);
                self.failed.fetch_add(failed.into(), Ordering::Relaxed);
            }
            self.observer.get().inspect(|observer| observer.stored(decision));
            if let Some(death) = &decision.death {
                tracing::warn!(
                    store = self.health.store.as_deref(),
                    queue = self.queue.name,
                    row = decision.disposition.row,
                    id = death.message_id,
                    class = death.class,
                    tenant = death.tenant,
                    key = death.key,
                    "a message died"
                );
            }
            wake |= decision.disposition.action == Action::Reschedule || decision.frees_key;
            released |= decision.ending == Some(Ending::Released);
            notifier.announce(&decision.messages);
        }
        if released {
            notifier.wake_everywhere(Some(&self.queue.name));
        } else if wake {
            notifier.wake_local(Some(&self.queue.name));
        } else {
            self.wake_if_held_back();
        }
    }

    pub(super) fn wake_if_held_back(&self) {
        if self.held_back.load(Ordering::SeqCst) {
            self.store.0.notifier.wake_local(Some(&self.queue.name));
        }
    }
}

fn applied<'a>(
    decisions: &'a [&Decision],
    results: &[Fenced],
) -> impl Iterator<Item = &'a Decision> {
    decisions
        .iter()
        .zip(results)
        .filter_map(|(it, result)| (*result == Fenced::Applied).then_some(*it))
}

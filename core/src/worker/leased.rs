//! The messages that a worker holds, from their lease until their settlement.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::outage::OutageWatch;
use super::prefetcher::Prefetcher;
use crate::contract::{LeaseRequest, MessageRow, Token};
use crate::runtime::lease_timer::LeaseTimer;

/// The leases to renew, by row id and token. A row is here twice if its lease lapsed and the same
/// worker took it again.
pub(super) type Leases = Arc<Mutex<HashMap<(i64, Token), Arc<LeaseTimer>>>>;

/// While this exists, its lease is renewed and it counts against its queue's budget.
#[derive(Debug)]
pub(super) struct LeasedMessage {
    pub(super) row: MessageRow,
    pub(super) token: Token,
    /// When the lease was asked for.
    pub(super) leased_at: Instant,
    /// When it was granted.
    pub(super) arrived_at: Instant,
    /// When its handler started.
    pub(super) started_at: OnceLock<Instant>,
    pub(super) timer: Arc<LeaseTimer>,
    pub(super) outage: OutageWatch,
    /// Its decision's share of the bytes that may wait for the settler.
    pub(super) settler_room: OnceLock<OwnedSemaphorePermit>,
    handled: AtomicBool,
    settled: AtomicBool,
    leases: Leases,
    prefetcher: Arc<Prefetcher>,
}

impl LeasedMessage {
    pub(super) fn new(
        row: MessageRow,
        request: &LeaseRequest,
        (leased_at, arrived_at): (Instant, Instant),
        leases: &Leases,
        prefetcher: &Arc<Prefetcher>,
    ) -> Arc<Self> {
        let timer = Arc::new(LeaseTimer::new(leased_at, request.lease));
        leases.lock().insert((row.row, request.token), timer.clone());
        prefetcher.leased(row.envelope.size());
        Arc::new(Self {
            row,
            token: request.token,
            leased_at,
            arrived_at,
            started_at: OnceLock::new(),
            timer,
            outage: OutageWatch::default(),
            settler_room: OnceLock::new(),
            handled: AtomicBool::new(false),
            settled: AtomicBool::new(false),
            leases: leases.clone(),
            prefetcher: prefetcher.clone(),
        })
    }

    /// Frees the message's slot. `took` is its handler's time, if one ran.
    pub(super) fn mark_handled(&self, took: Option<Duration>) {
        if !self.handled.swap(true, Ordering::Relaxed) {
            self.prefetcher.handled(took);
        }
    }

    /// The handler's own transaction has settled the message, so nothing is left to renew or store.
    pub(super) fn mark_settled(&self) {
        self.settled.store(true, Ordering::Release);
        self.leases.lock().remove(&(self.row.row, self.token));
    }

    pub(super) fn is_settled(&self) -> bool {
        self.settled.load(Ordering::Acquire)
    }
}

impl Drop for LeasedMessage {
    fn drop(&mut self) {
        self.mark_handled(None);
        self.leases.lock().remove(&(self.row.row, self.token));
        self.prefetcher.settled(self.row.envelope.size());
    }
}

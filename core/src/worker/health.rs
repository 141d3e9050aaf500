use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::leased::Leases;
use crate::model::Error;
use crate::runtime::telemetry;

/// An outage is logged when it starts and ends, and this often in between.
const REMINDER: Duration = Duration::from_secs(60);

/// A live view of a worker, for a readiness probe. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Health {
    state: Arc<Mutex<State>>,
    pub(super) leases: Leases,
    /// Set if this is the view of one among a worker's many stores.
    pub(super) store: Option<Arc<str>>,
}

#[derive(Debug, Default)]
struct State {
    running: bool,
    /// The last error of each activity, such as "lease", on each queue, until it next succeeds.
    failing: HashMap<(&'static str, String), Error>,
    last_warning: Option<Instant>,
    stores: BTreeMap<String, Health>,
}

impl Health {
    /// Whether the worker is running, its last try at each of leasing, renewing and settling worked
    /// within a few seconds, and none of its tasks has just panicked.
    ///
    /// With [many stores](crate::Worker::across), that must hold for one of them, so that the outage
    /// of one does not take the whole service out of its load balancer.
    pub fn is_healthy(&self) -> bool {
        let state = self.state.lock();
        let serves = state.stores.values().any(|store| store.error().is_none());
        state.running && state.failing.is_empty() && (serves || state.stores.is_empty())
    }

    /// Whether the worker has started and not yet stopped.
    pub fn is_running(&self) -> bool {
        self.state.lock().running
    }

    /// An error that the worker has not yet got past.
    pub fn error(&self) -> Option<Error> {
        let state = self.state.lock();
        state
            .failing
            .values()
            .next()
            .cloned()
            .or_else(|| state.stores.values().find_map(Self::error))
    }

    /// Those of a worker's [many stores](crate::Worker::across) that have such an error, by name.
    pub fn failing_stores(&self) -> BTreeMap<String, Error> {
        let stores = &self.state.lock().stores;
        stores.iter().filter_map(|(name, store)| Some((name.clone(), store.error()?))).collect()
    }

    /// How many messages it holds: prefetched, being handled, or waiting to be settled.
    pub fn leases(&self) -> usize {
        let own = self.leases.lock().len();
        own + self.state.lock().stores.values().map(Self::leases).sum::<usize>()
    }

    pub(super) fn of_store(name: &str) -> Self {
        Self { store: Some(name.into()), ..Self::default() }
    }

    pub(super) fn add_store(&self, name: &str) -> Self {
        let health = Self::of_store(name);
        self.state.lock().stores.insert(name.to_owned(), health.clone());
        health
    }

    pub(super) fn remove_store(&self, name: &str) {
        self.state.lock().stores.remove(name);
    }

    /// Drops the errors of a queue's tasks, which have ended and so will never succeed.
    pub(super) fn forget(&self, queue: &str) {
        self.state.lock().failing.retain(|(_, name), _| name != queue);
    }

    /// The worker counts as running until the result is dropped.
    pub(super) fn start(&self) -> impl Drop + use<> {
        self.state.lock().running = true;
        scopeguard::guard(self.state.clone(), |state| state.lock().running = false)
    }

    pub(super) fn is_failing(&self, activity: &'static str) -> bool {
        self.state.lock().failing.keys().any(|(failing, _)| *failing == activity)
    }

    /// Drops the error of one activity that has ended.
    pub(super) fn clear(&self, activity: &'static str, queue: &str) {
        self.state.lock().failing.remove(&(activity, queue.to_owned()));
    }

    pub(super) fn failed(&self, activity: &'static str, queue: &str, error: &Error) {
        telemetry::worker_error();
        let mut state = self.state.lock();
        state.failing.insert((activity, queue.to_owned()), error.clone());
        if state.last_warning.is_none_or(|last| last.elapsed() >= REMINDER) {
            state.last_warning = Some(Instant::now());
            let queue = Some(queue).filter(|name| !name.is_empty());
            tracing::warn!(store = self.store.as_deref(), queue, error = %format_args!("{error:#}"), "the worker cannot {activity}, and will keep trying");
        }
    }

    pub(super) fn succeeded(&self, activity: &'static str, queue: &str) {
        let mut state = self.state.lock();
        if !state.failing.is_empty()
            && state.failing.remove(&(activity, queue.to_owned())).is_some()
            && state.failing.is_empty()
        {
            state.last_warning = None;
            tracing::info!(store = self.store.as_deref(), "the worker has recovered");
        }
    }
}

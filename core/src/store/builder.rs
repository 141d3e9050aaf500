use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use super::api::Store;
use super::cache::Cache;
use super::shared::Shared;
use crate::contract::{Backend, ReplayCache};
use crate::model::{Settings, limits};
use crate::runtime::telemetry;

/// Well within the 1 GB that Postgres and SQLite allow a value.
const MAX_SIZE: usize = 256 << 20;

/// The settings of a [`Store`].
#[derive(Debug)]
#[must_use]
pub struct StoreBuilder<B> {
    backend: B,
    settings: Settings,
    /// Wrapped, since callers may rely on the builder's being unwind safe. It never calls the cache.
    cache: AssertUnwindSafe<Option<Arc<Cache>>>,
}

impl<B: Backend> Store<B> {
    /// A store with the default settings.
    pub fn new(backend: B) -> Self {
        Self::builder(backend).build()
    }

    /// A store with other settings.
    pub fn builder(backend: B) -> StoreBuilder<B> {
        let revision = backend.capabilities().revision;
        StoreBuilder {
            backend,
            settings: Settings { revision, ..Settings::default() },
            cache: AssertUnwindSafe(None),
        }
    }
}

impl<B> StoreBuilder<B> {
    /// Goes into every derived provider key; `onceward` by default.
    ///
    /// Services that share an account at a provider need different names. Choose it once: a rerun
    /// under another name sends other keys.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Keeps completed operations and receipts for at least this long; 7 days by default.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = limits::period(retention);
        self
    }

    /// How long a duplicate waits for a request that is still running; 5 seconds by default.
    pub fn in_flight_wait(mut self, wait: Duration) -> Self {
        self.settings.in_flight_wait = limits::period(wait);
        self
    }

    /// The largest payload in bytes: 2 MiB by default, and at most 256 MiB.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.settings.max_payload = bytes.min(MAX_SIZE);
        self
    }

    /// The largest stored response in bytes: 2 MiB by default, and at most 256 MiB.
    pub fn max_response(mut self, bytes: usize) -> Self {
        self.settings.max_response = bytes.min(MAX_SIZE);
        self
    }

    /// Answers retries of completed operations from `cache`, which holds each for 10 seconds from its
    /// first replay. Whatever becomes of the cache, the answers are those of the database.
    ///
    /// Give it to every process that redacts, too.
    pub fn replay_cache(mut self, cache: impl ReplayCache) -> Self {
        self.cache.0 = Some(Cache::new(cache));
        self
    }

    /// Makes the store. It does not touch the database.
    pub fn build(self) -> Store<B> {
        telemetry::describe();
        Store(Arc::new(Shared::new(self.backend, self.settings, self.cache.0)))
    }
}

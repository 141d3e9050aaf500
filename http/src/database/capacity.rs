//! Keeps the layer's transactions from taking every connection of the pool.
//!
//! A handler that also queries on the pool needs a second connection while it holds its first. If
//! transactions held them all, each handler would wait for the others until the pool's timeout.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use onceward::{Backend, Begin, Operation, Replay, Request, Result, Store};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// After waiting this long for a permit, a request checks whether its key is already stored. A
/// retry needs no transaction, so it need not wait on.
const BRIEF_WAIT: Duration = Duration::from_millis(100);

/// How many transactions may be open at once.
pub(crate) struct Capacity {
    transactions: Arc<Semaphore>,
    /// Limits requests whose body is still arriving to half of the transactions, since their
    /// clients decide how long they stay open.
    uploads: Arc<Semaphore>,
}

/// The right to one open transaction, until it is dropped.
pub(crate) struct Permit {
    _transaction: OwnedSemaphorePermit,
    _upload: Option<OwnedSemaphorePermit>,
}

impl Capacity {
    pub(crate) fn new(transactions: usize) -> Arc<Self> {
        let semaphore =
            |size: usize| Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS)));
        Arc::new(Self {
            transactions: semaphore(transactions),
            uploads: semaphore(transactions / 2),
        })
    }

    /// The default capacity, which is four fifths of the pool. Every layer over that pool shares it,
    /// even one that was built separately.
    pub(crate) fn of<B: Backend>(store: &Store<B>) -> Arc<Self> {
        /// The key is the address of the pool, or else of the store's backend, and the pool's size.
        static SHARED: Mutex<BTreeMap<(usize, usize), Weak<Capacity>>> =
            Mutex::new(BTreeMap::new());

        let backend = store.backend();
        let size = backend.capabilities().max_connections.unwrap_or(usize::MAX);
        let key =
            (backend.placement().map_or(std::ptr::from_ref(backend).addr(), |it| it.pool), size);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        shared.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let capacity = Self::new(size - size.div_ceil(5));
            shared.retain(|_, capacity| capacity.strong_count() > 0);
            shared.insert(key, Arc::downgrade(&capacity));
            capacity
        })
    }

    /// Calls [`Store::begin`] under a permit. A duplicate holds no permit while it waits for the
    /// request that has its key.
    pub(crate) async fn begin<B: Backend>(
        &self,
        store: &Store<B>,
        request: &Request,
        uploading: bool,
    ) -> Result<Begin<(Operation<B>, Permit)>> {
        let without_waiting = request.clone().with_in_flight_wait(Duration::ZERO);
        loop {
            if let Some(permit) = self.acquire_unless_stored(store, request, uploading).await? {
                match store.begin(&without_waiting).await? {
                    Begin::New(operation) => return Ok(Begin::New((operation, permit))),
                    Begin::Replay(Replay::InFlight) => {}
                    Begin::Replay(replay) => return Ok(Begin::Replay(replay)),
                }
            }
            match store.begin(request).await? {
                Begin::Replay(replay) => return Ok(Begin::Replay(replay)),
                // The request that had the key rolled back, so this one needs a permit after all.
                Begin::New(operation) => match self.try_acquire(uploading) {
                    Some(permit) => return Ok(Begin::New((operation, permit))),
                    None => operation.rollback().await,
                },
            }
        }
    }

    /// Waits for a permit, or returns `None` if the key turns out to be stored already.
    async fn acquire_unless_stored<B: Backend>(
        &self,
        store: &Store<B>,
        request: &Request,
        uploading: bool,
    ) -> Result<Option<Permit>> {
        let mut queued = pin!(self.acquire(uploading));
        if let Ok(permit) = timeout(BRIEF_WAIT, &mut queued).await {
            return Ok(permit);
        }
        let known = store.operation(request.tenant(), request.key()).await?.is_some();
        Ok(if known { None } else { queued.await })
    }

    /// Never `None`, since nothing closes the semaphores.
    async fn acquire(&self, uploading: bool) -> Option<Permit> {
        let _upload =
            if uploading { Some(self.uploads.clone().acquire_owned().await.ok()?) } else { None };
        let _transaction = self.transactions.clone().acquire_owned().await.ok()?;
        Some(Permit { _transaction, _upload })
    }

    fn try_acquire(&self, uploading: bool) -> Option<Permit> {
        let _upload =
            if uploading { Some(self.uploads.clone().try_acquire_owned().ok()?) } else { None };
        let _transaction = self.transactions.clone().try_acquire_owned().ok()?;
        Some(Permit { _transaction, _upload })
    }
}

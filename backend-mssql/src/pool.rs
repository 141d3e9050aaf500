//! Lends connections, and takes back those that are fit to use again.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use deadpool::Runtime;
use deadpool::managed::{self, Object, PoolError, QueueMode};
use onceward::{Cause, Error, Result};
use scopeguard::ScopeGuard;

use crate::client::Client;
use crate::connector::Connector;
use crate::health::{Health, IdleAction};

/// Renewals are short and never wait for a lock. A second connection covers for a silent first.
const RESERVED: usize = 2;
/// One to lease with while another settles.
const SPARES: usize = 2;
/// How long a worker waits for an exhausted pool before it also asks for a spare.
const HEAD_START: Duration = Duration::from_millis(50);
/// A reset takes one round trip. One that takes this long is behind a query that was dropped.
const RESET_WITHIN: Duration = Duration::from_secs(1);

/// A pool of SQL Server connections, for Onceward and for the application. Clones share it.
///
/// Beyond its size, it opens up to two connections that only renew leases and, while it is
/// exhausted, up to two for workers.
#[derive(Clone)]
pub struct Pool {
    shared: managed::Pool<Connector>,
    reserved: managed::Pool<Connector>,
    spares: managed::Pool<Connector>,
}

impl Pool {
    /// The address of what its clones share.
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self.shared.manager()).addr()
    }

    pub(crate) fn new(connector: &Connector, max_size: usize, wait: Duration) -> Result<Self> {
        let pool = |size, reserved| {
            managed::Pool::builder(Connector { reserved, ..connector.clone() })
                .max_size(size)
                .queue_mode(QueueMode::Lifo)
                .wait_timeout(Some(wait))
                .runtime(Runtime::Tokio1)
                .build()
                .map_err(|error| Error::Setup(Cause::new(error)))
        };
        Ok(Self {
            shared: pool(max_size, false)?,
            reserved: pool(RESERVED, true)?,
            spares: pool(SPARES, false)?,
        })
    }

    /// Takes a connection for the application's own queries. If dropped, it leaves nothing.
    pub async fn get(&self) -> Result<PooledClient> {
        Ok(PooledClient(scopeguard::guard(self.checkout().await?, Checkout::reset_in_background)))
    }

    /// Closes the idle connections, and the others as they return. Later requests fail.
    pub fn close(&self) {
        self.shared.close();
        self.reserved.close();
        self.spares.close();
    }

    pub(crate) async fn checkout(&self) -> Result<Checkout> {
        // The newest idle connection is lent first, so the oldest might never be looked at.
        for pool in [&self.shared, &self.spares] {
            pool.retain(|session, _| pool.manager().judge(session) != IdleAction::Close);
        }
        Checkout::from(&self.shared).await
    }

    pub(crate) async fn checkout_reserved(&self) -> Result<Checkout> {
        match Checkout::from(&self.reserved).await {
            // The server may have no connection left to give.
            Err(_) if self.shared.status().size > 0 => self.checkout().await,
            reserved => reserved,
        }
    }

    pub(crate) async fn checkout_for_worker(&self) -> Result<Checkout> {
        let spare = async {
            tokio::time::sleep(HEAD_START).await;
            while self.shared.status().size < self.max_size() {
                tokio::time::sleep(HEAD_START).await;
            }
            Checkout::from(&self.spares).await
        };
        tokio::select! {
            biased;
            shared = self.checkout() => shared,
            Ok(spare) = spare => Ok(spare),
        }
    }

    pub(crate) fn open_reserved(&self) {
        let status = self.reserved.status();
        if status.size == 0 && status.waiting == 0 {
            let reserved = self.reserved.clone();
            tokio::spawn(async move { Checkout::from(&reserved).await.map(Checkout::release) });
        }
    }

    pub(crate) fn health(&self) -> &Health {
        &self.shared.manager().health
    }

    pub(crate) fn max_size(&self) -> usize {
        self.shared.status().max_size
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("status", &self.shared.status()).finish_non_exhaustive()
    }
}

/// A connection that is closed when dropped, which frees its locks, unless it has been released.
pub(crate) struct Checkout(pub(crate) Guarded<Object<Connector>>);

/// A value, and what to do with it when it is dropped.
type Guarded<T> = ScopeGuard<T, fn(T)>;

impl Checkout {
    async fn from(pool: &managed::Pool<Connector>) -> Result<Self> {
        let unavailable = |reason: &str| Error::Unavailable(Cause::new(reason));
        let session = pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            PoolError::Timeout(_) => unavailable("no connection came free in time"),
            other => unavailable(&other.to_string()),
        })?;
        // Its user may have given up because it was silent or read-only.
        Ok(Self(scopeguard::guard(session, |session| Object::take(session).health.doubt_idle())))
    }

    /// Whether it was opened for this use.
    pub(crate) fn is_new(&self) -> bool {
        Object::metrics(&self.0).recycle_count == 0
    }

    /// Returns it to the pool. It has no transaction open and no reply unread.
    pub(crate) fn release(self) {
        ScopeGuard::into_inner(self.0).idle_since = Instant::now();
    }

    /// Rolls it back and gives it the pool's settings. It is closed unless that leaves it as new.
    pub(crate) async fn reset_and_release(mut self) -> Result<()> {
        if self.0.reset().await? {
            self.release();
        }
        Ok(())
    }

    fn reset_in_background(self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async {
                tokio::time::timeout(RESET_WITHIN, self.reset_and_release()).await
            });
        }
    }
}

/// A connection from [`Pool::get`].
///
/// When it is dropped, any open transaction is rolled back and the pool's settings are restored. If
/// that takes over a second, as behind a query that was dropped half-way, it is closed instead.
/// It is also closed if the database has become read-only, or after `USE` or `EXECUTE AS`.
pub struct PooledClient(Guarded<Checkout>);

impl Deref for PooledClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0.0.client
    }
}

impl DerefMut for PooledClient {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.0.0.client
    }
}

impl std::fmt::Debug for PooledClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PooledClient").finish_non_exhaustive()
    }
}

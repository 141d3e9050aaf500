//! The pool of tokio-postgres and of diesel-async.

use std::time::Duration;

use deadpool::managed::{self, Manager, Object, PoolError, TimeoutType};
use onceward::contract::async_trait;

use crate::driver::{Listener, Pool, Pooled, Side, Usage};
use crate::error::{DriverError, DriverResult, Origin};

/// For a pool that has no `wait` timeout of its own.
const ACQUIRE_WITHIN: Duration = Duration::from_secs(30);
/// deadpool has no timers, so a task looks this often for side connections to close.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

/// Opens connections beside the application's pool.
#[async_trait]
pub trait Connector: Clone + Send + Sync + 'static {
    type Manager: Manager<Error: std::error::Error + Sync + 'static> + 'static;

    fn manager(&self) -> Self::Manager;

    async fn listener(&self) -> DriverResult<Box<dyn Listener>>;

    fn error(error: <Self::Manager as Manager>::Error) -> DriverError;
}

pub struct Deadpool<C: Connector> {
    pub(super) pool: managed::Pool<C::Manager>,
    connector: C,
    acquire_timeout: Duration,
}

impl<C: Connector> Deadpool<C> {
    pub(super) fn new(pool: managed::Pool<C::Manager>, connector: C) -> Self {
        // The pool applies its own limits. Ours is for a pool that has none, and must not cut them short.
        let acquire_timeout = pool.timeouts().wait.unwrap_or_default().max(ACQUIRE_WITHIN);
        Self { pool, connector, acquire_timeout }
    }

    fn error(error: PoolError<<C::Manager as Manager>::Error>) -> DriverError {
        match error {
            PoolError::Backend(error) => C::error(error),
            PoolError::NoRuntimeSpecified => DriverError::new(Origin::Settings, error),
            error => DriverError::new(Origin::Connection, error),
        }
    }
}

#[async_trait]
impl<C: Connector> Pool for Deadpool<C>
where
    Object<C::Manager>: Pooled,
{
    type Pooled = Object<C::Manager>;

    const PINGS: bool = false;

    async fn acquire(&self) -> DriverResult<Self::Pooled> {
        self.pool.get().await.map_err(Self::error)
    }

    fn acquire_timeout(&self) -> Duration {
        self.acquire_timeout
    }

    fn timed_out(&self) -> DriverError {
        Self::error(PoolError::Timeout(TimeoutType::Wait))
    }

    fn usage(&self) -> Usage {
        let status = self.pool.status();
        Usage { max: status.max_size, open: status.size, idle: status.available }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self.pool.manager()).addr()
    }

    fn check_open(&self) -> DriverResult<()> {
        if self.pool.is_closed() { Err(Self::error(PoolError::Closed)) } else { Ok(()) }
    }

    fn close_idle(&self) {
        self.pool.retain(|_, _| false);
    }

    fn side(&self, side: Side) -> Self {
        // Building fails only for timeouts without a runtime, and none is set.
        let built =
            managed::Pool::builder(self.connector.manager()).max_size(side.size as usize).build();
        let Ok(pool) = built else { return self.clone() };
        let (shared, follower) = (self.pool.weak(), pool.weak());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                let Some(follower) = follower.upgrade() else { return };
                if shared.upgrade().is_none_or(|shared| shared.is_closed()) {
                    return follower.close();
                }
                follower.retain(|_, metrics| {
                    side.idle_timeout.is_none_or(|limit| metrics.last_used() < limit)
                });
            }
        });
        Self { pool, connector: self.connector.clone(), acquire_timeout: side.acquire_timeout }
    }

    async fn listener(&self) -> DriverResult<Box<dyn Listener>> {
        self.connector.listener().await
    }
}

impl<C: Connector> Clone for Deadpool<C> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), connector: self.connector.clone(), ..*self }
    }
}

impl<C: Connector> std::fmt::Debug for Deadpool<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pool.status().fmt(f)
    }
}

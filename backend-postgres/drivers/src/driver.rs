//! What the backend needs of a driver and of its pool. No other crate can name these traits.

use std::error::Error as StdError;
use std::time::Duration;

use onceward::Result;
use onceward::contract::async_trait;

use crate::connection::{Execute, Held};
use crate::error::{DriverError, DriverResult};
use crate::query::Query;

#[async_trait]
pub trait Driver: Clone + Send + Sync + 'static {
    /// The pool as the application knows it.
    type Handle;
    /// The pool for statements that need no transaction.
    type Pool: Pool;
    type Held: Held;

    fn handle(&self) -> &Self::Handle;

    fn pool(&self) -> &Self::Pool;

    /// The same driver on a side pool.
    fn on(pool: Self::Pool) -> Self;

    /// Takes a connection for a transaction.
    async fn hold(self) -> Result<Self::Held>;

    /// The SQLSTATE of `error`, if it is this driver's.
    fn code(error: &(dyn StdError + 'static)) -> Option<String>;
}

#[async_trait]
pub trait Pool: Clone + Send + Sync + 'static {
    type Pooled: Pooled;

    /// Whether it tries a connection before it hands it out.
    const PINGS: bool;

    async fn acquire(&self) -> DriverResult<Self::Pooled>;

    /// An idle connection, without the ping, for a pool that would send one.
    fn take_idle(&self) -> Option<Self::Pooled> {
        None
    }

    fn acquire_timeout(&self) -> Duration;

    /// The pool's own error for a wait that has lasted that long.
    fn timed_out(&self) -> DriverError;

    fn usage(&self) -> Usage;

    /// The address of what its clones share.
    fn address(&self) -> usize;

    /// Fails with the pool's own error if the application has closed it.
    fn check_open(&self) -> DriverResult<()>;

    fn close_idle(&self);

    /// A new pool that connects as this one does, and closes when it does.
    fn side(&self, side: Side) -> Self;

    /// Gives a side pool the credentials that `shared` has now.
    fn follow(&self, shared: &Self) {
        let _ = shared;
    }

    /// Opens a connection outside the pool.
    async fn listener(&self) -> DriverResult<Box<dyn Listener>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub(crate) size: u32,
    pub(crate) acquire_timeout: Duration,
    /// `None` keeps a connection for good.
    pub(crate) idle_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub(crate) max: usize,
    pub(crate) open: usize,
    pub(crate) idle: usize,
}

impl Usage {
    pub(crate) fn is_exhausted(self) -> bool {
        self.idle == 0 && self.open >= self.max
    }
}

/// A connection from a pool. The methods that [`Held`] has too mean the same.
#[async_trait]
pub trait Pooled: Sized + Send + 'static {
    type Connection: Execute + 'static;

    const COUNTS_AT_BEGIN: bool;
    const NESTS: bool;

    fn connection(&mut self) -> &mut Self::Connection;

    async fn begin(&mut self, sql: &str) -> DriverResult<u64>;

    async fn commit(&mut self) -> DriverResult<()>;

    /// Rolls back whatever is open, even after a call that failed or was dropped.
    async fn rollback(&mut self) -> DriverResult<()>;

    async fn commit_after(&mut self, last: &Query<'_>) -> Option<DriverResult<()>> {
        let _ = last;
        None
    }

    /// Returns it to its pool. If dropped half-way, it closes the connection.
    async fn give_back(self);

    /// Closes it, and frees its place in the pool.
    fn close(self);
}

#[async_trait]
pub trait Listener: Send {
    async fn script(&mut self, sql: &str) -> DriverResult<()>;

    /// The next notification's channel and payload, or `None` if the connection has closed. Safe to drop.
    async fn next(&mut self) -> DriverResult<Option<(String, String)>>;
}

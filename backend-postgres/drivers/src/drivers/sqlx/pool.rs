use std::error::Error as StdError;
use std::time::Duration;

use onceward::Result;
use onceward::contract::async_trait;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgListener, PgPoolOptions, PgTransactionManager};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use crate::driver::{Driver, Listener, Pool, Pooled, Side, Usage};
use crate::error::{DriverError, DriverResult};
use crate::pool::Checkout;

/// The driver sqlx. Your code is lent a [`PgConnection`].
#[derive(Clone, Debug)]
pub struct Sqlx(pub(super) PgPool);

#[async_trait]
impl Driver for Sqlx {
    type Handle = PgPool;
    type Pool = PgPool;
    type Held = Checkout<PgPool>;

    fn handle(&self) -> &PgPool {
        &self.0
    }

    fn pool(&self) -> &PgPool {
        &self.0
    }

    fn on(pool: PgPool) -> Self {
        Self(pool)
    }

    async fn hold(self) -> Result<Self::Held> {
        Checkout::from(&self.0).await
    }

    fn code(error: &(dyn StdError + 'static)) -> Option<String> {
        super::error::code(error.downcast_ref()?)
    }
}

/// A pool with the hooks and the credentials of `shared`.
fn like(shared: &PgPool, size: u32, shape: impl FnOnce(PgPoolOptions) -> PgPoolOptions) -> PgPool {
    let options = shared.options().clone().min_connections(0).max_connections(size);
    shape(options).connect_lazy_with((*shared.connect_options()).clone())
}

#[async_trait]
impl Pool for PgPool {
    type Pooled = PoolConnection<sqlx::Postgres>;

    const PINGS: bool = true;

    async fn acquire(&self) -> DriverResult<Self::Pooled> {
        Ok(Self::acquire(self).await?)
    }

    fn take_idle(&self) -> Option<Self::Pooled> {
        self.try_acquire()
    }

    fn acquire_timeout(&self) -> Duration {
        self.options().get_acquire_timeout()
    }

    fn timed_out(&self) -> DriverError {
        sqlx::Error::PoolTimedOut.into()
    }

    fn usage(&self) -> Usage {
        let max = self.options().get_max_connections() as usize;
        Usage { max, open: self.size() as usize, idle: self.num_idle() }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self.options()).addr()
    }

    fn check_open(&self) -> DriverResult<()> {
        if self.is_closed() { Err(sqlx::Error::PoolClosed.into()) } else { Ok(()) }
    }

    fn close_idle(&self) {
        let idle = std::iter::from_fn(|| self.try_acquire()).take(self.num_idle());
        idle.for_each(Pooled::close);
    }

    fn side(&self, side: Side) -> Self {
        let pool = like(self, side.size, |options| {
            let lifetime = side.idle_timeout.and(options.get_max_lifetime());
            let options = options.idle_timeout(side.idle_timeout).max_lifetime(lifetime);
            options.acquire_timeout(side.acquire_timeout)
        });
        let (closed, follower) = (self.close_event(), pool.clone());
        tokio::spawn(async move {
            closed.await;
            follower.close().await;
        });
        pool
    }

    fn follow(&self, shared: &Self) {
        self.set_connect_options((*shared.connect_options()).clone());
    }

    async fn listener(&self) -> DriverResult<Box<dyn Listener>> {
        let pool = like(self, 1, |options| options.idle_timeout(None).max_lifetime(None));
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        Ok(Box::new(listener))
    }
}

#[async_trait]
impl Pooled for PoolConnection<sqlx::Postgres> {
    type Connection = PgConnection;

    const COUNTS_AT_BEGIN: bool = false;
    const NESTS: bool = true;

    fn connection(&mut self) -> &mut PgConnection {
        self
    }

    // sqlx's own transaction would return the connection with no deadline.
    async fn begin(&mut self, sql: &str) -> DriverResult<u64> {
        PgTransactionManager::begin(self, Some(AssertSqlSafe(sql).into_sql_str())).await?;
        Ok(0)
    }

    async fn commit(&mut self) -> DriverResult<()> {
        Ok(PgTransactionManager::commit(self).await?)
    }

    async fn rollback(&mut self) -> DriverResult<()> {
        PgTransactionManager::start_rollback(self);
        Ok(self.flush().await?)
    }

    async fn give_back(mut self) {
        self.return_to_pool().await;
    }

    fn close(self) {
        drop(self.detach());
    }
}

#[async_trait]
impl Listener for PgListener {
    async fn script(&mut self, sql: &str) -> DriverResult<()> {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(self).await.map(drop)?)
    }

    async fn next(&mut self) -> DriverResult<Option<(String, String)>> {
        Ok(self
            .try_recv()
            .await?
            .map(|heard| (heard.channel().to_owned(), heard.payload().to_owned())))
    }
}

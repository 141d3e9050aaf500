use std::error::Error as StdError;
use std::pin::pin;

use deadpool::managed::Manager as _;
use diesel::ConnectionError;
use diesel_async::pooled_connection::deadpool::{Object, Pool};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, PoolError};
use diesel_async::{
    AnsiTransactionManager, AsyncConnection, AsyncPgConnection, SimpleAsyncConnection,
};
use futures_util::TryStreamExt;
use onceward::contract::async_trait;
use onceward::{Error, Result};

use super::error::{code, pool_origin};
use crate::backend::Postgres;
use crate::driver::{Driver, Listener, Pooled};
use crate::drivers::deadpool::{Connector, Deadpool};
use crate::error::{DriverError, DriverResult};
use crate::pool::Checkout;

/// The driver diesel-async, with deadpool. Your code is lent an [`AsyncPgConnection`].
#[derive(Clone, Debug)]
pub struct Diesel(Deadpool<Pool<AsyncPgConnection>>);

impl Diesel {
    /// Converts a failure to connect in your `custom_setup`, so that Onceward can tell a wrong password
    /// or certificate from an outage. It takes every `BadConnection` for an outage.
    pub fn connection_error(error: tokio_postgres::Error) -> ConnectionError {
        match DriverError::from(error).into() {
            Error::Setup(cause) => ConnectionError::InvalidConnectionUrl(cause.to_string()),
            Error::Unavailable(cause) => ConnectionError::BadConnection(cause.to_string()),
            other => ConnectionError::BadConnection(format!("{other:#}")),
        }
    }
}

impl Postgres<Diesel> {
    /// Uses `pool`, and the schema `onceward`.
    ///
    /// The pool's manager also opens the connections that listen and that renew leases, on which the
    /// pool's hooks do not run. A `custom_setup` must end in `try_from_client_and_connection`, or
    /// workers hear no wake-ups.
    ///
    /// ```
    /// use diesel_async::pooled_connection::AsyncDieselConnectionManager;
    /// use diesel_async::pooled_connection::deadpool::Pool;
    /// use onceward_postgres_drivers::Postgres;
    ///
    /// # fn run() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = Pool::builder(AsyncDieselConnectionManager::new("postgres://localhost/shop")).build()?;
    /// let store = onceward::Store::new(Postgres::diesel(pool));
    /// # Ok(()) }
    /// ```
    pub fn diesel(pool: Pool<AsyncPgConnection>) -> Self {
        Self::with_driver(Diesel(Deadpool::new(pool.clone(), pool)))
    }
}

#[async_trait]
impl Driver for Diesel {
    type Handle = Pool<AsyncPgConnection>;
    type Pool = Deadpool<Self::Handle>;
    type Held = Checkout<Self::Pool>;

    fn handle(&self) -> &Self::Handle {
        &self.0.pool
    }

    fn pool(&self) -> &Self::Pool {
        &self.0
    }

    fn on(pool: Self::Pool) -> Self {
        Self(pool)
    }

    async fn hold(self) -> Result<Self::Held> {
        Checkout::from(&self.0).await
    }

    fn code(error: &(dyn StdError + 'static)) -> Option<String> {
        code(error.downcast_ref()?)
    }
}

#[async_trait]
impl Connector for Pool<AsyncPgConnection> {
    type Manager = AsyncDieselConnectionManager<AsyncPgConnection>;

    fn manager(&self) -> Self::Manager {
        let (mut config, shared) = (ManagerConfig::default(), self.clone());
        config.custom_setup = Box::new(move |_| {
            let shared = shared.clone();
            Box::pin(async move {
                shared.manager().create().await.map_err(|error| match error {
                    PoolError::ConnectionError(error) => error,
                    PoolError::QueryError(error) => {
                        ConnectionError::CouldntSetupConfiguration(error)
                    }
                })
            })
        });
        AsyncDieselConnectionManager::new_with_config("", config)
    }

    async fn listener(&self) -> DriverResult<Box<dyn Listener>> {
        let connection = Self::manager(self).create().await;
        Ok(Box::new(connection.map_err(Self::error)?))
    }

    fn error(error: PoolError) -> DriverError {
        DriverError::new(pool_origin(&error), error)
    }
}

#[async_trait]
impl Pooled for Object<AsyncPgConnection> {
    type Connection = AsyncPgConnection;

    const COUNTS_AT_BEGIN: bool = false;
    const NESTS: bool = true;

    fn connection(&mut self) -> &mut AsyncPgConnection {
        self
    }

    async fn begin(&mut self, sql: &str) -> DriverResult<u64> {
        AnsiTransactionManager::begin_transaction_sql(self.connection(), sql).await?;
        Ok(0)
    }

    async fn commit(&mut self) -> DriverResult<()> {
        end(self, "COMMIT").await
    }

    async fn rollback(&mut self) -> DriverResult<()> {
        end(self, "ROLLBACK").await
    }

    async fn give_back(self) {}

    fn close(self) {
        drop(Self::take(self));
    }
}

/// Ends the whole transaction. diesel's own calls would end only a savepoint that was left open.
async fn end(connection: &mut AsyncPgConnection, sql: &str) -> DriverResult<()> {
    connection.batch_execute(sql).await?;
    *connection.transaction_state() = AnsiTransactionManager::default();
    Ok(())
}

#[async_trait]
impl Listener for AsyncPgConnection {
    async fn script(&mut self, sql: &str) -> DriverResult<()> {
        Ok(self.batch_execute(sql).await?)
    }

    async fn next(&mut self) -> DriverResult<Option<(String, String)>> {
        Ok(pin!(self.notifications_stream())
            .try_next()
            .await?
            .map(|heard| (heard.channel, heard.payload)))
    }
}

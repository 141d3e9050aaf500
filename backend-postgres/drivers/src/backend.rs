use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use onceward::Result;
use onceward::contract::SchemaName;

use crate::connection::Execute;
use crate::deadline::Deadline;
use crate::driver::Driver;
#[cfg(feature = "sqlx")]
use crate::drivers::sqlx::pool::Sqlx;
use crate::pool::Checkout;
use crate::reserve::Reserve;
use crate::session::On;
use crate::statements::Statements;

/// Onceward's tables in a Postgres database, reached through the driver `D`.
///
/// Beside your pool, a process opens one connection to renew leases and, while your pool is
/// exhausted, up to two for its workers. Each worker opens one to listen for wake-ups.
///
/// ```
/// # fn run(pool: onceward_postgres::sqlx::PgPool) -> onceward::Result<()> {
/// let store = onceward::Store::new(onceward_postgres::Postgres::new(pool).with_schema("billing")?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres<#[cfg(feature = "sqlx")] D = Sqlx, #[cfg(not(feature = "sqlx"))] D> {
    pub(crate) driver: D,
    pub(crate) sql: Arc<Statements>,
    pub(crate) notifications: bool,
    pub(crate) transaction_timeout: Option<Duration>,
    /// The statements that set a transaction's timeouts.
    pub(crate) timeouts: OnceLock<String>,
    pub(crate) reserve: Arc<Reserve<D>>,
    /// Set once a pooled session has been seen to default to more than READ COMMITTED.
    pub(crate) strict_by_default: Arc<AtomicBool>,
}

impl<D: Driver> Postgres<D> {
    pub(crate) fn with_driver(driver: D) -> Self {
        Self {
            reserve: Reserve::of(driver.clone()),
            driver,
            sql: Arc::new(Statements::new(SchemaName::default())),
            notifications: true,
            transaction_timeout: Some(Duration::from_secs(60)),
            timeouts: OnceLock::new(),
            strict_by_default: Arc::default(),
        }
    }

    /// Keeps the tables in another schema: 1 to 32 of `a-z 0-9 _`, in any letter case.
    pub fn with_schema(self, schema: &str) -> Result<Self> {
        Ok(Self { sql: Arc::new(Statements::new(SchemaName::new(schema)?)), ..self })
    }

    /// Sends and hears no wake-ups, so that workers in other processes poll. Use it behind a
    /// transaction-mode pooler, where LISTEN cannot work.
    #[must_use]
    pub fn without_notifications(self) -> Self {
        Self { notifications: false, ..self }
    }

    /// How long one of Onceward's transactions may sit idle, or wait for a lock, before the server
    /// ends it and frees its key; 60 seconds by default.
    ///
    /// Onceward itself waits 5 seconds longer for a statement's answer, and at least 30. `None` sets
    /// no limit. A limit that your own sessions have set is always left alone.
    #[must_use]
    pub fn with_transaction_timeout(self, timeout: Option<Duration>) -> Self {
        Self { transaction_timeout: timeout, timeouts: OnceLock::new(), ..self }
    }

    /// The pool that it was made with.
    pub fn pool(&self) -> &D::Handle {
        self.driver.handle()
    }

    pub(crate) async fn checkout(&self) -> Result<Checkout<D::Pool>> {
        Checkout::tried(self.driver.pool()).await
    }

    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::after(self.transaction_timeout)
    }

    pub(crate) fn on<C: Execute>(&self, connection: C) -> On<'_, C> {
        On { sql: &self.sql, deadline: self.deadline(), connection }
    }
}

impl<D> std::fmt::Debug for Postgres<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Postgres")
            .field("schema", &self.sql.schema.as_str())
            .finish_non_exhaustive()
    }
}

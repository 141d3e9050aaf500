use std::error::Error as StdError;
use std::fmt::{self, Write};
use std::time::Duration;

use onceward::contract::sql::Row;
use onceward::contract::{
    Capabilities, Fenced, Placement, Session, Transaction, Transactions, async_trait,
};
use onceward::{Isolation, Result};

use crate::backend::Postgres;
use crate::connection::{Begin, Execute, Held};
use crate::deadline::Deadline;
use crate::driver::{Driver, Pool};
#[cfg(feature = "sqlx")]
use crate::drivers::sqlx::pool::Sqlx;
use crate::error::{CONFLICTS, DriverError, DriverResult, UNIQUE_VIOLATION};
use crate::pool::first_call;
use crate::query::Query;
use crate::reserve::checkout;
use crate::rows;

/// A rollback waits for no lock and no replica, and closing the connection does as well. So a caller
/// whose connection is silent, or still busy with a statement that was dropped, is not kept long.
const ROLLBACK: Deadline = Deadline(Duration::from_secs(4));

pub(crate) type Connection<D> = <<D as Driver>::Held as Held>::Connection;

/// A transaction that Onceward began. You meet it only through the contract.
pub struct PostgresTransaction<
    #[cfg(feature = "sqlx")] D: Driver = Sqlx,
    #[cfg(not(feature = "sqlx"))] D: Driver,
> {
    held: D::Held,
    deadline: Deadline,
    /// Whether the cursor of `open_guard.sql` must be closed before it can commit.
    guarded: bool,
}

/// Where a transaction's connection comes from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Application,
    Worker,
    Renewal,
}

impl<D: Driver> Postgres<D> {
    /// Sends `begin`, and gives the server's reply with the transaction, which may be aborted.
    pub(crate) async fn try_begin(
        &self,
        source: Source,
        begin: Begin<'_>,
        deadline: Deadline,
    ) -> Result<(PostgresTransaction<D>, DriverResult<u64>)> {
        let hold = || async move {
            match source {
                Source::Application => self.driver.clone().hold().await,
                Source::Worker => self.reserve.for_worker(D::hold).await,
                Source::Renewal => self.reserve.for_renewal(D::hold).await,
            }
        };
        let begin = |mut held: D::Held| async move {
            let reply = held.begin(begin).await;
            (held, reply)
        };
        let (held, reply) = first_call(self.driver.pool(), deadline, hold, begin).await?;
        Ok((PostgresTransaction { held, deadline: self.deadline(), guarded: false }, reply))
    }

    pub(crate) async fn begin_with(
        &self,
        source: Source,
        begin: Begin<'_>,
    ) -> Result<PostgresTransaction<D>> {
        let (transaction, reply) = self.try_begin(source, begin, Deadline::SHORT).await?;
        Ok(reply.map(|_| transaction)?)
    }

    /// Runs a statement that renews `count` leases.
    pub(crate) async fn run_renewal(&self, query: &Query<'_>, count: usize) -> Result<Vec<Fenced>> {
        let mut transaction = self.begin_with(Source::Renewal, Begin::INTERNAL).await?;
        let rows = Deadline::SHORT.run(transaction.connection().fetch(query)).await?;
        transaction.commit().await?;
        rows::only(rows)?.fenced(count)
    }

    /// Begins a transaction that application code may be lent.
    async fn begin_at(
        &self,
        source: Source,
        isolation: Isolation,
    ) -> Result<PostgresTransaction<D>> {
        // A transaction that application code began in it would otherwise commit this one.
        let guarded = !D::Held::NESTS;
        let guard = if guarded { &self.sql.open_guard() } else { "" };
        let then = format!("{}{guard}", self.timeouts(source).await?);
        let transaction = self.begin_with(source, Begin { level: level(isolation), then: &then });
        Ok(PostgresTransaction { guarded, ..transaction.await? })
    }

    /// The statements that set the timeouts. They travel with BEGIN, at no extra round trip.
    pub(crate) async fn timeouts(&self, source: Source) -> Result<&str> {
        let Some(timeout) = self.transaction_timeout else { return Ok("") };
        if let Some(statements) = self.timeouts.get() {
            return Ok(statements);
        }
        // Not under a lock: one caller's dead connection must not keep the others waiting.
        let checkout = match source {
            Source::Application => self.checkout().await?,
            Source::Worker | Source::Renewal => self.reserve.for_worker(checkout).await?,
        };
        let unset = checkout.fetch(&Query::new(self.sql.unset_timeouts())).await?;
        let (millis, mut statements) =
            (timeout.as_millis().clamp(1, i32::MAX as u128), String::new());
        for row in unset {
            let _ =
                write!(statements, "SET LOCAL {} = {millis}; ", row.required("name", Row::text)?);
        }
        Ok(self.timeouts.get_or_init(|| statements))
    }
}

pub(crate) fn level(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation::Default => "",
        Isolation::ReadCommitted => "ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => "ISOLATION LEVEL REPEATABLE READ",
        _ => "ISOLATION LEVEL SERIALIZABLE",
    }
}

#[async_trait]
impl<D: Driver> Transactions for Postgres<D> {
    type Connection = Connection<D>;
    type Transaction = PostgresTransaction<D>;

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.concurrent_writers = true;
        capabilities.skips_locked_rows = true;
        capabilities.notifications = self.notifications;
        capabilities.max_connections = Some(self.driver.pool().usage().max);
        capabilities.revision = 2;
        capabilities
    }

    fn placement(&self) -> Option<Placement> {
        Some(Placement::new(self.driver.pool().address(), self.sql.schema.clone()))
    }

    async fn begin(&self, isolation: Isolation) -> Result<PostgresTransaction<D>> {
        self.begin_at(Source::Application, isolation).await
    }

    async fn begin_reserved(&self) -> Result<PostgresTransaction<D>> {
        self.begin_at(Source::Worker, Isolation::ReadCommitted).await
    }

    fn reserve(&self) {
        self.reserve.open_renewal_connection();
    }

    async fn in_transaction(&self, connection: &mut Connection<D>) -> Result<bool> {
        self.on(connection).in_transaction().await
    }

    fn is_unique_violation(&self, error: &(dyn StdError + 'static)) -> bool {
        D::code(error).is_some_and(|code| code == UNIQUE_VIOLATION)
    }

    fn is_conflict(&self, error: &(dyn StdError + 'static)) -> bool {
        D::code(error).is_some_and(|code| CONFLICTS.contains(&&*code))
    }
}

impl<D: Driver> PostgresTransaction<D> {
    /// Runs `last` and commits, in one round trip if the driver can. `refused` classes the error of
    /// a statement that certainly did not commit.
    pub(crate) async fn commit_after(
        mut self,
        last: &Query<'_>,
        refused: fn(DriverError) -> onceward::Error,
    ) -> Result<()> {
        let together = async { self.held.commit_after(last).await.transpose() };
        match self.deadline.limit(together).await {
            Ok(Some(())) => {}
            Ok(None) => {
                let ran = self.deadline.limit(self.held.connection().execute(last)).await;
                ran.map_err(refused)?;
                self.deadline.commit(self.held.commit()).await?;
            }
            Err(error) if error.proves_rollback() => return Err(refused(error)),
            Err(error) => return Err(error.of_commit()),
        }
        self.held.release();
        Ok(())
    }
}

#[async_trait]
impl<D: Driver> Transaction for PostgresTransaction<D> {
    type Connection = Connection<D>;

    fn connection(&mut self) -> &mut Connection<D> {
        self.held.connection()
    }

    async fn commit(mut self) -> Result<()> {
        if self.guarded {
            self.deadline
                .commit(self.held.connection().script("CLOSE onceward_guard; COMMIT"))
                .await?;
        } else {
            self.deadline.commit(self.held.commit()).await?;
        }
        self.held.release();
        Ok(())
    }

    /// It does not release the connection, since a read-only session may be why it rolls back.
    async fn rollback(mut self) -> Result<()> {
        ROLLBACK.run(self.held.rollback()).await
    }
}

impl<D: Driver> fmt::Debug for PostgresTransaction<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresTransaction").finish_non_exhaustive()
    }
}

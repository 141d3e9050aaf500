use async_trait::async_trait;

use super::placement::Placement;
use crate::model::{Isolation, Result};

/// What a database can do beyond the minimum. Every promise of safety holds without these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Several transactions can write at once. Without it, replays read before they begin one.
    pub concurrent_writers: bool,
    /// Leasing, renewing, settling and purging pass over locked rows instead of waiting for them.
    pub skips_locked_rows: bool,
    /// [`Outbox::listen`](super::Outbox::listen) hears other processes.
    pub notifications: bool,
    /// The size of the pool that [`Transactions::begin`] shares with the application, if it has a limit.
    pub max_connections: Option<usize>,
    /// The newest revision of the contract that the backend keeps. Obligations that a later
    /// revision added say so, and the conformance suite reports their cases as ignored.
    pub revision: u32,
}

/// Opens transactions.
#[async_trait]
pub trait Transactions: Send + Sync + 'static {
    /// The driver's own connection, which applications query and lend.
    type Connection: Send + 'static;
    /// A transaction that owns its connection.
    type Transaction: Transaction<Connection = Self::Connection>;

    /// What this backend can do.
    fn capabilities(&self) -> Capabilities;

    /// Where its tables are. A backend that says so owes
    /// [`Outbox::find_work`](super::Outbox::find_work), and a worker on many stores then leaves its
    /// idle ones alone. Without it, each store is polled as if it had a worker of its own.
    fn placement(&self) -> Option<Placement> {
        None
    }

    /// Begins a transaction that will write, at `isolation` or stricter. For
    /// [`Isolation::Default`], set no level. Take one that a later release adds as the strictest.
    ///
    /// Where the server can, it ends the transaction if the client falls silent, so that a frozen
    /// process does not hold a key for ever. The level must not leak to the connection's next user.
    async fn begin(&self, isolation: Isolation) -> Result<Self::Transaction>;

    /// Begins a worker's transaction, at READ COMMITTED.
    ///
    /// From revision 2 it succeeds although the application holds every connection of its pool, and
    /// so do [`Outbox::lease`](super::Outbox::lease) and [`Outbox::overdue`](super::Outbox::overdue).
    async fn begin_reserved(&self) -> Result<Self::Transaction> {
        self.begin(Isolation::ReadCommitted).await
    }

    /// Says that leases will need renewing. The backend opens its connection for that in the
    /// background, unless it has one, since the server may have none left by the first renewal.
    ///
    /// It is called often, on a Tokio runtime, and returns at once.
    fn reserve(&self) {}

    /// Whether a statement on `connection` would join a transaction, and not commit by itself.
    /// Revision 2 requires a true answer, however the transaction was begun.
    async fn in_transaction(&self, connection: &mut Self::Connection) -> Result<bool> {
        let _ = connection;
        Ok(true)
    }

    /// Whether `error` is the driver's own, and reports a violated unique index or constraint.
    fn is_unique_violation(&self, error: &(dyn std::error::Error + 'static)) -> bool;

    /// Whether `error` is the driver's own, and reports a deadlock, a serialisation failure or a
    /// wait for a lock that timed out.
    fn is_conflict(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        let _ = error;
        false
    }
}

/// An open transaction. Dropping it rolls it back and frees its locks promptly.
#[async_trait]
pub trait Transaction: Send + 'static {
    /// The driver's own connection.
    type Connection: Send;

    /// The connection on which this transaction is open.
    fn connection(&mut self) -> &mut Self::Connection;

    /// Commits durably. If the connection fails meanwhile, the error is
    /// [`CommitUnknown`](crate::Error::CommitUnknown). If the server has already rolled it back, or
    /// committed it by itself, it is [`TransactionLost`](crate::Error::TransactionLost).
    async fn commit(self) -> Result<()>;

    /// Rolls back, and keeps the connection for reuse.
    async fn rollback(self) -> Result<()>;
}

/// Rolls back. If that fails the connection is gone, and the transaction with it.
pub(crate) async fn roll_back(transaction: impl Transaction) {
    if let Err(error) = transaction.rollback().await {
        tracing::debug!("a rollback failed: {error:#}");
    }
}

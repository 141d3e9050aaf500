use onceward::contract::{Capabilities, Placement, Transaction, Transactions, async_trait};
use onceward::{Error, Isolation, Result};

use crate::backend::Mssql;
use crate::client::{Client, Reply};
use crate::error;
use crate::health::PING_WITHIN;
use crate::pool::Checkout;
use crate::statement::session;

/// An open transaction. Dropping it closes its connection, and the server then rolls it back.
pub struct MssqlTransaction(Checkout);

impl MssqlTransaction {
    /// A connection that was used a moment ago is lent unchecked, and may have fallen silent since.
    /// Beginning waits for nothing and changes nothing, so it is soon tried on another.
    async fn begin<F>(checkout: impl Fn() -> F, isolation: Isolation) -> Result<Self>
    where
        F: Future<Output = Result<Checkout>>,
    {
        let mut first = Self(checkout().await?);
        // A new connection has just answered, and replacing it would only add to a slow server's load.
        if first.0.is_new() {
            return first.send_begin(isolation).await.map(|()| first);
        }
        if let Ok(begun) = tokio::time::timeout(PING_WITHIN, first.send_begin(isolation)).await {
            return begun.map(|()| first);
        }
        first.0.0.health.close_idle();
        drop(first);
        let mut second = Self(checkout().await?);
        second.send_begin(isolation).await.map(|()| second)
    }

    async fn send_begin(&mut self, isolation: Isolation) -> Result<()> {
        let session = &mut **self.0.0;
        let begin = session.batches.begin(isolation);
        session.health.watch(Reply::to_batch(&mut session.client, &begin)).await.map(drop)
    }
}

#[async_trait]
impl Transactions for Mssql {
    type Connection = Client;
    type Transaction = MssqlTransaction;

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.concurrent_writers = true;
        capabilities.skips_locked_rows = true;
        capabilities.max_connections = Some(self.pool().max_size());
        capabilities.revision = 2;
        capabilities
    }

    fn placement(&self) -> Option<Placement> {
        Some(Placement::new(self.pool().address(), self.schema.clone()))
    }

    async fn begin(&self, isolation: Isolation) -> Result<MssqlTransaction> {
        MssqlTransaction::begin(|| self.pool().checkout(), isolation).await
    }

    async fn begin_reserved(&self) -> Result<MssqlTransaction> {
        MssqlTransaction::begin(|| self.pool().checkout_for_worker(), Isolation::ReadCommitted)
            .await
    }

    fn reserve(&self) {
        self.pool().open_reserved();
    }

    async fn in_transaction(&self, client: &mut Client) -> Result<bool> {
        let probe = session::in_transaction();
        Ok(self.pool().health().watch(Reply::to_batch(client, &probe)).await?.has("in_transaction"))
    }

    fn is_conflict(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        error::is_conflict(error)
    }

    fn is_unique_violation(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        error::is_unique_violation(error)
    }
}

#[async_trait]
impl Transaction for MssqlTransaction {
    type Connection = Client;

    fn connection(&mut self) -> &mut Client {
        &mut self.0.0.client
    }

    async fn commit(mut self) -> Result<()> {
        let session = &mut **self.0.0;
        let reply = Reply::to_batch(&mut session.client, &session.batches.commit);
        let reply = session.health.watch(reply).await.map_err(error::of_commit)?;
        if !reply.has("was_committed") {
            return Err(Error::TransactionLost);
        }
        if session.is_as_new(&reply) {
            self.0.release();
        }
        Ok(())
    }

    async fn rollback(self) -> Result<()> {
        self.0.reset_and_release().await
    }
}

impl std::fmt::Debug for MssqlTransaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MssqlTransaction").finish_non_exhaustive()
    }
}

use std::sync::Arc;

use super::caller::CallerTransaction;
use super::claim::Claimer;
use super::claim_context::ClaimContext;
use super::operation::Operation;
use super::prepare;
use super::shared::Shared;
use super::standalone::Standalone;
use crate::contract::{Backend, SharedTransaction, Transaction};
use crate::model::{
    Begin, Error, Isolation, Key, Message, OperationInfo, OperationName, Request, Response, Result,
    Status, Tenant, debug_fields,
};
use crate::rules::operation::{describe, next_state};
use crate::runtime::calls::retry_conflicts;

/// Operations, the outbox and the inbox, in one database.
///
/// Make one per process and clone it: clones share the waiting, batching and wake-ups. It needs a
/// Tokio runtime with timers.
///
/// ```
/// # async fn run<B: onceward::Backend>(backend: B) -> onceward::Result<()> {
/// let store = onceward::Store::builder(backend).name("billing").build();
/// store.migrate().await?;
/// store.enqueue([onceward::Message::new("emails", "welcome")?]).await?;
/// # Ok(()) }
/// ```
pub struct Store<B>(pub(crate) Arc<Shared<B>>);

impl<B: Backend> Store<B> {
    /// The backend.
    pub fn backend(&self) -> &B {
        &self.0.backend
    }

    /// Creates or upgrades Onceward's tables. Every process may call it at start.
    ///
    /// If dropped, each migration is applied whole or not at all.
    pub async fn migrate(&self) -> Result<()> {
        self.backend().migrate().await
    }

    /// Claims a key in a new transaction, or says what an earlier request did with it.
    ///
    /// While another request with the key is running, this waits for a bounded time without holding
    /// a connection. If dropped, it leaves nothing.
    pub async fn begin(&self, request: &Request) -> Result<Begin<Operation<B>>> {
        Operation::begin(
            &self.0,
            ClaimContext::of_request(&self.0.settings, request, next_state!(Absent, Claim)),
        )
        .await
    }

    /// Commits a key under a renewed lease, for work that calls the outside world directly. No
    /// transaction stays open.
    ///
    /// If dropped, the key may have been committed; it then reads as failed once its lease lapses.
    pub async fn begin_standalone(&self, request: &Request) -> Result<Begin<Standalone<B>>> {
        Standalone::begin(
            &self.0,
            ClaimContext::of_request(&self.0.settings, request, next_state!(Absent, Claim)),
        )
        .await
    }

    /// Stores a key and its deciding message, with no business write. Concurrent calls share a
    /// statement, unless the message has an ordering key.
    ///
    /// If dropped, both are stored or neither; a retry tells which.
    pub async fn accept(&self, request: &Request, message: Message) -> Result<Begin<()>> {
        self.accept_as(request, message, None).await
    }

    /// Like [`accept`](Self::accept), with an [interim response](Operation::accept_with).
    ///
    /// If dropped, all is stored or nothing; a retry tells which.
    pub async fn accept_with(
        &self,
        request: &Request,
        message: Message,
        interim: Response,
    ) -> Result<Begin<()>> {
        self.accept_as(request, message, Some(&interim)).await
    }

    async fn accept_as(
        &self,
        request: &Request,
        message: Message,
        interim: Option<&Response>,
    ) -> Result<Begin<()>> {
        let mut context =
            ClaimContext::of_request(&self.0.settings, request, next_state!(Absent, Accept));
        context.claim.answer = context.interim(interim)?;
        let message = context.prepare_deciding(message)?;
        Claimer::new(&self.0, &context).claim_and_commit(Some(message)).await
    }

    /// Stores messages in a transaction of their own. To store them with your own writes, use
    /// [`Operation::enqueue`] or [`Store::on`].
    ///
    /// If dropped, all are stored or none.
    pub async fn enqueue(&self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        let messages = prepare::unrelated(messages, &self.0.settings)?;
        retry_conflicts(|| async {
            let mut transaction = self.backend().begin(Isolation::ReadCommitted).await?;
            self.backend().enqueue(transaction.connection(), &messages).await?;
            transaction.commit().await
        })
        .await?;
        self.0.notifier.announce(&messages);
        Ok(())
    }

    /// Looks up an operation. One whose first request has not committed is `None`.
    ///
    /// It only reads, so dropping it leaves nothing.
    pub async fn operation(&self, tenant: &Tenant, key: &Key) -> Result<Option<OperationInfo>> {
        let (name, cache) = (OperationName::of_request(tenant, key), self.0.cache.as_ref());
        if let Some(cache) = cache
            && let Some(Ok(operation)) = cache.get(&name).await.map(describe)
        {
            return Ok(Some(operation));
        }
        let operation = self.backend().find(&name.id()).await?.map(describe).transpose()?;
        if let Some((cache, operation)) = cache.zip(operation.as_ref())
            && let Status::Completed(response) = &operation.status
        {
            cache.fill(&self.0.backend, &name, response);
        }
        Ok(operation)
    }

    /// Works in a transaction that you began on `connection`, and that you will commit.
    pub fn on<'a>(&'a self, connection: &'a mut B::Connection) -> CallerTransaction<'a, B> {
        CallerTransaction::new(&self.0, connection)
    }

    /// Like [`on`](Self::on), for a transaction that its library lends only by shared reference, as
    /// tokio-postgres and SeaORM do.
    pub fn within<'a>(
        &'a self,
        transaction: &'a impl SharedTransaction<B>,
    ) -> CallerTransaction<'a, B, &'a dyn SharedTransaction<B>> {
        CallerTransaction::new(&self.0, transaction)
    }

    /// Tells workers to look for messages now. Call it after committing your own transaction;
    /// without it, they find the messages at their next poll.
    pub fn wake(&self) {
        self.0.notifier.wake_everywhere(None);
    }

    /// Whether `error`, or one beneath it, is a violated unique index: the same test on every
    /// backend for "this business key already exists".
    pub fn is_unique_violation(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        std::iter::successors(Some(error), |error| error.source())
            .any(|error| self.backend().is_unique_violation(error))
    }

    /// Whether `error`, or one beneath it, is a deadlock, a serialisation failure or a lock that could
    /// not be had in time: the same test on every backend for "roll back and try again".
    pub fn is_conflict(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        std::iter::successors(Some(error), |error| error.source()).any(|error| {
            matches!(error.downcast_ref(), Some(Error::Conflict(_)))
                || self.backend().is_conflict(error)
        })
    }

    /// How long a duplicate waits for a request that is still running, unless it says otherwise.
    pub fn in_flight_wait(&self) -> std::time::Duration {
        self.0.settings.in_flight_wait
    }

    /// The most bytes that a stored response may have, as [`Response::size`](crate::Response::size) counts them.
    pub fn max_response(&self) -> usize {
        self.0.settings.max_response
    }
}

impl<B> Clone for Store<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

debug_fields!([B] Store<B>, |it| settings: it.0.settings);

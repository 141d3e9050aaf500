use std::time::Duration;

use bytes::Bytes;

use super::incoming::Incoming;
use super::receipt::{Receipt, Received};
use crate::contract::{Backend, SharedTransaction, State};
use crate::format::answer::{encode_failure, pack_failure};
use crate::model::{
    ClaimOptions, Consumer, Error, Failure, Isolation, Message, OperationInfo, OperationName,
    Result, Space, debug_fields, limits,
};
use crate::rules::operation::{describe, next_state};
use crate::store::{ClaimContext, Claimer, Operation, Store};

/// Lets one consumer process each message once, however often it is delivered.
///
/// ```
/// # async fn run<B: onceward::Backend>(store: onceward::Store<B>) -> onceward::Result<()> {
/// let inbox = onceward::Inbox::new(store, "billing".parse()?);
/// let may_ack = match inbox.begin(&onceward::Incoming::new("message-7")?).await? {
///     // Your own queries on `receipt.connection()` go before the commit.
///     onceward::Received::New(receipt) => receipt.commit().await.is_ok(),
///     onceward::Received::Duplicate(duplicate) => duplicate.may_ack(),
/// };
/// # Ok(()) }
/// ```
pub struct Inbox<B> {
    store: Store<B>,
    consumer: Consumer,
    options: ClaimOptions,
}

impl<B: Backend> Inbox<B> {
    /// The inbox of `consumer`, with the store's settings.
    pub fn new(store: Store<B>, consumer: Consumer) -> Self {
        Self { store, consumer, options: ClaimOptions::default() }
    }

    /// Keeps receipts for at least this long. Make it longer than the broker can redeliver.
    #[must_use]
    pub fn with_retention(mut self, retention: Duration) -> Self {
        self.options.retention = Some(limits::period(retention));
        self
    }

    /// Waits this long for a delivery that is still in flight, before answering `InFlight`.
    #[must_use]
    pub fn with_in_flight_wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(limits::period(wait));
        self
    }

    /// Sets the isolation level of transactional mode.
    #[must_use]
    pub fn with_isolation(mut self, isolation: Isolation) -> Self {
        self.options.isolation = isolation;
        self
    }

    /// Sets the lease of compensating mode: 30 seconds by default, and at least 100 ms.
    #[must_use]
    pub fn with_lease(mut self, lease: Duration) -> Self {
        self.options.lease = Some(lease);
        self
    }

    /// Sets how long compensating mode renews a receipt's lease: an hour by default. After that the
    /// effect's cancellation fires, and the receipt reads as failed once the lease lapses.
    #[must_use]
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.options.time_limit = Some(limits::period(limit));
        self
    }

    /// The same consumer and settings in another store, such as [a tenant's](crate::Stores::of).
    #[must_use]
    pub fn in_store(&self, store: Store<B>) -> Self {
        Self { store, ..self.clone() }
    }

    /// The store.
    pub fn store(&self) -> &Store<B> {
        &self.store
    }

    /// The consumer.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Transactional mode, for effects in this database: opens a transaction that holds the receipt.
    ///
    /// If dropped, it leaves nothing.
    pub async fn begin(&self, incoming: &Incoming) -> Result<Received<Receipt<B>>> {
        let begun =
            Operation::begin(&self.store.0, self.context(incoming, next_state!(Absent, Claim))?)
                .await?;
        Ok(Received::from_begin(begun.map(Receipt)))
    }

    /// Transactional mode in a transaction of your own: writes the receipt at once, and never waits.
    ///
    /// A connection with no transaction is refused, since the receipt would outlive failed work. A
    /// duplicate leaves your transaction usable. After an [`Error::Conflict`], or if dropped, roll back.
    pub async fn receive_on(
        &self,
        connection: &mut B::Connection,
        incoming: &Incoming,
    ) -> Result<Received<()>> {
        let context = self.context(incoming, next_state!(Absent, Complete))?;
        self.store.on(connection).claim_with(&context).await.map(Received::from_begin)
    }

    /// Like [`receive_on`](Self::receive_on), for a transaction that
    /// [`Store::within`] takes. If dropped, roll back.
    pub async fn receive_within(
        &self,
        transaction: &impl SharedTransaction<B>,
        incoming: &Incoming,
    ) -> Result<Received<()>> {
        let context = self.context(incoming, next_state!(Absent, Complete))?;
        self.store.within(transaction).claim_with(&context).await.map(Received::from_begin)
    }

    /// Deferred mode: commits the receipt together with a local message for a worker, after which
    /// the broker can be acknowledged.
    ///
    /// If dropped, both are stored or neither; a redelivery tells which.
    pub async fn defer(&self, incoming: &Incoming, message: Message) -> Result<Received<()>> {
        let mut context = self.context(incoming, next_state!(Absent, Complete))?;
        let message = context.prepare_all([message])?.pop();
        Claimer::new(&self.store.0, &context)
            .claim_and_commit(message)
            .await
            .map(Received::from_begin)
    }

    /// Sets aside a message that keeps failing, so that the broker can be acknowledged: stores a
    /// failed receipt, and `message` as a dead message with no ordering key.
    ///
    /// A redrive hands `message` to the worker of its queue, whose delivery completes the receipt.
    /// If dropped, both are stored or neither; a redelivery tells which.
    pub async fn park(
        &self,
        incoming: &Incoming,
        message: Message,
        failure: Failure,
    ) -> Result<Received<()>> {
        let mut context = self.context(incoming, next_state!(Absent, Fail))?;
        context.claim.answer = encode_failure(&failure);
        let mut message = context.prepare_deciding(message)?;
        message.envelope.ordering_key = None;
        message.dead = Some(pack_failure(&failure));
        Claimer::new(&self.store.0, &context)
            .claim_and_commit(Some(message))
            .await
            .map(Received::from_begin)
    }

    /// Looks up the receipt for a message id. It only reads, so dropping it leaves nothing.
    pub async fn receipt(&self, id: &str) -> Result<Option<OperationInfo>> {
        self.store.backend().find(&self.name(id).id()).await?.map(describe).transpose()
    }

    fn name(&self, id: &str) -> OperationName {
        OperationName::new(Space::Consumer, self.consumer.as_str(), id)
    }

    pub(super) fn context(&self, incoming: &Incoming, state: State) -> Result<ClaimContext> {
        let settings = &self.store.0.settings;
        let payload = incoming.details.payload.as_ref().map_or(0, Bytes::len);
        Error::check_size("payload", payload, settings.max_payload)?;
        let mut context = ClaimContext::new(settings, self.name(&incoming.id), self.options, state);
        context.claim.receipt = incoming.details.clone();
        Ok(context)
    }
}

impl<B> Clone for Inbox<B> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), consumer: self.consumer.clone(), options: self.options }
    }
}

debug_fields!([B] Inbox<B>, |it| consumer: it.consumer);

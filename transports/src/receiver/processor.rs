//! Works on one message until the database has it as processed, deferred or parked.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backon::BackoffBuilder;
use onceward::{
    Backend, CancellationToken, Delivery, DeliveryError, Error, Failure, Inbox, Incoming, Key,
    Message, Received, Result, Settled, Settlement, Tenant,
};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::arrival::Arrival;
use super::attempt::{HandlerOutcome, run_handler};
use super::error::ReceiveError;
use super::probe;
use super::settings::{HandlerFn, Settings};
use super::work::Work;
use crate::backoff::{MAX_DELAY, OUTAGE_BACKOFF};

/// A message that is too large to store needs an operator, so it is retried slowly.
const OVERSIZE_PAUSE: Duration = Duration::from_secs(30);
/// This many lost connections spend no attempt. Beyond that, while the database is up, the handler
/// itself is taken to be the cause.
const MAX_LOST_CONNECTIONS: u32 = 5;

pub(super) struct Processor<B: Backend> {
    pub(super) settings: Settings<B>,
    /// Once this is cancelled, no more work is started.
    pub(super) stop: CancellationToken,
    slots: Semaphore,
    /// A slot for storing messages that the broker may soon drop, so that they do not wait behind
    /// slow handlers.
    at_risk_slot: Semaphore,
    /// Whether the database has yet to be probed, or has failed since.
    needs_probe: AtomicBool,
}

/// Where a message is recorded.
struct Place<B> {
    inbox: Inbox<B>,
    tenant: Option<Tenant>,
}

/// How one try at recording a message ended.
enum TryOutcome {
    Recorded,
    /// Another delivery of the message is being processed, and may yet roll back.
    InFlight,
    Failed(ReceiveError),
    /// The handler failed on a connection that had been lost.
    ConnectionLost(ReceiveError),
}

impl<T> From<Received<T>> for TryOutcome {
    fn from(received: Received<T>) -> Self {
        match received {
            Received::Duplicate(duplicate) if !duplicate.may_ack() => Self::InFlight,
            _ => Self::Recorded,
        }
    }
}

impl<B: Backend> Processor<B> {
    pub(super) fn new(settings: Settings<B>, stop: CancellationToken) -> Self {
        Self {
            slots: Semaphore::new(settings.concurrency.into()),
            at_risk_slot: Semaphore::new(1),
            needs_probe: AtomicBool::new(true),
            settings,
            stop,
        }
    }

    /// Returns once messages can be recorded. Until then none should be taken, since a broker may
    /// count each delivery against its message.
    pub(super) async fn wait_for_database(&self) {
        let mut backoff = OUTAGE_BACKOFF.build();
        while self.needs_probe.swap(false, Relaxed)
            && let Err(error) = probe::database(self.settings.inbox.store().backend()).await
        {
            self.note_outage(&error);
            sleep(backoff.next().unwrap_or(MAX_DELAY)).await;
        }
    }

    fn note_outage(&self, error: &Error) {
        let consumer = self.settings.inbox.consumer().as_str();
        let error = format!("{error:#}");
        tracing::warn!(consumer, error, "cannot reach the inbox; messages will wait");
        self.needs_probe.store(true, Relaxed);
    }

    /// Returns `Some` once the message may be acknowledged, and `None` if a shutdown came first.
    ///
    /// A message that the broker may soon drop (`at_risk`) is stored before any handler runs. The
    /// receiver's worker then runs it. That worker counts crashes, so it can single out a message
    /// that crashes the process.
    pub(super) async fn process(&self, mut arrival: Arrival, at_risk: bool) -> Option<()> {
        let (incoming, unidentified) = self.identify(&mut arrival)?;
        let (consumer, id) = (self.settings.inbox.consumer().as_str(), incoming.id());
        let (mut failures, mut to_park, mut backoff) =
            (0, unidentified.clone(), OUTAGE_BACKOFF.build());
        let (mut store_first, mut lost_connections) =
            (at_risk && self.settings.handler.is_some(), 0);
        loop {
            let slots = if store_first { &self.at_risk_slot } else { &self.slots };
            let slot = self.stop.run_until_cancelled(slots.acquire()).await?;
            let outcome = async {
                let (place, unplaced) = self.place(&arrival).await?;
                match (to_park.clone().or(unplaced), &self.settings.handler) {
                    (Some(failure), _) => self.park(&place, &incoming, &arrival, failure).await,
                    (None, Some(handler)) if !store_first => {
                        self.attempt(&place.inbox, handler, &incoming, &arrival).await
                    }
                    (None, _) => {
                        let message = self.message(&place, &arrival)?;
                        place.inbox.defer(&incoming, message).await.map(TryOutcome::from)
                    }
                }
            };
            let pause = match outcome.await {
                Ok(TryOutcome::Recorded) => {
                    if store_first {
                        tracing::warn!(consumer, id, "a message kept coming back, and was stored");
                    }
                    return Some(());
                }
                Ok(TryOutcome::InFlight) | Err(Error::Conflict(_)) => {
                    backoff.next().unwrap_or(MAX_DELAY)
                }
                Ok(TryOutcome::ConnectionLost(_)) if lost_connections < MAX_LOST_CONNECTIONS => {
                    tracing::warn!(consumer, id, "a handler lost its database connection");
                    lost_connections += 1;
                    backoff.next().unwrap_or(MAX_DELAY)
                }
                Ok(TryOutcome::Failed(error) | TryOutcome::ConnectionLost(error)) => {
                    failures += 1;
                    let class = error.failure.class();
                    tracing::warn!(consumer, id, class, attempt = failures, "a handler failed");
                    let delay =
                        self.settings.retry.delay_after(failures).filter(|_| !error.is_final);
                    to_park = delay.is_none().then_some(*error.failure);
                    delay.unwrap_or_default()
                }
                // The message is too large to store first, so the handler runs on it directly.
                Err(Error::TooLarge { .. }) if store_first => {
                    store_first = false;
                    Duration::ZERO
                }
                Err(error @ Error::TooLarge { .. }) => {
                    tracing::error!(consumer, id, at_risk, %error, "a message cannot be stored, and is held");
                    OVERSIZE_PAUSE
                }
                Err(error) => {
                    self.note_outage(&error);
                    // The handler's failures may have been this outage, so they are forgotten.
                    (failures, lost_connections, to_park) = (0, 0, unidentified.clone());
                    let pause = backoff.next().unwrap_or(MAX_DELAY);
                    if self.settings.stores.is_some() {
                        // Another store's message may want the slot.
                        pause
                    } else {
                        // The slot is kept, so that waiting messages do not hammer the database.
                        self.stop.run_until_cancelled(sleep(pause)).await?;
                        Duration::ZERO
                    }
                }
            };
            drop(slot);
            self.stop.run_until_cancelled(sleep(pause)).await?;
        }
    }

    /// Finds the message id. A message without a usable one gets a random id, and a failure to be
    /// parked with.
    fn identify(&self, arrival: &mut Arrival) -> Option<(Incoming, Option<Failure>)> {
        let found = catch_unwind(AssertUnwindSafe(|| (self.settings.find_id)(arrival)));
        arrival.id = found.ok().flatten();
        let failure = match arrival.id().map(|id| arrival.to_incoming(id)) {
            Some(Ok(incoming)) => return Some((incoming, None)),
            Some(Err(error)) => Failure::rejected("invalid_id").with_detail(error),
            None => Failure::rejected("missing_id")
                .with_detail("the message has no id, so a redelivery could not be recognised"),
        };
        arrival.id = None;
        // The id is random, because two distinct messages may be alike in every byte.
        let incoming = arrival.to_incoming(&format!("unidentified-{}", Key::random())).ok()?;
        Some((incoming, Some(failure)))
    }

    /// Finds where a message belongs. One that has no store also gets a failure to be parked with.
    async fn place(&self, arrival: &Arrival) -> Result<(Place<B>, Option<Failure>)> {
        let home = Place { inbox: self.settings.inbox.clone(), tenant: None };
        let Some((stores, find)) = &self.settings.stores else { return Ok((home, None)) };
        if let Some(tenant) = catch_unwind(AssertUnwindSafe(|| find(arrival))).ok().flatten() {
            match stores.of(&tenant).await {
                Err(Error::Invalid { .. }) => {}
                store => {
                    return Ok((
                        Place { inbox: home.inbox.in_store(store?), tenant: Some(tenant) },
                        None,
                    ));
                }
            }
        }
        Ok((home, Some(unknown_tenant())))
    }

    fn message(&self, place: &Place<B>, arrival: &Arrival) -> Result<Message> {
        Ok(place
            .tenant
            .iter()
            .fold(arrival.to_message(&self.settings.queue)?, Message::with_tenant))
    }

    async fn attempt(
        &self,
        inbox: &Inbox<B>,
        handler: &HandlerFn<B>,
        incoming: &Incoming,
        arrival: &Arrival,
    ) -> Result<TryOutcome> {
        let limit = &self.settings.timeout;
        let receipt = match inbox.begin(incoming).await? {
            Received::New(receipt) => receipt,
            duplicate => return Ok(duplicate.into()),
        };
        match run_handler(inbox.store().backend(), handler, arrival.clone(), receipt, *limit).await
        {
            HandlerOutcome::Done(work) => match work.commit().await {
                Ok(_) => Ok(TryOutcome::Recorded),
                Err(error) => ReceiveError::from_commit_error(error).map(TryOutcome::Failed),
            },
            HandlerOutcome::Failed(error) => Ok(TryOutcome::Failed(error)),
            HandlerOutcome::ConnectionLost(error) => Ok(TryOutcome::ConnectionLost(error)),
        }
    }

    async fn park(
        &self,
        place: &Place<B>,
        incoming: &Incoming,
        arrival: &Arrival,
        failure: Failure,
    ) -> Result<TryOutcome> {
        let (inbox, queue) = (&place.inbox, &self.settings.queue);
        let class = failure.class().to_owned();
        let received = inbox.park(incoming, self.message(place, arrival)?, failure).await?;
        if received == Received::New(()) {
            let consumer = inbox.consumer().as_str();
            let (id, route) = (incoming.id(), arrival.route());
            tracing::warn!(consumer, id, route, queue, class, "a message was parked");
        }
        Ok(received.into())
    }

    /// Runs the handler on a stored message, in the transaction that settles it.
    pub(super) async fn handle_stored(
        self: Arc<Self>,
        delivery: Delivery,
        settlement: Settlement<B>,
    ) -> Result<Settled, DeliveryError> {
        let handler = self.settings.handler.as_ref().ok_or("the receiver has no handler")?;
        if self.settings.stores.is_some() && delivery.tenant().is_none() {
            return Err(DeliveryError::give_up(unknown_tenant()));
        }
        let work = Work::redriven(settlement.begin().await?);
        let work = handler(Arrival::from(&delivery), work)
            .await
            .map_err(ReceiveError::into_delivery_error)?;
        Ok(work.commit().await?.ok_or("the handler returned another message's work")?)
    }
}

fn unknown_tenant() -> Failure {
    Failure::rejected("unknown_tenant").with_detail("the message names no tenant that has a store")
}

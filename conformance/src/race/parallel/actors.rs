//! The clients, consumers, producers, workers and operator of a round.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use onceward::admin::{MessageFilter, MessageState, Pause};
use onceward::contract::{Transaction, Transactions};
use onceward::{
    CancellationToken, Consumer, Delivery, DeliveryError, Error, Failure, Fingerprint, Inbox,
    Incoming, Intervention, Isolation, Key, Limit, Message, Queue, Rate, Request, RetryPolicy,
    Settled, Settlement, Store, Subject, Tenant, Worker,
};
use tokio::time::sleep;

use super::history::Event::{self, Accepted, Answered, Enqueued, Won, Wrote};
use super::round::{CONCURRENCY, KEYS, Round};
use crate::fixture::any_backend::{AnyBackend, Connection};
use crate::race::model::{ModelMessage, Name, Observed, OrderingKey, Tag};
use crate::race::names::{LONG, begun, received, response, tag_of};

/// The pause between tries. It only saves processor time, and no check depends on it.
const PAUSE: Duration = Duration::from_millis(25);
const ORDERING_KEYS: [OrderingKey; 2] = ["k", "K"];

type AnyStore = Store<AnyBackend>;

impl Round {
    /// Repeats a request or a delivery until it is told that it has completed.
    pub(super) async fn contend(self: Arc<Self>, store: AnyStore, name: Name) -> Result<()> {
        loop {
            let observed = match name < KEYS {
                true => self.request(&store, name).await,
                false => self.receive(&store, name).await,
            };
            match tolerated(observed)? {
                Some(Observed::Completed(got)) => {
                    self.record([Event::Replayed(name, got)]);
                    return Ok(());
                }
                Some(Observed::Mismatch) => bail!("name {name} mismatched its only fingerprint"),
                Some(Observed::New) => {}
                _ => sleep(PAUSE * 4).await,
            }
        }
    }

    async fn request(&self, store: &AnyStore, name: Name) -> Result<Observed> {
        let (tenant, key) = self.key(name)?;
        let (request, tag) = (Request::new(tenant, key, Fingerprint::of("")), self.tag());
        let deciding =
            Message::new(self.decisions(), tag.to_string())?.with_id(name.to_string())?;
        if self.random_below(4) == 0 {
            let accepted = begun(store.accept(&request, deciding).await?)?;
            let recorded = accepted.map(|()| self.record([Won(name), Accepted(tag)]));
            return Ok(recorded.err().unwrap_or(Observed::New));
        }
        let mut operation = match begun(store.begin(&request).await?)? {
            Ok(operation) => operation,
            Err(observed) => return Ok(observed),
        };
        let note = self.tag();
        self.write(operation.connection(), tag).await?;
        operation.enqueue(self.message(note, None)?);
        match self.random_below(6) {
            0 => drop(operation),
            1 => operation.rollback().await,
            2 => match begun(operation.reject(response(tag)).await?)? {
                Ok(()) => self.record([Won(name), Answered(name, tag)]),
                Err(observed) => return Ok(observed),
            },
            3 => {
                operation.complete(response(tag)).await?;
                self.record([Won(name), Answered(name, tag), Enqueued(note, None), Wrote]);
            }
            _ => {
                operation.accept(deciding.with_ordering_key(self.ordering_key())?).await?;
                self.record([Won(name), Accepted(tag), Enqueued(note, None), Wrote]);
            }
        }
        Ok(Observed::New)
    }

    async fn receive(&self, store: &AnyStore, name: Name) -> Result<Observed> {
        let consumer = Consumer::new(format!("{}_{}", self.names.scope, name % 2))?;
        let (inbox, tag) = (Inbox::new(store.clone(), consumer), self.tag());
        let (incoming, message) =
            (Incoming::new((name / 2).to_string())?, self.message(tag, None)?);
        if self.random_below(3) == 0 {
            let deferred = received(inbox.defer(&incoming, message).await?);
            let recorded = deferred.map(|()| self.record([Won(name), Enqueued(tag, None)]));
            return Ok(recorded.err().unwrap_or(Observed::New));
        }
        let mut receipt = match received(inbox.begin(&incoming).await?) {
            Ok(receipt) => receipt,
            Err(observed) => return Ok(observed),
        };
        self.write(receipt.connection(), tag).await?;
        receipt.enqueue(message);
        if self.random_below(3) > 0 {
            receipt.commit().await?;
            self.record([Won(name), Enqueued(tag, None), Wrote]);
        }
        Ok(Observed::New)
    }

    pub(super) async fn produce(self: Arc<Self>, store: AnyStore) -> Result<()> {
        for _ in 0..5 {
            tolerated(self.enqueue_in_order(&store).await)?;
        }
        Ok(())
    }

    async fn enqueue_in_order(&self, store: &AnyStore) -> Result<()> {
        let (tag, ordering_key) = (self.tag(), self.ordering_key());
        let mut transaction = store.backend().begin(Isolation::ReadCommitted).await?;
        store.on(&mut transaction).enqueue([self.message(tag, Some(ordering_key))?]).await?;
        // The number is taken while the ordering key is locked, so these numbers rise in commit
        // order.
        let place = self.tag();
        if self.random_below(4) == 0 {
            return Ok(transaction.rollback().await?);
        }
        transaction.commit().await?;
        self.record([Enqueued(tag, Some((ordering_key, place)))]);
        store.wake();
        Ok(())
    }

    /// Builds a worker whose leases outlast the round, so no message may ever be in two handlers or
    /// be delivered twice.
    pub(super) fn worker(self: &Arc<Self>, store: &AnyStore) -> Result<Worker<AnyBackend>> {
        let retries = RetryPolicy::default().first_delay(Duration::ZERO);
        let queue = |name| Queue::new(name).concurrency(2).prefetch(2).timeout(LONG).retry(retries);
        let queue = |name| match self.limited {
            true => queue(name)
                .fair()
                .limit(Limit::queue().concurrency(CONCURRENCY))
                .limit(Limit::each_tenant().rate(Rate::per_second(200))),
            false => queue(name),
        };
        let (plain, settling) = (self.clone(), self.clone());
        let worker = Worker::builder(store.clone())
            .handle(queue(self.names.scope.clone()), move |it: Delivery| plain.clone().deliver(it))
            .handle_with_settlement(queue(self.decisions()), move |delivery, settlement| {
                settling.clone().decide(delivery, settlement)
            });
        Ok(worker.lease(LONG).poll_interval(PAUSE * 8).purge_interval(None).build()?)
    }

    async fn deliver(self: Arc<Self>, delivery: Delivery) -> Result<(), DeliveryError> {
        let tag = tag_of(delivery.payload())?;
        self.record([Event::Entered(tag)]);
        // Stands for the call to a provider, during which a second lease would show.
        sleep(PAUSE / 10).await;
        let result = self.random_result();
        self.record([Event::Left(tag, result.is_ok())]);
        result
    }

    async fn decide(
        self: Arc<Self>,
        delivery: Delivery,
        settlement: Settlement<AnyBackend>,
    ) -> Result<Settled, DeliveryError> {
        let (tag, name) = (tag_of(delivery.payload())?, delivery.provider_key().parse::<Name>()?);
        self.record([Event::Entered(tag)]);
        sleep(PAUSE / 10).await;
        // Whether the settlement commits is not known yet; `Answered` says so.
        self.record([Event::Left(tag, false)]);
        let (mut transaction, answer) = (settlement.begin().await?, self.tag());
        self.write(transaction.connection(), answer).await?;
        transaction.enqueue(self.message(answer, None)?);
        self.random_result()?;
        let settled = transaction.complete(response(answer)).await?;
        self.record([Answered(name, answer), Enqueued(answer, None), Wrote]);
        Ok(settled)
    }

    /// Until `stop`, redrives dead messages, resolves operations that workers may be handling,
    /// pauses for moments if the round is under limits, and purges.
    pub(super) async fn operate(self: Arc<Self>, stop: CancellationToken) -> Result<()> {
        let admin = self.context.store.admin();
        let repair = || async {
            let dead = admin.messages(&MessageFilter::default().state(MessageState::Dead)).await?;
            admin.redrive(&dead.items.iter().map(|it| it.row).collect::<Vec<_>>()).await?;
            let (name, tag) = (self.random_below(KEYS), self.tag());
            let (tenant, key) = self.key(name)?;
            let resolved = admin.resolve(&Subject::Operation(tenant, key), response(tag)).await?;
            self.record((resolved == Intervention::Applied).then_some(Answered(name, tag)));
            if self.limited {
                let (queue, tenant) = (&self.names.scope, self.names.tenant(self.tag())?);
                match self.random_below(3) {
                    0 => {
                        admin
                            .pause(
                                queue,
                                tenant
                                    .iter()
                                    .fold(Pause::default().lasting(PAUSE * 2), Pause::tenant),
                            )
                            .await?
                    }
                    _ => drop(admin.resume(queue, tenant.as_ref()).await?),
                }
            }
            Ok(admin.purge().await?)
        };
        while stop.run_until_cancelled(sleep(PAUSE)).await.is_some() {
            tolerated(repair().await)?;
        }
        Ok(())
    }

    fn random_result(&self) -> Result<(), DeliveryError> {
        match self.random_below(8) {
            0 => Err(DeliveryError::retry(Failure::rejected("busy"))),
            1 => Err(DeliveryError::give_up(Failure::rejected("refused"))),
            _ => Ok(()),
        }
    }

    fn key(&self, name: Name) -> Result<(Tenant, Key)> {
        Ok((Tenant::new(&self.names.scope)?, Key::new(format!("contested-key-number-{name}"))?))
    }

    fn ordering_key(&self) -> OrderingKey {
        ORDERING_KEYS[self.random_below(ORDERING_KEYS.len())]
    }

    /// The queue of deciding messages.
    fn decisions(&self) -> String {
        format!("{}_decisions", self.names.scope)
    }

    fn message(&self, tag: Tag, ordering_key: Option<OrderingKey>) -> Result<Message> {
        self.names.message(ModelMessage { tag, ordering_key, ..ModelMessage::default() })
    }

    async fn write(&self, connection: &mut Connection, tag: Tag) -> Result<()> {
        let entry = format!("{}_{tag}", self.names.scope);
        self.context.app_table.insert(connection, &entry).await.context("the application's write")
    }
}

/// Turns a deadlock, or a database too busy to begin, into `None`. Neither has committed anything,
/// so the caller may try again.
fn tolerated<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) => match error.downcast_ref::<Error>() {
            Some(Error::Conflict(_) | Error::Unavailable(_)) => Ok(None),
            _ => Err(error),
        },
        Ok(value) => Ok(Some(value)),
    }
}

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;

use super::delivery::Delivery;
use super::handler::{AnyHandler, Handler, StateHandler};
use super::health::Health;
use super::options::Queue;
use super::plan::Plan;
use super::settlement::{Settled, Settlement};
use super::supervisor::{Source, Worker};
use crate::contract::Backend;
use crate::model::{DeliveryError, Error, Result, limits};
use crate::rules::lease;
use crate::store::{Store, Stores};

/// The queues and settings of a [`Worker`], and the state `S` for its handlers.
#[must_use]
pub struct WorkerBuilder<B, S = ()>(Worker<B>, S);

impl<B: Backend> Worker<B> {
    /// Starts describing a worker on `store`.
    pub fn builder(store: Store<B>) -> WorkerBuilder<B> {
        Self::on(Source::One(store))
    }

    /// Starts describing one worker for all of `stores`, as they come and go.
    ///
    /// A queue's concurrency, prefetch and byte budget are for all stores together, which take turns.
    /// Pauses, limits and order are each store's own. A store that is down or not migrated delays no
    /// other, and the idle stores of one pool are watched together.
    ///
    /// ```
    /// # async fn run<B: onceward::Backend>(stores: onceward::Stores<B>, stop: onceward::CancellationToken) -> onceward::Result<()> {
    /// let send = async |delivery: onceward::Delivery| Ok(println!("sent for {:?}", delivery.store()));
    /// onceward::Worker::across(stores).handle("emails", send).build()?.run(stop.cancelled()).await?;
    /// # Ok(()) }
    /// ```
    pub fn across(stores: Stores<B>) -> WorkerBuilder<B> {
        Self::on(Source::Many(stores))
    }

    fn on(source: Source<B>) -> WorkerBuilder<B> {
        let plan = Plan {
            queues: Vec::new(),
            lease: lease::DEFAULT_LEASE,
            poll_interval: Duration::from_secs(1),
            purge_interval: Some(Duration::from_secs(60)),
            shutdown_grace: Duration::from_secs(20),
        };
        WorkerBuilder(Self { source, plan, health: Health::default() }, ())
    }
}

impl<B: Backend, S> WorkerBuilder<B, S> {
    /// Sets the state that [`handle_with_state`](Self::handle_with_state) gives to the handlers that
    /// follow. Each attempt gets a clone, so put what is costly to clone in an `Arc`.
    ///
    /// ```
    /// use onceward::{Backend, Delivery, DeliveryError, Store, Worker};
    ///
    /// #[derive(Clone)]
    /// struct App {
    ///     sender: String,
    /// }
    ///
    /// async fn send(app: App, delivery: Delivery) -> Result<(), DeliveryError> {
    ///     Ok(println!("{} sends {}", app.sender, delivery.provider_key()))
    /// }
    ///
    /// fn worker<B: Backend>(store: Store<B>, app: App) -> onceward::Result<Worker<B>> {
    ///     Worker::builder(store).with_state(app).handle_with_state("emails", send).build()
    /// }
    /// ```
    pub fn with_state<T: Clone + Send + Sync + 'static>(self, state: T) -> WorkerBuilder<B, T> {
        WorkerBuilder(self.0, state)
    }

    /// Delivers a queue's messages to a `handler` that takes the [state](Self::with_state) as its
    /// first argument, and a [`Settlement`] as its third if it wants one.
    pub fn handle_with_state<Shape>(
        self,
        queue: impl Into<Queue>,
        handler: impl StateHandler<B, S, Shape>,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
    {
        let state = self.1.clone();
        self.add(
            queue.into(),
            Arc::new(move |delivery, settlement| {
                handler.clone().call(state.clone(), delivery, settlement)
            }),
        )
    }

    /// Delivers a queue's messages to `handler`. Pass the queue's name, or a [`Queue`] with settings.
    pub fn handle(self, queue: impl Into<Queue>, handler: impl Handler) -> Self {
        let handler = Arc::new(handler);
        self.add(
            queue.into(),
            Arc::new(move |delivery, _| {
                let handler = handler.clone();
                Box::pin(async move { handler.deliver(delivery).await })
            }),
        )
    }

    /// Like [`handle`](Self::handle), and lends the handler a [`Settlement`] with which to commit its
    /// own writes and follow-ups under the fence.
    pub fn handle_with_settlement<F, Fut>(self, queue: impl Into<Queue>, handler: F) -> Self
    where
        F: Fn(Delivery, Settlement<B>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Settled, DeliveryError>> + Send + 'static,
    {
        self.add(
            queue.into(),
            Arc::new(move |delivery, settlement| {
                Box::pin(handler(delivery, settlement()).map_ok(|_| ().into()))
            }),
        )
    }

    /// How long a dead worker's messages stay leased: 30 seconds by default, and at least 100 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.plan.lease = lease;
        self
    }

    /// How often an idle queue is checked when no wake-up arrives, and how often pauses and limits
    /// are read; every second by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.0.plan.poll_interval = limits::period(interval);
        self
    }

    /// How often, at least, expired operations and receipts are purged; every minute by default.
    /// `None` leaves it to others.
    pub fn purge_interval(mut self, interval: Option<Duration>) -> Self {
        self.0.plan.purge_interval = interval.map(limits::period);
        self
    }

    /// How long running handlers get to finish after a shutdown; 20 seconds by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.0.plan.shutdown_grace = limits::period(grace);
        self
    }

    /// Checks the settings. A worker with no queues only purges.
    pub fn build(self) -> Result<Worker<B>> {
        let mut worker = self.0;
        let plan = &mut worker.plan;
        plan.lease = lease::checked(plan.lease)?;
        if plan.poll_interval.is_zero()
            || plan.purge_interval.is_some_and(|interval| interval.is_zero())
        {
            let reason = "the poll and purge intervals must be above zero";
            return Err(Error::invalid("worker settings", reason));
        }
        let mut names = std::collections::HashSet::new();
        for (queue, _) in &plan.queues {
            queue.check()?;
            if let Source::One(store) = &worker.source {
                queue.check_store(&store.0.settings)?;
            }
            if !names.insert(&queue.name) {
                let reason = format!("{:?} has two handlers", queue.name);
                return Err(Error::invalid("queue settings", reason));
            }
        }
        Ok(worker)
    }

    fn add(mut self, queue: Queue, handler: AnyHandler<B>) -> Self {
        self.0.plan.queues.push((queue, handler));
        self
    }
}

impl<B, S> std::fmt::Debug for WorkerBuilder<B, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("WorkerBuilder").field(&self.0).finish()
    }
}

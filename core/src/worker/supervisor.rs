//! Starts a worker's tasks, and stops them in order.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::executor::{Executor, Shutdown};
use super::handler::AnyHandler;
use super::health::Health;
use super::options::Queue;
use super::queue_worker::QueueWorker;
use super::{deadlines, lease_keeper, maintenance, pipeline, restart, samples};
use crate::contract::Backend;
use crate::model::limits::CALL_TIMEOUT;
use crate::model::{Result, debug_fields};
use crate::rules::retry::OUTAGE;
use crate::runtime::calls::{back_off, with_timeout};
use crate::runtime::telemetry;
use crate::store::Store;

/// After the handlers have ended, how long their settlements may take before the leases are left to lapse.
const LAST_SETTLEMENTS: Duration = Duration::from_secs(5);

/// Leases messages, runs their handlers and settles them. Run as many as you like, in any number of
/// processes.
///
/// ```
/// # async fn run<B: onceward::Backend>(store: onceward::Store<B>, stop: onceward::CancellationToken) -> onceward::Result<()> {
/// let send = async |delivery: onceward::Delivery| Ok(println!("sent {}", delivery.provider_key()));
/// onceward::Worker::builder(store).handle("emails", send).build()?.run(stop.cancelled()).await?;
/// # Ok(()) }
/// ```
pub struct Worker<B> {
    pub(crate) store: Store<B>,
    pub(super) queues: Vec<(Queue, AnyHandler<B>)>,
    pub(crate) lease: Duration,
    pub(super) poll_interval: Duration,
    pub(super) purge_interval: Option<Duration>,
    pub(super) shutdown_grace: Duration,
    pub(super) health: Health,
}

impl<B: Backend> Worker<B> {
    /// A view of this worker that stays current while it runs.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Works until `shutdown` resolves. It then releases unstarted messages at no cost, and lets
    /// running handlers finish within the grace period.
    ///
    /// It rides out outages and restarts a task that panics. Its only error is a database that is not
    /// set up when it starts. If dropped, its handlers are dropped too, and their messages return when
    /// their leases lapse.
    pub async fn run(self, shutdown: impl Future) -> Result<()> {
        let mut shutdown = std::pin::pin!(shutdown.map(drop));
        let _running = self.health.start();
        telemetry::describe();
        tokio::select! {
            usable = self.check_schema() => usable?,
            () = &mut shutdown => return Ok(()),
        }

        let (mut background, lease, poll) = (JoinSet::new(), self.lease, self.poll_interval);
        if !self.queues.is_empty() {
            let health = self.health();
            background.spawn(
                self.supervised("", move |store| lease_keeper::run(store, health.clone(), lease)),
            );
            background.spawn(self.supervised("", maintenance::listen));
        }
        if let Some(interval) = self.purge_interval {
            background.spawn(self.supervised("", move |store| maintenance::purge(store, interval)));
        }
        let (signals, mut pipelines) = (Shutdown::default(), JoinSet::new());
        for executor in self.executors(&signals, Some(poll)) {
            let worker = executor.worker.clone();
            let name = worker.queue.name.clone();
            pipelines.spawn(pipeline::run(executor, poll));
            if worker.queue.history.is_some() {
                let worker = worker.clone();
                background
                    .spawn(self.supervised(&name, move |_| samples::take(worker.clone(), poll)));
            }
            let watched = worker.clone();
            background.spawn(self.supervised(&name, move |_| {
                let worker = watched.clone();
                async move { worker.controls.watch(poll).await }
            }));
            background
                .spawn(self.supervised(&name, move |_| deadlines::enforce(worker.clone(), poll)));
        }

        shutdown.await;
        signals.stop.cancel();
        let mut drained = std::pin::pin!(pipelines.join_all());
        if timeout(self.shutdown_grace, &mut drained).await.is_err() {
            signals.abort.cancel();
            if timeout(LAST_SETTLEMENTS, drained).await.is_err() {
                let leases = self.health.leases();
                tracing::warn!(leases, "the worker stopped with leases left to lapse");
            }
        }
        Ok(())
    }

    /// A task that is started afresh if it panics.
    fn supervised<T, F>(&self, queue: &str, task: T) -> impl Future<Output = ()> + use<B, T, F>
    where
        T: Fn(Store<B>) -> F,
        F: Future<Output = ()>,
    {
        let (store, health, queue) = (self.store.clone(), self.health(), queue.to_owned());
        async move { restart::on_panic(&health, &queue, || task(store.clone())).await }
    }

    /// Waits out an outage instead of skipping the check, since code too old for the schema must not start.
    async fn check_schema(&self) -> Result<()> {
        const ACTIVITY: &str = "read the schema's version";
        let mut delays = OUTAGE.delays();
        loop {
            match with_timeout(CALL_TIMEOUT, self.store.backend().check_schema()).await {
                Err(error) if error.is_retryable() => self.health.failed(ACTIVITY, "", &error),
                checked => return checked.inspect(|()| self.health.succeeded(ACTIVITY, "")),
            }
            back_off(&mut delays).await;
        }
    }

    pub(crate) fn queue_names(&self) -> impl Iterator<Item = &str> {
        self.queues.iter().map(|(queue, _)| queue.name.as_str())
    }

    pub(super) fn executors(
        &self,
        shutdown: &Shutdown,
        poll: Option<Duration>,
    ) -> impl Iterator<Item = Executor<B>> {
        self.queues.iter().map(move |(queue, handler)| {
            let worker = QueueWorker::new(
                self.store.clone(),
                queue.clone(),
                self.lease,
                poll,
                self.health(),
            );
            Executor::new(worker, handler.clone(), shutdown.clone())
        })
    }
}

debug_fields!([B] Worker<B>, |it|
    queues: Vec::from_iter(it.queues.iter().map(|queue| &queue.0)), lease: it.lease);

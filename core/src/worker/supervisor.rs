//! Starts a worker's tasks, and stops them in order.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::executor::Shutdown;
use super::health::Health;
use super::plan::{Context, Plan};
use super::{lease_keeper, maintenance, many, pipeline, restart};
use crate::contract::Backend;
use crate::model::limits::CALL_TIMEOUT;
use crate::model::{Result, debug_fields};
use crate::rules::retry::OUTAGE;
use crate::runtime::calls::{back_off, with_timeout};
use crate::runtime::telemetry;
use crate::store::{Store, Stores};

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
    pub(super) source: Source<B>,
    pub(super) plan: Plan<B>,
    pub(super) health: Health,
}

pub(super) enum Source<B> {
    One(Store<B>),
    Many(Stores<B>),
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
    /// set up when it starts; among [many stores](Self::across), such a one is
    /// [reported](Health::failing_stores) and tried again. If dropped, its handlers are dropped too,
    /// and their messages return when their leases lapse.
    pub async fn run(self, shutdown: impl Future) -> Result<()> {
        let (Self { source, plan, health }, shutdown) = (self, shutdown.map(drop));
        let _running = health.start();
        telemetry::describe();
        match source {
            Source::One(store) => run_one(store, plan, health, shutdown).await?,
            Source::Many(stores) => many::run(stores, plan, health, shutdown).await,
        }
        Ok(())
    }

    pub(crate) fn queue_names(&self) -> impl Iterator<Item = &str> {
        self.plan.queues.iter().map(|(queue, _)| queue.name.as_str())
    }

    pub(crate) fn lease(&self) -> Duration {
        self.plan.lease
    }

    /// Its stores as they are now, each with its name if there are many.
    pub(crate) fn stores(&self) -> Vec<(Option<String>, Store<B>)> {
        match &self.source {
            Source::One(store) => vec![(None, store.clone())],
            Source::Many(stores) => {
                let members = stores.members.borrow();
                members.iter().map(|(name, store)| (Some(name.clone()), store.clone())).collect()
            }
        }
    }
}

async fn run_one<B: Backend>(
    store: Store<B>,
    plan: Plan<B>,
    health: Health,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let mut shutdown = std::pin::pin!(shutdown);
    tokio::select! {
        usable = check_schema(&store, &health) => usable?,
        () = &mut shutdown => return Ok(()),
    }

    let (mut background, poll) = (JoinSet::new(), plan.poll_interval);
    if !plan.queues.is_empty() {
        background.spawn(lease_keeper::task(&store, &health, plan.lease));
        background.spawn(restart::task(&health, "", &store, maintenance::listen));
    }
    if let Some(interval) = plan.purge_interval {
        background
            .spawn(restart::task(&health, "", &store, move |it| maintenance::purge(it, interval)));
    }
    let (signals, mut pipelines) = (Shutdown::default(), JoinSet::new());
    for queue in &plan.queues {
        let at = Context {
            store: &store,
            health: &health,
            shutdown: &signals,
            poll: Some(poll),
            share: None,
        };
        pipelines.spawn(pipeline::run(plan.executor(queue, at), poll, true));
    }
    shutdown.await;
    signals.drain(restart::all_ended(pipelines), plan.shutdown_grace, &health).await;
    Ok(())
}

/// Waits out an outage instead of skipping the check, since code too old for the schema must not start.
async fn check_schema<B: Backend>(store: &Store<B>, health: &Health) -> Result<()> {
    const ACTIVITY: &str = "read the schema's version";
    let mut delays = OUTAGE.delays();
    loop {
        match with_timeout(CALL_TIMEOUT, store.backend().check_schema()).await {
            Err(error) if error.is_retryable() => health.failed(ACTIVITY, "", &error),
            checked => return checked.inspect(|()| health.succeeded(ACTIVITY, "")),
        }
        back_off(&mut delays).await;
    }
}

debug_fields!([B] Worker<B>, |it|
    queues: Vec::from_iter(it.plan.queues.iter().map(|queue| &queue.0)), lease: it.plan.lease);

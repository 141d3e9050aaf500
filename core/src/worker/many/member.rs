//! A worker's work in one of its many stores.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::contract::{Backend, Placement};
use crate::model::Result;
use crate::model::limits::CALL_TIMEOUT;
use crate::runtime::calls::with_timeout;
use crate::store::Store;
use crate::worker::executor::Shutdown;
use crate::worker::health::Health;
use crate::worker::plan::{Context, Plan};
use crate::worker::queue_worker::QueueWorker;
use crate::worker::slots::Slots;
use crate::worker::{lease_keeper, maintenance, pipeline, restart, samples};

const ACTIVITY: &str = "use the store";
/// A pipeline ends after this many polls without work or a wake-up. The watcher comes round sooner.
const IDLE_POLLS: u32 = 2;
/// How often a running pipeline learns whether its store is down, and what room the others leave.
const TICK: Duration = Duration::from_millis(200);

/// What all members have in common.
pub(super) struct Shared<B> {
    pub(super) plan: Plan<B>,
    /// For each of the plan's queues.
    slots: Vec<Arc<Slots>>,
}

impl<B> Shared<B> {
    pub(super) fn new(plan: Plan<B>) -> Arc<Self> {
        let suspects_turn = Arc::default();
        let slots = plan
            .queues
            .iter()
            .map(|(it, _)| Slots::new(it.concurrency, Arc::clone(&suspects_turn)));
        Arc::new(Self { slots: slots.collect(), plan })
    }
}

/// What the watcher knows of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Sound,
    /// It was in a query that failed, and has not been asked alone since.
    Doubted,
    /// It was asked alone, and failed.
    Failed {
        at: Instant,
        is_outage: bool,
    },
}

pub(super) struct Member<B> {
    pub(super) store: Store<B>,
    pub(super) health: Health,
    pub(super) placement: Option<Placement>,
    pub(super) standing: Mutex<Standing>,
    pub(super) leave: CancellationToken,
    shared: Arc<Shared<B>>,
    /// Set once the schema is known to suit this code. It is not read before there is work.
    checked: OnceCell<()>,
    /// Renews leases while any of its pipelines runs.
    keeper: Mutex<Weak<AbortOnDropHandle<()>>>,
}

impl<B: Backend> Member<B> {
    pub(super) fn new(store: Store<B>, health: Health, shared: Arc<Shared<B>>) -> Arc<Self> {
        let (placement, standing) = (store.backend().placement(), Mutex::new(Standing::Sound));
        let (leave, checked, keeper) = Default::default();
        Arc::new(Self { store, health, placement, standing, leave, shared, checked, keeper })
    }

    /// Whether any of its pipelines runs.
    pub(super) fn is_active(&self) -> bool {
        self.keeper.lock().strong_count() > 0
    }

    /// Works until it must leave. Wake-ups count from this call on, and not from the first poll.
    pub(super) fn run(self: &Arc<Self>) -> impl Future<Output = ()> + use<B> {
        let (signals, mut queues) = (Shutdown::default(), JoinSet::new());
        for (index, (queue, _)) in self.shared.plan.queues.iter().enumerate() {
            let woken = self.store.0.notifier.subscribe(&queue.name);
            let state = (self.clone(), woken, signals.clone());
            queues.spawn(restart::task(
                &self.health,
                &queue.name,
                &state,
                move |(member, woken, signals)| member.serve(index, woken, signals),
            ));
        }
        let member = self.clone();
        async move {
            let _unwatched = member.placement.is_none().then(|| member.stand_in_for_watcher());
            member.leave.cancelled().await;
            signals
                .drain(
                    restart::all_ended(queues),
                    member.shared.plan.shutdown_grace,
                    &member.health,
                )
                .await;
        }
    }

    /// Does for a backend that has no placement what a worker on one store does.
    fn stand_in_for_watcher(&self) -> JoinSet<()> {
        let (mut tasks, plan, health) = (JoinSet::new(), &self.shared.plan, &self.health);
        if !plan.queues.is_empty() {
            tasks.spawn(restart::task(health, "", &self.store, maintenance::listen));
            let (notifier, poll) = (self.store.0.notifier.clone(), plan.poll_interval);
            tasks.spawn(async move {
                loop {
                    notifier.wake_local(None);
                    sleep(poll).await;
                }
            });
        }
        if let Some(interval) = plan.purge_interval {
            tasks.spawn(restart::task(health, "", &self.store, move |it| {
                maintenance::purge(it, interval)
            }));
        }
        tasks
    }

    /// Runs one queue's pipeline whenever it is woken.
    async fn serve(self: Arc<Self>, index: usize, woken: Arc<Notify>, signals: Shutdown) {
        let (stop, mut just_started) = (&signals.stop, true);
        while stop.run_until_cancelled(woken.notified()).await.is_some() {
            // Boxed, since most stores are idle and should take little memory.
            match stop.run_until_cancelled(Box::pin(self.check())).await {
                Some(Ok(())) => {
                    let first = std::mem::take(&mut just_started);
                    Box::pin(self.run_until_idle(index, &woken, &signals, first)).await;
                }
                _ => _ = stop.run_until_cancelled(sleep(self.shared.plan.poll_interval)).await,
            }
        }
    }

    async fn check(&self) -> Result<()> {
        let check = || async {
            let mut queues = self.shared.plan.queues.iter();
            queues.try_for_each(|(queue, _)| queue.check_store(&self.store.0.settings))?;
            with_timeout(CALL_TIMEOUT, self.store.backend().check_schema()).await
        };
        let checked = self.checked.get_or_try_init(check).await.map(drop);
        match &checked {
            Ok(()) => self.health.succeeded(ACTIVITY, ""),
            Err(error) => self.health.failed(ACTIVITY, "", error),
        }
        checked
    }

    /// Checks again if the last check failed, since without work nothing else would.
    pub(super) fn recheck(&self) {
        if !self.checked.initialized() && self.health.is_failing(ACTIVITY) {
            self.store.0.notifier.wake_local(None);
        }
    }

    async fn run_until_idle(
        &self,
        index: usize,
        woken: &Notify,
        signals: &Shutdown,
        just_started: bool,
    ) {
        let (plan, _keeper) = (&self.shared.plan, self.keeper());
        let (store, health, poll) = (&self.store, &self.health, plan.poll_interval);
        let shutdown = &Shutdown { stop: signals.stop.child_token(), abort: signals.abort.clone() };
        let share = Some(self.shared.slots[index].share());
        let at = Context { store, health, shutdown, poll: Some(poll), share };
        let executor = plan.executor(&plan.queues[index], at);
        let worker = executor.worker.clone();
        tokio::select! {
            () = pipeline::run(executor, poll, just_started) => {}
            () = self.stop_when_idle(&worker, woken, &shutdown.stop) => {}
        }
        signals.stop.run_until_cancelled(samples::take_last(&worker)).await;
        health.forget(&worker.queue.name);
    }

    /// Never returns. A wake-up that comes after the stop is left for the next run.
    async fn stop_when_idle(
        &self,
        worker: &QueueWorker<B>,
        woken: &Notify,
        stop: &CancellationToken,
    ) {
        let (poll, mut busy_at) = (self.shared.plan.poll_interval, Instant::now());
        loop {
            sleep(TICK).await;
            let is_down = matches!(*self.standing.lock(), Standing::Failed { is_outage: true, .. });
            worker.share.iter().for_each(|share| share.set_down(is_down));
            if stop.is_cancelled() {
                continue;
            }
            worker.prefetcher.look_again();
            if woken.notified().now_or_never().is_some() || !worker.prefetcher.is_empty() {
                busy_at = Instant::now();
            } else if busy_at.elapsed() >= poll.saturating_mul(IDLE_POLLS) {
                stop.cancel();
            }
        }
    }

    fn keeper(&self) -> Arc<AbortOnDropHandle<()>> {
        let mut keeper = self.keeper.lock();
        let running = keeper.upgrade().unwrap_or_else(|| {
            let task = lease_keeper::task(&self.store, &self.health, self.shared.plan.lease);
            Arc::new(AbortOnDropHandle::new(tokio::spawn(task)))
        });
        *keeper = Arc::downgrade(&running);
        running
    }
}

//! Connects one queue's fetcher, executor and settler, and runs the tasks beside them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::executor::Executor;
use super::fetcher::Fetcher;
use super::leased::LeasedMessage;
use super::queue_worker::QueueWorker;
use super::settler::{self, Pending};
use super::waiting::Slot;
use super::{deadlines, restart, samples};
use crate::contract::Backend;
use crate::rules::attempt::{AttemptResult, Decision};

/// Messages that were leased on a guess at the handler's pace go back after waiting this long.
const MAX_WAIT_FOR_SLOT: Duration = Duration::from_secs(1);
/// A failure that is quicker than this keeps no slot from other tenants, so it is not held against its own.
const SLOW_FAILURE: Duration = Duration::from_secs(1);
/// The responses and failures that may wait for the settler, before the handlers' slots wait too.
const MAX_DECISION_BYTES: usize = 32 << 20;

struct Pipeline<B> {
    fetcher: Arc<Fetcher<B>>,
    executor: Executor<B>,
    /// The settler ends only once this is dropped, so sending cannot fail.
    settler: mpsc::UnboundedSender<Pending>,
    settler_room: Arc<Semaphore>,
    /// How many slots wait for a message, and the signal that none does.
    free_slots: AtomicUsize,
    all_busy: Notify,
}

/// Returns after a shutdown, once every handler has ended and everything is settled. `just_started` is
/// false if this worker has run the queue in this store before.
pub(super) async fn run<B: Backend>(executor: Executor<B>, poll: Duration, just_started: bool) {
    let (worker, (settler, decisions)) = (executor.worker.clone(), mpsc::unbounded_channel());
    let _beside = run_beside(&worker, poll, just_started);
    let (fetcher, settler_room) =
        (Fetcher::new(worker.clone()), Arc::new(Semaphore::new(MAX_DECISION_BYTES)));
    let (free_slots, all_busy) = Default::default();
    let pipeline =
        Arc::new(Pipeline { fetcher, executor, settler, settler_room, free_slots, all_busy });
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        let decisions = Mutex::new(decisions);
        let settle = || async { settler::run(&worker, &mut *decisions.lock().await).await };
        restart::on_panic(&worker.health, &worker.queue.name, settle).await
    });
    tokio::select! {
        () = pipeline.supervised(|| pipeline.fetcher.run(poll, &pipeline.executor.shutdown.stop)) => {}
        () = pipeline.supervised(|| pipeline.watch_waiting()) => {}
        () = pipeline.add_slots(&mut tasks) => {}
    }
    pipeline.give_back_waiting();
    pipeline.fetcher.turns.waiting.close();
    drop(pipeline);
    restart::all_ended(tasks).await;
}

fn run_beside<B: Backend>(
    worker: &Arc<QueueWorker<B>>,
    poll: Duration,
    just_started: bool,
) -> JoinSet<()> {
    let (mut tasks, health, queue) = (JoinSet::new(), &worker.health, &worker.queue.name);
    if worker.queue.history.is_some() {
        tasks.spawn(restart::task(health, queue, worker, move |it| samples::take(it, poll)));
    }
    tasks.spawn(restart::task(health, queue, worker, move |it| async move {
        it.controls.watch(poll, just_started).await;
    }));
    tasks.spawn(restart::task(health, queue, worker, move |it| deadlines::enforce(it, poll)));
    tasks
}

impl<B: Backend> Pipeline<B> {
    /// Starts another slot whenever all are busy, up to the queue's concurrency, so that a store with
    /// little work costs few tasks. It never returns.
    async fn add_slots(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        for _ in 0..self.executor.worker.queue.concurrency {
            let pipeline = self.clone();
            tasks.spawn(async move { pipeline.supervised(|| pipeline.run_slot()).await });
            self.all_busy.notified().await;
        }
        std::future::pending().await
    }

    async fn next_message(&self) -> Option<(Arc<LeasedMessage>, Slot<'_>)> {
        self.free_slots.fetch_add(1, SeqCst);
        let next = self.fetcher.turns.waiting.next().await;
        if self.free_slots.fetch_sub(1, SeqCst) == 1 {
            self.all_busy.notify_one();
        }
        next
    }

    async fn supervised<F: Future<Output = ()>>(&self, task: impl Fn() -> F) {
        let worker = &self.executor.worker;
        restart::on_panic(&worker.health, &worker.queue.name, task).await;
    }

    /// Handles one message after another. A queue has as many slots as its concurrency.
    async fn run_slot(&self) {
        while let Some((message, mut slot)) = self.next_message().await {
            // After a shutdown there may be none, and the executor then starts nothing.
            let shared_slot = match &self.executor.worker.share {
                Some(share) => self.executor.shutdown.stop.run_until_cancelled(share.slot()).await,
                None => None,
            };
            let started = Instant::now();
            let decision = self.executor.execute(&message).await;
            let was_slow =
                || started.elapsed() >= SLOW_FAILURE.min(self.executor.worker.queue.timeout);
            let failed = decision.as_ref().map_or(Some(false), Decision::has_failed);
            slot.failed = failed.map(|failed| failed && was_slow());
            drop((slot, shared_slot));
            let Some(decision) = decision else {
                // The handler's own settlement has been reported, but its slot was not yet free.
                self.executor.worker.wake_if_held_back();
                continue;
            };
            let bytes = decision.size().min(MAX_DECISION_BYTES) as u32;
            if bytes > 0
                && let Ok(room) = self.settler_room.clone().acquire_many_owned(bytes).await
            {
                let _ = message.settler_room.set(room);
            }
            let _ = self.settler.send((message, decision));
        }
    }

    /// Ends waiting messages whose deadline passes, and gives all back if they wait too long for a
    /// slot. It never returns.
    async fn watch_waiting(&self) {
        let (worker, waiting) = (&self.executor.worker, &self.fetcher.turns.waiting);
        loop {
            sleep(MAX_WAIT_FOR_SLOT / 2).await;
            waiting.remove(|message| {
                let Some(reason) = worker.attempt(message).reason_to_die() else { return false };
                let decision = worker.skip(message, AttemptResult::Refused(reason));
                let _ = self.settler.send((message.clone(), decision));
                true
            });
            if worker.queue.prefetch.is_none() && waiting.longest_wait() > Some(MAX_WAIT_FOR_SLOT) {
                worker.prefetcher.forget_pace();
                self.give_back_waiting();
            }
        }
    }

    fn give_back_waiting(&self) {
        self.fetcher.turns.waiting.remove(|message| {
            let decision = self.executor.worker.skip(message, AttemptResult::NotStarted);
            let _ = self.settler.send((message.clone(), decision));
            true
        });
    }
}

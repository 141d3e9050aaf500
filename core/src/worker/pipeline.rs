//! Connects one queue's fetcher, executor and settler.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::executor::Executor;
use super::fetcher::Fetcher;
use super::restart;
use super::settler::{self, Pending};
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
}

/// Returns after a shutdown, once every handler has ended and everything is settled.
pub(super) async fn run<B: Backend>(executor: Executor<B>, poll: Duration) {
    let (worker, (settler, decisions)) = (executor.worker.clone(), mpsc::unbounded_channel());
    let (fetcher, settler_room) =
        (Fetcher::new(worker.clone()), Arc::new(Semaphore::new(MAX_DECISION_BYTES)));
    let pipeline = Arc::new(Pipeline { fetcher, executor, settler, settler_room });
    let mut tasks = JoinSet::new();
    for pipeline in vec![pipeline.clone(); worker.queue.concurrency] {
        tasks.spawn(async move { pipeline.supervised(|| pipeline.run_slot()).await });
    }
    tasks.spawn(async move {
        let decisions = Mutex::new(decisions);
        let settle = || async { settler::run(&worker, &mut *decisions.lock().await).await };
        restart::on_panic(&worker.health, &worker.queue.name, settle).await
    });
    tokio::select! {
        () = pipeline.supervised(|| pipeline.fetcher.run(poll, &pipeline.executor.shutdown.stop)) => {}
        () = pipeline.supervised(|| pipeline.watch_waiting()) => {}
    }
    pipeline.give_back_waiting();
    pipeline.fetcher.turns.waiting.close();
    drop(pipeline);
    tasks.join_all().await;
}

impl<B: Backend> Pipeline<B> {
    async fn supervised<F: Future<Output = ()>>(&self, task: impl Fn() -> F) {
        let worker = &self.executor.worker;
        restart::on_panic(&worker.health, &worker.queue.name, task).await;
    }

    /// Handles one message after another. A queue has as many slots as its concurrency.
    async fn run_slot(&self) {
        while let Some((message, mut slot)) = self.fetcher.turns.waiting.next().await {
            let started = Instant::now();
            let decision = self.executor.execute(&message).await;
            let was_slow =
                || started.elapsed() >= SLOW_FAILURE.min(self.executor.worker.queue.timeout);
            let failed = decision.as_ref().map_or(Some(false), Decision::has_failed);
            slot.failed = failed.map(|failed| failed && was_slow());
            drop(slot);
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

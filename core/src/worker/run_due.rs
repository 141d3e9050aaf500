//! Runs what is due and returns, for applications' tests.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::executor::{Executor, Shutdown};
use super::health::Health;
use super::observer::Observer;
use super::plan::Context;
use super::prefetcher::Room;
use super::queue_worker::QueueWorker;
use super::settler::{self, Pending};
use super::supervisor::Worker;
use super::turns::Turns;
use super::{deadlines, lease_keeper};
use crate::contract::Backend;
use crate::model::Result;
use crate::model::limits::CALL_TIMEOUT;
use crate::rules::attempt::AttemptResult;
use crate::rules::retry::CONTENTION;
use crate::runtime::calls::back_off;
use crate::store::Store;

impl<B: Backend> Worker<B> {
    /// Attempts every due message once, one at a time, and returns how many. It is for your tests.
    ///
    /// Messages that fall due meanwhile run too: follow-ups, notices and the next of an ordering
    /// key. A retry waits for a later call. It keeps to pauses, but not to limits.
    /// If dropped, what it had leased returns when its lease lapses.
    ///
    /// A handler's panic counts as a failed attempt here. [`testing::run_due`](crate::testing::run_due)
    /// passes it on, and says how each attempt ended.
    pub async fn run_due(&self) -> Result<usize> {
        self.run_observed(None).await
    }

    pub(crate) async fn run_observed(&self, observer: Option<&Arc<Observer>>) -> Result<usize> {
        let mut attempted = 0;
        for (name, store) in self.stores() {
            let health = name.map_or_else(|| self.health(), |name| Health::of_store(&name));
            attempted += self.run_in(&store, &health, observer).await?;
        }
        Ok(attempted)
    }

    async fn run_in(
        &self,
        store: &Store<B>,
        health: &Health,
        observer: Option<&Arc<Observer>>,
    ) -> Result<usize> {
        let mut renewal = JoinSet::new();
        renewal.spawn(lease_keeper::run(store.clone(), health.clone(), self.plan.lease));
        let shutdown = &Shutdown::default();
        let at = || Context { store, health, shutdown, poll: None, share: None };
        let executors = self.plan.queues.iter().map(|queue| self.plan.executor(queue, at()));
        let mut queues: Vec<_> =
            executors.map(|it| (Turns::new(it.worker.clone()), it, Vec::new())).collect();
        for (_, executor, _) in &queues {
            if let Some(observer) = observer {
                executor.worker.observer.get_or_init(|| observer.clone());
            }
            deadlines::expire_overdue(&executor.worker).await?;
        }
        let mut attempted = HashSet::new();
        loop {
            let before = attempted.len();
            for (turns, executor, retries) in &mut queues {
                run_queue(turns, executor, &mut attempted, retries).await?;
            }
            if attempted.len() == before {
                break;
            }
        }
        for (_, executor, retries) in queues {
            settle_now(&executor.worker, retries).await?;
        }
        Ok(attempted.len())
    }
}

/// A message that is leased a second time stays leased in `retries`, so that the rest get their turn.
async fn run_queue<B: Backend>(
    turns: &Turns<B>,
    executor: &Executor<B>,
    attempted: &mut HashSet<i64>,
    retries: &mut Vec<Pending>,
) -> Result<()> {
    let worker = &executor.worker;
    let room = Room { messages: 1, bytes: worker.queue.max_bytes, ..Room::default() };
    loop {
        let (mut messages, leased) = turns.lease(room, None).await?;
        match messages.pop() {
            Some(message) if attempted.insert(message.row.row) => {
                let decision = executor.execute(&message).await;
                settle_now(worker, Vec::from_iter(Some(message).zip(decision))).await?;
            }
            Some(message) => {
                retries.push((message.clone(), worker.skip(&message, AttemptResult::NotStarted)))
            }
            None if leased.more => {}
            None => return Ok(()),
        }
    }
}

async fn settle_now<B: Backend>(worker: &QueueWorker<B>, mut pending: Vec<Pending>) -> Result<()> {
    let mut delays = CONTENTION.delays();
    loop {
        settler::settle(worker, &mut pending, CALL_TIMEOUT).await?;
        if pending.is_empty() {
            return Ok(());
        }
        back_off(&mut delays).await;
    }
}

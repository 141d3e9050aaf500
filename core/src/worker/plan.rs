use std::sync::Arc;
use std::time::Duration;

use super::executor::{Executor, Shutdown};
use super::handler::AnyHandler;
use super::health::Health;
use super::options::Queue;
use super::queue_worker::QueueWorker;
use super::slots::Share;
use crate::contract::Backend;
use crate::store::Store;

/// What a worker does in each of its stores. `WorkerBuilder` describes each setting.
pub(super) struct Plan<B> {
    pub(super) queues: Vec<(Queue, AnyHandler<B>)>,
    pub(super) lease: Duration,
    pub(super) poll_interval: Duration,
    pub(super) purge_interval: Option<Duration>,
    pub(super) shutdown_grace: Duration,
}

/// Where a queue's executor works.
pub(super) struct Context<'a, B> {
    pub(super) store: &'a Store<B>,
    pub(super) health: &'a Health,
    pub(super) shutdown: &'a Shutdown,
    /// `None` in an application's test.
    pub(super) poll: Option<Duration>,
    pub(super) share: Option<Arc<Share>>,
}

impl<B: Backend> Plan<B> {
    pub(super) fn executor(
        &self,
        (queue, handler): &(Queue, AnyHandler<B>),
        at: Context<'_, B>,
    ) -> Executor<B> {
        let (store, health) = (at.store.clone(), at.health.clone());
        let worker = QueueWorker::new(store, queue.clone(), self.lease, at.poll, health, at.share);
        Executor::new(worker, handler.clone(), at.shutdown.clone())
    }
}

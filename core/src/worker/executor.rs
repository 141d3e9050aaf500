//! Runs the handler on one message, within its timeout and its lease.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::delivery::Delivery;
use super::handler::AnyHandler;
use super::health::Health;
use super::leased::LeasedMessage;
use super::queue_worker::QueueWorker;
use super::settlement::Settlement;
use super::suspect;
use crate::contract::Backend;
use crate::model::{Delivered, DeliveryError, Failure, Next};
use crate::rules::attempt::{AttemptResult, Decision, decide};
use crate::runtime::calls::panic_text;
use crate::runtime::crash::CrashPoint;

/// After the handlers have ended, how long their settlements may take before the leases are left to lapse.
const LAST_SETTLEMENTS: Duration = Duration::from_secs(5);

/// The two steps of a shutdown.
#[derive(Clone, Debug, Default)]
pub(super) struct Shutdown {
    /// Start nothing more.
    pub(super) stop: CancellationToken,
    /// Drop what is still running.
    pub(super) abort: CancellationToken,
}

impl Shutdown {
    /// Stops, and waits for `work` to end: for `grace`, and then briefly for its last settlements.
    pub(super) async fn drain(&self, work: impl Future, grace: Duration, health: &Health) {
        self.stop.cancel();
        let mut work = std::pin::pin!(work.map(drop));
        if timeout(grace, &mut work).await.is_err() {
            self.abort.cancel();
            if timeout(LAST_SETTLEMENTS, work).await.is_err() {
                let (store, leases) = (health.store.as_deref(), health.leases());
                tracing::warn!(store, leases, "the worker stopped with leases left to lapse");
            }
        }
    }
}

pub(super) struct Executor<B> {
    pub(super) worker: Arc<QueueWorker<B>>,
    pub(super) shutdown: Shutdown,
    handler: AnyHandler<B>,
    /// Every attempt holds a read lock, except that a suspect's last one takes the write lock to run alone.
    running: RwLock<()>,
}

impl<B: Backend> Executor<B> {
    pub(super) fn new(
        worker: Arc<QueueWorker<B>>,
        handler: AnyHandler<B>,
        shutdown: Shutdown,
    ) -> Self {
        Self { worker, shutdown, handler, running: RwLock::default() }
    }

    /// Returns the decision for the settler to store, or `None` if the message is settled already.
    pub(super) async fn execute(&self, message: &Arc<LeasedMessage>) -> Option<Decision> {
        let (worker, stop) = (&self.worker, &self.shutdown.stop);
        worker.observer.get().inspect(|observer| observer.started(&message.row));
        let attempt = worker.attempt(message);
        let may_start = || worker.controls.allow_start(&message.row.envelope, message.arrived_at);
        if attempt.is_suspect() && attempt.reason_to_die().is_none() && may_start() {
            let run = || self.run(message);
            return Box::pin(suspect::run_apart(worker, message, &self.running, stop, run)).await;
        }
        let _running = tokio::select! {
            biased;
            running = self.running.read() => running,
            () = stop.cancelled() => return Some(worker.skip(message, AttemptResult::NotStarted)),
        };
        if !may_start() {
            return Some(worker.skip(message, AttemptResult::NotStarted));
        }
        self.run(message).await
    }

    async fn run(&self, message: &Arc<LeasedMessage>) -> Option<Decision> {
        let worker = &self.worker;
        if self.shutdown.stop.is_cancelled() || !message.timer.is_trusted() {
            return Some(worker.skip(message, AttemptResult::NotStarted));
        }
        if let Some(reason) = worker.attempt(message).reason_to_die() {
            return Some(worker.skip(message, AttemptResult::Refused(reason)));
        }
        let crashes = &worker.store.0.crashes;
        crashes.reach(CrashPoint::AfterLease).await.ok()?;
        let started = *message.started_at.get_or_init(Instant::now);
        // This also catches a panic in the handler's destructors, which run when it is cut short.
        let result = AssertUnwindSafe(self.call_handler(message)).catch_unwind().await;
        let took = started.elapsed();
        message.mark_handled(Some(took));
        worker.metrics.handled(took);
        let result = match result.unwrap_or_else(|panic| Err(self.panicked(panic))) {
            _ if message.is_settled() => return None,
            Ok(delivered) => AttemptResult::Delivered(delivered),
            Err(error) => {
                AttemptResult::Failed(Box::pin(self.examine_failure(message, error)).await)
            }
        };
        crashes.reach(CrashPoint::BeforeSettlement).await.ok()?;
        Some(decide(&worker.attempt(message), result))
    }

    async fn call_handler(&self, message: &Arc<LeasedMessage>) -> Result<Delivered, DeliveryError> {
        let (queue, row, cancellation) =
            (&self.worker.queue, &message.row, &message.timer.cancellation);
        let attempt = row.tally.attempts;
        let store = self.worker.health.store.clone();
        let span = tracing::info_span!(
            "onceward.delivery",
            store = store.as_deref(),
            queue = queue.name,
            row = row.row,
            attempt
        );
        let delivery = Delivery::new(row, store, cancellation.clone(), &span).map_err(|error| {
            DeliveryError::give_up(Failure::rejected("error").with_detail(error))
        })?;
        let handler = async {
            let handling =
                (self.handler)(delivery, &|| Settlement::new(self.worker.clone(), message.clone()));
            handling.await
        };
        // If the handler is dropped unfinished, this tells any tasks that it spawned.
        let unfinished = cancellation.drop_guard_ref();
        tokio::select! {
            biased;
            result = handler.instrument(span) => {
                unfinished.disarm();
                result
            }
            () = message.timer.must_stop() => Err(DeliveryError::interrupted("its lease could not be renewed", Next::Lapsed)),
            () = sleep(queue.timeout) => {
                let detail = format!("the handler took longer than {:?}", queue.timeout);
                Err(DeliveryError::retry(Failure::unknown("timeout").with_detail(detail)))
            }
            () = self.shutdown.abort.cancelled() => Err(DeliveryError::interrupted("its worker shut down", Next::Interrupted)),
        }
    }

    /// Logs the failure, makes any pause that it asks for, and marks it as an outage if Onceward's own
    /// database was the cause.
    async fn examine_failure(
        &self,
        message: &LeasedMessage,
        mut error: DeliveryError,
    ) -> DeliveryError {
        self.worker.controls.pause_for(&error, &message.row.envelope).await;
        let outage = match error.next {
            Next::Retry(None) => message.outage.saw_outage().await,
            // Either the database is down or the handler starved the process, so probe the database.
            Next::Lapsed => self.worker.probe(message).await.is_err_and(|error| error.is_outage()),
            _ => false,
        };
        if outage {
            error.next = Next::Outage;
        }
        if let Some(failure) = error.failure().filter(|_| !matches!(error.next, Next::Postpone(_)))
        {
            let operation = message.row.envelope.operation.as_ref();
            tracing::info!(
                store = self.worker.health.store.as_deref(),
                queue = self.worker.queue.name,
                row = message.row.row,
                attempt = message.row.tally.attempts,
                class = failure.class(),
                tenant = message.row.envelope.owner(),
                key = operation.map(|name| &name.key),
                "an attempt failed"
            );
        }
        error
    }

    fn panicked(&self, panic: Box<dyn Any + Send>) -> DeliveryError {
        let failure = Failure::unknown("panic").with_detail(panic_text(&*panic));
        if let Some(observer) = self.worker.observer.get() {
            observer.panic.lock().get_or_insert(panic);
        }
        DeliveryError::retry(failure)
    }
}

//! Stores what a worker sees of a queue that keeps history, for charts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::queue_worker::QueueWorker;
use crate::contract::Backend;
use crate::format::history::{SampleRecord, micros};
use crate::model::Result;
use crate::model::limits::{CALL_TIMEOUT, FAILOVER_TIMEOUT};
use crate::rules::history::{of_sample, of_sampled_queue};
use crate::runtime::calls::with_timeout;
use crate::store::counts;

const POLLS_PER_SAMPLE: u32 = 10;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// How often a worker says again that its queue has samples.
const NAMING_INTERVAL: Duration = Duration::from_secs(600);

/// Never returns.
pub(super) async fn take<B: Backend>(worker: Arc<QueueWorker<B>>, poll: Duration) {
    let interval = poll.saturating_mul(POLLS_PER_SAMPLE).clamp(MIN_INTERVAL, MAX_INTERVAL);
    let mut named_at = None;
    loop {
        sleep(interval).await;
        take_one(&worker, CALL_TIMEOUT, &mut named_at).await;
    }
}

/// Stores what has happened since the last sample, for a queue that has fallen idle.
pub(super) async fn take_last<B: Backend>(worker: &QueueWorker<B>) {
    if worker.delivered.load(Relaxed) + worker.failed.load(Relaxed) > 0 {
        take_one(worker, FAILOVER_TIMEOUT, &mut None).await;
    }
}

/// A lost sample is only a gap in a chart, so it does not count against the worker's health.
async fn take_one<B: Backend>(
    worker: &QueueWorker<B>,
    limit: Duration,
    named_at: &mut Option<Instant>,
) {
    if let Err(error) = with_timeout(limit, store(worker, named_at)).await {
        tracing::debug!("could not store a sample: {error:#}");
    }
}

async fn store<B: Backend>(worker: &QueueWorker<B>, named_at: &mut Option<Instant>) -> Result<()> {
    let period = std::mem::replace(&mut *worker.sampled_at.lock(), Instant::now()).elapsed();
    let (delivered, failed) = (worker.delivered.swap(0, Relaxed), worker.failed.swap(0, Relaxed));
    let queue = counts::of_queue(worker.store.backend(), &worker.queue.name).await?;
    // An idle queue writes nothing.
    if (delivered, failed, queue.due) == (0, 0, 0) {
        return Ok(());
    }
    let (period, oldest_due) = (micros(period), micros(queue.oldest_due.unwrap_or_default()));
    let sample = SampleRecord { period, delivered, failed, due: queue.due, oldest_due };
    let mut entries = vec![of_sample(&worker.queue.name, sample)];
    let recently = named_at.filter(|at| at.elapsed() < NAMING_INTERVAL);
    entries.extend(recently.is_none().then(|| of_sampled_queue(&worker.queue.name)));
    worker.store.0.record_alone(&entries).await?;
    *named_at = recently.or(Some(Instant::now()));
    Ok(())
}

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::scripted::{Call, Fault, POLL, Scripted, worker};
use crate::worker::fetcher::Fetcher;
use crate::worker::options::Queue;
use crate::worker::queue_worker::QueueWorker;

async fn fetch_for(worker: &Arc<QueueWorker<Scripted>>, seconds: u64) -> Arc<Fetcher<Scripted>> {
    let fetcher = Fetcher::new(worker.clone());
    let ran =
        timeout(Duration::from_secs(seconds), fetcher.run(POLL, &CancellationToken::new())).await;
    assert!(ran.is_err(), "the fetcher stopped by itself");
    fetcher
}

#[tokio::test(start_paused = true)]
async fn an_idle_queue_is_polled_and_a_wake_up_does_not_wait_for_the_poll() {
    let worker = worker(0, "q");
    let wake = async {
        sleep(Duration::from_secs(13)).await;
        worker.store.wake();
    };
    tokio::join!(fetch_for(&worker, 25), wake);
    assert_eq!(worker.store.backend().seconds_of(Call::Lease), [0, 10, 13, 23]);
}

#[tokio::test(start_paused = true)]
async fn no_more_is_leased_than_the_slots_and_the_prefetch_hold() {
    let worker = worker(100, Queue::new("q").concurrency(2).prefetch(3));
    assert_eq!(fetch_for(&worker, 60).await.turns.waiting.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_silent_lease_is_followed_by_another_after_four_seconds() {
    let worker = worker(1, Queue::new("q").concurrency(1));
    worker.store.backend().fail(Call::Lease, &[Fault::Silent]);
    assert_eq!(fetch_for(&worker, 9).await.turns.waiting.len(), 1);
    assert_eq!(worker.store.backend().seconds_of(Call::Lease), [0, 4]);
}

//! Listens for wake-ups from other processes, and purges what has expired.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::contract::{Backend, Entries};
use crate::model::Result;
use crate::model::limits::{BATCH, CALL_TIMEOUT};
use crate::rules::retry::{Backoff, OUTAGE};
use crate::runtime::calls::{back_off, with_timeout};
use crate::runtime::telemetry;
use crate::store::Store;

/// Never returns.
pub(super) async fn listen<B: Backend>(store: Store<B>) {
    let notifier = store.0.notifier.clone();
    let wake = move |queue: Option<&str>| notifier.wake_local(queue);
    keep_listening(|| store.backend().listen(&wake)).await;
}

/// Never returns.
pub(super) async fn keep_listening<F: Future<Output = Result<()>>>(listen: impl Fn() -> F) {
    let mut delays = OUTAGE.delays();
    loop {
        let started = Instant::now();
        if let Err(error) = listen().await {
            tracing::debug!("not listening for wake-ups, so polling goes on: {error:#}");
        }
        // If the connection lasted, this is a new outage and the delays start again.
        if started.elapsed() > Duration::from_secs(10) {
            delays = OUTAGE.delays();
        }
        back_off(&mut delays).await;
    }
}

/// Never returns.
pub(super) async fn purge<B: Backend>(store: Store<B>, interval: Duration) {
    loop {
        wait_about(interval).await;
        purge_expired(&store, None).await;
    }
}

/// Waits for half of `interval` to all of it, so that instances that started together do not purge together.
pub(super) async fn wait_about(interval: Duration) {
    back_off(&mut Backoff { first: interval / 2, longest: interval / 2 }.delays()).await;
}

/// Says whether anything had expired. `name` is the store's, for the log.
pub(super) async fn purge_expired<B: Backend>(store: &Store<B>, name: Option<&str>) -> bool {
    let mut found = false;
    loop {
        let started = Instant::now();
        let batch = async {
            let keys = store.backend().purge(BATCH).await?;
            telemetry::purged(keys);
            Ok(keys.max(store.backend().delete_history(Entries::Expired, BATCH).await?))
        };
        match with_timeout(CALL_TIMEOUT, batch).await {
            Ok(rows) if rows < BATCH as u64 => return found || rows > 0,
            Ok(_) => found = true,
            Err(error) => {
                telemetry::worker_error();
                tracing::warn!(store = name, error = %format_args!("{error:#}"), "a purge failed, and will be tried again");
                return found;
            }
        }
        // Leaves the database to the application at least half of the time.
        sleep(started.elapsed()).await;
    }
}

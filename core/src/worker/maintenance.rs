//! Listens for wake-ups from other processes, and purges what has expired. Neither task returns.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::contract::{Backend, Entries};
use crate::model::limits::{BATCH, CALL_TIMEOUT};
use crate::rules::retry::{Backoff, OUTAGE};
use crate::runtime::calls::{back_off, with_timeout};
use crate::runtime::telemetry;
use crate::store::Store;

pub(super) async fn listen<B: Backend>(store: Store<B>) {
    let notifier = store.0.notifier.clone();
    let wake = move |queue: Option<&str>| notifier.wake_local(queue);
    let mut delays = OUTAGE.delays();
    loop {
        let started = Instant::now();
        if let Err(error) = store.backend().listen(&wake).await {
            tracing::debug!("not listening for wake-ups, so polling goes on: {error:#}");
        }
        // If the connection lasted, this is a new outage and the delays start again.
        if started.elapsed() > Duration::from_secs(10) {
            delays = OUTAGE.delays();
        }
        back_off(&mut delays).await;
    }
}

pub(super) async fn purge<B: Backend>(store: Store<B>, interval: Duration) {
    // Jittered, so that instances that started together do not purge together.
    let mut delays = Backoff { first: interval / 2, longest: interval / 2 }.delays();
    loop {
        back_off(&mut delays).await;
        loop {
            let started = Instant::now();
            let batch = async {
                let keys = store.backend().purge(BATCH).await?;
                telemetry::purged(keys);
                Ok(keys.max(store.backend().delete_history(Entries::Expired, BATCH).await?))
            };
            match with_timeout(CALL_TIMEOUT, batch).await {
                Ok(rows) => {
                    if rows < BATCH as u64 {
                        break;
                    }
                    // Leaves the database to the application at least half of the time.
                    sleep(started.elapsed()).await;
                }
                Err(error) => {
                    telemetry::worker_error();
                    tracing::warn!(error = %format_args!("{error:#}"), "a purge failed, and will be tried again");
                    break;
                }
            }
        }
    }
}

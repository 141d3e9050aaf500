//! Renews all of a worker's leases, in batches.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::health::Health;
use super::restart;
use crate::contract::Backend;
use crate::model::limits::BATCH;
use crate::rules::lease::{check_interval, renewal_timeout};
use crate::runtime::calls::with_timeout;
use crate::store::Store;

const ACTIVITY: &str = "renew";

/// [`run`], started afresh if it panics.
pub(super) fn task<B: Backend>(
    store: &Store<B>,
    health: &Health,
    lease: Duration,
) -> impl Future<Output = ()> + use<B> {
    let state = (store.clone(), health.clone());
    restart::task(health, "", &state, move |(store, health)| run(store, health, lease))
}

/// Never returns.
pub(super) async fn run<B: Backend>(store: Store<B>, health: Health, lease: Duration) {
    let mut last_took = Duration::ZERO;
    // Once this task is gone, nothing else would clear its last error.
    let health = scopeguard::guard(health, |health| health.clear(ACTIVITY, ""));
    loop {
        store.backend().reserve();
        sleep(check_interval(lease)).await;
        let mut due: Vec<_> = {
            let leases = health.leases.lock();
            let due = leases.iter().filter(|(_, timer)| timer.needs_renewal());
            due.map(|(lease, timer)| (*lease, timer.clone())).collect()
        };
        due.sort_unstable_by_key(|((row, _), _)| *row);
        let mut failure = None;
        for batch in due.chunks(BATCH) {
            let leases: Vec<_> = batch.iter().map(|(lease, _)| *lease).collect();
            let (asked, limit) = (Instant::now(), renewal_timeout(lease, last_took));
            match with_timeout(limit, store.backend().extend(&leases, lease)).await {
                Ok(results) => {
                    batch.iter().zip(results).for_each(|((_, timer), it)| timer.renewed(it, asked))
                }
                Err(error) => failure = Some(error),
            }
            last_took = asked.elapsed();
        }
        match failure {
            Some(error) => health.failed(ACTIVITY, "", &error),
            None => health.succeeded(ACTIVITY, ""),
        }
    }
}

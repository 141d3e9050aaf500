//! Keeps a worker's tasks going after a panic, such as one in a backend, a logger or a recorder.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::health::Health;
use crate::model::{Cause, Error};
use crate::rules::retry::OUTAGE;
use crate::runtime::calls::back_off;

const ACTIVITY: &str = "keep a task running";
/// A task that has been restarted counts as failing until it has lasted this long.
const STEADY: Duration = Duration::from_secs(2);

/// Runs `task` until it returns, and starts it afresh whenever it panics.
pub(super) async fn on_panic<F: Future<Output = ()>>(
    health: &Health,
    queue: &str,
    task: impl Fn() -> F,
) {
    let run = || AssertUnwindSafe(task()).catch_unwind();
    let mut delays = OUTAGE.delays();
    let mut result = run().await;
    while result.is_err() {
        let panicked = Error::Database(Cause::new("one of the worker's tasks panicked"));
        health.failed(ACTIVITY, queue, &panicked);
        back_off(&mut delays).await;
        let recover = async {
            sleep(STEADY).await;
            health.succeeded(ACTIVITY, queue);
            std::future::pending().await
        };
        result = tokio::select! {
            result = run() => result,
            never = recover => never,
        };
    }
}

/// The same as a future that can be spawned. Each start of `task` gets a clone of `state`.
pub(super) fn task<S: Clone, T: Fn(S) -> F, F: Future<Output = ()>>(
    health: &Health,
    queue: &str,
    state: &S,
    task: T,
) -> impl Future<Output = ()> + use<S, T, F> {
    let (health, queue, state) = (health.clone(), queue.to_owned(), state.clone());
    async move { on_panic(&health, &queue, || task(state.clone())).await }
}

/// Waits for tasks that restart themselves. Unlike `join_all`, it does not panic if the runtime is
/// cancelling them.
pub(super) async fn all_ended(mut tasks: JoinSet<()>) {
    while tasks.join_next().await.is_some() {}
}

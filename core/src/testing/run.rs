use std::sync::Arc;
use std::time::Duration;

use crate::contract::Backend;
use crate::format::answer::unpack_failure;
use crate::model::{Failure, Result, limits};
use crate::rules::attempt;
use crate::store::Store;
use crate::worker::Worker;
use crate::worker::observer::{Observed, Observer};

/// One attempt that [`run_due`] made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The message's queue.
    pub queue: String,
    /// The message's provider key.
    pub provider_key: String,
    /// What became of the message.
    pub ending: Ending,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The message was delivered or handed over.
    Delivered,
    /// It awaits its result.
    Awaiting,
    /// It failed, and will be tried again.
    Retried(Failure),
    /// It will be tried again, at no cost.
    Postponed,
    /// It died. At a deadline, or at the end of a wait for its result, no handler ran.
    Dead(Failure),
    /// Nothing was stored, since the message was resolved, failed or cancelled meanwhile.
    LeaseLost,
}

/// Like [`Worker::run_due`], but says how each attempt ended, and passes a handler's panic on, so
/// that a failed assertion in a handler fails the test.
///
/// If dropped, what it had leased returns when its lease lapses.
///
/// ```
/// # async fn run<B: onceward::Backend>(worker: onceward::Worker<B>) -> onceward::Result<()> {
/// use onceward::testing::{Ending, run_due};
///
/// assert!(run_due(&worker).await?.iter().all(|attempt| attempt.ending == Ending::Delivered));
/// # Ok(()) }
/// ```
pub async fn run_due<B: Backend>(worker: &Worker<B>) -> Result<Vec<Attempt>> {
    let observer = Arc::<Observer>::default();
    let result = worker.run_observed(Some(&observer)).await;
    if let Some(panic) = observer.panic.lock().take() {
        std::panic::resume_unwind(panic);
    }
    result?;
    let attempts = std::mem::take(&mut *observer.attempts.lock());
    attempts.into_iter().map(describe).collect()
}

fn describe(Observed { queue, id, ending, failure, .. }: Observed) -> Result<Attempt> {
    let failure = || unpack_failure(failure.unwrap_or_default());
    let ending = match ending {
        Some(attempt::Ending::Delivered) => Ending::Delivered,
        Some(attempt::Ending::Awaiting) => Ending::Awaiting,
        Some(attempt::Ending::Retried) => Ending::Retried(failure()?),
        Some(attempt::Ending::Postponed | attempt::Ending::Released) => Ending::Postponed,
        Some(attempt::Ending::Dead) => Ending::Dead(failure()?),
        None => Ending::LeaseLost,
    };
    Ok(Attempt { queue, provider_key: id, ending })
}

/// Makes `period` pass for everything in the store: delays, retries, deadlines, leases, waits for a
/// result and retention.
///
/// It moves the stored times back, so your own clock and tables are untouched. **Never call it on a
/// database that holds real work**: it ends every lease there. If dropped, all moves or nothing.
pub async fn advance_time<B: Backend>(store: &Store<B>, period: Duration) -> Result<()> {
    store.backend().advance_time(limits::period(period)).await
}

//! Finds the message that crashes a process, among those whose leases lapsed with it.
//!
//! Each suspect gets a strike before it runs, which only its settlement takes back. Suspects take
//! turns, so that a crash leaves few with a strike, and each strike makes the next run stricter:
//!
//! | Strikes | It runs apart from |
//! |---|---|
//! | 0 | other suspects, for its first moments |
//! | 1 | other suspects |
//! | 2 | other suspects, and the rest of its queue |
//!
//! Most suspects are innocent, and only met two deploys or outages. So none holds up another queue.

use std::time::Duration;

use tokio::sync::RwLock;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::leased::LeasedMessage;
use super::queue_worker::QueueWorker;
use crate::contract::{Backend, Fenced};
use crate::rules::attempt::{AttemptResult, Decision, STRIKES_TO_DIE};

/// A message that crashes its process nearly always does so at once.
const FIRST_MOMENTS: Duration = Duration::from_millis(250);
/// A suspect that waits longer for its turn gives its slot up, and comes back after as long again.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(1);

/// Calls `run` in the suspect's turn. `running` is the lock that the queue's attempts share.
pub(super) async fn run_apart<B: Backend, F: Future<Output = Option<Decision>>>(
    worker: &QueueWorker<B>,
    message: &LeasedMessage,
    running: &RwLock<()>,
    stop: &CancellationToken,
    run: impl FnOnce() -> F,
) -> Option<Decision> {
    let strikes = message.row.tally.strikes;
    let give_back = || Some(worker.skip(message, AttemptResult::NotStarted));
    let shared = worker.share.as_ref().map(|share| &*share.slots.suspects_turn);
    let turn = timeout(MAX_WAIT_FOR_TURN, shared.unwrap_or(&worker.store.0.suspects_turn).lock());
    let turn = match stop.run_until_cancelled(turn).await {
        Some(Ok(turn)) => turn,
        Some(Err(_)) => {
            return Some(worker.skip(message, AttemptResult::Yielded(MAX_WAIT_FOR_TURN)));
        }
        None => return give_back(),
    };
    let lock = async {
        match strikes + 1 < STRIKES_TO_DIE {
            true => (Some(running.read().await), None),
            false => (None, Some(running.write().await)),
        }
    };
    let Some(_running) = stop.run_until_cancelled(lock).await else { return give_back() };
    if !stored(worker, &worker.attempt(message).strike()).await {
        return give_back();
    }
    let attempt = async {
        let decision = run().await?;
        // Stored before the next suspect starts, whose crash would leave this one's strike standing.
        (!stored(worker, &decision).await).then_some(decision)
    };
    let keep_turn = async {
        if strikes == 0 {
            sleep(FIRST_MOMENTS).await;
            drop(turn);
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        decision = attempt => decision,
        never = keep_turn => never,
    }
}

async fn stored<B: Backend>(worker: &QueueWorker<B>, decision: &Decision) -> bool {
    matches!(worker.commit(&[decision]).await.as_deref(), Ok([Fenced::Applied]))
}

//! Claims a key: the one loop that waits for a request in flight and retries lost races.

use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::claim_context::ClaimContext;
use super::key_guard::KeyGuard;
use super::shared::Shared;
use crate::contract::{Acceptance, Backend, Claimed, Transaction, begin_and_claim};
use crate::model::{Begin, Error, Isolation, NewMessage, Replay, Result};
use crate::rules::operation::replay;
use crate::rules::retry::{CONTENTION, MAX_CONFLICTS};
use crate::runtime::calls::back_off;
use crate::runtime::crash::CrashPoint;
use crate::runtime::telemetry;

/// Reading before claiming saves a replay two round trips and costs a new key one, so it is done
/// while replays have lately been the more common. The bias gains one with each replay, and
/// otherwise loses one.
const BIAS_TO_READ_FIRST: u8 = 4;
const MAX_BIAS: u8 = 7;

/// One try at a claim: what winning gave, or why it did not win.
pub(super) type Try<T> = std::result::Result<T, Claimed>;

pub(crate) struct Claimer<'a, B> {
    store: &'a Shared<B>,
    context: &'a ClaimContext,
}

impl<'a, B: Backend> Claimer<'a, B> {
    pub(crate) fn new(store: &'a Shared<B>, context: &'a ClaimContext) -> Self {
        Self { store, context }
    }

    /// Takes the key's guard, and then calls `try_claim` until that wins or there is a replay.
    pub(super) async fn claim<T, F: Future<Output = Result<Try<T>>>>(
        &self,
        try_claim: impl Fn() -> F,
    ) -> Result<Begin<(T, KeyGuard)>> {
        let (cache, claim) = (self.store.cache.as_ref(), &self.context.claim);
        let ask_database = async {
            let deadline = Instant::now() + self.context.in_flight_wait();
            let mut read_first = self.store.replay_bias.load(Relaxed) >= BIAS_TO_READ_FIRST;
            let guard = loop {
                let released = match self.store.guards.try_lock(self.context.claim.id) {
                    Ok(guard) => break guard,
                    Err(released) => released,
                };
                // The guard's owner may only be replaying too, so a stored answer is given without waiting.
                let stored = self.stored_replay().await?;
                if let Some(replay) = stored.filter(|replay| *replay != Replay::InFlight) {
                    return Ok(Begin::Replay(replay));
                }
                if timeout_at(deadline, released.cancelled()).await.is_err() {
                    return Ok(Begin::Replay(Replay::InFlight));
                }
                read_first = true;
            };
            let begun = self.claim_guarded(deadline, read_first, try_claim).await?;
            Ok(begun.map(|won| (won, guard)))
        };
        let ask = async {
            if let Some(cache) = cache
                && let Some(row) = Box::pin(cache.get(&claim.name)).await
                && let Ok(replay) = replay(&row, &claim.fingerprint)
            {
                return Ok(Begin::Replay(replay));
            }
            let begun = ask_database.await?;
            if let (Some(cache), Begin::Replay(Replay::Completed(response))) = (cache, &begun) {
                cache.fill(&self.store.backend, &claim.name, response);
            }
            Ok(begun)
        };
        let space = claim.name.space;
        let result =
            ask.instrument(tracing::info_span!("onceward.claim", space = space.label())).await;
        telemetry::claim(space, &result);
        let step = if matches!(result, Ok(Begin::Replay(_))) { 1 } else { -1 };
        let bias = self.store.replay_bias.load(Relaxed).saturating_add_signed(step);
        self.store.replay_bias.store(bias.min(MAX_BIAS), Relaxed);
        result
    }

    /// For a caller that has the key's guard. Between tries it holds no connection.
    pub(super) async fn claim_guarded<T, F: Future<Output = Result<Try<T>>>>(
        &self,
        deadline: Instant,
        read_first: bool,
        try_claim: impl Fn() -> F,
    ) -> Result<Begin<T>> {
        let mut read_first = read_first || !self.store.backend.capabilities().concurrent_writers;
        let (mut delays, mut conflicts) = (CONTENTION.delays(), 0);
        loop {
            let stored = if read_first { self.stored_replay().await? } else { None };
            read_first = true;
            let replay = match stored {
                Some(replay) => Ok(replay),
                None => match try_claim().await {
                    Ok(Ok(won)) => return Ok(Begin::New(won)),
                    Ok(Err(lost)) => self.context.replay(lost),
                    Err(error) => Err(error),
                },
            };
            match replay {
                Ok(Replay::InFlight) if Instant::now() < deadline => {
                    let _ = timeout_at(deadline, back_off(&mut delays)).await;
                }
                Err(Error::Conflict(_)) if conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    back_off(&mut delays).await;
                }
                replay => return replay.map(Begin::Replay),
            }
        }
    }

    /// `None` if there is no row, or one to take over.
    async fn stored_replay(&self) -> Result<Option<Replay>> {
        let row = self
            .store
            .backend
            .find(&self.context.claim.id)
            .await?
            .filter(|row| !self.context.takes_over(row));
        row.map(|row| replay(&row, &self.context.claim.fingerprint)).transpose()
    }

    /// Commits a claim that needs no application code, with its message if it has one.
    pub(crate) async fn claim_and_commit(&self, message: Option<NewMessage>) -> Result<Begin<()>> {
        let begun = self.claim(|| self.try_commit(message.as_ref())).await?.map(drop);
        if matches!(begun, Begin::New(())) {
            self.store
                .crashes
                .reach(CrashPoint::after_commit(self.context.claim.name.space))
                .await?;
        }
        Ok(begun)
    }

    pub(super) async fn try_commit(&self, message: Option<&NewMessage>) -> Result<Try<()>> {
        // An ordered message is not batched: it may wait for its key's lock, and hold up the whole batch.
        if let Some(message) = message.filter(|message| message.envelope.ordering_key.is_none()) {
            let acceptance =
                Acceptance { claim: self.context.claim.clone(), message: message.clone() };
            let claimed = self.store.batcher.accept(acceptance).await?;
            return Ok(if matches!(claimed, Claimed::Won) { Ok(()) } else { Err(claimed) });
        }
        let begun =
            begin_and_claim(&*self.store.backend, Isolation::ReadCommitted, &self.context.claim);
        let mut transaction = match begun.await? {
            Ok(transaction) => transaction,
            Err(lost) => return Ok(Err(lost)),
        };
        if let Some(message) = message {
            self.store
                .backend
                .enqueue(transaction.connection(), std::slice::from_ref(message))
                .await?;
        }
        transaction.commit().await?;
        self.store.notifier.announce(message);
        Ok(Ok(()))
    }
}

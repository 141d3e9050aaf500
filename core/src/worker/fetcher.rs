//! Leases a queue's messages ahead of its handlers, and sleeps while none is due.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::prefetcher::Room;
use super::queue_worker::QueueWorker;
use super::turns::Turns;
use crate::contract::{Backend, Cursor, Leased};
use crate::model::limits::FAILOVER_TIMEOUT;
use crate::model::{Cause, Error, Result};
use crate::rules::retry::OUTAGE;
use crate::runtime::calls::back_off;

const ACTIVITY: &str = "lease";
/// Keeps a stream of scheduled messages from becoming a busy loop.
const MIN_IDLE: Duration = Duration::from_millis(5);
/// A backend need not say when the next message is due unless it finds nothing, so a short batch is
/// followed by another try after this long.
const SECOND_LOOK: Duration = Duration::from_millis(100);

/// How many messages a lease took, and the rest of the backend's answer.
type Fetched = Result<(usize, Leased)>;

pub(super) struct Fetcher<B> {
    worker: Arc<QueueWorker<B>>,
    pub(super) turns: Turns<B>,
}

impl<B: Backend> Fetcher<B> {
    pub(super) fn new(worker: Arc<QueueWorker<B>>) -> Arc<Self> {
        Arc::new(Self { turns: Turns::new(worker.clone()), worker })
    }

    /// Leases whenever there is room, until `stop`.
    pub(super) async fn run(self: &Arc<Self>, poll: Duration, stop: &CancellationToken) {
        let QueueWorker { store, queue, health, .. } = &*self.worker;
        let woken = store.0.notifier.subscribe(&queue.name);
        let (mut cursor, mut scan_started) = (None, Instant::now());
        let (mut straggler, mut delays) = (None, OUTAGE.delays());
        let mut next_look = Instant::now();
        while let Some(room) =
            stop.run_until_cancelled(self.room(&woken, poll, &mut next_look)).await
            && !stop.is_cancelled()
        {
            // A resumed scan misses rows that commit late with an earlier time, so each poll starts over.
            let after = cursor.take().filter(|_| scan_started.elapsed() < poll);
            if after.is_none() {
                scan_started = Instant::now();
            }
            // A shutdown does not cancel this call, so that what it takes can be given back.
            let (taken, leased) = match self.fetch_or_move_on(room, after, &mut straggler).await {
                Ok(fetched) => fetched,
                Err(error) => {
                    health.failed(ACTIVITY, &queue.name, &error);
                    stop.run_until_cancelled(back_off(&mut delays)).await;
                    continue;
                }
            };
            health.succeeded(ACTIVITY, &queue.name);
            delays = OUTAGE.delays();
            if room.newcomers {
                if leased.more {
                    woken.notify_one();
                }
            } else if taken >= room.messages || leased.more {
                cursor = leased.cursor;
            } else if after.is_none() {
                let next_due = leased.next_due.or((taken > 0).then_some(SECOND_LOOK));
                let idle = next_due.map_or(poll, |due| due.max(MIN_IDLE).min(poll));
                stop.run_until_cancelled(timeout(idle, woken.notified())).await;
            }
        }
    }

    /// Waits for room. A fair queue that has none still looks for other tenants at each wake-up or
    /// poll, but not before `next_look`.
    async fn room(&self, woken: &Notify, poll: Duration, next_look: &mut Instant) -> Room {
        let QueueWorker { queue, prefetcher, .. } = &*self.worker;
        let newcomers = async {
            loop {
                sleep_until(*next_look).await;
                let _ = timeout(poll, woken.notified()).await;
                *next_look = Instant::now() + MIN_IDLE;
                if let Some(room) = prefetcher.room_for_newcomers() {
                    return room;
                }
            }
        };
        tokio::select! {
            biased;
            room = prefetcher.room() => room,
            room = newcomers, if queue.fair => room,
        }
    }

    /// Fetches, but leaves one slow call to go on as the `straggler`. Its connection may be silent;
    /// but if it is only slow, dropping it would lose what it takes until those leases lapse.
    async fn fetch_or_move_on(
        self: &Arc<Self>,
        room: Room,
        after: Option<Cursor>,
        straggler: &mut Option<AbortOnDropHandle<Fetched>>,
    ) -> Fetched {
        let mut call = AbortOnDropHandle::new(tokio::spawn(self.clone().fetch(room, after)));
        loop {
            match timeout(FAILOVER_TIMEOUT, &mut call).await {
                Ok(Ok(fetched)) => return fetched,
                Ok(Err(ended)) => match ended.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    Err(cancelled) => return Err(Error::Unavailable(Cause::new(cancelled))),
                },
                Err(_) if straggler.as_ref().is_none_or(AbortOnDropHandle::is_finished) => {
                    *straggler = Some(call);
                    return Err(Error::timed_out(FAILOVER_TIMEOUT));
                }
                Err(_) => {}
            }
        }
    }

    async fn fetch(self: Arc<Self>, room: Room, after: Option<Cursor>) -> Fetched {
        let (messages, leased) = self.turns.lease(room, after).await?;
        let taken = messages.len();
        self.turns.waiting.add(messages);
        Ok((taken, leased))
    }
}

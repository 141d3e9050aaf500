//! Decides how many messages of a queue to lease, from how fast they are handled.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::options::Queue;
use super::slots::Share;
use crate::model::limits::BATCH;

/// How much work to lease ahead: enough to hide a round trip, but not enough to starve other workers.
const LOOK_AHEAD: Duration = Duration::from_millis(100);
/// One batch can be handled while the next is leased.
const MAX_PREFETCH: usize = 2 * BATCH;
/// Handled messages that may wait for their settlement before leasing stops.
const MAX_UNSETTLED: usize = 2 * BATCH;

#[derive(Debug)]
pub(super) struct Prefetcher {
    concurrency: usize,
    prefetch: Option<usize>,
    max_bytes: usize,
    /// Set if other stores have a part in those three.
    share: Option<Arc<Share>>,
    load: Mutex<Load>,
    room: Notify,
}

#[derive(Debug, Default)]
struct Load {
    /// Leased, and not yet through a handler.
    unhandled: usize,
    /// Leased, and not yet settled.
    unsettled: usize,
    bytes: usize,
    /// A moving average of the handler's time.
    pace: Option<Duration>,
    /// How many have been handled since the pace was last unknown.
    samples: usize,
    /// Whether settlements are failing. Handling more would only cause effects that must be repeated.
    stalled: bool,
    /// Whether the queue has a rate. A message must then start soon after its lease, so the prefetch
    /// follows the pace whatever was set.
    rated: bool,
}

/// What may be leased now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Room {
    pub(super) messages: usize,
    pub(super) bytes: usize,
    /// Whether some of it is to wait for a slot.
    pub(super) ahead: bool,
    /// Whether it is only for tenants of which the worker holds nothing, one message each.
    pub(super) newcomers: bool,
}

/// This store's part of the queue's settings.
struct Allowance {
    slots: usize,
    prefetch: usize,
    bytes: usize,
}

impl Allowance {
    fn room_up_to(&self, target: usize, load: &Load) -> Option<Room> {
        let messages = target
            .saturating_sub(load.unhandled)
            .min((target + MAX_UNSETTLED).saturating_sub(load.unsettled))
            .min(BATCH);
        let (bytes, ahead) = (self.bytes.saturating_sub(load.bytes), target > self.slots);
        (bytes > 0 && !load.stalled).then_some(Room { messages, bytes, ahead, newcomers: false })
    }
}

impl Prefetcher {
    pub(super) fn new(queue: &Queue, share: Option<Arc<Share>>) -> Self {
        let Queue { concurrency, prefetch, max_bytes, .. } = *queue;
        Self {
            concurrency,
            prefetch,
            max_bytes,
            share,
            load: Mutex::default(),
            room: Notify::new(),
        }
    }

    pub(super) async fn room(&self) -> Room {
        loop {
            let room = self.room_in(&self.load.lock());
            match room {
                Some(room) => return room,
                None => self.room.notified().await,
            }
        }
    }

    /// The room that a fair queue keeps for other tenants while it has none otherwise.
    pub(super) fn room_for_newcomers(&self) -> Option<Room> {
        let load = self.load.lock();
        let own = self.allowance(&load);
        let room =
            own.room_up_to(2 * own.slots + own.prefetch, &load).filter(|room| room.messages > 0)?;
        Some(Room { messages: room.messages.min(own.slots), newcomers: true, ..room })
    }

    /// Notes whether the queue has a rate, and cuts `room` to suit if that is news.
    pub(super) fn adapt(&self, room: Room, rated: bool) -> Room {
        let mut load = self.load.lock();
        if std::mem::replace(&mut load.rated, rated) || !rated {
            return room;
        }
        Room { messages: room.messages.min(self.concurrency), ..room }
    }

    fn prefetch_in(&self, load: &Load) -> usize {
        self.prefetch.filter(|_| !load.rated).unwrap_or_else(|| {
            let per_slot = load.pace.map_or(0.0, |pace| LOOK_AHEAD.div_duration_f64(pace));
            // A few quick messages say little, so the prefetch grows with their number.
            ((per_slot * self.concurrency as f64) as usize).min(load.samples * 4).min(MAX_PREFETCH)
        })
    }

    fn allowance(&self, load: &Load) -> Allowance {
        let part = self.share.as_ref().map_or(1.0, |share| share.part());
        let of = |whole: usize| whole as f64 * part;
        Allowance {
            slots: of(self.concurrency).ceil() as usize,
            prefetch: of(self.prefetch_in(load)) as usize,
            bytes: of(self.max_bytes).ceil() as usize,
        }
    }

    fn room_in(&self, load: &Load) -> Option<Room> {
        let own = self.allowance(load);
        // Waiting until half the prefetch is free keeps batches large.
        own.room_up_to(own.slots + own.prefetch, load)
            .filter(|room| room.messages >= (own.prefetch / 2).clamp(1, BATCH))
    }

    /// Whether it holds no message.
    pub(super) fn is_empty(&self) -> bool {
        self.load.lock().unsettled == 0
    }

    /// Looks for room that other stores have left.
    pub(super) fn look_again(&self) {
        self.change(|_| {});
    }

    fn change(&self, change: impl FnOnce(&mut Load)) {
        let mut load = self.load.lock();
        change(&mut load);
        self.share.iter().for_each(|share| share.set_held(load.unhandled));
        if self.room_in(&load).is_some() {
            self.room.notify_one();
        }
    }

    pub(super) fn leased(&self, bytes: usize) {
        let mut load = self.load.lock();
        load.unhandled += 1;
        load.unsettled += 1;
        load.bytes += bytes;
        self.share.iter().for_each(|share| share.set_held(load.unhandled));
    }

    /// A message has left its slot, and `took` is its handler's time if one ran.
    pub(super) fn handled(&self, took: Option<Duration>) {
        self.change(|load| {
            load.unhandled -= 1;
            if let Some(took) = took {
                load.pace = Some(load.pace.map_or(took, |pace| (pace * 7 + took) / 8));
                load.samples = (load.samples + 1).min(MAX_PREFETCH);
            }
        });
    }

    pub(super) fn settled(&self, bytes: usize) {
        self.change(|load| {
            load.unsettled -= 1;
            load.bytes -= bytes;
        });
    }

    pub(super) fn set_stalled(&self, stalled: bool) {
        self.change(|load| load.stalled = stalled);
    }

    pub(super) fn forget_pace(&self) {
        self.change(|load| (load.pace, load.samples) = (None, 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_after(count: usize, took: Duration) -> usize {
        let prefetcher = Prefetcher::new(&Queue::new("q").concurrency(4), None);
        for _ in 0..count {
            prefetcher.leased(1);
            prefetcher.handled(Some(took));
            prefetcher.settled(1);
        }
        prefetcher.room_in(&prefetcher.load.lock()).unwrap().messages
    }

    #[test]
    fn leases_are_sized_by_the_handlers_pace() {
        assert_eq!(room_after(0, Duration::ZERO), 4);
        assert_eq!(room_after(1000, Duration::from_secs(5)), 4);
        assert_eq!(room_after(1000, Duration::from_millis(10)), 44);
        assert_eq!(room_after(1000, Duration::ZERO), BATCH);
    }

    #[test]
    fn nothing_is_leased_past_the_byte_budget() {
        let prefetcher = Prefetcher::new(&Queue::new("q").max_bytes(100), None);
        prefetcher.leased(100);
        assert_eq!(prefetcher.room_in(&prefetcher.load.lock()), None);
        prefetcher.settled(100);
        assert_eq!(prefetcher.room_in(&prefetcher.load.lock()).unwrap().bytes, 100);
    }
}

//! The leased messages that no handler has started yet, and which of them gets the next free slot.
//!
//! A fair queue has a lane for each tenant. Any other has one lane, so its order is that of its leases.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::leased::LeasedMessage;
use super::options::Queue;
use crate::rules::shares::Candidate;

/// How many lanes are compared to find one that has few messages running.
const COMPARED: usize = 32;
/// A tenant that has had no attempt for this long no longer counts as failing.
const FAILING_FOR: Duration = Duration::from_secs(300);
/// Past this many lanes, one that holds nothing is forgotten although it is failing.
const MAX_LANES: usize = 10_000;

pub(super) struct Waiting {
    fair: bool,
    slots: usize,
    state: Mutex<State>,
    ready: Notify,
}

#[derive(Default)]
struct State {
    lanes: HashMap<Arc<str>, Lane>,
    /// The lanes in which a message waits, in the order of their turns.
    turns: VecDeque<Arc<str>>,
    closed: bool,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Arc<LeasedMessage>>,
    running: usize,
    failed_at: Option<Instant>,
}

impl Lane {
    fn held(&self) -> usize {
        self.waiting.len() + self.running
    }
}

/// A message's place among those that are running, until this is dropped.
pub(super) struct Slot<'a> {
    waiting: &'a Waiting,
    lane: Arc<str>,
    /// Whether the attempt failed slowly, if there was one.
    pub(super) failed: Option<bool>,
}

impl Waiting {
    pub(super) fn new(queue: &Queue) -> Self {
        let (state, ready) = Default::default();
        Self { fair: queue.fair, slots: queue.concurrency, state, ready }
    }

    /// The most that one lane may have running. What is left is for the next tenant to come.
    pub(super) fn slots_per_lane(&self) -> usize {
        (self.slots - usize::from(self.fair)).max(1)
    }

    pub(super) fn add(&self, messages: Vec<Arc<LeasedMessage>>) {
        let (count, mut state) = (messages.len(), self.state.lock());
        let State { lanes, turns, .. } = &mut *state;
        for message in messages {
            let name = if self.fair { message.row.envelope.lane() } else { "" };
            match lanes.get_mut(name) {
                Some(lane) if !lane.waiting.is_empty() => lane.waiting.push_back(message),
                _ => {
                    let name = Arc::<str>::from(name);
                    turns.push_back(name.clone());
                    lanes.entry(name).or_default().waiting.push_back(message);
                }
            }
        }
        drop(state);
        (0..count.min(self.slots)).for_each(|_| self.ready.notify_one());
    }

    /// Waits for a message that may start. It returns `None` once this is closed.
    pub(super) async fn next(&self) -> Option<(Arc<LeasedMessage>, Slot<'_>)> {
        loop {
            if let Some(next) = self.pop() {
                return Some(next);
            }
            let mut ready = std::pin::pin!(self.ready.notified());
            ready.as_mut().enable();
            match self.pop() {
                None if !self.state.lock().closed => ready.await,
                next => return next,
            }
        }
    }

    /// Takes from the lane that has the fewest running, so that slow handlers do not gather the slots.
    fn pop(&self) -> Option<(Arc<LeasedMessage>, Slot<'_>)> {
        let mut state = self.state.lock();
        let State { lanes, turns, .. } = &mut *state;
        let mut best = (self.slots_per_lane(), None);
        for (place, name) in turns.iter().take(COMPARED).enumerate() {
            match lanes.get(name)?.running {
                running if running < best.0 => best = (running, Some(place)),
                _ => {}
            }
            if best.0 == 0 {
                break;
            }
        }
        let name = turns.remove(best.1?)?;
        let lane = lanes.get_mut(&name)?;
        let message = lane.waiting.pop_front()?;
        lane.running += 1;
        if !lane.waiting.is_empty() {
            turns.push_back(name.clone());
        }
        Some((message, Slot { waiting: self, lane: name, failed: None }))
    }

    /// Says of each candidate what it holds and whether it is failing, and returns how many more
    /// messages the failing tenants may have between them.
    pub(super) fn describe(&self, candidates: &mut [Candidate]) -> usize {
        let state = self.state.lock();
        for candidate in candidates.iter_mut().filter(|_| self.fair) {
            if let Some(lane) = state.lanes.get(&*candidate.tenant) {
                (candidate.held, candidate.failing) = (lane.held(), lane.failed_at.is_some());
            }
        }
        let failing = state.lanes.values().filter(|lane| lane.failed_at.is_some());
        (self.slots / 2).max(1).saturating_sub(failing.map(Lane::held).sum())
    }

    /// Takes out the messages that `wanted` chooses.
    pub(super) fn remove(&self, mut wanted: impl FnMut(&Arc<LeasedMessage>) -> bool) {
        let mut state = self.state.lock();
        let State { lanes, turns, .. } = &mut *state;
        lanes.retain(|_, lane| {
            lane.waiting.retain(|message| !wanted(message));
            lane.held() > 0 || lane.failed_at.is_some_and(|time| time.elapsed() < FAILING_FOR)
        });
        turns.retain(|name| lanes.get(name).is_some_and(|lane| !lane.waiting.is_empty()));
    }

    pub(super) fn longest_wait(&self) -> Option<Duration> {
        let state = self.state.lock();
        state
            .lanes
            .values()
            .filter_map(|lane| Some(lane.waiting.front()?.leased_at.elapsed()))
            .max()
    }

    /// Lets every slot end once no message waits.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.ready.notify_waiters();
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.state.lock().lanes.values().map(|lane| lane.waiting.len()).sum()
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let lanes = &mut self.waiting.state.lock().lanes;
        let crowded = lanes.len() > MAX_LANES;
        let Some(lane) = lanes.get_mut(&self.lane) else { return };
        lane.running -= 1;
        if let Some(failed) = self.failed.filter(|_| self.waiting.fair) {
            lane.failed_at = failed.then(Instant::now);
        }
        if lane.held() == 0 && (lane.failed_at.is_none() || crowded) {
            lanes.remove(&self.lane);
        }
    }
}

//! Shares a queue's slots between the stores in which it has work.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// How many waiting stores are compared to find one that has few handlers running.
const COMPARED: usize = 32;

#[derive(Debug)]
pub(super) struct Slots {
    total: usize,
    state: Mutex<State>,
    /// Takes the place of each store's own, since a crash takes all stores' messages with it.
    pub(super) suspects_turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Debug, Default)]
struct State {
    shares: HashMap<u64, Counts>,
    next_id: u64,
    /// The shares that wait for a slot, in the order of their turns.
    turns: VecDeque<u64>,
    /// Sums over the shares whose store is not down.
    up: usize,
    held: usize,
    running: usize,
}

#[derive(Debug)]
struct Counts {
    /// Messages that are leased and not yet through a handler.
    held: usize,
    running: usize,
    waiting: usize,
    is_down: bool,
    granted: Arc<Semaphore>,
}

/// One store's claim on the slots, for as long as it has work.
#[derive(Debug)]
pub(super) struct Share {
    pub(super) slots: Arc<Slots>,
    id: u64,
    granted: Arc<Semaphore>,
}

impl Slots {
    pub(super) fn new(total: usize, suspects_turn: Arc<tokio::sync::Mutex<()>>) -> Arc<Self> {
        Arc::new(Self { total, state: Mutex::default(), suspects_turn })
    }

    pub(super) fn share(self: &Arc<Self>) -> Arc<Share> {
        let (granted, mut state) = (Arc::new(Semaphore::new(0)), self.state.lock());
        let id = state.next_id;
        let counts =
            Counts { held: 0, running: 0, waiting: 0, is_down: false, granted: granted.clone() };
        state.shares.insert(id, counts);
        (state.next_id, state.up) = (id + 1, state.up + 1);
        Arc::new(Share { slots: self.clone(), id, granted })
    }
}

impl State {
    /// Changes one share's counts, and keeps the sums and the turns true.
    fn change(&mut self, id: u64, change: impl FnOnce(&mut Counts)) {
        let Some(counts) = self.shares.get_mut(&id) else { return };
        let sums = |it: &Counts| if it.is_down { (0, 0, 0) } else { (1, it.held, it.running) };
        let waits = |it: &Counts| it.waiting > 0 && !it.is_down;
        let (before, waited) = (sums(counts), waits(counts));
        change(counts);
        let after = sums(counts);
        self.up = self.up + after.0 - before.0;
        self.held = self.held + after.1 - before.1;
        self.running = self.running + after.2 - before.2;
        match (waited, waits(counts)) {
            (false, true) => self.turns.push_back(id),
            (true, false) => self.turns.retain(|other| *other != id),
            _ => {}
        }
    }

    /// Gives each free slot to the store that has the fewest, so that slow handlers do not gather them.
    /// No store gets the last one, which is for the next to come.
    fn grant(&mut self, total: usize) {
        while self.running < total {
            let running = |id: &u64| self.shares.get(id).map_or(usize::MAX, |it| it.running);
            let waiting = self.turns.iter().take(COMPARED).map(running).zip(0..);
            let fewest = waiting.filter(|(running, _)| *running < (total - 1).max(1)).min();
            let Some(id) = fewest.and_then(|(_, place)| self.turns.remove(place)) else { return };
            self.turns.push_back(id);
            self.change(id, |counts| {
                (counts.waiting, counts.running) = (counts.waiting - 1, counts.running + 1);
                counts.granted.add_permits(1);
            });
        }
    }
}

impl Share {
    fn change(&self, change: impl FnOnce(&mut Counts)) {
        let mut state = self.slots.state.lock();
        state.change(self.id, change);
        state.grant(self.slots.total);
    }

    /// Waits for a slot, which is this store's until the result is dropped.
    pub(super) async fn slot(&self) -> impl Drop {
        self.change(|counts| counts.waiting += 1);
        let unless_granted = scopeguard::guard((), |()| {
            self.change(|counts| match counts.waiting.checked_sub(1) {
                Some(waiting) => counts.waiting = waiting,
                None => counts.running -= counts.granted.forget_permits(1),
            });
        });
        // Nothing closes the semaphore.
        self.granted.acquire().await.into_iter().for_each(|permit| permit.forget());
        scopeguard::ScopeGuard::into_inner(unless_granted);
        scopeguard::guard((), |()| self.change(|counts| counts.running -= 1))
    }

    pub(super) fn set_held(&self, held: usize) {
        self.slots.state.lock().change(self.id, |counts| counts.held = held);
    }

    /// A store that is down starts no handler. Those that it has running are most likely waiting for
    /// its database, so their slots go to the others.
    pub(super) fn set_down(&self, is_down: bool) {
        self.change(|counts| counts.is_down = is_down);
    }

    /// The part of the queue's settings that this store may lease by: an equal one, or, once it has
    /// shown that it has messages, whatever the others leave.
    pub(super) fn part(&self) -> f64 {
        let state = self.slots.state.lock();
        let own = state.shares.get(&self.id).filter(|it| !it.is_down).map_or(0, |it| it.held);
        let left = if own > 0 { self.slots.total.saturating_sub(state.held - own) } else { 0 };
        (left as f64 / self.slots.total as f64).max(1.0 / state.up.max(1) as f64)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set_down(true);
        self.slots.state.lock().shares.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn shares<const N: usize>(total: usize) -> [Arc<Share>; N] {
        let slots = Slots::new(total, Arc::default());
        std::array::from_fn(|_| slots.share())
    }

    fn take_all(share: &Share) -> Vec<impl Drop> {
        std::iter::from_fn(|| share.slot().now_or_never()).collect()
    }

    #[test]
    fn a_free_slot_goes_to_the_store_that_has_the_fewest() {
        let [busy, other] = shares(4);
        let (mut first, second) = (take_all(&busy), take_all(&other));
        assert_eq!((first.len(), second.len()), (3, 1));
        let (mut earlier, mut later) = (Box::pin(busy.slot()), Box::pin(other.slot()));
        assert!((&mut earlier).now_or_never().is_none() && (&mut later).now_or_never().is_none());
        first.pop();
        assert!((&mut earlier).now_or_never().is_none());
        // A slot that was granted and never taken is not lost.
        drop(later);
        assert!(earlier.now_or_never().is_some());
    }

    #[test]
    fn a_store_that_is_down_gives_up_its_slots_until_it_is_back() {
        let [down, other] = shares(4);
        let stuck = take_all(&down);
        down.set_down(true);
        let taken = take_all(&other);
        assert_eq!((taken.len(), take_all(&down).len()), (3, 0));
        down.set_down(false);
        drop(taken);
        assert_eq!(take_all(&other).len(), 1);
        drop(stuck);
        assert_eq!(take_all(&other).len(), 3);
    }

    #[test]
    fn a_store_leases_an_equal_part_or_what_the_others_leave() {
        let [one, two, _three, _four] = shares(8);
        assert_eq!(one.part(), 0.25);
        one.set_held(1);
        two.set_held(2);
        assert_eq!(one.part(), 0.75);
        two.set_held(100);
        assert_eq!(one.part(), 0.25);
    }
}

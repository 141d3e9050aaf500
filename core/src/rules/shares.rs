//! Divides one lease between tenants, within what their limits still allow.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use super::controls::{Bounds, Limits};
use super::rate;
use crate::contract::{Charge, Share, Spend, Timestamp, Usage};

/// A tenant that has due messages.
#[derive(Clone, Debug, Default)]
pub(crate) struct Candidate {
    pub(crate) tenant: String,
    pub(crate) due: usize,
    /// How many of its messages this worker has, waiting or running.
    pub(crate) held: usize,
    /// The most that it may be given.
    pub(crate) most: usize,
    pub(crate) failing: bool,
}

/// Hands out `room` a message at a time, each to the candidate that then has the fewest, and of
/// those to the first. Failing candidates get no more than `failing_room` together.
///
/// It returns the shares in the order in which they began.
pub(crate) fn divide(
    candidates: &[Candidate],
    mut room: usize,
    mut failing_room: usize,
) -> Vec<Share> {
    let first = |(position, it): (usize, &Candidate)| Reverse((it.held, position, None::<usize>));
    let mut fewest: BinaryHeap<_> = candidates.iter().enumerate().map(first).collect();
    let mut shares: Vec<Share> = Vec::new();
    while room > 0
        && let Some(Reverse((count, position, share))) = fewest.pop()
    {
        let Candidate { tenant, held, most, failing, .. } = &candidates[position];
        if count - held >= *most || (*failing && failing_room == 0) {
            continue;
        }
        let share = share.unwrap_or_else(|| {
            shares.push(Share { tenant: tenant.clone(), limit: 0 });
            shares.len() - 1
        });
        shares[share].limit += 1;
        (room, failing_room) = (room - 1, failing_room - usize::from(*failing));
        fewest.push(Reverse((count + 1, position, Some(share))));
    }
    shares
}

/// What the limits still allow, by one reading of their usage.
pub(crate) struct Budget<'a> {
    limits: &'a Limits,
    usage: &'a Usage,
    spent_until: HashMap<&'a str, Timestamp>,
    running: HashMap<&'a str, usize>,
}

/// What one limit still allows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Left {
    pub(crate) messages: usize,
    /// If it is the rate that allows no more, when it next does. Otherwise a settlement makes room.
    pub(crate) next_in: Option<Duration>,
}

impl Left {
    pub(crate) const UNLIMITED: Self = Self { messages: usize::MAX, next_in: None };
}

impl<'a> Budget<'a> {
    pub(crate) fn new(limits: &'a Limits, usage: &'a Usage) -> Self {
        let spent_until = usage.spent_until.iter().map(|(it, time)| (it.as_str(), *time)).collect();
        let running = usage.running.iter().map(|(it, count)| (it.as_str(), *count)).collect();
        Self { limits, usage, spent_until, running }
    }

    pub(crate) fn of_queue(&self) -> Left {
        self.left(self.limits.queue, "", self.running.values().sum())
    }

    pub(crate) fn of_lane(&self, lane: &str) -> Left {
        self.left(self.limits.of(lane), lane, self.running(lane))
    }

    pub(crate) fn running(&self, lane: &str) -> usize {
        self.running.get(lane).copied().unwrap_or(0)
    }

    pub(crate) fn queue_concurrency(&self) -> Option<usize> {
        self.limits.queue.concurrency.map(|concurrency| concurrency as usize)
    }

    /// What a lease of these shares must record, unless no limit binds it.
    pub(crate) fn charge(&self, shares: &[Share]) -> Option<Charge> {
        let lanes = shares.iter().map(|share| (&*share.tenant, self.limits.of(&share.tenant)));
        let bound: Vec<_> =
            lanes.chain([("", self.limits.queue)]).filter(|it| it.1.is_set()).collect();
        let spends = bound.iter().filter_map(|(name, bounds)| {
            let (from, each) = (self.allowance(*bounds, name)?.from, bounds.rate?.interval());
            Some(Spend { tenant: (*name).to_owned(), from, each })
        });
        (!bound.is_empty())
            .then(|| Charge { version: self.usage.version, spends: spends.collect() })
    }

    fn left(&self, bounds: Bounds, name: &str, running: usize) -> Left {
        let free =
            bounds.concurrency.map_or(usize::MAX, |it| (it as usize).saturating_sub(running));
        match self.allowance(bounds, name).filter(|rate| rate.messages < free) {
            Some(rate) => Left { messages: rate.messages, next_in: Some(rate.next_in) },
            None => Left { messages: free, next_in: None },
        }
    }

    fn allowance(&self, bounds: Bounds, name: &str) -> Option<rate::Allowance> {
        Some(rate::allowance(bounds.rate?, self.spent_until.get(name).copied(), self.usage.read_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each candidate is what it holds, the most that it may get, and whether it is failing.
    fn divided(candidates: &[(usize, usize, bool)], room: usize) -> Vec<(usize, usize)> {
        let candidate = |(n, &(held, most, failing)): (usize, _)| Candidate {
            tenant: n.to_string(),
            held,
            most,
            failing,
            ..Candidate::default()
        };
        let shares = divide(&Vec::from_iter(candidates.iter().enumerate().map(candidate)), room, 2);
        shares.into_iter().map(|share| (share.tenant.parse().unwrap(), share.limit)).collect()
    }

    #[test]
    fn room_goes_to_whoever_holds_the_fewest_and_then_by_turn() {
        assert_eq!(divided(&[(0, 9, false); 3], 2), [(0, 1), (1, 1)]);
        assert_eq!(divided(&[(5, 9, false), (0, 9, false)], 7), [(1, 6), (0, 1)]);
        assert_eq!(divided(&[(0, 0, false), (0, 1, false), (0, 9, false)], 7), [(1, 1), (2, 6)]);
    }

    #[test]
    fn failing_tenants_share_a_room_of_their_own() {
        assert_eq!(
            divided(&[(0, 9, true), (0, 9, true), (0, 9, false)], 8),
            [(0, 1), (1, 1), (2, 6)]
        );
    }
}

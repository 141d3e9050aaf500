//! Follows a search for work across pages of tenants, to tell when the worker may sleep and for how long.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::survey::Page;
use crate::contract::Share;
use crate::rules::shares::{Budget, Candidate};

const LONG_SEARCH: usize = 200;

/// What has been learnt since the tenants last had more than there was room for, or the worker last slept.
#[derive(Clone, Debug, Default)]
pub(super) struct Search {
    /// Tenants whose due messages turned out to be locked or gone.
    pub(super) passed: HashSet<String>,
    /// The first tenant that was looked at.
    first: Option<String>,
    wraps: usize,
    probes: usize,
    started: Option<Instant>,
    /// When a rate next lets one of the tenants go on.
    next_turn: Option<Instant>,
    /// Whether one of them must wait for a settlement.
    pub(super) held_back: bool,
}

impl Search {
    /// How long it has taken, if it has passed over so many tenants that this cost more than a lease.
    pub(super) fn took_long(&self) -> Option<Duration> {
        self.started.filter(|_| self.probes >= LONG_SEARCH).map(|started| started.elapsed())
    }

    /// How long until a rate lets a tenant go on. With many limited tenants one is always about to, so
    /// the wait is at least as long as the search was.
    pub(super) fn next_turn_in(&self) -> Option<Duration> {
        let searched = self.started.map(|started| started.elapsed()).unwrap_or_default();
        self.next_turn.map(|turn| searched.max(turn - Instant::now()))
    }

    /// Notes a page, and says whether every tenant has now been looked at.
    pub(super) fn comes_round(&mut self, page: &Page) -> bool {
        self.started.get_or_insert_with(Instant::now);
        self.wraps += usize::from(page.wraps);
        self.probes += page.lanes.len();
        let is_back =
            self.wraps > 0 && page.lanes.iter().any(|it| Some(&it.tenant) == self.first.as_ref());
        self.first = self.first.take().or_else(|| page.lanes.first().map(|it| it.tenant.clone()));
        // The first tenant may be gone by now.
        page.complete || is_back || self.wraps > 1
    }

    /// Notes what each candidate that has more due than its share is waiting for.
    pub(super) fn note_waits(
        &mut self,
        candidates: &[Candidate],
        shares: &[Share],
        budget: &Budget<'_>,
        had_room: bool,
    ) {
        let shares: HashMap<_, _> = shares.iter().map(|it| (&it.tenant, it.limit)).collect();
        for candidate in candidates {
            let share = shares.get(&candidate.tenant).copied().unwrap_or(0);
            let left = budget.of_lane(&candidate.tenant);
            match left.next_in.filter(|_| share >= left.messages) {
                _ if share >= candidate.due => {}
                Some(wait) => {
                    self.next_turn = earliest([self.next_turn, Some(Instant::now() + wait)])
                }
                None => self.held_back |= had_room,
            }
        }
    }
}

pub(super) fn earliest<T: Ord, const N: usize>(times: [Option<T>; N]) -> Option<T> {
    times.into_iter().flatten().min()
}

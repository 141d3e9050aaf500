//! Finds the tenants whose turn comes next, at a bounded cost for each lease.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::contract::{Backend, Lane, Scan, Survey, SurveyRequest};
use crate::model::Result;
use crate::model::limits::BATCH;

/// A large lease is shared between about this many tenants, so that each probe serves several messages.
const USUAL_LANES: usize = 128;
const FEWEST_LANES: usize = 16;
/// A page that was read ahead is used only this soon afterwards.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// Where a worker stands in its round of the tenants.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    /// The tenant whose turn came last.
    pub(super) after: Option<String>,
    /// Whether the last lease got all that it asked for, so that a backlog is likely.
    backlog: bool,
    /// Whether the last page had every tenant.
    few: bool,
    /// How many tenants to look at, if that is more than usual.
    wider: usize,
    /// The next page, if it was read during the last lease, and when.
    ahead: Option<(Page, Instant)>,
    /// Until when the tenants of that page keep their turn.
    stay_until: Option<Instant>,
}

/// Some of the tenants, in the order of their turns.
#[derive(Clone, Debug)]
pub(super) struct Page {
    /// A count that is not known is `usize::MAX`.
    pub(super) lanes: Vec<Lane>,
    /// Whether no other tenant has a due message.
    pub(super) complete: bool,
    /// Whether it runs past the last tenant, and on from the first.
    pub(super) wraps: bool,
    pub(super) more: bool,
    pub(super) next_due: Option<Duration>,
}

impl Place {
    /// Looks for tenants to share a lease of `room` messages.
    pub(super) async fn next_page(
        &mut self,
        backend: &impl Backend,
        queue: &str,
        room: usize,
    ) -> Result<Page> {
        match self.ahead.take().filter(|(_, read_at)| read_at.elapsed() < FRESH_FOR) {
            Some((page, _)) => Ok(page),
            None => self.page(backend, queue, room).await,
        }
    }

    /// Reads a page early, which hides its cost behind a large lease. A complete page is of no use,
    /// since a worker may sleep on its word.
    pub(super) async fn look_ahead(
        &self,
        backend: &impl Backend,
        queue: &str,
        room: usize,
    ) -> Option<(Page, Instant)> {
        if room < USUAL_LANES {
            return None;
        }
        let page = self.page(backend, queue, room).await.ok();
        page.filter(|page| !page.complete).map(|page| (page, Instant::now()))
    }

    /// The place once every tenant of a partial `page` has had its turn.
    pub(super) fn past(&self, page: &Page) -> Self {
        let after = page.lanes.last().map(|lane| lane.tenant.clone());
        Self { after, backlog: true, few: false, wider: self.wider, ..Self::default() }
    }

    /// Tenants that took long to find, among many that are paused or have nothing due, keep their turn
    /// for a while. Otherwise each of their leases would cost a whole round. It returns how much longer.
    pub(super) fn stay_on(&mut self, page: &Page, searched: Option<Duration>) -> Option<Duration> {
        let now = Instant::now();
        let until = self.stay_until.take().or(searched.map(|it| now + FRESH_FOR.min(4 * it)));
        self.stay_until = Some(until.filter(|until| *until > now)?);
        self.ahead = Some((Page { more: false, wraps: false, ..page.clone() }, now));
        until.map(|until| until - now)
    }

    pub(super) fn with_page(self, ahead: Option<(Page, Instant)>) -> Self {
        Self { ahead, ..self }
    }

    async fn page(&self, backend: &impl Backend, queue: &str, room: usize) -> Result<Page> {
        let survey = async |scan, limit| {
            backend.survey(&SurveyRequest { queue: queue.to_owned(), scan, limit }).await
        };
        // With no backlog this finds everything, however many tenants have only scheduled messages.
        if !self.backlog {
            let limit = room.clamp(USUAL_LANES, BATCH);
            let oldest = survey(Scan::Oldest, limit).await?;
            if oldest.lanes.iter().map(|lane| lane.due).sum::<usize>() < limit {
                return Ok(self.page_of(oldest, true, false));
            }
        }
        let limit = (2 * room).clamp(FEWEST_LANES, USUAL_LANES).max(self.wider);
        let from = self.after.clone().filter(|_| !self.few);
        let mut found = survey(Scan::TenantsAfter(from.clone()), limit).await?;
        let mut complete = found.lanes.len() < limit;
        let wraps = complete && from.is_some();
        if wraps {
            let first = survey(Scan::TenantsAfter(None), limit).await?;
            let ends_early = first.lanes.len() < limit;
            let tail = found.lanes.first().map(|lane| lane.tenant.clone());
            let before = found.lanes.len();
            found.lanes.extend(
                first.lanes.into_iter().take_while(|lane| Some(&lane.tenant) != tail.as_ref()),
            );
            complete = ends_early || found.lanes.len() - before < limit;
            found.more |= first.more;
        }
        found.lanes.iter_mut().filter(|lane| lane.due > 0).for_each(|lane| lane.due = usize::MAX);
        Ok(self.page_of(found, complete, wraps))
    }

    /// Part of the tenants stays in the backend's order, which is the one that can be resumed.
    fn page_of(
        &self,
        Survey { mut lanes, more, next_due }: Survey,
        complete: bool,
        wraps: bool,
    ) -> Page {
        // Tenants come and go between two surveys, so one may have been met twice.
        let mut seen = HashSet::new();
        lanes.retain(|lane| seen.insert(lane.tenant.clone()));
        if complete {
            let has_had_turn = |lane: &Lane| Some(&lane.tenant) <= self.after.as_ref();
            lanes.sort_unstable_by(|a, b| {
                (has_had_turn(a), &a.tenant).cmp(&(has_had_turn(b), &b.tenant))
            });
        }
        Page { lanes, complete, wraps, more, next_due }
    }

    /// Notes whether the lease that `page` served was filled.
    pub(super) fn learn(&mut self, page: &Page, filled: bool) {
        (self.backlog, self.few) = (filled, page.complete);
        self.wider = match filled || page.complete {
            true => self.wider / 2,
            false => (2 * page.lanes.len()).min(BATCH),
        };
    }
}

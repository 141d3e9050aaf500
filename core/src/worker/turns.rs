//! Shapes each lease to the queue's pauses and limits, and shares it between tenants.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::controls::InForce;
use super::leased::LeasedMessage;
use super::prefetcher::Room;
use super::queue_worker::QueueWorker;
use super::search::{Search, earliest};
use super::survey::{Page, Place};
use super::waiting::Waiting;
use crate::contract::{Backend, Cursor, LeaseRequest, Leased, Usage};
use crate::model::Result;
use crate::model::limits::CALL_TIMEOUT;
use crate::rules::shares::{Budget, Candidate, Left, divide};
use crate::runtime::calls::with_timeout;

/// The messages, apart from what a lease says of when to ask again.
type Taken = (Vec<Arc<LeasedMessage>>, Leased);

pub(super) struct Turns<B> {
    worker: Arc<QueueWorker<B>>,
    pub(super) waiting: Waiting,
    round: Mutex<(Place, Search)>,
}

impl<B: Backend> Turns<B> {
    pub(super) fn new(worker: Arc<QueueWorker<B>>) -> Self {
        Self { waiting: Waiting::new(&worker.queue), worker, round: Mutex::default() }
    }

    pub(super) async fn lease(&self, room: Room, after: Option<Cursor>) -> Result<Taken> {
        with_timeout(CALL_TIMEOUT, async {
            let worker = &*self.worker;
            let in_force = worker.controls.fresh().await?;
            let room = worker.prefetcher.adapt(room, in_force.limits.has_rate);
            let by_tenant = worker.queue.fair || in_force.binds_tenants();
            // It is set before the usage is read, so that no settlement goes unnoticed.
            worker.held_back.store(by_tenant || in_force.limits.queue.is_set(), SeqCst);
            let (messages, mut leased) = if in_force.pauses("") || room.messages == 0 {
                Taken::default()
            } else if by_tenant {
                self.by_tenant(&in_force, room).await?
            } else if in_force.limits.queue.is_set() {
                self.limited(&in_force, room).await?
            } else {
                worker.lease(LeaseRequest { after, ..worker.request(room) }).await?
            };
            leased.next_due = earliest([leased.next_due, in_force.next_end()]);
            Ok((messages, leased))
        })
        .await
    }

    /// Leases in the usual order, within the whole queue's limit.
    async fn limited(&self, in_force: &InForce, room: Room) -> Result<Taken> {
        let worker = &*self.worker;
        let usage = worker.store.backend().usage(&worker.queue.name, &[]).await?;
        let budget = Budget::new(&in_force.limits, &usage);
        let left = budget.of_queue();
        let (limit, charge) = (room.messages.min(left.messages), budget.charge(&[]));
        let (messages, mut leased) =
            worker.lease(LeaseRequest { limit, charge, ..worker.request(room) }).await?;
        let used_up = messages.len() >= left.messages;
        worker.held_back.store(used_up && left.next_in.is_none(), SeqCst);
        if used_up {
            (leased.more, leased.next_due) = (false, left.next_in);
        }
        leased.cursor = None;
        Ok((messages, leased))
    }

    async fn by_tenant(&self, in_force: &InForce, room: Room) -> Result<Taken> {
        let (worker, (mut place, mut search)) = (&*self.worker, self.round.lock().clone());
        let (backend, queue) = (worker.store.backend(), &worker.queue.name);
        let page = place.next_page(backend, queue, room.messages).await?;
        let mut candidates = candidates(&page, in_force, &search);
        let usage = self.usage(in_force, &candidates).await?;
        let budget = Budget::new(&in_force.limits, &usage);
        let failing_room = self.bound(&mut candidates, &budget, room);
        let left = if candidates.is_empty() { Left::UNLIMITED } else { budget.of_queue() };
        let wanted = room.messages.min(left.messages);
        let shares = divide(&candidates, wanted, failing_room);
        let limit = shares.iter().map(|share| share.limit).sum();

        let all_had_turn = !page.complete && (limit < wanted || shares.len() == candidates.len());
        let (charge, rest) = (budget.charge(&shares), worker.request(room));
        let lease = worker.lease(LeaseRequest { limit, charge, shares: shares.clone(), ..rest });
        let look_ahead = all_had_turn && limit == room.messages && !room.newcomers;
        let (taken, ahead) = tokio::join!(lease, async {
            let next = look_ahead.then(|| place.past(&page))?;
            next.look_ahead(backend, queue, room.messages).await
        });
        let (messages, leased) = taken?;

        let searched = search.took_long().filter(|_| !messages.is_empty());
        let may_stay = all_had_turn && !leased.more && messages.len() == limit;
        let stays = may_stay.then(|| place.stay_on(&page, searched)).flatten();
        let served: HashSet<_> = messages.iter().map(|it| it.row.envelope.lane()).collect();
        if stays.is_some() {
            search = Search::default();
        } else if all_had_turn && !leased.more {
            place = place.past(&page).with_page(ahead);
        } else if let Some(last) = candidates.iter().rfind(|it| served.contains(&*it.tenant)) {
            place.after = Some(last.tenant.clone());
        }
        place.learn(&page, messages.len() == wanted || room.newcomers);
        if !messages.is_empty() && limit == wanted {
            search = Search::default();
        } else if messages.is_empty() && !leased.more {
            search.passed.extend(shares.iter().map(|share| share.tenant.clone()));
        }
        let unfinished = stays.is_none() && !search.comes_round(&page);
        search.note_waits(&candidates, &shares, &budget, limit < wanted);

        let used_up = messages.len() >= left.messages;
        let again = (leased.more || messages.len() < limit || unfinished) && !used_up;
        let more = page.more || (again && !room.newcomers);
        let (next_due, held_back) = match used_up {
            true => (left.next_in, left.next_in.is_none()),
            false => (earliest([page.next_due, search.next_turn_in(), stays]), search.held_back),
        };
        let has_room = !room.newcomers && messages.len() < room.messages;
        worker.held_back.store(held_back && has_room, SeqCst);
        *self.round.lock() = (place, if more { search } else { Search::default() });
        Ok((messages, Leased { more, next_due, ..Leased::default() }))
    }

    /// It asks the database only if a limit binds one of the candidates.
    async fn usage(&self, in_force: &InForce, candidates: &[Candidate]) -> Result<Usage> {
        let limits = &in_force.limits;
        let bound = candidates.iter().map(|it| &it.tenant).filter(|it| limits.of(it).is_set());
        let tenants: Vec<_> = bound.cloned().collect();
        if candidates.is_empty() || (tenants.is_empty() && !limits.queue.is_set()) {
            return Ok(Usage::default());
        }
        self.worker.store.backend().usage(&self.worker.queue.name, &tenants).await
    }

    /// Works out the most that each candidate may get, and returns the room for those that are failing.
    fn bound(&self, candidates: &mut [Candidate], budget: &Budget<'_>, room: Room) -> usize {
        let mut failing_room = self.waiting.describe(candidates);
        let most_held = match room {
            Room { newcomers: true, .. } => 1,
            // With no prefetch, a message that could not start would only be kept from other workers.
            Room { ahead: false, .. } => self.waiting.slots_per_lane(),
            _ => usize::MAX,
        };
        for candidate in candidates.iter_mut() {
            let left = budget.of_lane(&candidate.tenant).messages;
            candidate.most = candidate.due.min(left).min(most_held.saturating_sub(candidate.held));
        }
        // The whole queue's concurrency is shared out as a worker's slots are, by what runs everywhere.
        // An eighth is kept for the next tenant, which leaves a small limit whole.
        if let Some(concurrency) = budget.queue_concurrency().filter(|_| self.worker.queue.fair) {
            let mut shared_room = (concurrency / 2).max(1);
            for candidate in candidates {
                let running = budget.running(&candidate.tenant);
                candidate.held = candidate.held.max(running);
                candidate.most =
                    candidate.most.min((concurrency - concurrency / 8).saturating_sub(running));
                shared_room =
                    shared_room.saturating_sub(if candidate.failing { candidate.held } else { 0 });
            }
            failing_room = failing_room.min(shared_room);
        }
        failing_room
    }
}

fn candidates(page: &Page, in_force: &InForce, search: &Search) -> Vec<Candidate> {
    let due = page.lanes.iter().filter(|lane| lane.due > 0);
    due.filter(|lane| !in_force.pauses(&lane.tenant) && !search.passed.contains(&lane.tenant))
        .map(|lane| Candidate {
            tenant: lane.tenant.clone(),
            due: lane.due,
            ..Candidate::default()
        })
        .collect()
}

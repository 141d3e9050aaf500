//! The state that all the actors of one round share.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use parking_lot::Mutex;

use super::history::Event;
use crate::fixture::context::TestContext;
use crate::race::model::Tag;
use crate::race::names::Names;

/// Names below this are operations.
pub(super) const KEYS: usize = 6;

/// The names from `KEYS` up to this are receipts: three messages for each of two consumers.
pub(super) const NAMES: usize = KEYS + 6;

/// In a round under limits, how many messages of a queue all workers may run at once.
pub(super) const CONCURRENCY: u32 = 2;

pub(super) struct Round {
    pub(super) context: TestContext,
    pub(super) names: Names,
    pub(super) limited: bool,
    pub(super) rng: Mutex<fastrand::Rng>,
    pub(super) last_tag: AtomicU32,
    pub(super) history: Mutex<Vec<Event>>,
}

impl Round {
    pub(super) fn tag(&self) -> Tag {
        self.last_tag.fetch_add(1, SeqCst) + 1
    }

    pub(super) fn random_below(&self, sides: usize) -> usize {
        self.rng.lock().usize(..sides)
    }

    pub(super) fn record(&self, events: impl IntoIterator<Item = Event>) {
        self.history.lock().extend(events);
    }
}

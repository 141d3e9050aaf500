//! What an operator is shown.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::debug::debug_fields;
use super::error::{Error, Result};
use super::failure::Failure;
use super::flow::Controls;
use super::identity::Subject;
use super::names::Tenant;

/// Where a message stands. The first that fits applies: dead, leased, blocked, scheduled, due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageState {
    /// Ready for a worker. That includes a message whose lease has lapsed.
    #[default]
    Due = 0,
    /// Waiting for its time, or for a retry.
    Scheduled = 1,
    /// A worker has a live lease on it.
    Leased = 2,
    /// An earlier message of its ordering key exists.
    Blocked = 3,
    /// It has given up, and waits for a redrive or a discard.
    Dead = 4,
}

impl MessageState {
    pub(crate) const ALL: [Self; 5] =
        [Self::Due, Self::Scheduled, Self::Leased, Self::Blocked, Self::Dead];

    /// A stable word for it, such as `due`.
    pub fn as_str(self) -> &'static str {
        ["due", "scheduled", "leased", "blocked", "dead"][self as usize]
    }

    /// For backends: reads what `state as i16` gives.
    pub fn from_code(code: i16) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|state| *state as i16 == code)
            .ok_or_else(|| Error::unreadable("message state"))
    }
}

/// A stored message.
#[derive(Clone)]
#[non_exhaustive]
pub struct MessageInfo {
    /// Its row id, by which it is inspected, redriven and discarded.
    pub row: i64,
    /// Its queue.
    pub queue: String,
    /// Its message id, which is its provider key.
    pub id: String,
    /// Where it stands.
    pub state: MessageState,
    /// Its type.
    pub message_type: Option<String>,
    /// Its payload's media type.
    pub content_type: Option<String>,
    /// Its ordering key.
    pub ordering_key: Option<String>,
    /// Its tenant.
    pub tenant: Option<Tenant>,
    /// The operation or receipt that it came from.
    pub subject: Option<Subject>,
    /// Whether its fate decides that of `subject`.
    pub decides: bool,
    /// Its payload, if that was asked for.
    pub payload: Option<Bytes>,
    /// Its headers, if the payload was asked for.
    pub headers: Vec<(String, Bytes)>,
    /// The length of its payload.
    pub payload_size: u64,
    /// How many attempts have been started.
    pub attempts: u32,
    /// Whether an attempt may have taken effect.
    pub may_have_taken_effect: bool,
    /// Whether it has been delivered and [awaits its result](crate::Delivered::await_result). It
    /// counts as scheduled, and `visible_at` is when the wait ends.
    pub awaits_result: bool,
    /// Why it last failed.
    pub failure: Option<Failure>,
    /// When it was enqueued.
    pub created_at: SystemTime,
    /// When its first attempt began.
    pub first_attempt_at: Option<SystemTime>,
    /// When it is due, when its lease ends, or when it died.
    pub visible_at: SystemTime,
    /// After this time, no further attempt starts.
    pub deadline: Option<SystemTime>,
}

debug_fields!([] MessageInfo, |it|
    row: it.row, queue: it.queue, id: it.id, state: it.state, attempts: it.attempts, failure: it.failure);

/// How much work there is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overview {
    /// Each queue that has messages, a pause or a limit.
    pub queues: Vec<QueueOverview>,
    /// Unfinished operations.
    pub operations: Unfinished,
    /// Unfinished receipts.
    pub receipts: Unfinished,
}

/// One queue's messages, counted by [`MessageState`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOverview {
    /// The queue.
    pub name: String,
    /// Ready for a worker.
    pub due: u64,
    /// Waiting for their time.
    pub scheduled: u64,
    /// With a worker.
    pub leased: u64,
    /// Behind an earlier message of their ordering key.
    pub blocked: u64,
    /// Waiting for an operator.
    pub dead: u64,
    /// How long the oldest due message has been due.
    pub oldest_due: Option<Duration>,
    /// Its pauses and limits. A message that they hold back still counts as due.
    pub controls: Controls,
    /// By [`MessageState`].
    pub(crate) accuracy: [Accuracy; 5],
}

impl QueueOverview {
    /// How many messages are in `state`, and how far that number can be trusted.
    pub fn count(&self, state: MessageState) -> Amount {
        let counts = [self.due, self.scheduled, self.leased, self.blocked, self.dead];
        Amount { number: counts[state as usize], accuracy: self.accuracy[state as usize] }
    }

    pub(crate) fn count_mut(&mut self, state: MessageState) -> &mut u64 {
        match state {
            MessageState::Due => &mut self.due,
            MessageState::Scheduled => &mut self.scheduled,
            MessageState::Leased => &mut self.leased,
            MessageState::Blocked => &mut self.blocked,
            MessageState::Dead => &mut self.dead,
        }
    }
}

/// How far a count can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accuracy {
    /// Every row was counted.
    #[default]
    Exact,
    /// Counting stopped here, and there may be more.
    Capped,
    /// It was worked out from a sample.
    Estimated,
}

/// A count. It displays as `12`, as `10000+` if it is capped, or as `~2500000` if it is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Amount {
    /// The count.
    pub number: u64,
    /// How far it can be trusted.
    pub accuracy: Accuracy,
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.accuracy {
            Accuracy::Exact => write!(f, "{}", self.number),
            Accuracy::Capped => write!(f, "{}+", self.number),
            Accuracy::Estimated => write!(f, "~{}", self.number),
        }
    }
}

/// Operations or receipts that are not completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// Waiting for their deciding message.
    pub processing: u64,
    /// Waiting for an operator. That includes lapsed leases.
    pub failed: u64,
    /// Under a standalone holder's live lease.
    pub running: u64,
    /// How long ago the oldest of those was claimed.
    pub oldest_running: Option<Duration>,
    /// How far these counts can be trusted.
    pub accuracy: Accuracy,
}

impl Unfinished {
    /// The processing, the failed and the running, in that order.
    pub fn counts(&self) -> [Amount; 3] {
        [self.processing, self.failed, self.running]
            .map(|number| Amount { number, accuracy: self.accuracy })
    }
}

/// An ordering key that is held back by a dead or retrying message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockedKey {
    /// The queue.
    pub queue: String,
    /// The ordering key.
    pub ordering_key: String,
    /// The message at its head.
    pub row: i64,
    /// Whether that message is dead, so that only an operator can free the key.
    pub dead: bool,
    /// How many messages wait behind it.
    pub waiting: u64,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// All is well.
    Ok,
    /// Work is slow or stuck.
    Warning,
    /// A promise is at risk, or nothing can work.
    Critical,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked, as a stable word such as `durability`.
    pub check: String,
    /// How much it matters.
    pub severity: Severity,
    /// What was found, and what to do about it.
    pub message: String,
}

impl Finding {
    /// A finding.
    pub fn new(check: &str, severity: Severity, message: impl Into<String>) -> Self {
        Self { check: check.to_owned(), severity, message: message.into() }
    }
}

/// What came of redriving or discarding one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disposal {
    /// It was done.
    Applied,
    /// There is no such message.
    NotFound,
    /// The message is not dead.
    NotDead,
    /// It was not redriven: an attempt may have taken effect, and the first was over 24 hours ago,
    /// so the provider may have forgotten the key. Ask the provider, then resolve or force it.
    KeyMayHaveExpired,
    /// It was not redriven: its [compensation](crate::Message::with_compensation) may have run. Undo
    /// that, then force it.
    Compensated,
    /// It was not redriven: the application cancelled it. Force overrides that.
    Cancelled,
    /// It was not given a new key: it may have taken effect under the old one. Force does not
    /// override that. Ask the provider, then [fail](crate::admin::Admin::fail) it as rejected.
    NotRejected,
}

/// What came of redacting a tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redacted {
    /// Operations that now have no content.
    pub redacted: u64,
    /// Operations that were still running or processing. Redact again once they have finished.
    pub unfinished: u64,
    /// Dead messages that were deleted, apart from those that went with their operations.
    pub messages: u64,
    /// Messages that were left, because they are still to be delivered. Redact again once they have
    /// been delivered or have died.
    pub undelivered: u64,
    /// Entries of history that were deleted.
    pub history: u64,
}

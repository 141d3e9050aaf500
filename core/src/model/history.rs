//! What history tells an operator.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::debug::debug_fields;
use super::failure::{Failure, Outcome};
use super::identity::Subject;
use super::names::Tenant;
use super::operation::{OperationInfo, Status};
use super::report::MessageInfo;
use super::response::Response;

/// What happened to one operation or receipt, or to one message that belongs to none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timeline {
    /// The operation or receipt with its content, unless it has been released or purged.
    pub operation: Option<OperationInfo>,
    /// Its messages that are still stored, without their payloads.
    pub messages: Vec<MessageInfo>,
    /// The events, oldest first.
    pub events: Vec<Event>,
    /// Whether older events were left out, because there are more than 1,000.
    pub truncated: bool,
    /// Whether the outbox is too long to search whole. `messages` then has the deciding message, those
    /// that history names, and those among the 20,000 that follow the request.
    pub partly_searched: bool,
}

/// One thing that happened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// When, by the database's clock. For an attempt, that is when it was settled.
    pub at: SystemTime,
    /// The message that it happened to.
    pub message: Option<MessageName>,
    /// What happened.
    pub kind: EventKind,
}

/// What happened. It displays as a sentence that has no payload, body or detail in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// The key was claimed.
    Requested,
    /// A message was enqueued.
    Enqueued,
    /// A redrive gave the message a new id, which is its provider key from then on.
    NewKey,
    /// An attempt ended, or a message died without one.
    Attempt(Box<AttemptInfo>),
    /// An operator stepped in.
    Act(Box<ActInfo>),
    /// The operation reached the status that it has now.
    Finished(Box<Status>),
}

/// Names a message, which need not be stored any more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct MessageName {
    /// Its row id.
    pub row: i64,
    /// Its queue.
    pub queue: String,
    /// Its message id at the time, which is its provider key.
    pub id: String,
    /// Its tenant.
    pub tenant: Option<Tenant>,
    /// Whether its fate decides that of an operation.
    pub decides: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttemptEnding {
    /// The message was delivered.
    Delivered,
    /// It was delivered, and awaits its result.
    Awaiting,
    /// It failed, and will be tried again.
    Retried,
    /// It will be tried again, and the attempt does not count.
    Postponed,
    /// The message died.
    Dead,
}

impl AttemptEnding {
    /// A stable word for it, such as `delivered`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Awaiting => "awaiting",
            Self::Retried => "retried",
            Self::Postponed => "postponed",
            Self::Dead => "dead",
        }
    }
}

/// An attempt, as history keeps it.
#[derive(Clone)]
#[non_exhaustive]
pub struct AttemptInfo {
    /// Which of the message's attempts it was, from 1. One whose process died leaves a gap.
    pub number: u32,
    /// How long it took, or `None` if no handler ran or that was not recorded.
    pub took: Option<Duration>,
    /// How it ended.
    pub ending: AttemptEnding,
    /// How long the message was then to wait, for a retry or for its result.
    pub wait: Option<Duration>,
    /// Whether the lease before this one lapsed, as when a worker dies.
    pub after_lapse: bool,
    /// Why it failed. The detail and the provider's answer are kept only with payloads.
    pub failure: Option<Failure>,
    /// The status of the provider's answer, or of the response that the handler returned.
    pub status: Option<u16>,
    /// The queue and the id of each of the first 20 messages that it enqueued.
    pub follow_ups: Vec<(String, String)>,
    /// The response that the handler returned, if payloads are kept.
    pub response: Option<Response>,
    /// The payload of a message that was delivered or died, if payloads are kept.
    pub payload: Option<Bytes>,
}

debug_fields!([] AttemptInfo, |it| number: it.number, ending: it.ending, status: it.status);

/// Something that an operator did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ActInfo {
    /// When.
    pub at: SystemTime,
    /// A stable word: `redrive`, `discard`, `retry-now`, `resolve`, `fail`, `cancel`, `release`,
    /// `revoke`, `redact`, `erase`, `pause`, `resume`, `limit` or `clear-limit`.
    pub action: String,
    /// How it was done, in a few words for people, such as `by force`. It may be empty.
    pub detail: String,
    /// [Who](crate::admin::Admin::acting_as) did it, if that was said.
    pub by: Option<String>,
    /// [Why](crate::admin::Admin::because), if that was said.
    pub reason: Option<String>,
    /// The queue, if it concerned just one.
    pub queue: Option<String>,
    /// The tenant, if it concerned just one.
    pub tenant: Option<Tenant>,
    /// The operation or receipt, if it concerned just one.
    pub subject: Option<Subject>,
    /// How many messages it chose. An act on more than 1,000 is recorded in parts.
    pub messages: u32,
    /// In a timeline: the queue and the id of the compensation or notice that it enqueued.
    pub follow_ups: Vec<(String, String)>,
}

/// What one worker saw of a queue over a few seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// When the period ended.
    pub at: SystemTime,
    /// Its length.
    pub period: Duration,
    /// How many messages this worker delivered.
    pub delivered: u64,
    /// How many of its attempts failed, with or without a death.
    pub failed: u64,
    /// How many messages of the whole queue were due at the end. A large number is an estimate.
    pub due: u64,
    /// How long the oldest of those had been due.
    pub oldest_due: Duration,
}

/// What a [search](crate::admin::Admin::find) found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Found {
    /// Operations and receipts that have the text as their key, or as the id of a message of theirs.
    pub subjects: Vec<Subject>,
    /// Messages that have it as their id, and belong to no operation or receipt.
    pub messages: Vec<MessageName>,
    /// Whether the search stopped at one of its bounds, so that there may be more.
    pub partial: bool,
}

impl Found {
    /// Whether it found nothing.
    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty() && self.messages.is_empty()
    }
}

impl MessageInfo {
    /// Its name.
    pub fn name(&self) -> MessageName {
        let (queue, id, tenant) = (self.queue.clone(), self.id.clone(), self.tenant.clone());
        MessageName { row: self.row, queue, id, tenant, decides: self.decides }
    }
}

impl EventKind {
    /// The queue and the id of each message that it is known to have enqueued.
    pub fn follow_ups(&self) -> &[(String, String)] {
        match self {
            Self::Attempt(attempt) => &attempt.follow_ups,
            Self::Act(act) => &act.follow_ups,
            _ => &[],
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => f.write_str("The key was claimed"),
            Self::Enqueued => f.write_str("Enqueued"),
            Self::NewKey => f.write_str("Given a new provider key"),
            Self::Attempt(attempt) => attempt.fmt_sentence(f),
            Self::Act(act) => act.fmt(f),
            Self::Finished(status) => match &**status {
                Status::Completed(response) => write!(f, "Completed with {}", response.status),
                Status::Failed(failure) => write!(f, "Failed as {}", Reason(failure)),
                Status::Running | Status::Processing => f.write_str("Unfinished"),
            },
        }
    }
}

impl AttemptInfo {
    fn fmt_sentence(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.number;
        match self.ending {
            AttemptEnding::Delivered => write!(f, "Attempt {number} delivered it")?,
            AttemptEnding::Awaiting => write!(f, "Attempt {number} sent it, to await its result")?,
            AttemptEnding::Retried => write!(f, "Attempt {number} failed")?,
            AttemptEnding::Postponed => write!(f, "Attempt {number} was postponed")?,
            AttemptEnding::Dead if self.took.is_some() => write!(f, "Died at attempt {number}")?,
            AttemptEnding::Dead => write!(f, "Died")?,
        }
        self.failure.iter().try_for_each(|failure| write!(f, " as {}", Reason(failure)))?;
        self.status.iter().try_for_each(|status| write!(f, ", status {status}"))?;
        f.write_str(if self.after_lapse { ", after a lease had lapsed" } else { "" })
    }
}

impl fmt::Display for ActInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ran {}", self.by.as_deref().unwrap_or("An operator"), self.action)?;
        if !self.detail.is_empty() {
            write!(f, " ({})", self.detail)?;
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

struct Reason<'a>(&'a Failure);

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.0.outcome {
            Outcome::Rejected => "no effect",
            Outcome::Unknown => "may have taken effect",
        };
        write!(f, "{} ({outcome})", self.0.class)
    }
}

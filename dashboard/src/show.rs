//! Values as people read them. Templates escape whatever comes from here.

use std::time::{Duration, SystemTime};

use onceward::admin::{Accuracy, Amount, MessageInfo, MessageState};
use onceward::{Failure, Outcome, Status, Subject};

use crate::params;

/// A page shows this much of a payload or a body.
const MAX_TEXT_BYTES: usize = 16 << 10;

pub(crate) fn number(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub(crate) fn amount(amount: Amount) -> String {
    match amount.accuracy {
        Accuracy::Exact => number(amount.number),
        Accuracy::Capped => format!("{}+", number(amount.number)),
        _ => format!("~{}", number(amount.number)),
    }
}

/// "1 message", "2 messages".
pub(crate) fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count as u64), if count == 1 { "" } else { "s" })
}

/// Roughly, in one unit.
pub(crate) fn period(period: Duration) -> String {
    match period.as_secs() {
        0 => format!("{} ms", period.as_millis()),
        1..10 => format!("{:.1} s", period.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", (seconds + 43_200) / 86_400),
    }
}

/// A time, for the template of that name.
pub(crate) struct Time {
    pub(crate) exact: String,
    pub(crate) relative: String,
}

impl Time {
    pub(crate) fn of(time: SystemTime) -> Self {
        let relative = match time.elapsed() {
            Ok(since) if since.as_secs() == 0 => "just now".to_owned(),
            Ok(since) => {
                format!("{} ago", period(Duration::from_secs(since.as_secs())).replace(".0", ""))
            }
            Err(until) => format!("in {}", period(until.duration())),
        };
        Self { exact: humantime::format_rfc3339_millis(time).to_string(), relative }
    }

    pub(crate) fn date(&self) -> &str {
        self.exact.get(..10).unwrap_or_default()
    }

    pub(crate) fn clock(&self) -> &str {
        self.exact.get(11..23).unwrap_or_default()
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]);
    match bytes.len().checked_sub(MAX_TEXT_BYTES).filter(|rest| *rest > 0) {
        Some(rest) => format!("{shown}\n… and {} more", count(rest, "byte")),
        None => shown.into_owned(),
    }
}

/// A word, and the class that colours it.
#[derive(Clone, Copy)]
pub(crate) struct Badge(pub(crate) &'static str, pub(crate) &'static str);

pub(crate) fn status(status: &Status) -> Badge {
    match status {
        Status::Completed(_) => Badge("completed", "good"),
        Status::Failed(_) => Badge("failed", "bad"),
        Status::Running => Badge("running", "busy"),
        _ => Badge("processing", "busy"),
    }
}

pub(crate) fn outcome(failure: &Failure) -> Badge {
    match failure.outcome() {
        Outcome::Rejected => Badge("no effect", "plain"),
        _ => Badge("may have taken effect", "warn"),
    }
}

/// An operation or a receipt, as a link.
pub(crate) struct Name {
    pub(crate) kind: &'static str,
    pub(crate) scope: String,
    pub(crate) key: String,
    pub(crate) link: String,
    pub(crate) target: String,
}

impl Name {
    pub(crate) fn of(subject: &Subject) -> Self {
        let (kind, scope, key) = params::parts(subject);
        let (link, target) = (params::subject_link(subject), params::subject_target(subject));
        Self { kind, scope: scope.to_owned(), key: key.to_owned(), link, target }
    }
}

/// A stored message, as a row of a table. It has nothing that needs the right to see payloads.
pub(crate) struct MessageRow {
    pub(crate) row: i64,
    pub(crate) queue: String,
    pub(crate) queue_link: String,
    pub(crate) tenant: String,
    /// Its operation's key, or else its own id.
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) link: String,
    pub(crate) state: Badge,
    pub(crate) is_dead: bool,
    pub(crate) is_uncertain: bool,
    pub(crate) attempts: u32,
    pub(crate) class: String,
    pub(crate) time: Time,
}

impl MessageRow {
    pub(crate) fn of(message: &MessageInfo) -> Self {
        let name = message.subject.as_ref().map(Name::of);
        let state = match message.state {
            _ if message.awaits_result => Badge("awaits its result", "busy"),
            MessageState::Dead => Badge("dead", "bad"),
            MessageState::Blocked => Badge("blocked", "warn"),
            state => Badge(state.as_str(), "busy"),
        };
        Self {
            row: message.row,
            queue: message.queue.clone(),
            queue_link: params::queue_link(&message.queue),
            tenant: message.tenant.as_ref().map(ToString::to_string).unwrap_or_default(),
            name: name.as_ref().map_or(&message.id, |name| &name.key).clone(),
            id: message.id.clone(),
            link: name
                .map_or_else(|| params::message_link(message.row, &message.id), |name| name.link),
            state,
            is_dead: message.state == MessageState::Dead,
            is_uncertain: message.may_have_taken_effect,
            attempts: message.attempts,
            class: message.failure.as_ref().map(|it| it.class().to_owned()).unwrap_or_default(),
            time: Time::of(message.visible_at),
        }
    }
}

/// The first few of many names.
pub(crate) fn some_of(names: &[&str]) -> String {
    const NAMED: usize = 10;
    let named = names[..names.len().min(NAMED)].join(", ");
    match names.len().saturating_sub(NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

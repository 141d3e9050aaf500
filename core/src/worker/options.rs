use std::time::Duration;

use crate::model::{Error, Limit, Result, Settings, check_name, limits};
use crate::rules::history::Keep;
use crate::rules::retry::RetryPolicy;

/// Bounds concurrency and prefetch, since each handler is a task and each lease must be renewed in time.
const MAX_HELD: usize = 100_000;

/// A queue's name, and how a worker treats it. A bare name converts into one with the defaults.
///
/// ```
/// let retry = onceward::RetryPolicy::default().max_attempts(5);
/// let queue = onceward::Queue::new("payments").concurrency(4).retry(retry).on_death("alerts");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Queue {
    pub(super) name: String,
    pub(super) concurrency: usize,
    pub(super) prefetch: Option<usize>,
    pub(super) max_bytes: usize,
    pub(super) timeout: Duration,
    pub(super) retry: RetryPolicy,
    pub(super) notice_queue: Option<String>,
    pub(super) fair: bool,
    pub(super) limits: Vec<Limit>,
    pub(super) history: Option<Keep>,
}

impl Queue {
    /// The queue of this name, with the defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            concurrency: 16,
            prefetch: None,
            max_bytes: 32 << 20,
            timeout: Duration::from_secs(20),
            retry: RetryPolicy::default(),
            notice_queue: None,
            fair: false,
            limits: Vec::new(),
            history: None,
        }
    }

    /// How many handlers run at once in this worker; 16 by default. For all workers together, set a
    /// [`limit`](Self::limit).
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Leases this many messages beyond those being handled.
    ///
    /// By default the worker measures the handler and leases about a tenth of a second's work
    /// ahead, so that a slow handler does not keep messages from other workers. It does the same,
    /// whatever is set here, while the queue has a [rate](Limit::rate).
    pub fn prefetch(self, messages: usize) -> Self {
        Self { prefetch: Some(messages), ..self }
    }

    /// Bounds the payload bytes held at once, give or take one message; 32 MiB by default.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Drops a handler after this long and retries, with an unknown outcome; 20 seconds by default.
    /// It may be longer than the lease, which is renewed.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: limits::period(timeout), ..self }
    }

    /// Sets the retry policy.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// When a message dies, enqueues a [`Notice`](crate::Notice) on `queue` in the same transaction.
    ///
    /// The notice is delivered even if the message has been redriven since. To undo something, use
    /// [`Message::with_compensation`](crate::Message::with_compensation).
    pub fn on_death(self, queue: impl Into<String>) -> Self {
        Self { notice_queue: Some(queue.into()), ..self }
    }

    /// Takes turns between tenants, where by default the message that has been due longest goes first.
    ///
    /// No tenant gets all of a worker's slots, unless there is only one, and tenants whose attempts
    /// fail slowly get half of them between them. Messages that have no tenant take turns as one.
    pub fn fair(self) -> Self {
        Self { fair: true, ..self }
    }

    /// Adds a limit that all processes keep to together. What an operator
    /// [sets](crate::admin::Admin::set_limit) for the same scope takes its place until it is cleared.
    ///
    /// If two workers' limits differ, all keep to that of the one that started last.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Keeps a record of each attempt for `period`, for the [timeline](crate::admin::Admin::timeline):
    /// its time, its ending, its failure's class and the provider's status. It commits with the settlement.
    ///
    /// The worker also stores [samples](crate::admin::Admin::samples) of the queue, for charts.
    pub fn history(self, period: Duration) -> Self {
        Self { history: Some(Keep { period: limits::period(period), payloads: false }), ..self }
    }

    /// Like [`history`](Self::history), and also keeps the payload, each failure's detail and the
    /// provider's answers, until they expire or are redacted.
    pub fn history_with_payloads(self, period: Duration) -> Self {
        Self { history: Some(Keep { period: limits::period(period), payloads: true }), ..self }
    }

    pub(super) fn check_store(&self, store: &Settings) -> Result<()> {
        if self.history.is_some() {
            store.require_revision_2("history")?;
        }
        if self.fair || !self.limits.is_empty() {
            store.require_revision_2("a fair or limited queue")?;
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.limits.iter().try_for_each(Limit::check)?;
        check_name("queue", &self.name)?;
        self.notice_queue.iter().try_for_each(|queue| check_name("queue for notices", queue))?;
        let rules = [
            ((1..=MAX_HELD).contains(&self.concurrency), "a concurrency of 1 to 100,000"),
            (
                self.prefetch.is_none_or(|prefetch| prefetch <= MAX_HELD),
                "a prefetch of at most 100,000",
            ),
            (self.max_bytes > 0, "a byte budget above zero"),
            (!self.timeout.is_zero(), "a timeout above zero"),
            (self.history.is_none_or(|it| !it.period.is_zero()), "a period of history above zero"),
            (self.retry.max_attempts > 0, "at least one attempt"),
            (self.notice_queue.as_ref() != Some(&self.name), "another queue for its notices"),
        ];
        match rules.into_iter().find(|(kept, _)| !kept) {
            Some((_, need)) => {
                Err(Error::invalid("queue settings", format!("{:?} needs {need}", self.name)))
            }
            None => Ok(()),
        }
    }
}

impl From<&str> for Queue {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Queue {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

//! What to list, a page at a time.

use std::time::SystemTime;

use crate::contract::{Entries, HistoryQuery, MessageQuery, OperationQuery, State};
use crate::format::hash::scope_start;
use crate::format::history::acts_hash;
use crate::model::limits::BATCH;
use crate::model::report::MessageState;
use crate::model::{Consumer, OperationId, Space, Subject, Tenant};

const DEFAULT_PAGE: usize = 100;

/// Part of a list.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page<T, F> {
    /// The entries.
    pub items: Vec<T>,
    /// The filter for the next page, if this one was full.
    pub next: Option<F>,
}

/// Which messages to list. By default: all, 100 a page, without payloads.
#[derive(Clone, Debug)]
#[must_use]
pub struct MessageFilter(pub(super) MessageQuery);

impl Default for MessageFilter {
    fn default() -> Self {
        Self(MessageQuery { limit: DEFAULT_PAGE, ..MessageQuery::default() })
    }
}

impl MessageFilter {
    /// Only this queue's.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self(MessageQuery { queue: Some(queue.into()), ..self.0 })
    }

    /// Only this tenant's. No index serves it.
    pub fn tenant(self, tenant: &Tenant) -> Self {
        Self(MessageQuery { tenant: Some(tenant.0.clone()), ..self.0 })
    }

    /// Only those in this state.
    pub fn state(self, state: MessageState) -> Self {
        Self(MessageQuery { state: Some(state), ..self.0 })
    }

    /// Only those with this message id, which is the provider key. No index serves it.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self(MessageQuery { id: Some(id.into()), ..self.0 })
    }

    /// Only those created at this time or later; or in a list of the dead, that died then. No index serves it.
    pub fn since(self, time: SystemTime) -> Self {
        Self(MessageQuery { created_since: Some(time.into()), ..self.0 })
    }

    /// Only those created before this time; or in a list of the dead, that died then. No index serves it.
    pub fn until(self, time: SystemTime) -> Self {
        Self(MessageQuery { created_before: Some(time.into()), ..self.0 })
    }

    /// Only those after this row id.
    pub fn after(self, row: i64) -> Self {
        Self(MessageQuery { after: row, ..self.0 })
    }

    /// The size of a page, brought within 1 to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self(MessageQuery { limit: limit.clamp(1, BATCH), ..self.0 })
    }

    /// Reads payloads and headers too.
    pub fn with_payloads(self) -> Self {
        Self(MessageQuery { payloads: true, ..self.0 })
    }
}

/// A [`Status`](crate::Status) to list by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatusKind {
    /// Under a live lease.
    Running,
    /// Waiting for a deciding message.
    Processing,
    /// Finished.
    Completed,
    /// Waiting for an operator.
    Failed,
}

/// Which operations or receipts to list, 100 a page by default. Their order is stable but means nothing.
#[derive(Clone, Debug)]
#[must_use]
pub struct OperationFilter(pub(super) OperationQuery);

impl OperationFilter {
    /// Every tenant's operations.
    pub fn operations() -> Self {
        Self::new(Space::Tenant, None)
    }

    /// One tenant's operations.
    pub fn tenant(tenant: &Tenant) -> Self {
        Self::new(Space::Tenant, Some(tenant.as_str()))
    }

    /// Every consumer's receipts.
    pub fn receipts() -> Self {
        Self::new(Space::Consumer, None)
    }

    /// One consumer's receipts.
    pub fn consumer(consumer: &Consumer) -> Self {
        Self::new(Space::Consumer, Some(consumer.as_str()))
    }

    /// Only those with this status.
    pub fn status(self, status: StatusKind) -> Self {
        let state = match status {
            StatusKind::Running => State::Running,
            StatusKind::Processing => State::Processing,
            StatusKind::Completed => State::Completed,
            StatusKind::Failed => State::Failed,
        };
        Self(OperationQuery { state: Some(state), ..self.0 })
    }

    /// Only those created at this time or later. No index serves it.
    pub fn since(self, time: SystemTime) -> Self {
        Self(OperationQuery { created_since: Some(time.into()), ..self.0 })
    }

    /// Only those created before this time. No index serves it.
    pub fn until(self, time: SystemTime) -> Self {
        Self(OperationQuery { created_before: Some(time.into()), ..self.0 })
    }

    /// Only those after this one, which need not exist any more.
    pub fn after(self, subject: &Subject) -> Self {
        Self(OperationQuery { after: subject.name().id().max(self.0.after), ..self.0 })
    }

    /// The size of a page, brought within 1 to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self(OperationQuery { limit: limit.clamp(1, BATCH), ..self.0 })
    }

    fn new(space: Space, scope: Option<&str>) -> Self {
        let after = scope.map_or([0; 32], |scope| scope_start(space, scope));
        let mut until = after;
        until[if scope.is_some() { 8 } else { 0 }..].fill(0xff);
        let (after, until, scope) =
            (OperationId(after), OperationId(until), scope.map(str::to_owned));
        let limit = DEFAULT_PAGE;
        Self(OperationQuery { space, scope, after, until, limit, ..OperationQuery::default() })
    }
}

/// Which of the operators' acts to list. By default: all, 100 a page.
#[derive(Clone, Debug)]
#[must_use]
pub struct ActFilter(pub(super) HistoryQuery);

impl Default for ActFilter {
    fn default() -> Self {
        Self(HistoryQuery::newest(Entries::OfOwner(acts_hash()), DEFAULT_PAGE))
    }
}

impl ActFilter {
    /// Only those at this time or later.
    pub fn since(self, time: SystemTime) -> Self {
        Self(HistoryQuery { since: time.into(), ..self.0 })
    }

    /// Only those before this time.
    pub fn until(self, time: SystemTime) -> Self {
        Self(HistoryQuery { before: (time.into(), i64::MIN), ..self.0 })
    }

    /// The size of a page, brought within 1 to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self(HistoryQuery { limit: limit.clamp(1, BATCH), ..self.0 })
    }
}

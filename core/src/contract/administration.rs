use std::time::Duration;

use async_trait::async_trait;

use super::history::{Entries, EntryRow, HistoryQuery};
use super::inspection::{Count, Find, RowRange};
use super::operations::{OperationRow, State};
use super::outbox::MessageRow;
use super::schema::SchemaVersion;
use crate::model::report::{BlockedKey, Finding, MessageState, Overview};
use crate::model::{Cause, Error, OperationId, OperationName, Result, Space, Timestamp};

/// Which operations or receipts to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OperationQuery {
    /// Operations or receipts.
    pub space: Space,
    /// Only this tenant's or consumer's. They all lie in the range below.
    pub scope: Option<String>,
    /// Only those in this state, where a lapsed `Running` counts as `Failed`.
    pub state: Option<State>,
    /// Only those created at this time or later. No index need serve it. From revision 2.
    pub created_since: Option<Timestamp>,
    /// Only those created before this time. No index need serve it. From revision 2.
    pub created_before: Option<Timestamp>,
    /// Only ids above this one.
    pub after: OperationId,
    /// Only ids up to and including this one.
    pub until: OperationId,
    /// The most rows to return.
    pub limit: usize,
}

/// Which messages to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MessageQuery {
    /// Only this queue's.
    pub queue: Option<String>,
    /// Only those in this state. From revision 2, an index must serve it for the dead.
    pub state: Option<MessageState>,
    /// Only those with this message id. No index need serve it.
    pub id: Option<String>,
    /// Only those of this [tenant](super::Envelope::tenant). No index need serve it. From revision 2.
    pub tenant: Option<String>,
    /// Only those whose operation or receipt has this key. No index need serve it. From revision 2.
    pub operation_key: Option<String>,
    /// Only those created at this time or later. No index need serve it. From revision 2.
    pub created_since: Option<Timestamp>,
    /// Only those created before this time. No index need serve it. From revision 2.
    pub created_before: Option<Timestamp>,
    /// Only rows above this one.
    pub after: i64,
    /// Only rows up to and including this one, and no later one is read. From revision 2.
    pub until: Option<i64>,
    /// The most rows to return.
    pub limit: usize,
    /// Whether to read payloads and headers.
    pub payloads: bool,
}

/// Migrates, inspects and purges. It is dyn-compatible.
#[async_trait]
pub trait Administration: Send + Sync + 'static {
    /// Applies the migrations that [`SchemaVersion::pending`] names, and records each.
    ///
    /// Many processes may call it at once, and any may die midway. So a step is atomic with its record,
    /// or else each of its statements is safe to repeat and the record comes last. On an up-to-date
    /// schema it needs no right to create anything. It then mends, or refuses, what else
    /// [`check_schema`](Self::check_schema) would refuse.
    async fn migrate(&self) -> Result<()>;

    /// Plain SQL that takes an empty database to where `migrate` would, version table included.
    fn migration_script(&self) -> String;

    /// Plain SQL that applies and records the migrations that [`Migration::after`](super::Migration::after)
    /// names. From version 0 it is [`migration_script`](Self::migration_script).
    ///
    /// The default refuses every other version with [`Error::Setup`].
    fn migration_script_from(&self, installed: u32) -> Result<String> {
        if installed == 0 {
            return Ok(self.migration_script());
        }
        Err(Error::Setup(Cause::new(format!(
            "this backend prints its migrations only from version 0; to upgrade from version \
             {installed}, let it run them"
        ))))
    }

    /// Reads the version table, creating nothing. If there are no tables, the installed version is 0.
    async fn schema_version(&self) -> Result<SchemaVersion>;

    /// Fails with [`Error::Setup`] if a worker must not start. It changes no data.
    ///
    /// The default checks the version. Override it if a copy of the database can be unfit in another
    /// way, such as a counter of rows that was left behind.
    async fn check_schema(&self) -> Result<()> {
        self.schema_version().await?.check()
    }

    /// Lists committed rows in id order, without the answer's content and the receipt's payload.
    async fn list_operations(&self, query: &OperationQuery) -> Result<Vec<OperationRow>>;

    /// Lists committed messages in row order.
    async fn list_messages(&self, query: &MessageQuery) -> Result<Vec<MessageRow>>;

    /// Lists ordering keys whose first message is dead or waiting to retry (it has a failure and no
    /// live lease) while others wait behind it, in the order of that message's row.
    async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>>;

    /// Counts the messages of each queue that has any, and what is unfinished.
    async fn overview(&self) -> Result<Overview>;

    /// Counts the messages of one queue, or of each, by state. Counts of the same queue and state add
    /// up. From revision 2.
    ///
    /// It splits each queue into at most five ranges of an index, and reads at most `cap` messages of
    /// each, those that have been due longest first. Due, blocked and dead messages lie in different
    /// ranges, so that many of one kind cannot hide a few of another.
    async fn count_messages(&self, queue: Option<&str>, cap: usize) -> Result<Vec<Count>> {
        let _ = (queue, cap);
        Err(Error::unsupported("a bounded count"))
    }

    /// Counts what is unfinished as [`overview`](Self::overview) does, but among any `cap` such rows, and
    /// leaves the queues out. From revision 2.
    async fn count_unfinished(&self, cap: usize) -> Result<Overview> {
        let _ = cap;
        Err(Error::unsupported("a bounded count"))
    }

    /// Says where the first `limit` messages above the row `after` end. From revision 2.
    async fn row_range(&self, after: i64, limit: usize) -> Result<RowRange> {
        let _ = (after, limit);
        Err(Error::unsupported("a bounded search"))
    }

    /// Reads committed messages in any order, without their payloads, and locks none. From revision 2.
    async fn find_messages(&self, find: Find<'_>) -> Result<Vec<MessageRow>> {
        let _ = find;
        Err(Error::unsupported("finding a message"))
    }

    /// For each of `starts`, names the operation or receipt with the lowest id that is not below it, if
    /// there is one. The names come in any order, and may repeat. From revision 2.
    async fn seek_operations(&self, starts: &[OperationId]) -> Result<Vec<OperationName>> {
        let _ = starts;
        Err(Error::unsupported("finding a key without its tenant"))
    }

    /// Lists committed entries of history, newest first: by `at` and then by `number`. From revision 2.
    async fn list_history(&self, query: &HistoryQuery) -> Result<Vec<EntryRow>> {
        let _ = query;
        Ok(Vec::new())
    }

    /// Deletes up to `limit` of these entries, commits, and returns how many. Many processes may call it
    /// at once, and it may pass over locked rows. From revision 2.
    async fn delete_history(&self, entries: Entries, limit: usize) -> Result<u64> {
        let _ = (entries, limit);
        Ok(0)
    }

    /// Deletes up to `limit` `Completed` rows whose `expires_at` is now or earlier, passing over
    /// locked rows, and returns how many. Many processes may call it at once.
    ///
    /// It also drops whatever it keeps for ordering keys that have no messages. That is not counted,
    /// so it goes on, `limit` at a time, until few are left or it has done a fair share. Its cost
    /// must not grow with the number of keys that do have messages. From revision 2 it also drops
    /// expired controls, and [old usage](super::Usage::KEPT_FOR).
    async fn purge(&self, limit: usize) -> Result<u64>;

    /// Moves every stored time back by `period`, as if that much time had passed, and commits. It
    /// waits for locked rows. A receipt's `occurred_at` is the sender's, and stays. From revision 2.
    ///
    /// Only applications' tests call it, through [`testing::advance_time`](crate::testing::advance_time).
    async fn advance_time(&self, period: Duration) -> Result<()> {
        let _ = period;
        Err(Error::unsupported("advancing time"))
    }

    /// Checks the server for each setting or missing right that would break a promise, fail legal
    /// work or slow the outbox, and says what it could not see. The tables may not exist.
    async fn diagnose(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

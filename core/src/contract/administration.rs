use std::time::Duration;

use async_trait::async_trait;

use super::operations::{OperationRow, State};
use super::outbox::MessageRow;
use super::schema::SchemaVersion;
use crate::model::report::{BlockedKey, Finding, MessageState, Overview};
use crate::model::{Cause, Error, OperationId, Result, Space};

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
    /// Only those in this state.
    pub state: Option<MessageState>,
    /// Only those with this message id. No index need serve it.
    pub id: Option<String>,
    /// Only those of this [tenant](super::Envelope::tenant). No index need serve it. From revision 2.
    pub tenant: Option<String>,
    /// Only rows above this one.
    pub after: i64,
    /// The most rows to return.
    pub limit: usize,
    /// Whether to read payloads and headers.
    pub payloads: bool,
}

/// Migrates, inspects and purges. It is dyn-compatible.
#[async_trait]
pub trait Administration: Send + Sync + 'static {
    /// Applies the migrations that [`SchemaVersion::pending`] names, each atomically with its record.
    ///
    /// Many processes may call it at once, and any may die midway. On an up-to-date schema it needs
    /// no right to create anything. It then mends, or refuses, what else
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

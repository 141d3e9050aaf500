use std::sync::Arc;

use tokio::time::Instant;

use super::any_store::AnyStore;
use super::filter::{MessageFilter, OperationFilter, Page};
use super::gauges::Gauges;
use crate::contract::{Administration, Backend, Entries, MessageQuery, MessageRow, SchemaVersion};
use crate::format::answer::unpack_failure;
use crate::format::headers;
use crate::format::provider_key::{KeyParent, Role};
use crate::model::limits::BATCH;
use crate::model::report::{BlockedKey, MessageInfo, MessageState};
use crate::model::{OperationId, OperationInfo, Result, Settings, Subject, Tenant, debug_fields};
use crate::rules::attempt::AWAITING;
use crate::rules::history::Act;
use crate::rules::operation::describe;
use crate::runtime::calls::retry_conflicts;
use crate::runtime::telemetry;
use crate::store::{Cache, Store};

/// An operator's view of a store, from [`Store::admin`]. Its type is the same for every backend.
///
/// Dropping a call that only reads leaves nothing. Each call that changes a message, an operation, a
/// pause or a limit is [recorded](Self::acts), unless the backend is of the first revision.
///
/// ```
/// # async fn run(admin: onceward::admin::Admin) -> onceward::Result<()> {
/// use onceward::admin::{MessageFilter, MessageState};
///
/// let dead = admin.messages(&MessageFilter::default().state(MessageState::Dead)).await?;
/// admin.redrive(&Vec::from_iter(dead.items.iter().map(|message| message.row))).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Admin {
    pub(super) store: Arc<dyn AnyStore>,
    pub(super) settings: Settings,
    pub(super) pool: Option<usize>,
    pub(super) cache: Option<Arc<Cache>>,
    pub(super) gauges: Gauges,
    operator: Option<String>,
    pub(super) reason: Option<String>,
}

impl<B: Backend> Store<B> {
    /// Inspection and repair, without the backend's type.
    pub fn admin(&self) -> Admin {
        let settings = self.0.settings.clone();
        let (gauges, operator, reason) = Default::default();
        let (pool, cache) = (self.backend().placement().map(|it| it.pool), self.0.cache.clone());
        Admin { store: Arc::new(self.clone()), settings, pool, cache, gauges, operator, reason }
    }
}

impl Admin {
    pub(super) fn backend(&self) -> &dyn Administration {
        self.store.administration()
    }

    /// Names the operator whose acts these are, in at most 255 bytes.
    ///
    /// ```
    /// # async fn run(admin: onceward::admin::Admin) -> onceward::Result<()> {
    /// admin.clone().acting_as("on-call").because("the bank is back").redrive(&[42]).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn acting_as(self, operator: impl Into<String>) -> Self {
        Self { operator: Some(operator.into()), ..self }
    }

    /// Gives the reason to record with each act, in at most 500 bytes. Erasing a tenant does not remove
    /// it, so keep personal data out.
    #[must_use]
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// The act to record. `details` that are `None` are left out.
    pub(super) fn act(&self, action: &str, details: &[Option<String>]) -> Result<Act> {
        let detail = Vec::from_iter(details.iter().flatten().map(String::as_str)).join(", ");
        Act::new(action, detail, self.operator.as_deref(), self.reason.as_deref())
    }

    /// The same as [`Store::migrate`]. If dropped, each migration is applied whole or not at all.
    pub async fn migrate(&self) -> Result<()> {
        self.backend().migrate().await
    }

    /// The migrations as plain SQL, for your own migration tool. It does not touch the database.
    pub fn migration_script(&self) -> String {
        self.backend().migration_script()
    }

    /// The SQL that takes a database at version `installed` to the newest, for your own migration
    /// tool. It does not touch the database.
    ///
    /// From the newest version the SQL changes nothing, and may be empty. A version above that is
    /// [`Invalid`](crate::Error::Invalid).
    pub fn migration_script_from(&self, installed: u32) -> Result<String> {
        self.backend().migration_script_from(installed)
    }

    /// How the schema stands to this code. It only reads.
    pub async fn schema_version(&self) -> Result<SchemaVersion> {
        self.backend().schema_version().await
    }

    /// Lists messages in the order of their rows. It only reads.
    pub async fn messages(
        &self,
        filter: &MessageFilter,
    ) -> Result<Page<MessageInfo, MessageFilter>> {
        let query = &filter.0;
        let by_time = query.created_since.or(query.created_before).is_some();
        let rows = match query.state {
            Some(MessageState::Dead) if by_time => self.list_by_death(query).await?,
            _ => self.list_messages(query).await?,
        };
        let next = rows.get(query.limit - 1).map(|last| filter.clone().after(last.row));
        let items = rows.into_iter().map(|row| describe_message(row, query.payloads));
        Ok(Page { items: items.collect::<Result<_>>()?, next })
    }

    /// One message, with its payload. It only reads.
    pub async fn message(&self, row: i64) -> Result<Option<MessageInfo>> {
        let filter = MessageFilter::default().after(row.saturating_sub(1)).limit(1).with_payloads();
        Ok(self.messages(&filter).await?.items.pop().filter(|message| message.row == row))
    }

    /// Lists up to `limit` (at most 1,000) ordering keys that a dead or retrying message holds back.
    /// It only reads, but it reads every message that has an ordering key.
    pub async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>> {
        retry_conflicts(|| self.backend().blocked_keys(limit.clamp(1, BATCH))).await
    }

    /// Lists operations or receipts without their content, as if redacted. It only reads.
    pub async fn operations(
        &self,
        filter: &OperationFilter,
    ) -> Result<Page<OperationInfo, OperationFilter>> {
        if filter.0.created_since.or(filter.0.created_before).is_some() {
            self.settings.require_revision_2("choosing operations by time")?;
        }
        let rows = retry_conflicts(|| self.backend().list_operations(&filter.0)).await?;
        let items = rows.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        let next = items.get(filter.0.limit - 1).map(|last| filter.clone().after(&last.subject));
        Ok(Page { items, next })
    }

    /// One operation or receipt, with its content. It only reads.
    pub async fn operation(&self, subject: &Subject) -> Result<Option<OperationInfo>> {
        self.store.find(&subject.name().id()).await?.map(describe).transpose()
    }

    /// The provider key that a standalone holder of this operation or receipt gets, for asking the
    /// provider what became of it. `None` if there is no such operation. It only reads.
    ///
    /// The key is derived and not stored, so `store_name` must be the holder's
    /// [`StoreBuilder::name`](crate::StoreBuilder::name). A message has a key of its own.
    pub async fn standalone_key(
        &self,
        subject: &Subject,
        store_name: &str,
    ) -> Result<Option<String>> {
        Ok(self.store.find(&subject.name().id()).await?.map(|row| {
            KeyParent::of_operation(store_name, &row.name, &row.fingerprint)
                .provider_key(Role::Standalone)
        }))
    }

    /// Deletes one batch of expired operations and receipts, and returns how many. Call it until it
    /// returns 0; that last call deletes all expired history. If dropped, some may have been deleted.
    pub async fn purge(&self) -> Result<u64> {
        let purged = self.backend().purge(BATCH).await?;
        telemetry::purged(purged);
        if purged == 0 {
            self.delete_history(Entries::Expired).await?;
        }
        Ok(purged)
    }

    /// Takes redacted operations out of the replay cache. If that fails, it says until when to wait.
    pub(super) async fn forget(&self, ids: &[OperationId]) -> Option<Instant> {
        self.cache.as_ref()?.forget(ids).await
    }

    /// Deletes all of these entries, a batch at a time, and returns how many.
    pub(super) async fn delete_history(&self, entries: Entries) -> Result<u64> {
        let mut deleted = 0;
        loop {
            let batch = retry_conflicts(|| self.backend().delete_history(entries, BATCH)).await?;
            deleted += batch;
            if batch < BATCH as u64 {
                return Ok(deleted);
            }
        }
    }

    /// Takes the query's times for those of death, which is what an operator asks of the dead.
    async fn list_by_death(&self, query: &MessageQuery) -> Result<Vec<MessageRow>> {
        let (since, before) = (query.created_since.unwrap_or_default(), query.created_before);
        let is_within = |it: &MessageRow| {
            since <= it.visible_at && before.is_none_or(|end| it.visible_at < end)
        };
        let (mut scan, mut rows) =
            (MessageQuery { created_since: None, ..query.clone() }, Vec::new());
        scan.limit = if query.payloads { query.limit } else { BATCH };
        loop {
            let page = self.list_messages(&scan).await?;
            let last = page.get(scan.limit - 1).map(|last| last.row);
            rows.extend(page.into_iter().filter(is_within).take(query.limit - rows.len()));
            match last.filter(|_| rows.len() < query.limit) {
                Some(last) => scan.after = last,
                None => return Ok(rows),
            }
        }
    }

    pub(super) async fn list_messages(&self, query: &MessageQuery) -> Result<Vec<MessageRow>> {
        if query.tenant.is_some() || query.created_since.or(query.created_before).is_some() {
            self.settings.require_revision_2("choosing messages by tenant or by time")?;
        }
        // No stored name holds NUL, and Postgres would refuse a query that does.
        if [&query.queue, &query.id, &query.operation_key]
            .into_iter()
            .flatten()
            .any(|it| it.contains('\0'))
        {
            return Ok(Vec::new());
        }
        retry_conflicts(|| self.backend().list_messages(query)).await
    }
}

pub(super) fn describe_message(row: MessageRow, with_payload: bool) -> Result<MessageInfo> {
    let envelope = row.envelope;
    let decides = envelope.decided().is_some();
    let tenant = envelope.tenant().map(|tenant| Tenant(tenant.to_owned()));
    // A message with unreadable headers dies of them, and must still be shown.
    let mut headers = headers::decode(envelope.headers).unwrap_or_default();
    headers::take_notice(&mut headers)?;
    headers::take_resolution(&mut headers)?;
    Ok(MessageInfo {
        row: row.row,
        queue: envelope.queue,
        id: envelope.id,
        state: row.state,
        message_type: envelope.message_type,
        content_type: envelope.content_type,
        ordering_key: envelope.ordering_key,
        tenant,
        subject: envelope.operation.map(Subject::from_name),
        decides,
        payload: with_payload.then_some(envelope.payload),
        headers: headers.0,
        payload_size: row.payload_size,
        attempts: row.tally.attempts,
        may_have_taken_effect: row.tally.uncertain,
        awaits_result: row.tally.strikes == AWAITING && row.state != MessageState::Dead,
        failure: row.failure.map(unpack_failure).transpose()?,
        created_at: row.created_at.into(),
        first_attempt_at: row.tally.first_attempt_at.map(Into::into),
        visible_at: row.visible_at.into(),
        deadline: envelope.deadline.map(Into::into),
    })
}

debug_fields!([] Admin, |_|);

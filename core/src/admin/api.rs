use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::any_store::AnyStore;
use super::filter::{MessageFilter, OperationFilter, Page};
use super::gauges::Gauges;
use crate::contract::{Administration, Backend, MessageQuery, MessageRow, SchemaVersion};
use crate::format::answer::unpack_failure;
use crate::format::headers;
use crate::format::provider_key::{KeyParent, Role};
use crate::model::limits::BATCH;
use crate::model::report::{
    BlockedKey, Disposal, MessageInfo, MessageState, Overview, QueueOverview, Redacted,
};
use crate::model::{
    Failure, Intervention, OperationInfo, Response, Result, Settings, Subject, Tenant, debug_fields,
};
use crate::rules::attempt::AWAITING;
use crate::rules::dead_messages::{DeadMessageAction, Redrive};
use crate::rules::operation::{Event, Phase, describe, transition};
use crate::runtime::calls::retry_conflicts;
use crate::runtime::telemetry;
use crate::store::Store;
use crate::store::intervene::{AdminAction, Resolution, Witness};

/// An operator's view of a store, from [`Store::admin`]. Its type is the same for every backend.
///
/// Dropping a call that only reads leaves nothing.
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
    settings: Settings,
    gauges: Gauges,
}

/// How to [resolve](Admin::resolve_with).
///
/// ```
/// let how = onceward::admin::Resolve::default().notify("resolved-payouts");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Resolve {
    force: bool,
    queue: Option<String>,
}

impl Resolve {
    /// Resolves although a compensation may have run. One that is still stored is withdrawn.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Enqueues a [resolution notice](crate::Message::with_resolution_notice) on `queue`. If the
    /// operation has no message, the notice's payload is empty. If its message asks for a notice on
    /// another queue, or is delivered or compensated on this one, the resolve is
    /// [`Invalid`](crate::Error::Invalid).
    pub fn notify(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }
}

impl<B: Backend> Store<B> {
    /// Inspection and repair, without the backend's type.
    pub fn admin(&self) -> Admin {
        let settings = self.0.settings.clone();
        Admin { store: Arc::new(self.clone()), settings, gauges: Gauges::default() }
    }
}

impl Admin {
    pub(super) fn backend(&self) -> &dyn Administration {
        self.store.administration()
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

    /// Counts messages by queue, in the order of their names and with their pauses and limits, and
    /// unfinished operations. It only reads, but it reads every message.
    pub async fn overview(&self) -> Result<Overview> {
        let mut overview = retry_conflicts(|| self.backend().overview()).await?;
        let mut controls = self.controls().await?;
        for queue in &mut overview.queues {
            queue.controls = controls.remove(&queue.name).unwrap_or_default();
        }
        let empty = |(name, controls)| QueueOverview { name, controls, ..QueueOverview::default() };
        overview.queues.extend(controls.into_iter().map(empty));
        overview.queues.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(overview)
    }

    /// Lists messages in the order of their rows. It only reads.
    pub async fn messages(
        &self,
        filter: &MessageFilter,
    ) -> Result<Page<MessageInfo, MessageFilter>> {
        let query = &filter.0;
        let rows = self.list_messages(query).await?;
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
    /// It only reads.
    pub async fn blocked_keys(&self, limit: usize) -> Result<Vec<BlockedKey>> {
        retry_conflicts(|| self.backend().blocked_keys(limit.clamp(1, BATCH))).await
    }

    /// Gives dead messages a fresh set of attempts, under the same provider keys and with no
    /// deadline. An operation that one of them failed is processing again.
    ///
    /// A compensation that waits is withdrawn. It skips a message whose
    /// [key may have expired](Disposal::KeyMayHaveExpired), whose
    /// [compensation may have run](Disposal::Compensated), or that was
    /// [cancelled](Disposal::Cancelled). The answers are in the order of `rows`. If dropped, each
    /// message is redriven wholly or not at all.
    pub async fn redrive(&self, rows: &[i64]) -> Result<Vec<Disposal>> {
        self.redrive_with(rows, Redrive::default()).await
    }

    /// Like [`redrive`](Self::redrive), but skips none, at the risk of a second effect. If dropped,
    /// each message is redriven wholly or not at all.
    pub async fn force_redrive(&self, rows: &[i64]) -> Result<Vec<Disposal>> {
        self.redrive_with(rows, Redrive::default().force()).await
    }

    /// Like [`redrive`](Self::redrive), with force or under new provider keys. If dropped, each
    /// message is redriven wholly or not at all.
    pub async fn redrive_with(&self, rows: &[i64], how: Redrive) -> Result<Vec<Disposal>> {
        if how.new_key {
            self.settings.require_revision_2("a redrive under a new key")?;
        }
        self.dispose(rows, DeadMessageAction::Redrive(how)).await
    }

    /// Deletes dead messages, which frees their ordering keys. Their operations stay failed.
    ///
    /// The answers are in the order of `rows`. If dropped, some may have been deleted.
    pub async fn discard(&self, rows: &[i64]) -> Result<Vec<Disposal>> {
        self.dispose(rows, DeadMessageAction::Discard).await
    }

    /// Lists operations or receipts without their content, as if redacted. It only reads.
    pub async fn operations(
        &self,
        filter: &OperationFilter,
    ) -> Result<Page<OperationInfo, OperationFilter>> {
        let rows = retry_conflicts(|| self.backend().list_operations(&filter.0)).await?;
        let items = rows.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        let next = items.get(filter.0.limit - 1).map(|last| filter.clone().after(&last.subject));
        Ok(Page { items, next })
    }

    /// One operation or receipt, with its content. It only reads.
    pub async fn operation(&self, subject: &Subject) -> Result<Option<OperationInfo>> {
        self.store.find(&subject.name().id()).await?.map(describe).transpose()
    }

    /// Completes a processing or failed operation with `response`, and removes its deciding message.
    ///
    /// It withdraws a compensation that waits, and enqueues the
    /// [notice](crate::Message::with_resolution_notice) that the message asks for. If dropped, all of
    /// that happens or none.
    pub async fn resolve(&self, subject: &Subject, response: Response) -> Result<Intervention> {
        self.resolve_with(subject, response, Resolve::default()).await
    }

    /// Like [`resolve`](Self::resolve), with force or with a notice of your choice. If dropped, all of
    /// it happens or none.
    pub async fn resolve_with(
        &self,
        subject: &Subject,
        response: Response,
        how: Resolve,
    ) -> Result<Intervention> {
        let mut resolution = Resolution::new(&response, &self.settings)?;
        (resolution.force, resolution.notice) = (how.force, Some((response, how.queue)));
        self.store.intervene(&subject.name().id(), AdminAction::Resolve(resolution)).await
    }

    /// Fails a processing operation or receipt, or clears up the unknown outcome of a failed one, as
    /// [`CallerTransaction::fail`](crate::CallerTransaction::fail) does, but not while a worker
    /// [has its message](Intervention::Leased). If dropped, all of it happens or none.
    pub async fn fail(&self, subject: &Subject, failure: Failure) -> Result<Intervention> {
        let action = AdminAction::fail(failure, Witness::Operator, &self.settings)?;
        self.store.intervene(&subject.name().id(), action).await
    }

    /// Deletes a failed operation or receipt and its deciding message, so that a retry runs afresh.
    /// If dropped, both go or neither.
    pub async fn release(&self, subject: &Subject) -> Result<Intervention> {
        self.store.intervene(&subject.name().id(), AdminAction::Release).await
    }

    /// Drops the content of a completed or failed operation or receipt, but keeps its key, so that a
    /// retry still does not run. A dead deciding message goes too. If dropped, all of it goes or none.
    pub async fn redact(&self, subject: &Subject) -> Result<Intervention> {
        self.store.intervene(&subject.name().id(), AdminAction::Redact).await
    }

    /// Redacts all of a tenant's finished operations. If dropped, some are redacted; call it again.
    pub async fn redact_tenant(&self, tenant: &Tenant) -> Result<Redacted> {
        let mut query = OperationFilter::tenant(tenant).limit(BATCH).0;
        let mut counts = Redacted::default();
        loop {
            let rows = retry_conflicts(|| self.backend().list_operations(&query)).await?;
            let Some(last) = rows.last() else { return Ok(counts) };
            query.after = last.name.id();
            let mut completed = Vec::new();
            for (id, phase) in rows.iter().map(|row| (row.name.id(), Phase::of(row))) {
                if phase == Phase::Completed {
                    completed.push(id);
                } else if transition(phase, Event::Redact).is_some()
                    && !matches!(
                        self.store.intervene(&id, AdminAction::Redact).await?,
                        Intervention::Refused(_)
                    )
                {
                    counts.redacted += 1;
                } else {
                    counts.unfinished += 1;
                }
            }
            if !completed.is_empty() {
                self.store.redact_completed(&completed).await?;
                counts.redacted += completed.len() as u64;
            }
        }
    }

    /// Takes a running standalone operation or receipt from its holder, which may have hung. It is
    /// then failed, as `revoked` and with an unknown outcome, and can be resolved or released.
    ///
    /// The holder can store nothing more, and is told at its next renewal; but a call that it has
    /// already sent may still take effect. If dropped, the operation is revoked or untouched.
    pub async fn revoke(&self, subject: &Subject) -> Result<Intervention> {
        self.store.intervene(&subject.name().id(), AdminAction::Revoke).await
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
    /// returns 0. If dropped, the batch is deleted or not.
    pub async fn purge(&self) -> Result<u64> {
        self.backend().purge(BATCH).await.inspect(|rows| telemetry::purged(*rows))
    }

    /// Sets the gauges of queue depth, age and pauses, and of unfinished operations, from an
    /// [`overview`](Self::overview). Call it when you are scraped, on one `Admin` that you keep. It
    /// only reads.
    pub async fn record_gauges(&self) -> Result<()> {
        self.overview().await.map(|overview| self.gauges.record(&overview))
    }

    /// Makes [`record_gauges`](Self::record_gauges) leave out `onceward_operations` and
    /// `onceward_receipts`. The `onceward_unfinished_` gauges say the same, and strict parsers take
    /// `onceward_receipts` for a second definition of the counter `onceward_receipts_total`.
    #[must_use]
    pub fn without_old_gauge_names(mut self) -> Self {
        self.gauges.omit_old_names = true;
        self
    }

    pub(super) async fn list_messages(&self, query: &MessageQuery) -> Result<Vec<MessageRow>> {
        if query.tenant.is_some() {
            self.settings.require_revision_2("choosing messages by tenant")?;
        }
        // No stored name holds NUL, and Postgres would refuse a query that does.
        if query.queue.iter().chain(&query.id).any(|text| text.contains('\0')) {
            return Ok(Vec::new());
        }
        retry_conflicts(|| self.backend().list_messages(query)).await
    }

    async fn dispose(&self, rows: &[i64], action: DeadMessageAction) -> Result<Vec<Disposal>> {
        let distinct: Vec<_> = rows.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
        let mut results = HashMap::new();
        for batch in distinct.chunks(BATCH) {
            results.extend(self.store.dispose(batch, action).await?);
        }
        Ok(rows.iter().map(|row| results.get(row).copied().unwrap_or(Disposal::NotFound)).collect())
    }
}

fn describe_message(row: MessageRow, with_payload: bool) -> Result<MessageInfo> {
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

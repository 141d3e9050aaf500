//! Erases what is stored for one tenant.

use tokio::time::{Instant, sleep_until};

use super::api::Admin;
use super::filter::{MessageFilter, OperationFilter};
use crate::contract::{Entries, HistoryQuery, MessageQuery};
use crate::format::history::tenant_hash;
use crate::model::limits::BATCH;
use crate::model::report::{Disposal, MessageState, Redacted};
use crate::model::{Intervention, Result, Tenant};
use crate::rules::dead_messages::DeadMessageAction;
use crate::rules::operation::{Event, Phase, transition};
use crate::runtime::calls::retry_conflicts;
use crate::store::intervene::AdminAction;

impl Admin {
    /// Erases a tenant: redacts its finished operations, and deletes its dead messages and its history.
    /// It reads every message. If dropped, some of it is done; call it again.
    ///
    /// It leaves, and counts, unfinished operations and messages that are still to be delivered. It also
    /// leaves the keys, so that a retry still does not run, and the [list of acts](Self::acts).
    pub async fn redact_tenant(&self, tenant: &Tenant) -> Result<Redacted> {
        self.store.record(&self.act("erase", &[])?.on_tenant(tenant)).await?;
        let mut counts = Redacted::default();
        let cached_until = self.redact_operations(tenant, &mut counts).await?;
        self.discard_dead(tenant, &mut counts).await?;
        counts.history = self.delete_history(Entries::OfOwner(tenant_hash(&tenant.0))).await?;
        if let Some(expiry) = cached_until {
            sleep_until(expiry).await;
        }
        Ok(counts)
    }

    /// Whether any operation, message or history of a tenant is stored. It only reads, but it may read
    /// every message.
    pub async fn has_anything_of(&self, tenant: &Tenant) -> Result<bool> {
        let history = HistoryQuery::newest(Entries::OfOwner(tenant_hash(&tenant.0)), 1);
        Ok(!self.operations(&OperationFilter::tenant(tenant).limit(1)).await?.items.is_empty()
            || !self.history(&history).await?.is_empty()
            || !self
                .messages(&MessageFilter::default().tenant(tenant).limit(1))
                .await?
                .items
                .is_empty())
    }

    /// Returns the time until which the replay cache may hold some, if it was out of reach.
    async fn redact_operations(
        &self,
        tenant: &Tenant,
        counts: &mut Redacted,
    ) -> Result<Option<Instant>> {
        let (mut query, mut cached_until) = (OperationFilter::tenant(tenant).limit(BATCH).0, None);
        loop {
            let rows = retry_conflicts(|| self.backend().list_operations(&query)).await?;
            let Some(last) = rows.last() else { return Ok(cached_until) };
            query.after = last.name.id();
            let mut completed = Vec::new();
            for (name, phase) in rows.iter().map(|row| (&row.name, Phase::of(row))) {
                if phase == Phase::Completed {
                    completed.push(name.id());
                } else if transition(phase, Event::Redact).is_some()
                    && !matches!(
                        self.store.intervene(name, AdminAction::Redact, None).await?,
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
            // One that was listed as failed may have been resolved before it was redacted.
            let ids = Vec::from_iter(rows.iter().map(|row| row.name.id()));
            cached_until = self.forget(&ids).await.or(cached_until);
        }
    }

    async fn discard_dead(&self, tenant: &Tenant, counts: &mut Redacted) -> Result<()> {
        // A backend of the first revision cannot choose by tenant, so the choice is also made here.
        let chosen = (self.settings.revision >= 2).then(|| tenant.0.clone());
        let mut query = MessageQuery { tenant: chosen, limit: BATCH, ..MessageQuery::default() };
        loop {
            let page = self.list_messages(&query).await?;
            let own = page.iter().filter(|it| it.envelope.tenant() == Some(&tenant.0));
            let (dead, live): (Vec<_>, Vec<_>) = own.partition(|it| it.state == MessageState::Dead);
            counts.undelivered += live.len() as u64;
            if !dead.is_empty() {
                let rows: Vec<_> = dead.iter().map(|message| message.row).collect();
                for (_, result) in
                    self.store.dispose(&rows, DeadMessageAction::Discard, None).await?
                {
                    counts.messages += u64::from(result == Disposal::Applied);
                    counts.undelivered += u64::from(result == Disposal::NotDead);
                }
            }
            match page.get(BATCH - 1) {
                Some(last) => query.after = last.row,
                None => return Ok(()),
            }
        }
    }
}

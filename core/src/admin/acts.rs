//! What an operator can do to messages and operations.

use std::collections::{BTreeSet, HashMap};

use super::api::Admin;
use crate::contract::HistoryQuery;
use crate::model::limits::BATCH;
use crate::model::report::Disposal;
use crate::model::{Cancellation, Failure, Intervention, Response, Result, Subject};
use crate::rules::dead_messages::{DeadMessageAction, Redrive};
use crate::rules::history::{Act, entries_of};
use crate::store::intervene::{AdminAction, Resolution, Witness};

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

impl Admin {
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
        let details = [when(how.force, "by force"), when(how.new_key, "under a new key")];
        self.dispose(rows, DeadMessageAction::Redrive(how), self.act("redrive", &details)?).await
    }

    /// Deletes dead messages, which frees their ordering keys. Their operations stay failed.
    ///
    /// The answers are in the order of `rows`. If dropped, some may have been deleted.
    pub async fn discard(&self, rows: &[i64]) -> Result<Vec<Disposal>> {
        self.dispose(rows, DeadMessageAction::Discard, self.act("discard", &[])?).await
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
        let details = [Some(format!("with {}", response.status)), when(how.force, "by force")];
        let act = self.act("resolve", &details)?;
        (resolution.force, resolution.notice) = (how.force, Some((response, how.queue)));
        self.store.intervene(&subject.name(), AdminAction::Resolve(resolution), Some(act)).await
    }

    /// Fails a processing operation or receipt, or clears up the unknown outcome of a failed one, as
    /// [`CallerTransaction::fail`](crate::CallerTransaction::fail) does, but not while a worker
    /// [has its message](Intervention::Leased). If dropped, all of it happens or none.
    pub async fn fail(&self, subject: &Subject, failure: Failure) -> Result<Intervention> {
        let act = self.act("fail", &[Some(format!("as {}", failure.class))])?;
        let action = AdminAction::fail(failure, Witness::Operator, &self.settings)?;
        self.store.intervene(&subject.name(), action, Some(act)).await
    }

    /// Deletes a failed operation or receipt and its deciding message, so that a retry runs afresh.
    /// If dropped, both go or neither.
    pub async fn release(&self, subject: &Subject) -> Result<Intervention> {
        let act = self.act("release", &[])?;
        self.store.intervene(&subject.name(), AdminAction::Release, Some(act)).await
    }

    /// Drops the content of a completed or failed operation or receipt, but keeps its key, so that a
    /// retry still does not run. A dead deciding message goes too, and so do the payloads and answers in
    /// its history, even if the operation itself is gone.
    ///
    /// If the [replay cache](crate::StoreBuilder::replay_cache) is out of reach, it returns once that
    /// has expired. If dropped, all of it goes or none, but the cache may answer for 10 seconds more.
    pub async fn redact(&self, subject: &Subject) -> Result<Intervention> {
        let (name, act) = (subject.name(), self.act("redact", &[])?);
        let result = self.store.intervene(&name, AdminAction::Redact, Some(act.clone())).await?;
        if let Some(expiry) = self.forget(&[name.id()]).await {
            tokio::time::sleep_until(expiry).await;
        }
        let history = HistoryQuery::newest(entries_of(&name), 1);
        if result == Intervention::NotFound && !self.history(&history).await?.is_empty() {
            return self.store.redact_history(&name, &act).await.map(|()| Intervention::Applied);
        }
        Ok(result)
    }

    /// Takes a running standalone operation or receipt from its holder, which may have hung. It is
    /// then failed, as `revoked` and with an unknown outcome, and can be resolved or released.
    ///
    /// The holder can store nothing more, and is told at its next renewal; but a call that it has
    /// already sent may still take effect. If dropped, the operation is revoked or untouched.
    pub async fn revoke(&self, subject: &Subject) -> Result<Intervention> {
        let act = self.act("revoke", &[])?;
        self.store.intervene(&subject.name(), AdminAction::Revoke, Some(act)).await
    }

    /// Stops a processing operation, as [`CallerTransaction::cancel`](crate::CallerTransaction::cancel)
    /// does, and commits whatever the answer. If dropped, all of it happens or none.
    pub async fn cancel(&self, subject: &Subject) -> Result<Cancellation> {
        self.settings.require_revision_2("cancelling an operation")?;
        self.store.cancel(&subject.name(), &self.act("cancel", &[])?).await
    }

    async fn dispose(
        &self,
        rows: &[i64],
        action: DeadMessageAction,
        act: Act,
    ) -> Result<Vec<Disposal>> {
        let distinct: Vec<_> = rows.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
        let mut results = HashMap::new();
        for batch in distinct.chunks(BATCH) {
            results.extend(self.store.dispose(batch, action, Some(&act)).await?);
        }
        Ok(rows.iter().map(|row| results.get(row).copied().unwrap_or(Disposal::NotFound)).collect())
    }
}

fn when(condition: bool, detail: &str) -> Option<String> {
    condition.then(|| detail.to_owned())
}

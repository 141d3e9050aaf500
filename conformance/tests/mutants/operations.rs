//! Backends that mishandle operations and receipts.

use std::time::Duration;

use async_trait::async_trait;
use onceward::contract::{
    Acceptance, Claim, Claimed, Finish, OperationId, OperationQuery, OperationRow, State,
    Transaction,
};
use onceward::{Cause, Error, Isolation, Result};
use onceward_conformance::mutation::{Connection, Decorator, Inner};

use crate::open_work::OpenWork;

/// Believes that a key is free because it cannot see a row.
#[derive(Default)]
pub(crate) struct CheckThenInsert;

#[async_trait]
impl Decorator for CheckThenInsert {
    async fn claim(&self, inner: &Inner, on: &mut Connection, claim: &Claim) -> Result<Claimed> {
        Ok(match inner.claim(on, claim).await? {
            Claimed::Busy | Claimed::Again => Claimed::Won,
            other => other,
        })
    }
}

/// As InnoDB does at REPEATABLE READ, locks the gap in which it finds no row. Claims wait there, and
/// reach their lock timeout.
#[derive(Default)]
pub(crate) struct AbsentKeyLocksItsGap(OpenWork<()>);

#[async_trait]
impl Decorator for AbsentKeyLocksItsGap {
    async fn lock(
        &self,
        inner: &Inner,
        on: &mut Connection,
        id: &OperationId,
    ) -> Result<Option<OperationRow>> {
        let row = inner.lock(on, id).await?;
        if row.is_none() {
            self.0.record(on, ());
        }
        Ok(row)
    }

    async fn claim(&self, inner: &Inner, on: &mut Connection, claim: &Claim) -> Result<Claimed> {
        for ((), ended) in self.0.open() {
            let waited = tokio::time::timeout(Duration::from_secs(1), ended.cancelled()).await;
            waited.map_err(|_| Error::Conflict(Cause::new("the gap stayed locked")))?;
        }
        inner.claim(on, claim).await
    }
}

#[derive(Default)]
pub(crate) struct CaseFoldedKeys;

#[async_trait]
impl Decorator for CaseFoldedKeys {
    async fn claim(&self, inner: &Inner, on: &mut Connection, claim: &Claim) -> Result<Claimed> {
        let mut folded = claim.name.clone();
        folded.key.make_ascii_lowercase();
        match inner.lock(on, &folded.id()).await? {
            Some(row) => Ok(Claimed::Found(Box::new(row))),
            None => inner.claim(on, claim).await,
        }
    }
}

#[derive(Default)]
pub(crate) struct FingerprintIgnored;

#[async_trait]
impl Decorator for FingerprintIgnored {
    async fn claim(&self, inner: &Inner, on: &mut Connection, claim: &Claim) -> Result<Claimed> {
        let mut claimed = inner.claim(on, claim).await?;
        if let Claimed::Found(row) = &mut claimed {
            row.fingerprint = claim.fingerprint.clone();
        }
        Ok(claimed)
    }
}

#[derive(Default)]
pub(crate) struct FinishWithoutFence;

#[async_trait]
impl Decorator for FinishWithoutFence {
    async fn finish(&self, inner: &Inner, on: &mut Connection, finish: &Finish) -> Result<bool> {
        let mut finish = finish.clone();
        finish.token = inner.lock(on, &finish.id).await?.map_or(finish.token, |row| row.token);
        inner.finish(on, &finish).await
    }
}

#[derive(Default)]
pub(crate) struct AcceptKeepsLosersMessages;

#[async_trait]
impl Decorator for AcceptKeepsLosersMessages {
    async fn accept(&self, inner: &Inner, batch: &[Acceptance]) -> Result<Vec<Claimed>> {
        let (mut transaction, mut results) = (inner.begin(Isolation::ReadCommitted).await?, vec![]);
        for Acceptance { claim, message, .. } in batch {
            results.push(inner.claim(&mut transaction, claim).await?);
            let mut message = message.clone();
            // A loser's message must not decide the operation, or it might violate one of the
            // backend's indexes, and that error would hide the fault.
            message.envelope.decides.take_if(|_| !matches!(results.last(), Some(Claimed::Won)));
            inner.enqueue(&mut transaction, &[message]).await?;
        }
        transaction.commit().await.map(|()| results)
    }
}

#[derive(Default)]
pub(crate) struct PurgeIgnoresRetention;

#[async_trait]
impl Decorator for PurgeIgnoresRetention {
    async fn claim(&self, inner: &Inner, on: &mut Connection, claim: &Claim) -> Result<Claimed> {
        let mut claim = claim.clone();
        claim.retention = Duration::ZERO;
        inner.claim(on, &claim).await
    }
}

#[derive(Default)]
pub(crate) struct PurgeTakesUnfinishedRows;

#[async_trait]
impl Decorator for PurgeTakesUnfinishedRows {
    async fn purge(&self, inner: &Inner, limit: usize) -> Result<u64> {
        let mut query = OperationQuery::default();
        (query.until, query.limit) = (OperationId::from_slice(&[0xff; 32])?, limit);
        query.state = Some(State::Processing);
        let unfinished = inner.list_operations(&query).await?;
        let mut transaction = inner.begin(Isolation::ReadCommitted).await?;
        for row in unfinished {
            inner.remove(&mut transaction, &row.name.id()).await?;
        }
        transaction.commit().await?;
        inner.purge(limit).await
    }
}

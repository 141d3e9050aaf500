//! Backends that mishandle tenants, pauses and limits.

use async_trait::async_trait;
use onceward::Result;
use onceward::contract::{
    ControlRow, LeaseRequest, Leased, NewMessage, Scan, Survey, SurveyRequest, Usage, Work,
    WorkQuery,
};
use onceward_conformance::mutation::{Connection, Decorator, Inner};

/// Defines a mutant that edits each lease's request.
macro_rules! edits_leases {
    ($($(#[$doc:meta])* $name:ident: |$request:ident| $edit:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub(crate) struct $name;

        #[async_trait]
        impl Decorator for $name {
            async fn lease(&self, inner: &Inner, request: &LeaseRequest) -> Result<Leased> {
                let mut $request = request.clone();
                $edit;
                inner.lease(&$request).await
            }
        }
    )*};
}

edits_leases! {
    SharesIgnored: |request| request.shares.clear();
    ChargeIgnored: |request| request.charge = None;
    /// Each lease then starts again from the full burst.
    RateNotSpent: |request| request.charge.iter_mut().for_each(|charge| charge.spends.clear());
}

/// Leases on whatever version is current, so that two workers can spend the same room.
#[derive(Default)]
pub(crate) struct VersionUnchecked(tokio::sync::Mutex<()>);

#[async_trait]
impl Decorator for VersionUnchecked {
    async fn lease(&self, inner: &Inner, request: &LeaseRequest) -> Result<Leased> {
        let (_turn, mut request) = (self.0.lock().await, request.clone());
        if let Some(charge) = &mut request.charge {
            charge.version = inner.usage(&request.queue, &[]).await?.version;
        }
        inner.lease(&request).await
    }
}

#[derive(Default)]
pub(crate) struct NothingCountsAsRunning;

#[async_trait]
impl Decorator for NothingCountsAsRunning {
    async fn usage(&self, inner: &Inner, queue: &str, tenants: &[String]) -> Result<Usage> {
        let mut usage = inner.usage(queue, tenants).await?;
        usage.running.clear();
        Ok(usage)
    }
}

#[derive(Default)]
pub(crate) struct CaseFoldedTenants;

#[async_trait]
impl Decorator for CaseFoldedTenants {
    async fn enqueue(
        &self,
        inner: &Inner,
        on: &mut Connection,
        messages: &[NewMessage],
    ) -> Result<()> {
        let mut messages = messages.to_vec();
        let tenants = messages.iter_mut().flat_map(|message| &mut message.envelope.own_tenant);
        tenants.for_each(|tenant| tenant.make_ascii_lowercase());
        inner.enqueue(on, &messages).await
    }
}

/// Finds only the tenants of the oldest messages, so that one backlog fills every survey.
#[derive(Default)]
pub(crate) struct SurveySeesOnlyTheOldest;

#[async_trait]
impl Decorator for SurveySeesOnlyTheOldest {
    async fn survey(&self, inner: &Inner, request: &SurveyRequest) -> Result<Survey> {
        let mut request = request.clone();
        request.scan = Scan::Oldest;
        inner.survey(&request).await
    }
}

/// A survey that never finds the messages that have no tenant.
#[derive(Default)]
pub(crate) struct SurveyNeedsATenant;

#[async_trait]
impl Decorator for SurveyNeedsATenant {
    async fn survey(&self, inner: &Inner, request: &SurveyRequest) -> Result<Survey> {
        let mut survey = inner.survey(request).await?;
        survey.lanes.retain(|lane| !lane.tenant.is_empty());
        Ok(survey)
    }
}

/// Takes a control with no end for one that has expired, as a comparison with NULL would.
#[derive(Default)]
pub(crate) struct EndlessPauseLost;

#[async_trait]
impl Decorator for EndlessPauseLost {
    async fn controls(&self, inner: &Inner, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        let mut rows = inner.controls(queue).await?;
        rows.retain(|row| row.expires_at.is_some());
        Ok(rows)
    }
}

/// A paused store then keeps its worker polling.
#[derive(Default)]
pub(crate) struct WorkIgnoresPauses;

#[async_trait]
impl Decorator for WorkIgnoresPauses {
    async fn find_work(&self, inner: &Inner, query: &WorkQuery) -> Result<Vec<Work>> {
        let mut query = query.clone();
        query.pauses = vec!["none".into()];
        inner.find_work(&query).await
    }
}

#[derive(Default)]
pub(crate) struct WorkOnlyInFirstSchema;

#[async_trait]
impl Decorator for WorkOnlyInFirstSchema {
    async fn find_work(&self, inner: &Inner, query: &WorkQuery) -> Result<Vec<Work>> {
        let mut query = query.clone();
        query.schemas.truncate(1);
        inner.find_work(&query).await
    }
}

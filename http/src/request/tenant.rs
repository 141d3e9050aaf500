//! Asks the application whose request this is.

use std::sync::Arc;
use std::time::Duration;

use axum_core::BoxError;
use futures_util::future::BoxFuture;
use http::request::Parts;
use onceward::{Cause, Tenant};
use tokio::time::timeout;

use crate::problem::{Problem, ProblemKind};

type Read = dyn Fn(&Parts) -> Option<Tenant> + Send + Sync;
type LookUp = dyn Fn(Parts) -> BoxFuture<'static, Result<Option<Tenant>, BoxError>> + Send + Sync;

/// The application's function that names the tenant.
#[derive(Clone)]
pub(crate) enum TenantFinder {
    Sync(Arc<Read>),
    Async(Arc<LookUp>),
}

impl TenantFinder {
    pub(crate) fn looking_up<F>(
        tenant: impl FnOnce(Parts) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, BoxError>> + Send + 'static,
    {
        Self::Async(Arc::new(move |head| Box::pin(tenant.clone()(head))))
    }

    pub(crate) async fn find(&self, head: &Parts, limit: Duration) -> Result<Tenant, Problem> {
        let found = match self {
            Self::Sync(read) => read(head),
            Self::Async(look_up) => timeout(limit, look_up(head.clone()))
                .await
                .unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()))
                .map_err(unavailable)?,
        };
        found.ok_or_else(|| Problem::new(ProblemKind::NoTenant))
    }
}

fn unavailable(error: BoxError) -> Problem {
    tracing::warn!(error = %Cause::new(error), "a request's tenant could not be looked up");
    Problem::new(ProblemKind::TenantUnavailable)
}

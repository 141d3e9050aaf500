//! What a layer shares with the services that it makes.

use std::sync::Arc;

use onceward::{Error, Store, Stores, Tenant};

use crate::options::Options;
use crate::problem::{Problem, ProblemKind};

/// A layer's stores and settings. It is cheap to clone.
pub(crate) struct LayerState<B> {
    pub(crate) source: Source<B>,
    pub(crate) options: Arc<Options>,
}

pub(crate) enum Source<B> {
    One(Store<B>),
    Many(Stores<B>),
}

impl<B> Source<B> {
    pub(crate) fn only(&self) -> Option<&Store<B>> {
        if let Self::One(store) = self { Some(store) } else { None }
    }

    pub(crate) async fn store_of(&self, tenant: &Tenant) -> Result<Store<B>, Problem> {
        match self {
            Self::One(store) => Ok(store.clone()),
            Self::Many(stores) => Box::pin(stores.of(tenant)).await.map_err(|error| match error {
                Error::Invalid { .. } => Problem::new(ProblemKind::NoTenant),
                error => {
                    tracing::warn!(%tenant, error = %format_args!("{error:#}"), "a tenant's store could not be found");
                    Problem::new(ProblemKind::TenantUnavailable)
                }
            }),
        }
    }
}

impl<B> Clone for Source<B> {
    fn clone(&self) -> Self {
        match self {
            Self::One(store) => Self::One(store.clone()),
            Self::Many(stores) => Self::Many(stores.clone()),
        }
    }
}

impl<B> Clone for LayerState<B> {
    fn clone(&self) -> Self {
        Self { source: self.source.clone(), options: self.options.clone() }
    }
}

// Users know this state as the layer, so it is shown under that name.
impl<B> std::fmt::Debug for LayerState<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("IdempotencyLayer").field(&self.options).finish()
    }
}

//! A standalone request's key, which the layer shares with the handler.

use std::any::{Any, type_name};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Extensions;
use onceward::{Backend, CancellationToken, Key, Request, Standalone, Tenant};
use tokio::sync::Mutex;

use super::transaction::{SharedTransaction, Transaction};
use crate::database::timeout;
use crate::problem::Problem;

pub(crate) const NO_CLAIM: &str =
    "no standalone IdempotencyLayer has claimed a key for this request";

/// What a standalone handler may want to know. It is among the request's extensions, and under
/// axum and actix-web it is an extractor.
///
/// ```
/// use onceward_http::{Claim, Problem};
///
/// # async fn call_provider(_key: &str) -> std::io::Result<String> { Ok(String::new()) }
/// async fn charge(claim: Claim) -> Result<String, Problem> {
///     // The provider sees the same key however often this request runs.
///     call_provider(claim.provider_key()).await.map_err(Problem::internal)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Claim {
    request: Request,
    provider_key: String,
    took_over: bool,
    cancellation: CancellationToken,
    /// A `Holder` of the layer's backend. It is weak, so that a stray claim cannot keep the lease alive.
    holder: Arc<AssertUnwindSafe<Weak<dyn Any + Send + Sync>>>,
    database_timeout: Duration,
}

impl Claim {
    /// Takes the claim from a request that has passed the layer, for services without extractors.
    /// It fails if no standalone layer has claimed a key for the request.
    pub fn from_extensions(extensions: &Extensions) -> Result<Self, Problem> {
        extensions.get().cloned().ok_or_else(|| Problem::internal(NO_CLAIM))
    }

    /// Whose request it is.
    pub fn tenant(&self) -> &Tenant {
        self.request.tenant()
    }

    /// The request's key.
    pub fn key(&self) -> &Key {
        self.request.key()
    }

    /// The key to send to a provider. It is the same every time that this request runs.
    pub fn provider_key(&self) -> &str {
        &self.provider_key
    }

    /// Whether an earlier run's lease lapsed, so that the effect may already have happened.
    pub fn took_over(&self) -> bool {
        self.took_over
    }

    /// Fires at the time limit, or when the lease is lost or could not be renewed in time. Start no
    /// new effect after that.
    pub fn cancellation(&self) -> CancellationToken {
        self.cancellation.child_token()
    }

    /// Opens a transaction for your own writes and messages, which the layer commits with a successful
    /// response, and only if the key is still this request's. Call the provider first, and return
    /// soon after this. A second call gives the same transaction.
    ///
    /// With any other response the writes are undone. If dropped, it leaves nothing.
    ///
    /// ```
    /// use onceward_http::{Claim, Problem};
    /// use onceward_sqlite::{Sqlite, sqlx};
    ///
    /// # async fn call_provider(_key: &str) -> std::io::Result<String> { Ok(String::new()) }
    /// async fn charge(claim: Claim) -> Result<String, Problem> {
    ///     let id = call_provider(claim.provider_key()).await.map_err(Problem::internal)?;
    ///     let mut transaction = claim.transaction::<Sqlite>().await?;
    ///     sqlx::query("insert into charges values ($1)").bind(&id).execute(transaction.connection()).await?;
    ///     Ok(id)
    /// }
    /// ```
    pub async fn transaction<B: Backend>(&self) -> Result<Transaction<B>, Problem> {
        let ended = || Problem::internal("the claim's request has ended");
        let holder =
            self.holder.upgrade().ok_or_else(ended)?.downcast::<Holder<B>>().map_err(|_| {
                Problem::internal(format_args!("the claim's backend is not {}", type_name::<B>()))
            })?;
        let mut held = holder.0.lock().await;
        let Held { standalone, transaction } = held.as_mut().ok_or_else(ended)?;
        if let Some(open) = transaction {
            return open.borrow();
        }
        let operation = timeout::call(self.database_timeout, standalone.transaction()).await?;
        transaction.insert(SharedTransaction::new(operation, None, &self.request)).borrow()
    }
}

/// The layer's side of a claim. The handler takes the lock to open a transaction, and the layer takes
/// what is inside once the handler has returned.
pub(super) struct Holder<B: Backend>(Mutex<Option<Held<B>>>);

pub(super) struct Held<B: Backend> {
    pub(super) standalone: Standalone<B>,
    pub(super) transaction: Option<SharedTransaction<B>>,
}

impl<B: Backend> Holder<B> {
    pub(super) fn new(
        standalone: Standalone<B>,
        request: Request,
        cancellation: CancellationToken,
        database_timeout: Duration,
    ) -> (Arc<Self>, Claim) {
        let (provider_key, took_over) =
            (standalone.provider_key().to_owned(), standalone.took_over());
        let this = Arc::new(Self(Mutex::new(Some(Held { standalone, transaction: None }))));
        let holder: Weak<Self> = Arc::downgrade(&this);
        let holder = AssertUnwindSafe(holder as _);
        (
            this,
            Claim {
                request,
                provider_key,
                took_over,
                cancellation,
                holder: Arc::new(holder),
                database_timeout,
            },
        )
    }

    /// A task that the handler spawned may be opening the transaction, which `database_timeout` bounds.
    pub(super) async fn take(&self) -> Option<Held<B>> {
        self.0.lock().await.take()
    }
}

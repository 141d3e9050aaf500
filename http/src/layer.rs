//! The layer, and the methods that configure it.

use std::sync::Arc;
use std::time::Duration;

use axum_core::BoxError;
use http::request::Parts;
use http::{HeaderName, Method, Uri};
use onceward::{Backend, Isolation, KeyPolicy, Store, Stores, Tenant};

use crate::database::capacity::Capacity;
use crate::operations::Operations;
use crate::options::Options;
use crate::request::fingerprint::Fingerprinter;
use crate::request::tenant::TenantFinder;
use crate::service::Idempotency;
use crate::state::{LayerState, Source};

/// Caps the time limit, since adding a longer one to the clock might overflow.
const LONGEST_TIME_LIMIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Runs each request once under its `Idempotency-Key`, and replays the answer to every retry.
///
/// The handler runs inside a [`Transaction`](crate::Transaction) that holds the key. A 2xx or 3xx
/// other than 307 or 308 commits before any byte is sent. Any other status, a panic or a hang-up
/// rolls back and frees the key.
///
/// Clone the layer to give a route other settings, and let only one layer cover each route. Put
/// authentication outside it, since a replay never reaches what is inside.
///
/// ```
/// use axum::{Router, routing::post};
/// use onceward::{Backend, Store, Tenant};
/// use onceward_http::IdempotencyLayer;
///
/// fn app<B: Backend>(store: Store<B>) -> Router {
///     // Your authentication middleware has put the tenant in the request's extensions.
///     let layer = IdempotencyLayer::new(store, |head| head.extensions.get::<Tenant>().cloned());
///     Router::new()
///         .route("/orders", post(|| async { "placed" }))
///         .route_layer(layer.clone())
///         .merge(layer.routes())
/// }
/// ```
#[must_use]
pub struct IdempotencyLayer<B> {
    pub(crate) state: LayerState<B>,
}

impl<B: Backend> IdempotencyLayer<B> {
    /// `tenant` says whose request this is, from what your authentication has established. If it
    /// gives `None`, the answer is 403.
    pub fn new(
        store: Store<B>,
        tenant: impl Fn(&Parts) -> Option<Tenant> + Send + Sync + 'static,
    ) -> Self {
        Self::with_finder(Source::One(store), TenantFinder::Sync(Arc::new(tenant)))
    }

    /// Like [`new`](Self::new), for a tenant that has to be looked up. `tenant` gets a copy of the
    /// request's head, and runs before the layer takes a connection, for every retry too.
    ///
    /// `Ok(None)` gives 403. An error, which is logged, or no answer within the
    /// [`tenant_timeout`](Self::tenant_timeout) gives 503, so that the client retries. The look-up
    /// is dropped if the client hangs up.
    ///
    /// ```
    /// use onceward::{Store, Tenant};
    /// use onceward_http::IdempotencyLayer;
    /// use onceward_sqlite::{Sqlite, sqlx};
    ///
    /// #[derive(Clone)]
    /// struct UserId(i64);
    ///
    /// fn layer(store: Store<Sqlite>) -> IdempotencyLayer<Sqlite> {
    ///     let pool = store.backend().pool().clone();
    ///     IdempotencyLayer::new_async(store, async move |head| {
    ///         let Some(&UserId(user)) = head.extensions.get() else { return Ok(None) };
    ///         let team = sqlx::query_scalar("select team from users where id = $1").bind(user);
    ///         let team: Option<String> = team.fetch_optional(&pool).await?;
    ///         Ok(team.map(Tenant::new).transpose()?)
    ///     })
    /// }
    /// ```
    pub fn new_async<F>(
        store: Store<B>,
        tenant: impl FnOnce(Parts) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, BoxError>> + Send + 'static,
    {
        Self::with_finder(Source::One(store), TenantFinder::looking_up(tenant))
    }

    /// Like [`new`](Self::new), and each request runs in its tenant's own store.
    ///
    /// A tenant that has no store gets 403, and one whose store cannot be found gets 503. The default
    /// [`max_response`](Self::max_response) is 2 MiB.
    ///
    /// ```
    /// use onceward::{Backend, Stores, Tenant};
    /// use onceward_http::IdempotencyLayer;
    ///
    /// fn layer<B: Backend>(stores: Stores<B>) -> IdempotencyLayer<B> {
    ///     IdempotencyLayer::across(stores, |head| head.extensions.get::<Tenant>().cloned())
    /// }
    /// ```
    pub fn across(
        stores: Stores<B>,
        tenant: impl Fn(&Parts) -> Option<Tenant> + Send + Sync + 'static,
    ) -> Self {
        Self::with_finder(Source::Many(stores), TenantFinder::Sync(Arc::new(tenant)))
    }

    /// Like [`across`](Self::across), with the tenant looked up as for [`new_async`](Self::new_async).
    pub fn across_async<F>(
        stores: Stores<B>,
        tenant: impl FnOnce(Parts) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, BoxError>> + Send + 'static,
    {
        Self::with_finder(Source::Many(stores), TenantFinder::looking_up(tenant))
    }

    fn with_finder(source: Source<B>, finder: TenantFinder) -> Self {
        let options = Arc::new(Options::new(finder, source.only()));
        Self { state: LayerState { source, options } }
    }

    /// How long the function given to [`new_async`](Self::new_async) may take before it is dropped
    /// and the answer is 503; 10 seconds by default.
    pub fn tenant_timeout(self, timeout: Duration) -> Self {
        self.set(|options| options.tenant_timeout = timeout)
    }

    /// Commits the key first and opens no transaction, for handlers that call the outside world or
    /// use their own connections.
    ///
    /// The handler runs in a task of its own, even if the client hangs up, until it ends or reaches
    /// its [`time_limit`](Self::time_limit). A 307, 308 or 4xx frees the key, and any other 2xx or 3xx is
    /// stored. A 5xx, a panic, a crash or the time limit leaves the operation failed.
    pub fn standalone(self) -> Self {
        self.set(|options| options.standalone = true)
    }

    /// The methods to protect: POST and PATCH by default. Others pass untouched.
    pub fn methods(self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.set(|options| options.methods = methods.into_iter().collect())
    }

    /// Whether a request without a key is refused, as it is by default.
    ///
    /// If not, it runs every time it is sent: in a transaction under a random key, or untouched in
    /// standalone mode.
    pub fn key_required(self, required: bool) -> Self {
        self.set(|options| options.key_required = required)
    }

    /// The header that carries the key; `Idempotency-Key` by default.
    pub fn key_header(self, name: HeaderName) -> Self {
        self.set(|options| options.key_header = name)
    }

    /// Which keys are accepted. [`KeyPolicy::WIDE`] takes those of clients written for Stripe.
    pub fn key_policy(self, policy: KeyPolicy) -> Self {
        self.set(|options| options.key_policy = policy)
    }

    /// What makes two requests the same; [`Fingerprinter::raw`] by default.
    pub fn fingerprint(self, fingerprinter: Fingerprinter) -> Self {
        self.set(|options| options.fingerprinter = fingerprinter)
    }

    /// The most bytes of a request's body that are read before its key is claimed; 2 MiB by default.
    /// Past it the answer is 413, or, if the request has no key, the rest streams to the handler.
    pub fn max_request(self, bytes: usize) -> Self {
        self.set(|options| options.max_request = bytes)
    }

    /// The most bytes of a stored response: by default, and at most, the store's limit.
    ///
    /// Past it a transaction rolls back with a 500. A standalone response is sent whole, and
    /// stored without its body.
    pub fn max_response(self, bytes: usize) -> Self {
        let bytes = self.state.source.only().map_or(bytes, |store| bytes.min(store.max_response()));
        self.set(|options| options.max_response = bytes)
    }

    /// Chooses the headers to store, in place of [`is_stored_by_default`](crate::is_stored_by_default).
    ///
    /// `Content-Type`, `Content-Encoding` and `Onceward-Private` are always stored. Hop-by-hop
    /// headers never are.
    pub fn store_headers(self, keep: impl Fn(&HeaderName) -> bool + Send + Sync + 'static) -> Self {
        self.set(|options| options.stores_header = Arc::new(keep))
    }

    /// Whether a response's body is stored, as it is by default. Turn it off for a secret or a
    /// download: the body then streams to the first client, and a replay says that it was omitted.
    pub fn store_body(self, store: bool) -> Self {
        self.set(|options| options.stores_body = store)
    }

    /// Whether the response of a handler that [accepts](crate::Transaction::accept) is stored too.
    /// While the operation is processing, retries and the operation route then get its headers and
    /// body, and a `Location` of its own is kept. By default they get `{"status":"processing"}`.
    pub fn store_interim(self, store: bool) -> Self {
        self.set(|options| options.stores_interim = store)
    }

    /// How long a duplicate waits for an earlier request with its key to finish, before it is
    /// answered 409.
    pub fn in_flight_wait(self, wait: Duration) -> Self {
        self.set(|options| options.in_flight_wait = Some(wait))
    }

    /// Keeps completed operations for at least this long, in place of the store's period.
    pub fn retention(self, retention: Duration) -> Self {
        self.set(|options| options.retention = Some(retention))
    }

    /// How long a handler may take, with the body of a response that is stored; an hour by default.
    /// The request's body has as long again to arrive beforehand.
    ///
    /// Past it the handler is dropped and the answer is 503. A transaction rolls back, and a
    /// standalone operation is left failed with an unknown outcome.
    pub fn time_limit(self, limit: Duration) -> Self {
        self.set(|options| options.time_limit = limit.min(LONGEST_TIME_LIMIT))
    }

    /// How long the layer waits for each of its own steps in the database, such as a claim or a
    /// commit, before it answers 503; a minute by default. A claim also gets the
    /// [`in_flight_wait`](Self::in_flight_wait).
    pub fn database_timeout(self, timeout: Duration) -> Self {
        self.set(|options| options.database_timeout = timeout)
    }

    /// How many transactions this layer, and the clones that you make of it afterwards, may have open
    /// together; at least 1. Further requests wait in memory, in order.
    ///
    /// By default all the layers over a pool share four fifths of it, rounded down, which
    /// leaves connections for handlers that also query on the pool.
    pub fn max_transactions(self, transactions: usize) -> Self {
        self.set(|options| options.capacity = Some(Capacity::new(transactions)))
    }

    /// The isolation level of the handler's transaction.
    pub fn isolation(self, isolation: Isolation) -> Self {
        self.set(|options| options.isolation = isolation)
    }

    /// How soon after a crash a standalone operation reads as failed: 30 seconds by default, and at
    /// least 100 ms. It is renewed while the handler runs.
    pub fn lease(self, lease: Duration) -> Self {
        self.set(|options| options.lease = Some(lease))
    }

    /// Lets a retry run a standalone operation again once its lease has lapsed. Turn it on only if
    /// the provider de-duplicates by [`Claim::provider_key`](crate::Claim::provider_key).
    pub fn takeover(self, takeover: bool) -> Self {
        self.set(|options| options.takeover = takeover)
    }

    /// The `Retry-After` of the layer's answers, rounded up to whole seconds; 1 by default.
    pub fn retry_after(self, wait: Duration) -> Self {
        let seconds = wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into());
        self.set(|options| options.retry_after = seconds.into())
    }

    /// Where you publish your rules for keys. The layer's problems then carry a `Link` to it.
    pub fn documentation(self, page: Uri) -> Self {
        let link = format!("<{page}>; rel=\"describedby\"").try_into().ok();
        self.set(|options| options.documentation = link)
    }

    /// The path or URL at which clients reach the operation route, such as `/api/operations`.
    /// `Location` is this, then the tenant and the key.
    ///
    /// By default it is `/operations` in the router that holds the layer, however that is nested.
    /// Set it if the route is in another router, or if a proxy takes off a prefix.
    pub fn operations_at(self, base: Uri) -> Self {
        self.set(|options| options.operations_at = Some(base))
    }

    /// Serves pollers that know nothing of Onceward, such as azure-core's, which take any 200 for a
    /// success and need a whole URL in `Location`.
    ///
    /// `base` is as for [`operations_at`](Self::operations_at), with its scheme and host. The
    /// operation route then sends a stored 4xx or 5xx under that status, and not in a 200.
    pub fn stock_pollers(self, base: Uri) -> Self {
        if base.scheme().is_none() {
            tracing::warn!(%base, "stock pollers need the operation route's scheme and host");
        }
        self.operations_at(base).set(|options| options.stock_pollers = true)
    }

    /// Whether a `failed` problem shows the failure's result, as it does by default. Turn it off if a
    /// provider's answer is not for your clients; operators still see it. A result that has the
    /// header `Onceward-Private` is never shown.
    ///
    /// Set it on the layer that makes the operation route, too.
    pub fn show_failure_result(self, show: bool) -> Self {
        self.set(|options| options.shows_failure_result = show)
    }

    /// Puts what `read` takes from actix-web's request among the extensions of the head that your
    /// tenant and fingerprint functions see. Call it once for each type.
    ///
    /// actix-web's extensions cannot be listed, so only a [`Tenant`] is copied without this.
    ///
    /// ```
    /// use actix_web::HttpMessage;
    /// use onceward::{Backend, Store, Tenant};
    /// use onceward_http::IdempotencyLayer;
    ///
    /// #[derive(Clone)]
    /// struct User {
    ///     team: Tenant,
    /// }
    ///
    /// fn layer<B: Backend>(store: Store<B>) -> IdempotencyLayer<B> {
    ///     IdempotencyLayer::new(store, |head| Some(head.extensions.get::<User>()?.team.clone()))
    ///         .actix_extension(|request| request.extensions().get::<User>().cloned())
    /// }
    /// ```
    #[cfg(feature = "actix-web")]
    pub fn actix_extension<T: Clone + Send + Sync + 'static>(
        self,
        read: impl Fn(&actix_web::HttpRequest) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.set(|options| {
            options.actix_extensions.push(Arc::new(move |request, extensions| {
                if let Some(value) = read(request) {
                    extensions.insert(value);
                }
            }));
        })
    }

    /// The operation route as a plain service, which reads the last two segments of its path. Under
    /// actix-web, give it to the `service` method of an `App` or a `Scope`.
    pub fn operations(&self) -> Operations<B> {
        Operations(self.state.clone())
    }

    /// A router with `GET /operations/{tenant}/{key}`, to merge into the one that holds the layer.
    #[cfg(feature = "axum")]
    pub fn routes<S: Clone + Send + Sync + 'static>(&self) -> axum::Router<S> {
        axum::Router::new().route_service("/operations/{tenant}/{key}", self.operations())
    }

    /// Waits until no standalone handler of this layer or its clones is running. Call it after the
    /// server has stopped, which does not wait for a handler whose client hung up. Each handler ends
    /// by its [`time_limit`](Self::time_limit).
    ///
    /// actix-web drops its workers' tasks when it stops. There, call this after pausing the server
    /// and before stopping it; it then waits for transactional requests too.
    ///
    /// If dropped, the handlers run on.
    pub async fn drain(&self) {
        self.state.options.running.close();
        self.state.options.running.wait().await;
    }

    pub(crate) fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.state.options));
        self
    }
}

impl<S, B> tower::Layer<S> for IdempotencyLayer<B> {
    type Service = Idempotency<S, B>;

    fn layer(&self, inner: S) -> Self::Service {
        Idempotency { inner, layer: self.state.clone() }
    }
}

impl<B> Clone for IdempotencyLayer<B> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone() }
    }
}

impl<B> std::fmt::Debug for IdempotencyLayer<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.state.fmt(f)
    }
}

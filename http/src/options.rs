//! The settings of one layer. The methods of `IdempotencyLayer` that set them say what each one
//! means.

use std::sync::{Arc, Once};
use std::time::Duration;

use axum_core::body::Body;
use http::header::{LINK, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, Uri};
use onceward::{Backend, Fingerprint, Isolation, Key, KeyPolicy, Request, Store, Tenant};
use tokio_util::task::TaskTracker;

use crate::database::capacity::Capacity;
use crate::header;
use crate::problem::Problem;
use crate::request::fingerprint::Fingerprinter;
use crate::request::tenant::TenantFinder;
use crate::response::headers::is_stored_by_default;

#[cfg(feature = "actix-web")]
type CopyExtension = dyn Fn(&actix_web::HttpRequest, &mut http::Extensions) + Send + Sync;

/// One route's settings. Where one is `None`, the store's own applies.
#[derive(Clone)]
pub(crate) struct Options {
    find_tenant: TenantFinder,
    pub(crate) tenant_timeout: Duration,
    pub(crate) standalone: bool,
    pub(crate) methods: Vec<Method>,
    pub(crate) refuses_grpc: bool,
    pub(crate) key_header: HeaderName,
    pub(crate) key_policy: KeyPolicy,
    pub(crate) key_required: bool,
    pub(crate) fingerprinter: Fingerprinter,
    pub(crate) max_request: usize,
    pub(crate) max_response: usize,
    pub(crate) stores_header: Arc<dyn Fn(&HeaderName) -> bool + Send + Sync>,
    pub(crate) stores_body: bool,
    pub(crate) stores_interim: bool,
    pub(crate) operations_at: Option<Uri>,
    pub(crate) stock_pollers: bool,
    pub(crate) shows_failure_result: bool,
    pub(crate) retry_after: HeaderValue,
    pub(crate) documentation: Option<HeaderValue>,
    pub(crate) in_flight_wait: Option<Duration>,
    pub(crate) retention: Option<Duration>,
    pub(crate) lease: Option<Duration>,
    pub(crate) time_limit: Duration,
    pub(crate) database_timeout: Duration,
    pub(crate) capacity: Option<Arc<Capacity>>,
    pub(crate) isolation: Isolation,
    pub(crate) takeover: bool,
    #[cfg(feature = "actix-web")]
    pub(crate) actix_extensions: Vec<Arc<CopyExtension>>,
    /// Tracks what `drain` waits for. All the clones of a layer share it.
    pub(crate) running: TaskTracker,
    pub(crate) metrics_described: Arc<Once>,
}

impl Options {
    pub(crate) fn new<B: Backend>(find_tenant: TenantFinder, store: Option<&Store<B>>) -> Self {
        Self {
            find_tenant,
            // Long enough for a look-up to connect afresh, and shorter than most clients wait.
            tenant_timeout: Duration::from_secs(10),
            standalone: false,
            methods: vec![Method::POST, Method::PATCH],
            refuses_grpc: true,
            key_header: header::IDEMPOTENCY_KEY,
            key_policy: KeyPolicy::default(),
            key_required: true,
            fingerprinter: Fingerprinter::raw(),
            max_request: 2 << 20,
            max_response: store.map_or(2 << 20, Store::max_response),
            stores_header: Arc::new(is_stored_by_default),
            stores_body: true,
            stores_interim: false,
            operations_at: None,
            stock_pollers: false,
            shows_failure_result: true,
            retry_after: HeaderValue::from_static("1"),
            documentation: None,
            in_flight_wait: None,
            retention: None,
            lease: None,
            time_limit: Duration::from_secs(60 * 60),
            // This is longer than the pools' own timeouts, so that their more precise errors come
            // first.
            database_timeout: Duration::from_secs(60),
            capacity: store.map(Capacity::of),
            isolation: Isolation::default(),
            takeover: false,
            #[cfg(feature = "actix-web")]
            actix_extensions: Vec::new(),
            running: TaskTracker::new(),
            metrics_described: Arc::new(Once::new()),
        }
    }

    pub(crate) async fn tenant(&self, head: &Parts) -> Result<Tenant, Problem> {
        self.find_tenant.find(head, self.tenant_timeout).await
    }

    /// Whether a request goes to its handler untouched although its method is protected.
    pub(crate) fn lets_pass(&self, keyed: bool) -> bool {
        self.standalone && !self.key_required && !keyed
    }

    /// The longest that claiming a key may take.
    pub(crate) fn claim_timeout<B: Backend>(&self, store: &Store<B>) -> Duration {
        self.database_timeout.saturating_add(self.in_flight_wait.unwrap_or(store.in_flight_wait()))
    }

    /// The same settings, cut to what `store` can hold.
    pub(crate) fn within<B: Backend>(mut self: Arc<Self>, store: &Store<B>) -> Arc<Self> {
        if self.max_response > store.max_response() {
            Arc::make_mut(&mut self).max_response = store.max_response();
        }
        self
    }

    /// Makes a response of `problem`, with this route's `Retry-After` and documentation link.
    pub(crate) fn answer(&self, problem: Problem) -> Response<Body> {
        let mut response = Response::from(problem);
        if let Some(wait) = response.headers_mut().get_mut(RETRY_AFTER) {
            *wait = self.retry_after.clone();
        }
        if let Some(link) = &self.documentation {
            response.headers_mut().insert(LINK, link.clone());
        }
        response
    }

    pub(crate) fn request(&self, tenant: Tenant, key: Key, fingerprint: Fingerprint) -> Request {
        let mut request = Request::new(tenant, key, fingerprint)
            .with_isolation(self.isolation)
            .with_time_limit(self.time_limit)
            .with_takeover(self.takeover);
        if let Some(wait) = self.in_flight_wait {
            request = request.with_in_flight_wait(wait);
        }
        if let Some(retention) = self.retention {
            request = request.with_retention(retention);
        }
        if let Some(lease) = self.lease {
            request = request.with_lease(lease);
        }
        request
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options")
            .field("standalone", &self.standalone)
            .field("methods", &self.methods)
            .field("key_header", &self.key_header)
            .field("fingerprinter", &self.fingerprinter)
            .finish_non_exhaustive()
    }
}

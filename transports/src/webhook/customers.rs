//! Sends to addresses that customers choose.

use std::fmt;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use onceward::{Delivered, Delivery, DeliveryError, Failure, Handler, Result};
use reqwest::dns::Resolve;
use reqwest::header::HeaderValue;
use reqwest::{Client, ClientBuilder};

use super::addresses::{Guard, PrivateAddress};
use super::client;
use super::sender::Webhook;

/// Each customer's host has connections of its own, so idle ones are not kept for long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

type Found = Pin<Box<dyn Future<Output = Result<Endpoint, DeliveryError>> + Send>>;
type Lookup = Arc<dyn Fn(Delivery) -> Found + Send + Sync>;
type Settings = Arc<dyn Fn(Webhook) -> Webhook + Send + Sync>;

/// A [`Handler`] that looks up the address and the secret for each attempt, and then sends as a
/// [`Webhook`] does, on one client for all customers.
///
/// It connects only to public addresses, unless you [allow](CustomerWebhooksBuilder::allow) others,
/// and through no proxy. An endpoint that is refused fails as `private_address`, and one that is
/// malformed as `invalid_endpoint`. Both are retried, since the customer may correct it.
///
/// ```no_run
/// use onceward::{Backend, Delivery, Queue, Store, Worker};
/// use onceward_transports::webhook::{CustomerWebhooks, Endpoint};
/// # async fn endpoint_of(_: Option<&onceward::Tenant>) -> std::io::Result<(String, String)> { todo!() }
///
/// fn worker<B: Backend>(store: Store<B>) -> onceward::Result<Worker<B>> {
///     let webhooks = CustomerWebhooks::new(async |delivery: Delivery| {
///         let (url, secret) = endpoint_of(delivery.tenant()).await?;
///         Ok(Endpoint::new(url).with_signature(secret))
///     })?;
///     Worker::builder(store).handle(Queue::new("webhooks").fair(), webhooks).build()
/// }
/// ```
#[derive(Clone)]
pub struct CustomerWebhooks {
    client: Client,
    default_user_agent: Option<HeaderValue>,
    guard: Guard,
    lookup: Lookup,
    settings: Settings,
}

/// The settings of [`CustomerWebhooks`].
///
/// ```
/// # use onceward_transports::webhook::{CustomerWebhooks, Endpoint};
/// let webhooks = CustomerWebhooks::builder(async |_| Ok(Endpoint::new("http://localhost:9000/")))
///     .allow(|address| address.is_loopback())
///     .settings(|webhook| webhook.with_timeout(std::time::Duration::from_secs(5)));
/// ```
#[must_use]
pub struct CustomerWebhooksBuilder {
    client: ClientBuilder,
    guard: Guard,
    lookup: Lookup,
    settings: Settings,
}

/// Where one attempt goes. It is checked when it is used, and never stored.
///
/// ```
/// let endpoint = onceward_transports::webhook::Endpoint::new("https://shop.example.com/hooks")
///     .with_header("Authorization", "Bearer token");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    url: String,
    secrets: Vec<String>,
    headers: Vec<(String, String)>,
}

impl Endpoint {
    /// An `http://` URL or, with the `rustls` feature, an `https://` one.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), secrets: Vec::new(), headers: Vec::new() }
    }

    /// See [`Webhook::with_signature`].
    pub fn with_signature(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// See [`Webhook::with_header`].
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

impl CustomerWebhooks {
    /// With the default settings. An error from `lookup` ends the attempt as it would from a handler.
    pub fn new<F>(lookup: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Result<Self>
    where
        F: Future<Output = Result<Endpoint, DeliveryError>> + Send + 'static,
    {
        Self::builder(lookup).build()
    }

    /// Like [`new`](Self::new), with settings to follow.
    pub fn builder<F>(
        lookup: impl Fn(Delivery) -> F + Send + Sync + 'static,
    ) -> CustomerWebhooksBuilder
    where
        F: Future<Output = Result<Endpoint, DeliveryError>> + Send + 'static,
    {
        CustomerWebhooksBuilder {
            client: Client::builder().pool_idle_timeout(IDLE_TIMEOUT),
            guard: Guard { allows: Arc::new(|_| false), resolver: None },
            lookup: Arc::new(move |delivery| Box::pin(lookup(delivery))),
            settings: Arc::new(|webhook| webhook),
        }
    }

    fn webhook_to(&self, endpoint: &Endpoint) -> Result<Webhook, DeliveryError> {
        let invalid =
            |error| DeliveryError::retry(Failure::rejected("invalid_endpoint").with_detail(error));
        let url = client::parse_url(&endpoint.url).map_err(invalid)?;
        self.guard.check_literal(&url).map_err(PrivateAddress::failure)?;
        let mut webhook =
            (self.settings)(Webhook::on(self.client.clone(), self.default_user_agent.clone(), url));
        for secret in &endpoint.secrets {
            webhook = webhook.with_signature(secret).map_err(invalid)?;
        }
        for (name, value) in &endpoint.headers {
            webhook = webhook.with_header(name, value).map_err(invalid)?;
        }
        Ok(webhook)
    }
}

impl CustomerWebhooksBuilder {
    /// Also connects to the addresses that `allows` chooses among those that are not public.
    pub fn allow(mut self, allows: impl Fn(IpAddr) -> bool + Send + Sync + 'static) -> Self {
        self.guard.allows = Arc::new(allows);
        self
    }

    /// Looks names up with this, and not with the system's resolver. Its answers are checked too.
    pub fn resolver(mut self, resolver: impl Resolve + 'static) -> Self {
        self.guard.resolver = Some(Arc::new(resolver));
        self
    }

    /// Starts from your own client, as [`Webhook::from_builder`] does. Its resolver is replaced, and
    /// its proxies are dropped, since a proxy would look names up unchecked.
    pub fn client(self, client: ClientBuilder) -> Self {
        Self { client, ..self }
    }

    /// Adjusts each attempt's webhook, such as its timeout or the statuses that it retries.
    pub fn settings(self, settings: impl Fn(Webhook) -> Webhook + Send + Sync + 'static) -> Self {
        Self { settings: Arc::new(settings), ..self }
    }

    /// Builds the client.
    pub fn build(self) -> Result<CustomerWebhooks> {
        let Self { client, guard, lookup, settings } = self;
        let client = client::build(client.no_proxy().dns_resolver(guard.clone()), true)?;
        let default_user_agent = client::default_user_agent(&client);
        Ok(CustomerWebhooks { client, default_user_agent, guard, lookup, settings })
    }
}

impl Handler for CustomerWebhooks {
    async fn deliver(&self, delivery: Delivery) -> Result<Delivered, DeliveryError> {
        let endpoint = (self.lookup)(delivery.clone()).await?;
        self.webhook_to(&endpoint)?.deliver(delivery).await
    }
}

macro_rules! opaque {
    ($($name:ident)*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

// A URL is often a secret.
opaque!(CustomerWebhooks CustomerWebhooksBuilder Endpoint);

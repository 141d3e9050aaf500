//! Sends to one URL.

use std::sync::Arc;
use std::time::Duration;

use onceward::{Delivered, Delivery, DeliveryError, Error, Handler, Response, Result};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use reqwest::{Client, ClientBuilder, Url};

use super::reply::{self, ReplyRules};
use super::signature::Secret;
use super::{client, request};

/// Below the worker's default timeout of 20 seconds, so that a failure says what was slow.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// Far above a provider's usual answer, and half of what a store keeps by default.
const DEFAULT_MAX_REPLY: usize = 1 << 20;

/// A [`Handler`] that POSTs each payload to one URL, with the provider key as `Idempotency-Key`.
///
/// A 2xx delivers. No answer, a 5xx, or a 401, 408, 409, 425 or 429 is retried. Any other status
/// is final, unless you [say otherwise](Self::with_retried), and no redirect is followed.
///
/// ```no_run
/// use onceward::{Backend, Store, Worker};
/// use onceward_transports::webhook::Webhook;
///
/// async fn relay<B: Backend>(store: Store<B>) -> onceward::Result<()> {
///     let webhook = Webhook::new("https://pay.example.com/charges")?
///         .with_header("Authorization", "Bearer token")?
///         .with_answer();
///     let worker = Worker::builder(store).handle("payments", webhook).build()?;
///     worker.run(tokio::signal::ctrl_c()).await
/// }
/// ```
#[derive(Clone)]
pub struct Webhook {
    client: Client,
    url: Url,
    headers: HeaderMap,
    default_user_agent: Option<HeaderValue>,
    secrets: Vec<Secret>,
    timeout: Duration,
    rules: ReplyRules,
}

impl Webhook {
    /// A webhook to an `http://` URL or, with the `rustls` feature, an `https://` one.
    pub fn new(url: &str) -> Result<Self> {
        Self::from_builder(url, Client::builder())
    }

    /// Like [`new`](Self::new), with your own proxy, roots or client certificate. The builder's
    /// redirect policy is replaced, and it is made to tolerate malformed headers in a reply.
    pub fn from_builder(url: &str, client: ClientBuilder) -> Result<Self> {
        let url = client::parse_url(url)?;
        let client = client::build(client, url.scheme() == "https")?;
        Ok(Self::on(client.clone(), client::default_user_agent(&client), url))
    }

    pub(super) fn on(client: Client, default_user_agent: Option<HeaderValue>, url: Url) -> Self {
        Self {
            default_user_agent,
            client,
            url,
            headers: HeaderMap::new(),
            secrets: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            rules: ReplyRules {
                max_reply: DEFAULT_MAX_REPLY,
                answers: false,
                accepts: Arc::new(|status| (200..300).contains(&status)),
                retries: Arc::new(Self::is_retried_by_default),
            },
        }
    }

    /// Sends a header, such as `Authorization`, with every request. It is never stored, and it
    /// replaces a message's header of the same name.
    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self> {
        let invalid = |reason| Error::invalid("header", format!("{name:?} {reason}"));
        let name = HeaderName::try_from(name.trim()).map_err(|_| invalid("is not an HTTP name"))?;
        if request::is_reserved(&name) {
            return Err(invalid("is set by the transport"));
        }
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| invalid("has a control character in its value"))?;
        value.set_sensitive(true);
        self.headers.try_append(name, value).map_err(|_| invalid("is one too many"))?;
        Ok(self)
    }

    /// Signs every request as Standard Webhooks, with a secret of the form `whsec_<base64>`. To
    /// rotate a secret, call this for both the old and the new. A secret of fewer than 24 bytes
    /// draws a warning in the log.
    pub fn with_signature(mut self, secret: &str) -> Result<Self> {
        self.secrets.push(Secret::parse(secret)?);
        Ok(self)
    }

    /// Completes the message's operation with the provider's status, body, content type and
    /// content encoding, in place of an empty 204. Clients will see that body, and that of a
    /// refusal too. Without this, a refusal is kept for the operator only.
    #[must_use]
    pub fn with_answer(mut self) -> Self {
        self.rules.answers = true;
        self
    }

    /// Says which statuses deliver the message, in place of 2xx. A 402, say, can be an answer.
    #[must_use]
    pub fn with_accepted(mut self, accepts: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.rules.accepts = Arc::new(accepts);
        self
    }

    /// Says which of the statuses that do not deliver are retried. The rest are final.
    ///
    /// ```
    /// # use onceward_transports::webhook::Webhook;
    /// // This partner's gateway answers 404 while it deploys.
    /// let webhook = Webhook::new("http://partner.example.com/hooks")?
    ///     .with_retried(|status| status == 404 || Webhook::is_retried_by_default(status));
    /// # Ok::<(), onceward::Error>(())
    /// ```
    #[must_use]
    pub fn with_retried(mut self, retries: impl Fn(u16) -> bool + Send + Sync + 'static) -> Self {
        self.rules.retries = Arc::new(retries);
        self
    }

    /// Whether `status` is 401, 408, 409, 425, 429, or 500 and above.
    pub fn is_retried_by_default(status: u16) -> bool {
        // A 401 is retried so that a credential in mid-rotation does not kill the backlog.
        matches!(status, 401 | 408 | 409 | 425 | 429 | 500..)
    }

    /// Bounds a request and its reply: 15 seconds by default. Keep it below the queue's timeout.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Reads at most this many bytes of a reply; 1 MiB by default. A longer reply still counts,
    /// without its body.
    #[must_use]
    pub fn with_max_reply(mut self, bytes: usize) -> Self {
        self.rules.max_reply = bytes;
        self
    }

    /// Makes one attempt and returns the accepted reply, for a handler of your own to act on.
    ///
    /// If dropped, the provider may have acted.
    pub async fn send(&self, delivery: &Delivery) -> Result<Response, DeliveryError> {
        let accepted = self.exchange(delivery).await?;
        reply::read(accepted, self.rules.max_reply)
            .await
            .map_err(|error| reply::no_reply(&self.url, error))
    }

    async fn exchange(&self, delivery: &Delivery) -> Result<reqwest::Response, DeliveryError> {
        let mut headers = request::headers(delivery, &self.headers, &self.secrets)?;
        if let (Some(name), Ok(entry)) = (&self.default_user_agent, headers.try_entry(USER_AGENT)) {
            entry.or_insert(name.clone());
        }
        let request = self
            .client
            .post(self.url.clone())
            .timeout(self.timeout)
            .headers(headers)
            .body(delivery.payload().clone());
        let reply = request.send().await.map_err(|error| reply::no_reply(&self.url, error))?;
        if (self.rules.accepts)(reply.status().as_u16()) {
            Ok(reply)
        } else {
            Err(self.rules.refusal(reply, delivery).await)
        }
    }
}

impl Handler for Webhook {
    async fn deliver(&self, delivery: Delivery) -> Result<Delivered, DeliveryError> {
        if self.rules.answers {
            return self.send(&delivery).await.map(Delivered::from);
        }
        // The status alone decides the delivery. The body is read only so that the connection can
        // be reused.
        drop(reply::read(self.exchange(&delivery).await?, self.rules.max_reply).await);
        Ok(Delivered::default())
    }
}

// Only the host is shown, since the rest of the URL is often a secret.
impl std::fmt::Debug for Webhook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Webhook").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

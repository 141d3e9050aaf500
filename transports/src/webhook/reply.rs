//! Reads a reply, and turns a refusal or a missing reply into a failure.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use onceward::{Delivery, DeliveryError, Failure, Response};
use reqwest::Url;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};

use super::addresses::PrivateAddress;
use crate::tls;

/// The HTTP layer shows its clients no result that has this header.
const PRIVATE: &str = "onceward-private";
/// Caps `Retry-After`, so that the default 23 attempts end within the day for which a provider
/// remembers a key.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A short `Retry-After` is stretched to the time since the first attempt, up to this limit.
const MAX_BACKOFF: Duration = Duration::from_secs(40 * 60);

/// Reads a reply, without its body if that is over `limit`. Only the headers that describe the body
/// are kept.
pub(super) async fn read(mut reply: reqwest::Response, limit: usize) -> reqwest::Result<Response> {
    let mut response = Response::new(reply.status().as_u16());
    for name in [CONTENT_TYPE, CONTENT_ENCODING] {
        for value in reply.headers().get_all(&name) {
            response = response.with_header(name.as_str(), value);
        }
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        if chunk.len() > limit - body.len() {
            return Ok(response.without_body());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(response.with_body(body))
}

/// How a webhook treats replies. The methods of `Webhook` that set these say what each one means.
#[derive(Clone)]
pub(super) struct ReplyRules {
    pub(super) max_reply: usize,
    pub(super) answers: bool,
    pub(super) accepts: Arc<dyn Fn(u16) -> bool + Send + Sync>,
    pub(super) retries: Arc<dyn Fn(u16) -> bool + Send + Sync>,
}

impl ReplyRules {
    /// The failure for a reply whose status is not accepted.
    pub(super) async fn refusal(
        &self,
        reply: reqwest::Response,
        delivery: &Delivery,
    ) -> DeliveryError {
        let (status, code) = (reply.status(), reply.status().as_u16());
        let asked = reply
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?, SystemTime::now()));
        let result = read(reply, self.max_reply).await;
        let result = result.unwrap_or_else(|_| Response::new(code).without_body());
        let result = if self.answers { result } else { result.with_header(PRIVATE, "true") };
        let class = format!("http_{code}");
        // A 409 says that an earlier request is still running, and a 303 may follow a success.
        let refused = status.is_client_error() && code != 409;
        let failure = if refused { Failure::rejected(&class) } else { Failure::unknown(&class) }
            .with_detail(format_args!("the endpoint answered {status}"))
            .with_result(result);
        if !(self.retries)(code) {
            return DeliveryError::give_up(failure);
        }
        let Some(asked) = asked else { return DeliveryError::retry(failure) };
        // Taken as it stands, `Retry-After: 1` would use up every attempt within half a minute.
        let backoff = delivery.first_attempt_at().elapsed().unwrap_or_default().min(MAX_BACKOFF);
        DeliveryError::retry_after(failure, asked.max(backoff))
    }
}

/// The failure of a request to `url` that got no whole reply.
pub(super) fn no_reply(url: &Url, error: reqwest::Error) -> DeliveryError {
    if let Some(refusal) = PrivateAddress::behind(&error) {
        return refusal.failure();
    }
    // It is retried, since a certificate may be about to be renewed.
    if let Some(cause) = tls::refusal(&error) {
        tracing::error!(host = url.host_str(), cause, "a webhook's TLS is not set up");
        return DeliveryError::retry(Failure::rejected(tls::CLASS).with_detail(cause));
    }
    let failure = if error.is_connect() || error.is_builder() {
        Failure::rejected("unreachable")
    } else if error.is_timeout() {
        Failure::unknown("timeout")
    } else {
        Failure::unknown("connection_lost")
    };
    DeliveryError::retry(failure.with_detail(describe(error)))
}

/// The error and its causes, without the URL, which is often a secret.
pub(super) fn describe(error: reqwest::Error) -> String {
    DeliveryError::from(error.without_url()).failure().map_or("", Failure::detail).to_owned()
}

/// Parses `Retry-After`. Returns `None` if it asks for no wait, which leaves the delay to the
/// queue's policy.
fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    // The standard has whole seconds, but some providers send a fraction.
    let wait = match value.parse::<f64>() {
        Ok(seconds) if !seconds.is_finite() => return None,
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(u32::MAX.into())).ok()?,
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?,
    };
    (!wait.is_zero()).then_some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let now = httpdate::parse_http_date("Tue, 01 Jan 2030 00:00:00 GMT").unwrap();
        let seconds = |value| retry_after(value, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(retry_after("1.5", now), Some(Duration::from_millis(1500)));
        assert_eq!(seconds("Tue, 01 Jan 2030 00:05:00 GMT"), Some(300));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        for none in ["0", "-1", "soon", "NaN", "", "Mon, 31 Dec 2029 00:00:00 GMT"] {
            assert_eq!(seconds(none), None, "{none}");
        }
    }
}

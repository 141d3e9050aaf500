//! Sets up the HTTP client.

use onceward::{Error, Result};
use reqwest::header::HeaderValue;
use reqwest::{Client, ClientBuilder, Url, redirect};

use super::reply;

const USER_AGENT: &str = concat!("onceward/", env!("CARGO_PKG_VERSION"));

pub(super) fn parse_url(url: &str) -> Result<Url> {
    let url = Url::parse(url).map_err(|error| Error::invalid("URL", error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::invalid("URL", "it must begin with http:// or https://"));
    }
    Ok(url)
}

pub(super) fn build(builder: ClientBuilder, needs_tls: bool) -> Result<Client> {
    let builder = if needs_tls { builder } else { allow_no_roots(builder) };
    builder
        .redirect(redirect::Policy::none())
        // Browsers and curl read such replies, so servers send them. Refusing one would turn an
        // effect that has happened into a failure.
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
        .build()
        .map_err(|error| Error::invalid("HTTP client", reply::describe(error)))
}

/// On a system with no root certificates, reqwest builds a client only if told not to look for any.
#[cfg(feature = "rustls")]
fn allow_no_roots(builder: ClientBuilder) -> ClientBuilder {
    if Client::builder().build().is_ok() { builder } else { builder.tls_certs_only([]) }
}

#[cfg(not(feature = "rustls"))]
fn allow_no_roots(builder: ClientBuilder) -> ClientBuilder {
    builder
}

/// The `User-Agent` to add, since some firewalls refuse a request without one. `None` if the client
/// sends its own.
pub(super) fn default_user_agent(client: &Client) -> Option<HeaderValue> {
    // reqwest shows a client's default headers in no other way.
    let has_one = format!("{client:?}").contains(r#""user-agent":"#);
    (!has_one).then(|| HeaderValue::from_static(USER_AGENT))
}

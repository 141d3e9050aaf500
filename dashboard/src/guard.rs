//! Keeps other sites from reading the dashboard, or acting through a user's browser.

use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use crate::refusal::Refusal;

pub(crate) const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With no referrer at all, a form's `Origin` would be null.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The host and port that the browser asked for. HTTP/2 has them in the URI.
pub(crate) fn authority(request: &Parts) -> Option<Authority> {
    let mut hosts = request.headers.get_all(header::HOST).into_iter();
    let authority = match (hosts.next(), hosts.next()) {
        (None, _) => request.uri.authority().cloned(),
        (Some(host), None) => Authority::try_from(host.as_bytes()).ok(),
        _ => None,
    };
    authority.filter(|authority| !authority.as_str().contains('@'))
}

pub(crate) fn check(request: &Parts, hosts: &[String]) -> Result<(), Refusal> {
    // Any site can point a name of its own at this address, and would then be of the same origin.
    let is_allowed = |it: &Authority| hosts.iter().any(|host| host.eq_ignore_ascii_case(it.host()));
    let Some(authority) = authority(request).filter(is_allowed) else {
        let advice = "The dashboard does not answer under this host name. Add the name with \
                      `allow_host`, or with `--host` on the command line.";
        return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, advice));
    };
    match request.method {
        Method::GET | Method::HEAD => Ok(()),
        Method::POST if is_from_own_page(&request.headers, &authority) => Ok(()),
        Method::POST => {
            Err(Refusal::forbidden("This form was not sent from the dashboard's own page."))
        }
        _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "Only GET and POST are allowed.")),
    }
}

/// No page can set either header. Browsers send the first only to secure and local origins.
fn is_from_own_page(headers: &HeaderMap, authority: &Authority) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin";
    }
    let origin = headers.get(header::ORIGIN).and_then(|it| Uri::try_from(it.as_bytes()).ok());
    origin.is_some_and(|origin| origin.scheme().is_some() && origin.authority() == Some(authority))
}

pub(crate) fn add_headers(headers: &mut HeaderMap) {
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

//! Lets in whoever has a secret.

use std::fmt;

use cookie::{Cookie, SameSite};
use http::header;
use http::request::Parts;
use onceward::{Error, Result};
use subtle::ConstantTimeEq;

use crate::guard;

/// The secret of a dashboard that has [no authoriser of its own](crate::Dashboard::with_token).
///
/// ```
/// let token = onceward_dashboard::Token::random();
/// println!("http://127.0.0.1:7410/?token={}", token.as_str());
/// ```
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// A token that nobody can guess.
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    /// A token of your own: 24 to 256 letters, digits and `-._~+/=`. Guesses are not limited, so make it
    /// random.
    pub fn new(text: impl Into<String>) -> Result<Self> {
        let text = text.into();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        if (24..=256).contains(&text.len()) && text.bytes().all(is_plain) {
            return Ok(Self(text));
        }
        Err(Error::invalid("token", "it must be 24 to 256 letters, digits and -._~+/="))
    }

    /// The secret itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A plus in an address that was not escaped arrives as a space.
    pub(crate) fn is(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.trim().replace(' ', "+").as_bytes()).into()
    }

    /// Whether the request has it in its cookie or as a bearer token.
    pub(crate) fn is_in(&self, request: &Parts) -> bool {
        let values = |name| {
            request
                .headers
                .get_all(name)
                .into_iter()
                .map(|it| String::from_utf8_lossy(it.as_bytes()))
        };
        let name = cookie_name(request);
        let mut cookies = values(header::COOKIE).flat_map(Cookie::split_parse).flatten();
        let is_bearer =
            |(scheme, token): (&str, &str)| scheme.eq_ignore_ascii_case("bearer") && self.is(token);
        cookies.any(|cookie| cookie.name() == name && self.is(cookie.value()))
            || values(header::AUTHORIZATION)
                .any(|value| value.split_once(' ').is_some_and(is_bearer))
    }

    /// The value of `Set-Cookie`. It is `Lax` so that a link to a page works, and no GET changes anything.
    pub(crate) fn cookie(&self, request: &Parts) -> String {
        let is_https = request.headers.get("x-forwarded-proto").is_some_and(|it| it == "https");
        let cookie = Cookie::build((cookie_name(request), &self.0));
        cookie.http_only(true).same_site(SameSite::Lax).secure(is_https).to_string()
    }
}

/// Browsers share cookies between the ports of a host, so two dashboards need two names.
fn cookie_name(request: &Parts) -> String {
    format!("onceward{}", guard::authority(request).and_then(|it| it.port_u16()).unwrap_or(0))
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

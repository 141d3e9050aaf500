//! Turns a connection URL into sqlx's options. sqlx's own parser passes over what it does not know,
//! such as another driver's demand for TLS.

use std::time::Duration;

use onceward::{Cause, Error, Result};
use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};
use sqlx::{ConnectOptions, Connection};
use url::Url;

use crate::backend::MySql;
use crate::checkout::within;
use crate::error::classify;
use crate::pools::provide_cryptography;

/// As long as sqlx's pools wait.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_millis(5);
const PARAMETERS: [&str; 10] = [
    "ssl-mode",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "tls-sni-servername",
    "socket",
    "charset",
    "collation",
    "time-zone",
    "statement-cache-capacity",
];

impl MySql {
    /// Makes a pool with sqlx's defaults from [`connect_options`](Self::connect_options). If dropped,
    /// it leaves nothing.
    pub async fn connect(url: &str) -> Result<Self> {
        let pool = MySqlPoolOptions::new().connect_lazy_with(Self::connect_options(url).await?);
        Ok(Self::new(pool).with_linger(LINGER))
    }

    /// Reads a `mysql://` or `mariadb://` URL, for a pool of your own. A parameter that cannot be
    /// honoured is an [`Error::Setup`] that names it. `ssl-ca` alone implies `ssl-mode=verify_identity`.
    ///
    /// It tries one connection, since a pool would retry for half a minute and then report only that it
    /// timed out. If dropped, it leaves nothing.
    pub async fn connect_options(url: &str) -> Result<MySqlConnectOptions> {
        let options = parse(url)?;
        provide_cryptography(&options);
        let trial = async { options.connect().await?.close().await };
        within(CONNECT_TIMEOUT, trial).await.map_err(classify).map(|()| options)
    }
}

fn parse(url: &str) -> Result<MySqlConnectOptions> {
    let refusal = |reason: String| Error::Setup(Cause::new(reason));
    let mut url =
        Url::parse(url).map_err(|error| refusal(format!("the URL cannot be read: {error}")))?;
    if !["mysql", "mariadb"].contains(&url.scheme()) {
        return Err(refusal("the URL must begin with mysql:// or mariadb://".to_owned()));
    }
    if url.path().trim_start_matches('/').is_empty() {
        return Err(refusal("the URL names no database; end it with /NAME".to_owned()));
    }
    let mut pairs = Vec::new();
    for (name, value) in url.query_pairs() {
        let bare = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
        let Some(known) = PARAMETERS.into_iter().find(|known| bare(known) == bare(&name)) else {
            let known = PARAMETERS.join(", ");
            return Err(refusal(format!("the URL's parameter {name:?} is not one of {known}")));
        };
        if ["ssl-ca", "ssl-cert", "ssl-key"].contains(&known) {
            let unreadable = |error| refusal(format!("cannot read {known} {value:?}: {error}"));
            std::fs::File::open(&*value).map_err(unreadable)?;
        }
        let value = if known == "ssl-mode" { value.replace('-', "_") } else { value.into_owned() };
        pairs.push((known, value));
    }
    if pairs.iter().any(|pair| pair.0 == "ssl-ca") {
        pairs.insert(0, ("ssl-mode", "verify_identity".to_owned()));
    }
    url.query_pairs_mut().clear().extend_pairs(pairs);
    MySqlConnectOptions::from_url(&url).map_err(classify)
}

//! The flags of `orders serve`. Doc comments on fields are the help text.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, bail};
use humantime::parse_duration;
use onceward::Tenant;
use reqwest::Url;

/// The flags of `orders serve`.
#[derive(clap::Args)]
#[expect(missing_debug_implementations, reason = "the URLs may hold passwords")]
pub struct Options {
    /// `sqlite://PATH`, `postgres://...`, `mysql://...` or `mssql://...`
    #[arg(long, value_name = "URL")]
    pub(crate) database_url: String,
    /// Keeps a tenant in a database of its own, of the same kind; give as many as you need
    #[arg(long, value_name = "TENANT=URL", value_parser = parse_tenant_database)]
    pub(crate) tenant_database: Vec<(Tenant, String)>,
    /// Such as 127.0.0.1:8080; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: String,
    /// Where each order and sale is posted
    #[arg(long, value_name = "URL", value_parser = parse_provider_url)]
    pub(crate) provider_url: Url,
    /// How long a dead process's messages and sales stay leased
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    pub(crate) lease: Duration,
    /// On Postgres, how long a transaction may sit idle or wait for a lock
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_timeout)]
    pub(crate) transaction_timeout: Duration,
    /// How long to wait for the provider's answer
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_timeout)]
    pub(crate) provider_timeout: Duration,
    /// An order fails when this many attempts have failed [default: 23]
    #[arg(long, value_name = "N")]
    pub(crate) max_attempts: Option<NonZeroU32>,
    /// The delay after the first failed attempt; it then doubles, with jitter
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    pub(crate) retry_delay: Duration,
    /// How often the worker looks for messages that other processes have enqueued
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_timeout)]
    pub(crate) poll_interval: Duration,
    /// Take requests only, and leave the charging to other processes
    #[arg(long)]
    pub(crate) no_worker: bool,
}

fn parse_tenant_database(text: &str) -> anyhow::Result<(Tenant, String)> {
    let (tenant, url) = text.split_once('=').context("write a tenant, an = and a URL")?;
    Ok((tenant.parse()?, url.to_owned()))
}

fn parse_provider_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text)?;
    match url.scheme() {
        "https" if !cfg!(feature = "rustls") => bail!("https needs `--features rustls`"),
        "http" | "https" => Ok(url),
        _ => bail!("it must start with http:// or https://"),
    }
}

fn parse_timeout(text: &str) -> anyhow::Result<Duration> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).context("it must be above zero")
}

//! What each case is given.

use anyhow::{Result, ensure};
use onceward::admin::{Finding, Severity};
use onceward::{Begin, Fingerprint, Request, Store};
use onceward_mysql::MySql;

use crate::harness::MySqlHarness;

/// A migrated database of its own, and a store on it as its owner.
pub(crate) struct Case<const IS_MARIADB: bool> {
    pub(crate) url: String,
    pub(crate) harness: MySqlHarness<IS_MARIADB>,
    pub(crate) store: Store<MySql>,
}

pub(crate) fn request(key: &str) -> Result<Request> {
    Ok(Request::new("acme".parse()?, format!("{key:-<16}").parse()?, Fingerprint::of("body")))
}

pub(crate) fn won<T>(begun: Begin<T>) -> Result<T> {
    match begun {
        Begin::New(new) => Ok(new),
        Begin::Replay(replay) => anyhow::bail!("the key was not free: {replay:?}"),
    }
}

pub(crate) async fn expect_finding(
    store: &Store<MySql>,
    severity: Severity,
    words: &str,
) -> Result<()> {
    let findings = store.admin().diagnose().await?;
    let is_it = |it: &Finding| it.severity == severity && it.message.contains(words);
    ensure!(findings.iter().any(is_it), "{words:?} is not in {findings:#?}");
    Ok(())
}

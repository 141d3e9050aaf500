//! One store, opened for a command.

use anyhow::{Context, Result, bail};
use onceward::Error;
use onceward::admin::Admin;
use onceward::contract::{SchemaName, SchemaVersion};
use tokio::time::Instant;

use crate::args::Options;
use crate::server::{self, Server};
use crate::{console, parse};

pub(crate) struct Database {
    pub(crate) admin: Admin,
    pub(crate) operator: String,
    pub(crate) reason: Option<String>,
    /// The schema's version. An error in reading it is kept for the command, since `doctor` can
    /// explain it.
    version: onceward::Result<SchemaVersion>,
    /// The database's name for messages, without credentials.
    pub(crate) display_name: String,
    schema: SchemaName,
    confirmed: bool,
}

impl Database {
    /// Reads the schema's version, within `--connect-timeout` from `started`. `name` is the store's, if
    /// it is one of many.
    pub(crate) async fn open(
        server: &Server,
        name: Option<&str>,
        schema: SchemaName,
        options: &Options,
        started: Instant,
    ) -> Result<Self> {
        let (admin, place) = (server.admin(schema.as_str())?, &server.display_name);
        let display_name =
            name.map_or(place.clone(), |name| format!("the store {name:?} ({place})"));
        let read = async {
            match admin.schema_version().await {
                refusal @ Err(Error::Setup(_)) => Ok(refusal),
                version => Ok(Ok(version?)),
            }
        };
        let version = server::opening(&display_name, options, started, read).await?;
        let operator = operator(options);
        let reason = options.reason.as_deref().map(|it| parse::without_line_end(it).to_owned());
        let admin = reason.iter().fold(admin.acting_as(&operator), Admin::because);
        let confirmed = options.yes;
        Ok(Self { admin, operator, reason, version, display_name, schema, confirmed })
    }

    pub(crate) fn version(&self) -> Result<SchemaVersion> {
        let advice =
            || format!("cannot open {} (`onceward doctor` may say more)", self.display_name);
        self.version.clone().with_context(advice)
    }

    pub(crate) fn check_schema(&self) -> Result<()> {
        let version = self.version()?;
        if version.installed == 0 {
            bail!(
                "{} has no Onceward tables under the schema {:?}; check the URL and --schema, or \
                 run `onceward migrate`",
                self.display_name,
                self.schema.as_str()
            );
        }
        Ok(version.check()?)
    }

    /// Asks before doing `what`, unless `--yes` was given.
    pub(crate) fn confirm(&self, what: &str, consequence: &str) -> Result<()> {
        if self.confirmed {
            return Ok(());
        }
        console::confirm(&format!("This will {what} in {}. {consequence}", self.display_name))
    }
}

/// Whose acts these are.
pub(crate) fn operator(options: &Options) -> String {
    let tidy = |text: &String| text.trim_matches(parse::is_invisible).to_owned();
    let operator = options.by.clone().or_else(|| std::env::var("ONCEWARD_OPERATOR").ok());
    let operator = operator.as_ref().map(tidy).filter(|name| !name.is_empty());
    operator.or_else(|| whoami::username().ok()).unwrap_or_default()
}

//! Checks the server's settings and this role's rights.
//!
//! Each check is a query that returns a severity and a message for each thing that it finds. Its
//! parameter is the names of the tables and functions that the migrations create.

use onceward::admin::{Finding, Severity};
use onceward::contract::Transaction;
use onceward::contract::sql::Row;
use onceward::{Error, Result};

use crate::backend::Postgres;
use crate::connection::Held;
use crate::driver::Driver;
use crate::query::Query;
use crate::statements::{MIGRATIONS, sql_file};

macro_rules! check {
    ($name:literal, $all_clear:literal) => {
        ($name, $all_clear, sql_file!(concat!("diagnose/", $name)))
    };
}

/// Each check's name, what it says when it finds nothing, and its SQL.
const CHECKS: [(&str, &str, &str); 8] = [
    check!("settings", "no setting stops this session's work"),
    check!("durability", "commits are durable"),
    check!("rights", "this role lacks no right to what exists of the schema"),
    check!(
        "replication",
        "no connected replica is asynchronous, and commits wait for none that is missing"
    ),
    check!("capacity", "there are connections, locks and room for notifications to spare"),
    check!("old_snapshots", "no transaction that this role can see is over five minutes old"),
    check!("vacuum", "autovacuum is on"),
    check!("visibility", "this role sees every session and connected replica"),
];

const CITUS: (&str, &str, &str) =
    check!("citus", "the store is placed and configured as Citus needs");
const HAS_CITUS: &str = "SELECT FROM pg_catalog.pg_extension WHERE extname = 'citus'";

const UNSEEN: &str = "the settings are this session's own; disk space, poolers and replicas that are \
                      not connected cannot be seen";

impl<D: Driver> Postgres<D> {
    pub(super) async fn diagnose_server(&self) -> Result<Vec<Finding>> {
        let (names, mut findings) = (own_names(), Vec::new());
        let mut checkout = self.checkout().await?;
        let has_citus = self.on(checkout.connection()).execute(Query::new(HAS_CITUS)).await? > 0;
        for (check, all_clear, sql) in CHECKS.into_iter().chain(has_citus.then_some(CITUS)) {
            // Outside a transaction of ours, whose own settings would hide the session's.
            let sql = format!("SELECT * FROM ({}\n) found (severity, message)", self.render(sql));
            let query = Query::new(sql).bind_all(names.iter().copied());
            match self.on(checkout.connection()).fetch(query).await {
                Ok(found) if found.is_empty() => {
                    findings.push(Finding::new(check, Severity::Ok, all_clear));
                }
                Ok(found) => {
                    for row in found {
                        let grade = severity(&row.required("severity", Row::text)?);
                        findings.push(Finding::new(
                            check,
                            grade,
                            row.required("message", Row::text)?,
                        ));
                    }
                }
                Err(error) => findings.push(unchecked(check, error)?),
            }
        }
        checkout.release();
        findings.push(Finding::new("visibility", Severity::Ok, UNSEEN));
        findings.push(self.diagnose_publications().await?);
        Ok(findings)
    }

    async fn diagnose_publications(&self) -> Result<Finding> {
        const CHECK: &str = "publications";
        let mut transaction = self.begin_locking().await?;
        let changes = self.render(sql_file!("diagnose/publications"));
        let prepared = self.on(transaction.connection()).script(&changes).await;
        transaction.rollback().await?;
        match prepared {
            Ok(()) => Ok(Finding::new(CHECK, Severity::Ok, "no publication stops a change")),
            Err(Error::Database(cause)) => {
                let message = format!(
                    "changes are refused ({cause}); a published table's REPLICA IDENTITY must exist, \
                     cover the publication's row filter, and lie within its list of columns"
                );
                Ok(Finding::new(CHECK, Severity::Critical, message))
            }
            Err(error) => unchecked(CHECK, error),
        }
    }
}

/// Reports a check that could not run for lack of a right, a table or a lock, so that the others go on.
pub(super) fn unchecked(check: &str, error: Error) -> Result<Finding> {
    match error {
        Error::Setup(cause) | Error::Conflict(cause) => {
            let message = format!("this could not be checked: {cause}");
            Ok(Finding::new(check, Severity::Warning, message))
        }
        error => Err(error),
    }
}

fn severity(word: &str) -> Severity {
    match word {
        "ok" => Severity::Ok,
        "warning" => Severity::Warning,
        _ => Severity::Critical,
    }
}

/// The application may keep objects of its own in the schema, and those are not ours to judge.
fn own_names() -> Vec<&'static str> {
    let scripts = MIGRATIONS.iter().flat_map(|migration| migration.scripts);
    let mentions = scripts.flat_map(|script| script.split("\"{schema}\".").skip(1));
    mentions
        .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next())
        .collect()
}

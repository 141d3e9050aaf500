//! `migrate`, which applies the migrations or prints them.

use anyhow::Result;
use serde_json::json;

use crate::address::Address;
use crate::args::Migrate;
use crate::console;
use crate::database::Database;
use crate::exit::Exit;
use crate::report::Report;
use crate::server::Server;

pub(super) fn print(migrate: &Migrate, url: Option<&str>, schema: &str) -> Result<Report> {
    let dialect = match (migrate.dialect, url) {
        (Some(dialect), _) => dialect,
        (None, None) => {
            return Err(Exit::Usage
                .because("pass --dialect sqlite, postgres, mysql or mssql, or a database URL"));
        }
        (None, url) => Address::parse(url)?.dialect(),
    };
    let sql = Server::imagined(dialect)?
        .admin(schema)?
        .migration_script_from(migrate.from.unwrap_or(0))?;
    Ok(Report::new(json!({ "sql": sql }), sql))
}

pub(super) async fn apply(database: &Database) -> Result<Report> {
    let _progress = console::progress("Migrating");
    let from = database.version()?.installed;
    database.admin.migrate().await?;
    let to = database.admin.schema_version().await?.installed;
    let text = if from == to {
        format!("The schema is up to date, at version {to}.")
    } else {
        format!("Migrated the schema from version {from} to {to}.")
    };
    Ok(Report::new(json!({ "from": from, "to": to }), text))
}

use onceward::Result;
use onceward::contract::sql::{Migrator, Row, record_migration};
use onceward::contract::{Migration, SchemaVersion, Transaction, async_trait};

use crate::backend::Postgres;
use crate::connection::{Begin, Execute};
use crate::deadline::Deadline;
use crate::driver::Driver;
use crate::query::Query;
use crate::rows;
use crate::statements::{MIGRATIONS, render};
use crate::transaction::{Connection, PostgresTransaction, Source};

const RECORD: &str = r#"INSERT INTO "{schema}".migrations (version, oldest_code) VALUES ({version}, {oldest_code});"#;
const MARKER: &str = "\nCREATE INDEX {marker} ON \"{schema}\".migrations (version);";

#[async_trait]
impl<D: Driver> Migrator for Postgres<D> {
    async fn begin_migration(&self) -> Result<PostgresTransaction<D>> {
        let mut transaction = self.begin_with(Source::Application, Begin::INTERNAL).await?;
        let lock = Query::new(self.sql.lock_migrations());
        Deadline::MIGRATION.run(transaction.connection().execute(&lock)).await?;
        Ok(transaction)
    }

    async fn read_version(&self, connection: &mut Connection<D>) -> Result<SchemaVersion> {
        self.version_on(connection).await
    }

    async fn apply(&self, connection: &mut Connection<D>, migration: &Migration) -> Result<()> {
        // Citus would send a worker the whole script in place of the one statement that it means.
        for statement in statements(&self.script(migration)) {
            Deadline::MIGRATION.run(connection.script(&statement)).await?;
        }
        Ok(())
    }
}

/// Each of our statements ends with a semicolon at the end of a line, outside any `$$` body.
fn statements(script: &str) -> Vec<String> {
    let (mut statements, mut statement) = (Vec::new(), String::new());
    for line in script.split_inclusive('\n') {
        statement.push_str(line);
        if line.trim_end().ends_with(';') && statement.matches("$$").count().is_multiple_of(2) {
            statements.push(std::mem::take(&mut statement));
        }
    }
    statements
}

impl<D: Driver> Postgres<D> {
    pub(super) async fn version_on(&self, connection: impl Execute) -> Result<SchemaVersion> {
        let mut on = self.on(connection);
        let tables = rows::only(on.fetch(Query::new(self.sql.has_version_table())).await?)?;
        let (installed, oldest_code, markers) = match tables.integer("has_table")? {
            None => return Ok(SchemaVersion::new(0, 0, MIGRATIONS)),
            Some(0) => Default::default(),
            Some(_) => {
                let row = rows::only(on.fetch(Query::new(self.sql.schema_version())).await?)?;
                (
                    row.number("installed")?,
                    row.number("oldest_code")?,
                    row.array("markers", rows::text)?,
                )
            }
        };
        SchemaVersion::new(installed, oldest_code, MIGRATIONS).with_markers(&markers)
    }

    pub(super) fn script(&self, migration: &Migration) -> String {
        let (version, scripts) = (migration.version, migration.scripts.join("\n"));
        let record = record_migration(migration, RECORD, MARKER);
        render(
            &self.sql.schema,
            &format!("-- Onceward's migration {version}\n\n{scripts}\n{record}\n"),
        )
    }
}

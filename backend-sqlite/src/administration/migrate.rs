use onceward::Result;
use onceward::contract::sql::{Migrator, record_migration};
use onceward::contract::{Migration, SchemaVersion, async_trait};
use sqlx::{AssertSqlSafe, SqliteConnection, query_as, query_scalar, raw_sql};

use crate::backend::Sqlite;
use crate::error::classify;
use crate::writers::SqliteTransaction;

/// The numbered steps of the schema. A released step never changes.
pub(super) const MIGRATIONS: &[Migration] = &[
    Migration::new(1, 1, &[include_str!("../../sql/migrations/0001_initial.sql")]),
    Migration::new(
        2,
        1,
        &[
            include_str!("../../sql/migrations/0002_columns.sql"),
            include_str!("../../sql/migrations/0002_flow_control.sql"),
            include_str!("../../sql/migrations/0002_history.sql"),
        ],
    ),
];
const RECORD: &str = include_str!("../../sql/record_migration.sql");
const MARKER: &str = "CREATE INDEX {schema}_{marker} ON {schema}_migrations (version);\n";
/// Migration tools wrap a script in a transaction, where the journal mode cannot change.
const SCRIPT_PREFACE: &str = "\
-- Onceward's tables for SQLite. Run this in one transaction.
-- Outside any transaction, also run once: PRAGMA journal_mode = WAL
";

#[async_trait]
impl Migrator for Sqlite {
    async fn begin_migration(&self) -> Result<SqliteTransaction> {
        self.writers.begin().await
    }

    async fn read_version(&self, connection: &mut SqliteConnection) -> Result<SchemaVersion> {
        self.try_read_version(connection).await.map_err(classify)?
    }

    async fn apply(&self, connection: &mut SqliteConnection, migration: &Migration) -> Result<()> {
        let script = raw_sql(AssertSqlSafe(self.script_of(migration)));
        script.execute(connection).await.map(drop).map_err(classify)
    }
}

impl Sqlite {
    /// The outer error is the driver's, which may mean only that the file is busy.
    pub(super) async fn try_read_version(
        &self,
        connection: &mut SqliteConnection,
    ) -> sqlx::Result<Result<SchemaVersion>> {
        let exists = query_scalar(self.sql.schema_exists()).fetch_one(&mut *connection).await?;
        let (installed, oldest_code, markers): (u32, u32, String) = match exists {
            None => return Ok(Ok(SchemaVersion::new(0, 0, MIGRATIONS))),
            Some(false) => Default::default(),
            Some(true) => query_as(self.sql.schema_version()).fetch_one(connection).await?,
        };
        let markers: Vec<_> = markers.split(',').map(str::to_owned).collect();
        Ok(SchemaVersion::new(installed, oldest_code, MIGRATIONS).with_markers(&markers))
    }

    pub(super) fn script(&self, migrations: &[Migration]) -> String {
        let scripts: Vec<_> = migrations.iter().map(|step| self.script_of(step)).collect();
        format!("{SCRIPT_PREFACE}\n{}", scripts.join("\n"))
    }

    fn script_of(&self, migration: &Migration) -> String {
        let record = record_migration(migration, RECORD, MARKER);
        self.sql.schema.render(&format!("{}\n{record}", migration.scripts.join("\n")))
    }
}

use anyhow::Result;
use onceward_conformance::server;
use onceward_mysql::MySql;
use onceward_mysql::sqlx::{AssertSqlSafe, Row, raw_sql};

use super::{TestContext, TestDatabase, fresh_schema};

pub(crate) struct MySqlContext<const IS_MARIADB: bool>(TestDatabase<MySql>);

impl<const IS_MARIADB: bool> MySqlContext<IS_MARIADB> {
    /// The first column of each row.
    async fn texts(&self, select: &str) -> Result<Vec<String>> {
        let select = AssertSqlSafe(select.replace("{schema}", &self.0.schema));
        let rows = raw_sql(select).fetch_all(self.0.backend.pool()).await?;
        rows.iter().map(|row| Ok(row.try_get_unchecked(0)?)).collect()
    }

    async fn tables(&self) -> Result<Vec<String>> {
        self.texts("SHOW TABLES LIKE '{schema}%'").await
    }
}

impl<const IS_MARIADB: bool> TestContext for MySqlContext<IS_MARIADB> {
    type Backend = MySql;
    const NAME: &str = if IS_MARIADB { "mariadb" } else { "mysql" };
    const FIXTURES: &str = "mysql";

    fn server() -> Result<String> {
        server(if IS_MARIADB { "ONCEWARD_TEST_MARIADB_URL" } else { "ONCEWARD_TEST_MYSQL_URL" })
    }

    async fn create(url: String) -> Result<Self> {
        let schema = fresh_schema();
        let backend = MySql::connect(&url).await?.with_schema(&schema)?;
        Ok(Self(TestDatabase { url, schema, backend }))
    }

    async fn remove(self) -> Result<()> {
        let procedures =
            "SELECT CONCAT('DROP PROCEDURE ', routine_name) FROM information_schema.routines
                          WHERE routine_schema = DATABASE() AND routine_name LIKE '{schema}%'";
        let mut drops = self.texts(procedures).await?;
        drops.extend(self.tables().await?.iter().map(|table| format!("DROP TABLE {table}")));
        self.execute(drops.join(";")).await
    }

    fn database(&self) -> &TestDatabase<MySql> {
        &self.0
    }

    fn table(&self, name: &str) -> String {
        format!("{}_{name}", self.0.schema)
    }

    async fn execute(&self, script: String) -> Result<()> {
        let script = script.replace("DELIMITER //\n", "").replace("DELIMITER ;\n", "");
        for statements in script.split_terminator("//\n") {
            raw_sql(AssertSqlSafe(statements)).execute(self.0.backend.pool()).await?;
        }
        Ok(())
    }

    async fn dump_rows(&self) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        for table in self.tables().await?.iter().filter(|it| **it != self.table("migrations")) {
            let of_columns = |text: &str| {
                format!(
                    "SELECT {text} FROM information_schema.columns
                     WHERE table_schema = DATABASE() AND table_name = '{table}' AND extra NOT LIKE '%GENERATED%'
                     ORDER BY ordinal_position"
                )
            };
            let names = self.texts(&of_columns("CONCAT('`', column_name, '`')")).await?;
            let types = self.texts(&of_columns("data_type")).await?;
            let value = |(name, kind): (&String, &String)| match kind.ends_with("int") {
                true => format!("COALESCE({name}, 'NULL')"),
                false => format!("COALESCE(CONCAT('x''', HEX({name}), ''''), 'NULL')"),
            };
            let values = Vec::from_iter(names.iter().zip(&types).map(value)).join(", ");
            let found = self
                .texts(&format!("SELECT CONCAT_WS(', ', {values}) FROM {table} ORDER BY 1"))
                .await?;
            rows.extend(
                found.iter().map(|row| {
                    format!("INSERT INTO {table} ({}) VALUES ({row});", names.join(", "))
                }),
            );
        }
        Ok(rows)
    }
}

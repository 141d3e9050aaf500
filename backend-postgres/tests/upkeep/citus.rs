//! What `Admin::diagnose` finds on a Citus cluster.

use anyhow::{Result, ensure};
use onceward::admin::Severity::{self, Critical, Warning};
use onceward::{Key, Store};
use onceward_postgres::Postgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, raw_sql};

async fn findings(options: PgConnectOptions, schema: &str) -> Result<Vec<(Severity, String)>> {
    let pool = PgPoolOptions::new().max_connections(2).connect_lazy_with(options);
    let findings =
        Store::new(Postgres::new(pool.clone()).with_schema(schema)?).admin().diagnose().await?;
    pool.close().await;
    let wanted = findings.into_iter().filter(|it| it.severity != Severity::Ok);
    let wanted = wanted.filter(|it| it.check == "citus" || it.severity == Critical);
    Ok(wanted.map(|it| (it.severity, it.message)).collect())
}

pub(crate) async fn a_store_that_is_placed_or_configured_wrongly_is_found(
    url: String,
) -> Result<()> {
    let owner: PgConnectOptions = url.parse()?;
    let name = format!("doctor_{}", &Key::random().as_str().replace('-', "")[..20]);
    let service = owner.clone().options([("role", &name)]);
    let sql = async |sql: &str| {
        let sql = AssertSqlSafe(sql.replace("{name}", &name));
        anyhow::Ok(raw_sql(sql).execute(&mut owner.connect().await?).await.map(drop)?)
    };
    let expect = async |options: &PgConnectOptions, severity, words: &str| {
        let found = findings(options.clone(), &name).await?;
        ensure!(
            found.iter().any(|it| it.0 == severity && it.1.contains(words)),
            "{words:?} is not in {found:?}"
        );
        Ok(())
    };
    let store = Store::new(
        Postgres::new(sqlx::PgPool::connect_with(owner.clone()).await?).with_schema(&name)?,
    );
    store.migrate().await?;
    sql("CREATE ROLE {name} LOGIN").await?;
    sql(&crate::service::grants::documented(&name, &name)?).await?;
    expect(&service, Warning, "is not distributed").await?;
    sql("SELECT create_distributed_table('{name}.operations', 'id')").await?;
    expect(&service, Critical, "operations must not be sharded by row").await?;
    sql("SELECT undistribute_table('{name}.operations')").await?;
    sql("SELECT citus_schema_distribute('{name}')").await?;
    expect(&service, Warning, "no table of the application").await?;
    expect(&service, Warning, "set lock_timeout").await?;
    expect(&service, Critical, "lacks USAGE on the sequence").await?;

    sql("CREATE TABLE {name}.orders (id text)").await?;
    let manual = include_str!("../../../docs/operate/citus.md");
    let rights =
        manual.split("```").find(|block| block.starts_with("sql\nGRANT")).unwrap_or_default();
    sql(&rights.replacen("sql", "", 1).replace("acme", &name).replace("shop", &name)).await?;
    let found = findings(service.clone(), &name).await?;
    ensure!(found.is_empty(), "{found:?}");
    for (setting, value) in
        [("citus.propagate_set_commands", "local"), ("citus.select_opens_transaction_block", "off")]
    {
        expect(&service.clone().options([(setting, value)]), Critical, setting).await?;
    }
    sql("ALTER ROLE {name} SET synchronous_commit = off").await?;
    expect(&service, Critical, "not durable on the node").await?;
    let worker =
        sqlx::query_as("SELECT nodename, nodeport FROM pg_dist_node WHERE groupid <> 0 LIMIT 1");
    let (host, port): (String, i32) = worker.fetch_one(store.backend().pool()).await?;
    // In containers, a worker's name means something only to the other nodes.
    if host == owner.get_host() {
        expect(&owner.clone().port(port.try_into()?), Critical, "this is a worker node").await?;
    }
    sql("DROP SCHEMA {name} CASCADE").await?;
    sql("DROP ROLE {name}").await
}

pub(crate) async fn a_schema_that_was_distributed_first_is_migrated(url: String) -> Result<()> {
    let pool = sqlx::PgPool::connect(&url).await?;
    let name = format!("early_{}", &Key::random().as_str().replace('-', "")[..20]);
    let sql = async |sql: String| raw_sql(AssertSqlSafe(sql)).execute(&pool).await;
    sql(format!("CREATE SCHEMA {name}")).await?;
    sql(format!("SELECT citus_schema_distribute('{name}')")).await?;
    Store::new(Postgres::new(pool.clone()).with_schema(&name)?).migrate().await?;
    let counts = "SELECT count(*), count(logicalrelid) FROM pg_class
                  LEFT JOIN pg_dist_partition ON logicalrelid = oid
                  WHERE relnamespace = $1::regnamespace AND relkind = 'r'";
    let (tables, distributed): (i64, i64) =
        sqlx::query_as(counts).bind(&name).fetch_one(&pool).await?;
    sql(format!("DROP SCHEMA {name} CASCADE")).await?;
    ensure!(tables > 0 && distributed == tables, "{distributed} of {tables} are distributed");
    Ok(())
}

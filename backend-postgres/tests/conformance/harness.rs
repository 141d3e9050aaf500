//! Connects the conformance suite to Postgres.

// Other crates' tests include this file by its path, so the path of its own module must be
// explicit.
#[path = "grants.rs"]
mod grants;

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::DerefMut;
use std::sync::OnceLock;

use onceward::Backend;
use onceward::contract::{Administration, Claim, Transactions};
use onceward_conformance::anyhow::{Result, ensure};
use onceward_conformance::{Harness, Probe, async_trait};
use onceward_postgres::{Postgres, Sqlx};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, Row};

static ROLES: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(crate) type Lent<S> = <<S as Stack>::Backend as Transactions>::Connection;

/// What an application does differently on each driver.
#[async_trait]
pub(crate) trait Stack: Send + Sync + 'static {
    type Backend: Backend;
    type Session: DerefMut<Target = Lent<Self>> + Send + 'static;

    /// The variable that names the server, where there is no pooler.
    const SERVER: &str = "ONCEWARD_TEST_POSTGRES_URL";
    /// Runs once the schema is migrated.
    const THEN: &str = "";
    /// Whether the server may fail to create a role while another is being dropped.
    const ROLES_IN_TURN: bool = false;

    /// The two times are equal only in a transaction's first statement, if that is not prepared.
    const OPEN_TRANSACTIONS: &str = "SELECT (now() <> statement_timestamp())::int::bigint";

    fn connect(place: Place<'_>) -> Result<Self::Backend>;

    async fn session(backend: &Self::Backend) -> Result<Self::Session>;

    async fn run(connection: &mut Lent<Self>, sql: &str) -> Result<Option<i64>>;

    async fn lose_transaction(connection: &mut Lent<Self>) -> Result<()> {
        Self::run(connection, "ROLLBACK").await.map(drop)
    }
}

pub(crate) struct Place<'a> {
    pub(crate) options: PgConnectOptions,
    pub(crate) pool_size: u32,
    pub(crate) schema: &'a str,
    pub(crate) pooled: bool,
}

/// Gives a backend of any driver its schema, and turns off what a pooler cannot do.
macro_rules! settle {
    ($backend:expr, $place:expr) => {{
        let backend = $backend.with_schema($place.schema)?;
        Ok(if $place.pooled { backend.without_notifications() } else { backend })
    }};
}
#[allow(unused_imports, reason = "only some of the tests that include this file use it")]
pub(crate) use settle;

#[async_trait]
impl Stack for Sqlx {
    type Backend = Postgres;
    type Session = PoolConnection<sqlx::Postgres>;

    fn connect(place: Place<'_>) -> Result<Postgres> {
        let pool = PgPoolOptions::new().max_connections(place.pool_size);
        settle!(Postgres::new(pool.connect_lazy_with(place.options)), place)
    }

    async fn session(backend: &Postgres) -> Result<Self::Session> {
        Ok(backend.pool().acquire().await?)
    }

    async fn run(connection: &mut PgConnection, sql: &str) -> Result<Option<i64>> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
    }

    /// A refused or cancelled savepoint makes sqlx roll back the transaction around it.
    async fn lose_transaction(connection: &mut PgConnection) -> Result<()> {
        ensure!(connection.begin_with("BEGIN").await.is_err(), "sqlx allowed a nested BEGIN");
        Ok(connection.ping().await?)
    }
}

pub(crate) struct PostgresHarness<const POOLED: bool, S = Sqlx> {
    options: PgConnectOptions,
    schema: String,
    /// A role with only the manual's grants. Once it is set, new connections use it.
    role: OnceLock<String>,
    stack: PhantomData<S>,
}

impl<const POOLED: bool, S> PostgresHarness<POOLED, S> {
    pub(crate) fn place(&self, pool_size: u32, proxy: Option<SocketAddr>) -> Place<'_> {
        let mut options = self.options.clone();
        if let Some(role) = self.role.get() {
            options = options.options([("role", role)]);
        }
        if let Some(proxy) = proxy {
            options = options.host(&proxy.ip().to_string()).port(proxy.port());
        }
        Place { options, pool_size, schema: &self.schema, pooled: POOLED }
    }
}

#[async_trait]
impl<const POOLED: bool, S: Stack> Harness for PostgresHarness<POOLED, S> {
    type Backend = S::Backend;
    type Session = S::Session;

    const SERVER: Option<&'static str> =
        Some(if POOLED { "ONCEWARD_TEST_PGBOUNCER_URL" } else { S::SERVER });

    async fn create(url: &str, schema: &str) -> Result<Self> {
        let (options, schema) = (url.parse()?, schema.to_owned());
        Ok(Self { options, schema, role: OnceLock::new(), stack: PhantomData })
    }

    /// Creates the restricted role, except behind PgBouncer, which does not pass a connection's
    /// role on to the server.
    async fn provision(&self) -> Result<()> {
        if POOLED {
            return Ok(());
        }
        let (schema, role) = (&self.schema, format!("{}_service", self.schema));
        let owner = self.connect(1, None).await?;
        // The suite's own table goes in the role's schema. The grants come before the migrations,
        // to show that they cover whatever a migration adds.
        let create = format!(
            "CREATE ROLE {role}; GRANT {role} TO CURRENT_USER; CREATE SCHEMA AUTHORIZATION {role};
             CREATE SCHEMA {schema}; {}",
            grants::documented(schema, &role)?
        );
        let mut session = self.session(&owner).await?;
        let turn = if S::ROLES_IN_TURN { Some(ROLES.lock().await) } else { None };
        self.run(&mut session, &create).await?;
        drop((turn, session));
        self.role.get_or_init(|| role);
        owner.migrate().await?;
        self.run(&mut *self.session(&owner).await?, &S::THEN.replace("{schema}", schema)).await?;
        let revoke = format!("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {schema} FROM PUBLIC");
        self.run(&mut *self.session(&owner).await?, &revoke).await.map(drop)
    }

    async fn destroy(&self) -> Result<()> {
        let mut sql = format!("DROP SCHEMA IF EXISTS {} CASCADE", self.schema);
        if let Some(role) = self.role.get() {
            sql += &format!("; DROP SCHEMA {role} CASCADE; DROP ROLE {role}");
        }
        let _turn = if S::ROLES_IN_TURN { Some(ROLES.lock().await) } else { None };
        Sqlx::run(&mut self.options.connect().await?, &sql).await.map(drop)
    }

    fn address(&self) -> Option<String> {
        let (host, port) = (self.options.get_host(), self.options.get_port());
        self.options.get_socket().is_none().then(|| format!("{host}:{port}"))
    }

    async fn connect(&self, pool_size: u32, proxy: Option<SocketAddr>) -> Result<S::Backend> {
        S::connect(self.place(pool_size, proxy))
    }

    async fn session(&self, backend: &S::Backend) -> Result<S::Session> {
        S::session(backend).await
    }

    async fn run(&self, connection: &mut Lent<S>, sql: &str) -> Result<Option<i64>> {
        S::run(connection, sql).await
    }

    fn sql(&self, probe: Probe) -> Option<String> {
        let schema = &self.schema;
        Some(match probe {
            Probe::OpenTransactions => S::OPEN_TRANSACTIONS.into(),
            Probe::HoldSnapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1::bigint".into(),
            // Behind a pooler the setting would land on other cases' connections.
            Probe::SetSerializable if !POOLED => {
                "SET default_transaction_isolation = serializable".into()
            }
            Probe::IsSerializable => {
                "SELECT (current_setting('transaction_isolation') = 'serializable')::int::bigint"
                    .into()
            }
            Probe::RecordMigration { version, oldest_code } => {
                format!("INSERT INTO {schema}.migrations VALUES ({version}, {oldest_code})")
            }
            _ => return None,
        })
    }

    async fn lose_transaction(&self, connection: &mut Lent<S>) -> Result<()> {
        S::lose_transaction(connection).await
    }

    async fn claim_unlocked(&self, connection: &mut Lent<S>, claim: &Claim) -> Result<()> {
        let (id, token) = (hex::encode(claim.id.as_bytes()), hex::encode(claim.token.as_bytes()));
        let sql = format!(
            "INSERT INTO {}.operations (id, token, scope, key, fingerprint, space, state, created_at, retention)
             VALUES (decode('{id}', 'hex'), '{token}', $${}$$, $${}$$, '', 0, 2, now(), '1 hour')",
            self.schema, claim.name.scope, claim.name.key
        );
        S::run(connection, &sql).await.map(drop)
    }
}

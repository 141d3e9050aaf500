//! sqlx on a Citus coordinator, with each case's schema on one of its workers.

use anyhow::Result;
use onceward_conformance::async_trait;
use onceward_postgres::{Postgres, Sqlx};
use sqlx::PgConnection;

use super::harness::{Place, Stack};

pub(crate) struct Citus;

#[async_trait]
impl Stack for Citus {
    type Backend = Postgres;
    type Session = <Sqlx as Stack>::Session;

    const SERVER: &str = "ONCEWARD_TEST_CITUS_URL";
    /// The coordinator logs in to its workers as the session's role.
    const THEN: &str = "DO $$ BEGIN PERFORM citus_schema_distribute('{schema}'); END $$;
                        GRANT CREATE ON SCHEMA {schema} TO {schema}_service;
                        GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {schema}_service;
                        ALTER ROLE {schema}_service SET lock_timeout = '60s';
                        ALTER ROLE {schema}_service LOGIN";
    const ROLES_IN_TURN: bool = true;

    /// The suite's own table goes in the store's schema, and so to its node, as a tenant's would.
    fn connect(mut place: Place<'_>) -> Result<Postgres> {
        place.options =
            place.options.options([("search_path", format!("{},public", place.schema))]);
        Sqlx::connect(place)
    }

    async fn session(backend: &Postgres) -> Result<Self::Session> {
        Sqlx::session(backend).await
    }

    async fn run(connection: &mut PgConnection, sql: &str) -> Result<Option<i64>> {
        Sqlx::run(connection, sql).await
    }

    async fn lose_transaction(connection: &mut PgConnection) -> Result<()> {
        Sqlx::lose_transaction(connection).await
    }
}

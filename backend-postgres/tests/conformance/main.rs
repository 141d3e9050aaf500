//! The conformance suite on each driver: on a direct connection as a role with only the manual's
//! grants, and through PgBouncer in transaction mode as the owner.

mod citus;
mod harness;
mod stacks;

use citus::Citus;
use harness::PostgresHarness;
use onceward_postgres_drivers::{Diesel, SeaOrm, TokioPostgres};

onceward_conformance::conformance!(
    direct: PostgresHarness<false>,
    pgbouncer: PostgresHarness<true>,
    tokio_postgres: PostgresHarness<false, TokioPostgres>,
    tokio_postgres_pooled: PostgresHarness<true, TokioPostgres>,
    diesel: PostgresHarness<false, Diesel>,
    diesel_pooled: PostgresHarness<true, Diesel>,
    sea_orm: PostgresHarness<false, SeaOrm>,
    sea_orm_pooled: PostgresHarness<true, SeaOrm>,
    citus: PostgresHarness<false, Citus>,
);

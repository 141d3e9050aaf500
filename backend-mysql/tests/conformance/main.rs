//! The conformance suite on both servers, as a user with only the manual's grants.

mod harness;

use harness::{MARIADB, MYSQL, MySqlHarness};

onceward_conformance::conformance!(mysql: MySqlHarness<MYSQL>, mariadb: MySqlHarness<MARIADB>);

//! What the conformance suite cannot ask of every backend, on each driver.

mod errors;
mod failover;
mod guard;
#[path = "../conformance/harness.rs"]
mod harness;
mod native;
mod round_trips;
#[path = "../conformance/stacks.rs"]
mod stacks;

use std::process::ExitCode;

use anyhow::Result;
use onceward_conformance::{Harness, Suite, server};
use onceward_postgres_drivers::{Diesel, SeaOrm, Sqlx, TokioPostgres};

use self::harness::PostgresHarness;
use self::native::Native;

async fn run_case<S: Native>(
    url: String,
    case: impl AsyncFnOnce(&PostgresHarness<false, S>) -> Result<()>,
) -> Result<()> {
    let schema = format!("own_{}", &uuid::Uuid::new_v4().simple().to_string()[..16]);
    let harness = PostgresHarness::create(&url, &schema).await?;
    harness.provision().await?;
    let result = case(&harness).await;
    harness.destroy().await.and(result)
}

fn add<S: Native>(suite: &mut Suite, driver: &str) {
    macro_rules! cases {
        ($($module:ident::$case:ident),*) => {$(
            let name = format!("{driver}::{}", stringify!($case));
            suite.case_with(name, server("ONCEWARD_TEST_POSTGRES_URL"), |url| {
                run_case::<S>(url, $module::$case)
            });
        )*};
    }
    cases!(
        round_trips::protection_adds_only_the_documented_round_trips,
        errors::an_error_gives_the_servers_reason_and_no_row,
        errors::a_wrong_login_is_a_set_up_error,
        errors::a_rollback_on_a_silent_connection_ends_soon,
        failover::a_silent_settlement_ends_when_its_transaction_does,
        guard::an_early_commit_stores_nothing,
        guard::a_nested_transaction_never_commits_the_outer_one,
        guard::a_new_transaction_does_not_pass_for_the_lost_one,
        guard::a_callers_transaction_holds_its_claim_and_messages
    );
}

fn main() -> ExitCode {
    let mut suite = Suite::new();
    add::<Sqlx>(&mut suite, "sqlx");
    add::<TokioPostgres>(&mut suite, "tokio_postgres");
    add::<Diesel>(&mut suite, "diesel");
    add::<SeaOrm>(&mut suite, "sea_orm");
    suite.case_with(
        "diesels_custom_setup_can_tell_a_wrong_login_from_an_outage",
        server("ONCEWARD_TEST_POSTGRES_URL"),
        errors::diesels_custom_setup_can_tell_a_wrong_login_from_an_outage,
    );
    suite.run()
}

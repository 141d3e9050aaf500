//! Drives real `orders` processes from outside. With `--campaign SEED`, it runs a crash campaign in
//! place of the tests.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod browser;
mod campaign;
mod context;
mod dashboard;
mod dashboard_guards;
mod page;
mod payments;
mod processes;
mod requests;
mod sales;
mod sql;

use std::process::ExitCode;

use onceward_conformance::{Suite, server};

use crate::context::{Engine, TestContext};

/// Runs each case on a new database of each engine.
macro_rules! cases {
    ($suite:ident on $engines:expr; $($module:ident::$case:ident,)*) => {$(
        for (name, engine) in $engines {
            let name = format!("{name}::{}", stringify!($case));
            $suite.case_with(name, engine, |engine| async move {
                let context = TestContext::create(&engine).await?;
                let result = Box::pin($module::$case(&context)).await;
                result.and(context.remove().await)
            });
        }
    )*};
}

fn main() -> ExitCode {
    if std::env::args().any(|argument| argument.starts_with("--campaign")) {
        return campaign::command();
    }
    let sqlite = || ("sqlite", Ok(Engine::Sqlite));
    let postgres = || ("postgres", Engine::named_by("ONCEWARD_TEST_POSTGRES_URL"));
    let mssql = || ("mssql", Engine::named_by("ONCEWARD_TEST_MSSQL_URL"));
    let mysql = || ("mysql", Engine::named_by("ONCEWARD_TEST_MYSQL_URL"));
    let mariadb = || ("mariadb", Engine::named_by("ONCEWARD_TEST_MARIADB_URL"));

    let mut suite = Suite::new();
    cases! { suite on [sqlite(), postgres(), mssql(), mysql(), mariadb()];
        requests::order_storm_leaves_one_order_and_one_message,
        requests::deposit_storm_increments_once,
        requests::transfer_storm_credits_once_for_each_tenant,
        requests::deposits_under_distinct_keys_all_count,
        requests::names_are_kept_byte_for_byte,
        requests::overflowing_balance_is_refused,
        payments::only_final_refusals_fail_an_order,
        payments::death_marks_the_order_failed_and_a_forced_redrive_pays_it,
        sales::sale_runs_again_only_if_no_money_moved,
        sales::retry_takes_over_a_killed_sale,
        processes::demo_passes_twice_on_one_database,
        processes::many_processes_migrate_at_once,
        processes::killed_workers_messages_are_back_within_one_lease,
    }
    cases! { suite on [sqlite(), postgres()];
        processes::request_killed_before_its_commit_leaves_nothing,
    }
    cases! { suite on [sqlite()];
        requests::bad_input_is_named_and_frees_the_key,
        payments::metrics_count_requests_and_messages,
        processes::bad_flags_are_named,
        processes::signals_let_running_payments_finish,
    }
    cases! { suite on [postgres()];
        processes::sigterm_lets_a_running_request_finish,
        payments::health_follows_an_outage,
    }
    macro_rules! in_browser {
        ($($module:ident::$case:ident,)*) => {$(
            let driver = server("ONCEWARD_TEST_CHROMEDRIVER");
            suite.case_with(concat!("browser::", stringify!($case)), driver, |it| browser::run(it, $module::$case));
        )*};
    }
    in_browser! {
        page::page_places_one_order_through_presses_and_a_reload,
        dashboard::a_failed_payment_is_found_redriven_and_paid,
        dashboard::the_demo_is_lively_and_fits_a_phone,
        dashboard_guards::stored_markup_stays_text,
        dashboard_guards::each_refusal_holds,
    }
    campaign::short_runs::add_cases(&mut suite);
    suite.run()
}

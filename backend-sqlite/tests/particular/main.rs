//! What is particular to SQLite. The conformance suite covers the rest.

mod database;
mod file;
mod processes;
mod telemetry;
mod transactions;
mod writers;

use std::process::ExitCode;

use onceward_conformance::Suite;

macro_rules! suite {
    ($($module:ident::$case:ident,)+) => {{
        let mut suite = Suite::new();
        $(suite.case(concat!(stringify!($module), "::", stringify!($case)), $module::$case);)+
        suite
    }};
}

fn main() -> anyhow::Result<ExitCode> {
    if let Some(file) = std::env::var_os(processes::CHILD_FILE) {
        return processes::child(file.into()).map(|()| ExitCode::SUCCESS);
    }
    let suite = suite![
        file::an_in_memory_database_is_refused,
        file::migrating_turns_wal_on_and_diagnose_tells,
        file::prefixes_keep_two_stores_apart,
        file::what_is_not_set_up_says_so,
        processes::processes_that_start_together_run_each_key_once,
        telemetry::default_logs_name_the_class_tenant_and_key,
        telemetry::pauses_show_in_the_gauges_until_they_end,
        telemetry::every_metric_is_described_and_no_name_need_clash,
        telemetry::a_resolve_that_beats_the_worker_is_no_lost_lease,
        transactions::a_plain_begin_that_cannot_write_is_a_conflict,
        transactions::a_transaction_that_sqlite_rolled_back_is_not_committed,
        transactions::a_refused_commit_frees_the_key_and_the_lock,
        transactions::removal_from_the_middle_of_a_key_wakes_nothing,
        writers::reads_and_idle_workers_pass_an_open_writer,
        writers::writers_go_in_turn_and_wait_without_a_connection,
        writers::a_renewal_goes_ahead_of_the_queue,
        writers::a_renewal_needs_nothing_from_a_full_pool,
        writers::a_writer_that_gives_up_leaves_no_lock,
        writers::the_wait_for_the_lock_is_bounded_by_the_pool,
    ];
    Ok(suite.run())
}

//! Copies, settings, replicas, purges and many schemas, each on Postgres servers of its own; and Citus.

mod citus;
mod copies;
mod doctor;
mod purge;
mod replicas;
mod schemas;
mod service;

use std::process::ExitCode;

use onceward_conformance::cluster::Cluster;
use onceward_conformance::{Suite, server};

fn main() -> ExitCode {
    let mut suite = Suite::new();
    macro_rules! cases {
        ($($case:path,)*) => {
            $(suite.case_with(stringify!($case), server(Cluster::BIN), |_| $case());)*
        };
    }
    cases![
        copies::order_survives_a_move_by_logical_replication,
        copies::a_service_that_cannot_mend_the_row_numbers_refuses_to_start,
        copies::a_dump_of_the_schema_alone_works,
        copies::a_database_whose_tables_were_truncated_works,
        copies::tables_of_no_known_version_are_one_clear_error,
        doctor::each_setting_or_right_that_stops_work_is_found,
        doctor::an_encoding_that_refuses_some_keys_is_found,
        doctor::replicas_are_judged_even_by_a_role_that_cannot_see_their_state,
        purge::a_purge_reads_few_of_many_live_ordering_keys,
        purge::idle_ordering_keys_go_from_among_live_ones,
        replicas::a_restart_can_show_a_commit_that_a_failover_then_loses,
        replicas::connections_that_wait_for_replicas_replay_only_what_survives,
        schemas::idle_schemas_share_their_queries_and_connections,
        schemas::a_locked_or_dropped_schema_holds_up_no_other,
        schemas::another_processes_wake_up_reaches_its_schema_before_the_poll,
    ];
    suite.case_with(
        "citus::a_store_that_is_placed_or_configured_wrongly_is_found",
        server("ONCEWARD_TEST_CITUS_URL"),
        citus::a_store_that_is_placed_or_configured_wrongly_is_found,
    );
    suite.case_with(
        "citus::a_schema_that_was_distributed_first_is_migrated",
        server("ONCEWARD_TEST_CITUS_URL"),
        citus::a_schema_that_was_distributed_first_is_migrated,
    );
    suite.run()
}

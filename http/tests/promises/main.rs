//! The layer's and the client's promises, at each front door, on SQLite and on Postgres.

#![allow(clippy::expect_used, clippy::unwrap_used, reason = "a failed test panics")]

mod actix;
mod capacity;
mod client;
mod crashes;
mod database;
mod deadlines;
mod doors;
mod draft;
mod fingerprints;
mod grpc;
mod network;
mod operations;
mod options;
mod outages;
mod payments;
mod problems;
mod providers;
mod redirects;
mod standalone;
mod telemetry;
mod tenants;
mod test_app;
mod test_request;
mod transactions;

use std::process::ExitCode;

use onceward_conformance::Suite;
use onceward_postgres::Postgres;
use onceward_sqlite::Sqlite;

use crate::database::Database;
use crate::doors::Door;
use crate::test_app::TestApp;

macro_rules! cases {
    ($suite:ident, $backend:ty, $doors:expr; $($module:ident: $($case:ident),+;)+) => {
        for door in $doors {$($(
            let name = concat!(stringify!($module), "::", stringify!($case));
            let name = format!("{}::{}::{name}", <$backend>::NAME, door.name());
            $suite.case_with(name, <$backend>::server(), move |server| {
                TestApp::<$backend>::run_case(door, server, $module::$case)
            });
        )+)+}
    };
}

const HTTP: [Door; 2] = [Door::Axum, Door::Actix];

fn at_every_door<B: Database>(suite: &mut Suite) {
    cases! { suite, B, Door::ALL;
        transactions:
            a_storm_of_duplicates_runs_once_and_gets_one_answer,
            duplicates_of_a_running_request_neither_run_nor_hold_a_connection,
            only_a_success_or_a_final_error_is_stored,
            a_swallowed_sql_error_is_not_reported_as_committed,
            a_transaction_lost_to_a_savepoint_is_not_reported_as_committed;
        crashes:
            a_retry_runs_after_a_panic,
            a_retry_runs_after_a_hang_up,
            a_retry_runs_after_the_process_is_killed,
            a_standalone_handler_outlives_a_hang_up,
            a_standalone_crash_leaves_the_operation_failed,
            a_takeover_runs_again_after_a_crash;
        standalone:
            a_success_is_replayed_and_a_4xx_frees_the_key,
            a_5xx_or_a_panic_leaves_the_operation_failed,
            a_verdict_overrides_the_status,
            a_running_handler_is_in_flight;
        payments:
            a_standalone_handlers_writes_commit_only_with_a_success,
            a_revoked_claim_opens_no_transaction;
        tenants:
            a_tenant_that_is_looked_up_scopes_the_key,
            each_tenant_is_served_from_its_own_store,
            a_failed_or_late_look_up_asks_for_a_retry;
        operations: another_tenant_finds_nothing;
        draft:
            a_key_is_a_structured_string_or_bare,
            a_missing_key_is_400,
            a_key_is_validated_before_the_request_is_processed,
            a_retry_gets_the_first_result,
            a_concurrent_retry_is_409,
            another_payload_is_422,
            problems_link_to_the_published_rules,
            a_fingerprint_may_cover_selected_elements,
            a_key_may_expire,
            keys_are_scoped_to_the_client;
        outages: no_handler_runs_without_the_database;
        capacity:
            handlers_that_also_read_on_the_pool_all_succeed,
            a_full_layer_queues_new_keys_and_still_replays;
        deadlines: a_hung_standalone_handler_is_dropped_and_left_failed;
        telemetry: a_trace_reaches_the_delivery;
    }
    // This case counts on its own thread, and actix-web's handlers run on another.
    cases! { suite, B, [Door::Axum, Door::Grpc]; telemetry: every_outcome_is_counted; }
}

/// These need what a unary call lacks, such as methods, redirects, `Location` or a body that streams.
fn over_http<B: Database>(suite: &mut Suite) {
    cases! { suite, B, HTTP;
        transactions:
            a_replay_matches_in_bytes_count_and_order,
            a_kept_transaction_is_a_500_and_rolls_back,
            a_response_that_cannot_be_stored_rolls_back;
        payments:
            an_interim_response_is_replayed_until_the_result,
            a_standalone_handler_can_accept,
            a_lost_standalone_transaction_is_never_a_success,
            a_refusal_keeps_its_status_type_and_words;
        standalone: a_response_that_cannot_be_stored_never_runs_twice;
        operations:
            an_accepted_request_leads_to_its_result,
            a_failure_shows_its_class_and_never_its_detail,
            stock_pollers_get_a_whole_url_and_an_errors_own_status,
            location_leads_to_any_tenant_and_key,
            location_is_right_behind_a_prefix;
        fingerprints:
            raw_covers_method_full_path_query_and_bytes,
            canonical_json_merges_only_the_same_value,
            multipart_ignores_only_the_boundary,
            a_head_fingerprint_leaves_the_body_unread;
        options:
            an_optional_key_protects_only_those_who_send_one,
            methods_header_and_policy_are_per_route,
            a_large_request_is_refused_without_reading_the_rest,
            secret_bodies_and_chosen_headers_are_not_stored,
            grpc_is_refused;
        client:
            retries_keep_one_key_and_take_effect_once,
            a_mismatch_a_422_and_a_failure_are_never_retried;
        redirects:
            a_307_or_308_frees_the_key,
            a_write_turned_into_a_get_is_an_error,
            a_stored_redirect_leads_to_its_page;
        capacity: slow_uploads_without_a_key_hold_no_connection;
        deadlines: a_hung_handler_or_body_is_rolled_back;
        problems:
            only_a_free_key_is_said_to_be_safe_to_retry,
            a_failures_result_can_be_kept_from_clients;
    }
}

fn at_one_door<B: Database>(suite: &mut Suite) {
    cases! { suite, B, [Door::Axum];
        operations: location_is_right_under_nested_routers, plain_tower_and_hyper_need_no_router;
        options: a_wrong_set_up_is_a_500_and_frees_the_key;
        client: a_202_is_followed_and_can_be_resumed;
    }
    cases! { suite, B, [Door::Actix];
        actix:
            handlers_extract_the_transaction_and_return_problems,
            handlers_extract_the_claim,
            a_wrong_set_up_is_a_500_and_frees_the_key,
            location_is_right_under_nested_scopes,
            the_tenant_function_sees_what_authentication_left,
            an_error_of_inner_middleware_is_judged_by_its_status,
            a_real_server_frames_fresh_and_replayed_bodies,
            a_hang_up_at_a_real_server_rolls_back,
            a_drain_before_the_stop_lets_a_standalone_handler_finish;
    }
    cases! { suite, B, [Door::Grpc];
        grpc:
            only_a_code_that_rules_out_an_effect_frees_a_standalone_key,
            a_final_error_keeps_its_code_message_and_details,
            a_final_problem_is_replayed_and_stops_retries,
            a_refusal_and_an_interim_message_are_replayed,
            the_code_in_the_trailers_decides_and_trailers_are_replayed,
            a_success_that_cannot_be_encoded_never_runs_twice,
            an_accepted_call_is_ok_and_its_retries_lead_to_the_result,
            a_message_that_was_not_stored_is_never_replayed_as_empty,
            a_retry_matches_however_it_is_compressed,
            a_request_that_is_not_one_message_is_refused,
            a_streaming_method_is_refused_unless_it_is_left_out,
            a_key_belongs_to_one_method,
            two_layers_are_an_internal_error_and_free_the_key,
            a_cancelled_call_at_a_real_server_rolls_back;
    }
}

fn on_every_backend<B: Database>(suite: &mut Suite) {
    at_every_door::<B>(suite);
    over_http::<B>(suite);
    at_one_door::<B>(suite);
}

fn main() -> anyhow::Result<ExitCode> {
    if let Ok(arguments) = std::env::var(crashes::CHILD_VARIABLE) {
        return crashes::run_child(&arguments);
    }
    telemetry::install()?;
    let mut suite = Suite::new();
    on_every_backend::<Sqlite>(&mut suite);
    on_every_backend::<Postgres>(&mut suite);
    cases! { suite, Postgres, Door::ALL;
        outages:
            a_connection_lost_in_the_handler_commits_nothing,
            a_doubtful_or_conflicting_commit_asks_for_a_retry,
            an_unrecorded_standalone_answer_is_still_sent;
        options: the_isolation_level_is_per_route;
        deadlines: a_silent_database_is_a_503, a_silent_commit_is_in_doubt;
        problems: a_serialisation_failure_in_the_handler_asks_for_a_retry;
    }
    cases! { suite, Postgres, HTTP; capacity: streamed_uploads_leave_room_for_other_requests; }
    cases! { suite, Sqlite, HTTP;
        fingerprints:
            rfc8785_merges_every_spelling_of_a_double,
            nesting_does_not_multiply_the_time_to_read_json;
    }
    suite.case(
        "client::credentials_stay_with_their_origin",
        client::credentials_stay_with_their_origin,
    );
    suite.case("client::every_wait_and_read_is_bounded", client::every_wait_and_read_is_bounded);
    #[cfg(feature = "rustls")]
    suite.case(
        "client::tls_starts_without_a_default_provider",
        client::tls_starts_without_a_default_provider,
    );
    suite.case(
        "redirects::a_redirect_that_keeps_the_request_is_followed",
        redirects::a_redirect_that_keeps_the_request_is_followed,
    );
    suite.case(
        "redirects::a_redirected_poll_ends_only_in_a_result",
        redirects::a_redirected_poll_ends_only_in_a_result,
    );
    Ok(suite.run())
}

//! Runs the real `onceward` binary, and holds every backend to its frozen fixtures.

#[cfg(unix)]
mod connections;
mod context;
mod fixture;
mod guards;
mod history;
mod input;
mod inspect;
mod modify;
mod payments;
mod queues;
mod run;
mod seed;
mod stores;

use std::process::ExitCode;

use onceward_conformance::Suite;

use crate::context::TestContext;
use crate::context::mssql::MssqlContext;
use crate::context::mysql::MySqlContext;
use crate::context::postgres::PostgresContext;
use crate::context::sqlite::SqliteContext;

/// Adds cases that each get an empty schema, which is removed afterwards.
macro_rules! cases {
    ($suite:expr, $context:ty: $($module:ident::$case:ident),+ $(,)?) => {$(
        let name = format!("{}::{}::{}", <$context>::NAME, stringify!($module), stringify!($case));
        $suite.case_with(name, <$context>::server(), |server| async move {
            let context = <$context>::create(server).await?;
            let result = $module::$case(&context).await;
            result.and(context.remove().await)
        });
    )+};
}

fn main() -> ExitCode {
    let mut suite = Suite::new();
    on_every_database::<SqliteContext>(&mut suite);
    on_every_database::<PostgresContext>(&mut suite);
    on_every_database::<MssqlContext>(&mut suite);
    on_every_database::<MySqlContext<false>>(&mut suite);
    on_every_database::<MySqlContext<true>>(&mut suite);
    cases!(suite, SqliteContext:
        guards::a_mistyped_path_makes_no_database,
        guards::an_address_is_read_as_people_type_it,
        guards::a_closed_pipe_is_no_failure,
        guards::a_terminal_is_asked_first,
        guards::passwords_are_never_shown,
        guards::an_unreachable_server_is_named_with_the_cause,
        guards::scripts_are_printed_without_a_database,
        guards::a_script_can_start_from_any_version,
        guards::a_cause_is_said_once,
        guards::reading_leaves_the_file_as_it_was,
        guards::a_mistake_in_a_response_resolves_nothing,
        input::a_body_is_what_its_headers_claim,
        input::json_saved_on_windows_is_stored_as_utf8,
        input::a_line_end_from_windows_is_passed_over,
        input::an_id_with_grouped_digits_is_not_taken_for_two,
        queues::a_slip_pauses_and_limits_nothing,
        stores::the_list_is_read_as_people_save_it,
        stores::a_redaction_is_sent_to_the_replay_cache,
        history::status_marks_what_it_did_not_count,
        history::doctor_knows_a_long_outbox_by_counts_that_were_cut_short,
        history::the_dashboard_always_demands_a_token,
    );
    cases!(suite, PostgresContext: stores::the_dashboard_opens_a_database_that_was_down_at_its_start);
    cases!(suite, MySqlContext<false>: stores::the_dashboard_opens_a_database_that_was_down_at_its_start);
    #[cfg(unix)]
    connections::add_cases(&mut suite);
    suite.run()
}

fn on_every_database<S: TestContext>(suite: &mut Suite) {
    cases!(suite, S:
        inspect::status_counts_every_state,
        inspect::lists_filter_and_page,
        inspect::show_returns_the_stored_bytes,
        inspect::stored_text_sends_no_control_codes,
        inspect::doctor_grades_what_it_finds,
        inspect::reading_changes_nothing,
        modify::other_commands_are_refused_until_migrate_has_run,
        modify::nothing_is_destroyed_unconfirmed,
        modify::redrive_skips_a_forgotten_key_unless_forced,
        payments::an_unknown_outcome_is_cleared_up_and_retried_under_a_new_key,
        payments::a_resolve_tells_the_application_and_needs_force_after_a_compensation,
        modify::a_whole_queue_is_discarded_across_batches,
        modify::operations_and_receipts_are_resolved_and_released,
        modify::what_has_hung_is_revoked_and_can_then_be_released,
        modify::a_standalone_holders_provider_key_is_printed,
        modify::redaction_and_purge_take_only_what_is_finished,
        input::a_mistyped_name_is_answered_with_near_ones,
        queues::a_pause_is_shown_and_obeyed_until_it_is_resumed,
        queues::limits_are_set_apart_and_cleared,
        queues::bulk_commands_choose_by_tenant,
        stores::each_store_has_its_own_result,
        history::a_payment_is_followed_from_its_request_to_its_answer,
        history::lists_choose_by_time_and_a_cancellation_says_what_it_stopped,
    );
    fixture::add_cases::<S>(suite);
}

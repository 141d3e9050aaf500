//! The SQL in `sql/`, with the schema's name and the shared fragments filled in.

use std::sync::Arc;

use onceward::contract::{Migration, SchemaName, sql};

/// The text of a file in `sql/`.
macro_rules! sql_file {
    ($name:expr) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}
pub(crate) use sql_file;

/// The numbered steps of the schema. A released step never changes.
pub(crate) const MIGRATIONS: &[Migration] = &[
    Migration::new(
        1,
        1,
        &[
            sql_file!("migrations/0001_initial"),
            sql_file!("migrations/0001_worker_functions"),
            sql_file!("migrations/0001_public_functions"),
        ],
    ),
    Migration::new(
        2,
        1,
        &[
            sql_file!("migrations/0002_columns"),
            sql_file!("migrations/0002_flow_control"),
            sql_file!("migrations/0002_history"),
            sql_file!("migrations/0002_worker_functions"),
            sql_file!("migrations/0002_claim_functions"),
            sql_file!("migrations/0002_many_stores"),
            sql_file!("migrations/0002_public_functions"),
        ],
    ),
];

/// For a statement that needs only a few rows. If the statistics say that many match, or that the table is
/// small, the planner would otherwise scan for them.
pub(crate) const BY_INDEX: &str =
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";

const FRAGMENTS: &[(&str, &str)] = &[
    ("insert_claims", sql_file!("fragments/insert_claims")),
    ("insert_finished", sql_file!("fragments/insert_finished")),
    ("insert_messages", sql_file!("fragments/insert_messages")),
    ("message", sql_file!("fragments/message")),
    ("message_state", sql_file!("fragments/message_state")),
    ("operation", sql_file!("fragments/operation")),
    ("pinned_plans", sql_file!("fragments/pinned_plans")),
    ("tenant", sql_file!("fragments/tenant")),
];

pub(crate) fn render(schema: &SchemaName, template: &str) -> String {
    schema.render(&sql::fill(template, FRAGMENTS))
}

macro_rules! statements {
    ($($name:ident)*) => {
        pub(crate) struct Statements {
            pub(crate) schema: SchemaName,
            $($name: Arc<str>,)*
        }

        impl Statements {
            pub(crate) fn new(schema: SchemaName) -> Self {
                Self { $($name: render(&schema, sql_file!(stringify!($name))).into(),)* schema }
            }

            $(pub(crate) fn $name(&self) -> Arc<str> {
                self.$name.clone()
            })*
        }
    };
}

statements! {
    unset_timeouts open_guard lock_key write_once write_once_with_message write_once_with_messages
    find claim accept finish finish_and_enqueue renew lock rewrite remove redact
    enqueue lock_ordering_keys lease extend settle_change settle_remove settle_remove_leased
    lock_messages lock_deciding_message read_message read_deciding_messages overdue notify
    controls set_control delete_control survey usage purge_controls find_work
    has_version_table schema_version lock_migrations purge purge_ordering_keys
    list_operations list_messages blocked_keys overview_operations overview_queues
    count_messages row_range find_messages seek_operations
    record redact_history list_history delete_history
}

//! The SQL of `sql/`, with the schema's name filled in once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use onceward::contract::{SchemaName, sql};
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

/// How many messages one INSERT may store, widest first. Each width is a prepared statement.
pub(crate) const ENQUEUE_WIDTHS: [usize; 3] = [64, 8, 1];
const ENQUEUE_ROW: &str = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

const FRAGMENTS: [(&str, &str); 5] = [
    ("message_columns", include_str!("../sql/fragments/message_columns.sql")),
    ("message_state", include_str!("../sql/fragments/message_state.sql")),
    ("operation_columns", include_str!("../sql/fragments/operation_columns.sql")),
    ("operation_state", include_str!("../sql/fragments/operation_state.sql")),
    ("tenant", include_str!("../sql/fragments/tenant.sql")),
];

fn render(schema: &SchemaName, template: &str) -> SqlStr {
    AssertSqlSafe(Arc::<str>::from(schema.render(&sql::fill(template, &FRAGMENTS)))).into_sql_str()
}

macro_rules! statements {
    ($($name:ident)*) => {
        pub(crate) struct Statements {
            pub(crate) schema: SchemaName,
            /// Whether `index_tenants` is known to have run.
            pub(crate) has_tenant_index: AtomicBool,
            pub(crate) enqueue: [(usize, SqlStr); ENQUEUE_WIDTHS.len()],
            $($name: SqlStr,)*
        }

        impl Statements {
            pub(crate) fn new(schema: SchemaName) -> Self {
                Self {
                    enqueue: ENQUEUE_WIDTHS.map(|width| (width, enqueue(&schema, width))),
                    $($name: render(&schema, include_str!(concat!("../sql/", stringify!($name), ".sql"))),)*
                    has_tenant_index: AtomicBool::new(false),
                    schema,
                }
            }

            $(pub(crate) fn $name(&self) -> SqlStr {
                self.$name.clone()
            })*
        }
    };
}

statements! {
    find claim finish renew lock rewrite remove redact
    lease_next_due lease_candidates lease extend settle settle_remove settle_wake
    lock_messages lock_deciding read_message read_deciding overdue
    controls set_control delete_control index_tenants survey_oldest survey_tenants survey_next_due
    lease_share usage charge_version charge_leases charge_rate purge_controls advance_controls
    list_operations list_unfinished list_messages blocked_keys overview_queues overview_unfinished
    purge advance_messages advance_operations schema_exists schema_version diagnose
}

fn enqueue(schema: &SchemaName, width: usize) -> SqlStr {
    let rows = vec![ENQUEUE_ROW; width].join(", ");
    render(schema, &include_str!("../sql/enqueue.sql").replace("{rows}", &rows))
}

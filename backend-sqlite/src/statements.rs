//! The SQL of `sql/`, with the schema's name filled in once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use onceward::contract::{SchemaName, sql};
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

/// How many rows one INSERT may store, widest first. Each width is a prepared statement.
const WIDTHS: [usize; 3] = [64, 8, 1];
const ENQUEUE_ROW: &str = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

const RECORD_ROW: &str = "(?, ?, ?, ?, ?, ?, ?, ?, ?)";
/// A statement copies what it is given, and large rows gain nothing from sharing one.
const MAX_SHARED_BYTES: usize = 1 << 20;

const FRAGMENTS: [(&str, &str); 6] = [
    ("message_columns", include_str!("../sql/fragments/message_columns.sql")),
    ("message_filter", include_str!("../sql/fragments/message_filter.sql")),
    ("message_state", include_str!("../sql/fragments/message_state.sql")),
    ("operation_columns", include_str!("../sql/fragments/operation_columns.sql")),
    ("operation_state", include_str!("../sql/fragments/operation_state.sql")),
    ("tenant", include_str!("../sql/fragments/tenant.sql")),
];

fn render(schema: &SchemaName, template: &str) -> SqlStr {
    AssertSqlSafe(Arc::<str>::from(schema.render(&sql::fill(template, &FRAGMENTS)))).into_sql_str()
}

pub(crate) fn find_work(schemas: &[SchemaName]) -> SqlStr {
    let each = schemas.iter().map(|schema| schema.render(include_str!("../sql/find_work.sql")));
    AssertSqlSafe(Vec::from_iter(each).join("UNION ALL\n")).into_sql_str()
}

macro_rules! statements {
    ($($name:ident)*) => {
        pub(crate) struct Statements {
            pub(crate) schema: SchemaName,
            /// Whether `index_tenants` is known to have run.
            pub(crate) has_tenant_index: AtomicBool,
            pub(crate) enqueue: Insert,
            pub(crate) record: Insert,
            $($name: SqlStr,)*
        }

        impl Statements {
            pub(crate) fn new(schema: SchemaName) -> Self {
                Self {
                    enqueue: Insert::new(&schema, include_str!("../sql/enqueue.sql"), ENQUEUE_ROW),
                    record: Insert::new(&schema, include_str!("../sql/record.sql"), RECORD_ROW),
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
    list_dead next_queue count_messages row_range find_messages seek_operations
    redact_history list_history delete_history advance_history
    purge advance_messages advance_operations schema_exists schema_version diagnose
}

/// One INSERT, at each of the widths.
pub(crate) struct Insert([(usize, SqlStr); WIDTHS.len()]);

impl Insert {
    fn new(schema: &SchemaName, template: &str, row: &str) -> Self {
        let rows = |width| vec![row; width].join(", ");
        Self(WIDTHS.map(|width| (width, render(schema, &template.replace("{rows}", &rows(width))))))
    }

    /// Splits `rows`, in order, and gives each part the statement of its width.
    pub(crate) fn split<'r, T>(
        &self,
        rows: &'r [T],
        size: fn(&T) -> usize,
    ) -> Vec<(SqlStr, &'r [T])> {
        let mut parts = Vec::new();
        for mut rest in sql::batches(rows, WIDTHS[0], MAX_SHARED_BYTES, size) {
            for (width, statement) in &self.0 {
                while let Some(part) = rest.split_off(..*width) {
                    parts.push((statement.clone(), part));
                }
            }
        }
        parts
    }
}

//! Statements that migrate, inspect and purge.

use std::collections::BTreeSet;
use std::time::Duration;

use onceward::admin::MessageState;
use onceward::contract::sql::record_migration;
use onceward::contract::{
    Find, MessageQuery, Migration, OperationId, OperationQuery, SchemaName, Usage,
};
use serde_json::{Value as Json, json};

use super::value::lane;
use super::{Statement, expand, rows_per_statement};

/// The numbered steps of the schema. A released step never changes.
pub(crate) const MIGRATIONS: &[Migration] = &[
    Migration::new(
        1,
        1,
        &[sql!("migrations/0001_initial"), sql!("migrations/0001_public_procedures")],
    ),
    Migration::new(
        2,
        1,
        &[
            sql!("migrations/0002_columns"),
            sql!("migrations/0002_flow_control"),
            sql!("migrations/0002_history"),
            sql!("procedures/lock_ordering_keys"),
            sql!("procedures/check_order"),
            sql!("procedures/take_version"),
            sql!("procedures/lease_messages"),
            sql!("procedures/survey"),
            sql!("procedures/extend_leases"),
            sql!("procedures/change_messages"),
            sql!("procedures/remove_messages"),
            sql!("procedures/enqueue"),
            sql!("procedures/receive"),
        ],
    ),
];
const MARKER: &str = "CREATE INDEX {marker} ON [{schema}].migrations (version);";
/// Filtered indexes need these, and `sqlcmd` starts with QUOTED_IDENTIFIER off.
const SCRIPT_SETTINGS: &str = "SET ANSI_NULLS, QUOTED_IDENTIFIER, XACT_ABORT ON;";

/// The batches of one migration, the last of which records it.
pub(crate) fn migration(schema: &SchemaName, migration: &Migration) -> Vec<String> {
    let mut batches = Vec::new();
    for script in migration.scripts {
        let lines: Vec<_> = script.lines().collect();
        let texts = lines.split(|line| *line == "GO").map(|lines| lines.join("\n"));
        batches.extend(texts.map(|text| schema.render(text.trim())));
    }
    let record = record_migration(migration, sql!("record_migration"), MARKER);
    batches.push(expand(&record, &[("schema", schema.as_str())]));
    batches
}

pub(crate) fn script(schema: &SchemaName, migrations: &[Migration]) -> String {
    let mut batches = vec![SCRIPT_SETTINGS.to_owned(), "BEGIN TRANSACTION;".to_owned()];
    batches.extend(migrations.iter().flat_map(|step| migration(schema, step)));
    batches.push("COMMIT TRANSACTION;".to_owned());
    batches.iter().map(|batch| format!("{batch}\nGO\n")).collect::<Vec<_>>().join("\n")
}

pub(crate) fn lock_migrations() -> Statement<'static> {
    Statement::read(sql!("lock_migrations"))
}

pub(crate) fn schema_version() -> Statement<'static> {
    Statement::read(sql!("schema_version"))
}

pub(crate) fn list_operations(query: &OperationQuery) -> Statement<'_> {
    Statement::read(sql!("list_operations"))
        .bind("space", query.space as i16)
        .bind("scope", query.scope.as_deref())
        .bind("state", query.state.map(|state| state as i16))
        .bind("after", query.after)
        .bind("until", query.until)
        .bind("since", query.created_since)
        .bind("before", query.created_before)
        .bind("limit", query.limit)
}

pub(crate) fn list_messages(query: &MessageQuery) -> Statement<'_> {
    let (index, only) = match query.state {
        Some(MessageState::Dead) => ("messages_dead", "AND stage = 3"),
        _ => ("messages_present", ""),
    };
    Statement::read(sql!("list_messages"))
        .piece("index", index)
        .piece("only", only)
        .bind("key", query.operation_key.as_deref())
        .bind("since", query.created_since)
        .bind("before", query.created_before)
        .bind("until", query.until.unwrap_or(i64::MAX))
        .bind("queue", query.queue.as_deref().map(str::as_bytes))
        .bind("state", query.state.map(|state| state as i16))
        .bind("lane", query.tenant.as_deref().map(lane))
        .bind("id", query.id.as_deref())
        .bind("after", query.after)
        .bind("limit", query.limit)
        .bind("payloads", query.payloads)
}

pub(crate) fn blocked_keys(limit: usize) -> Statement<'static> {
    Statement::read(sql!("blocked_keys")).bind("limit", limit)
}

pub(crate) fn overview() -> Statement<'static> {
    let statement = Statement::read(sql!("overview"));
    statement.piece("count_unfinished", sql!("count_unfinished")).bind("cap", usize::MAX)
}

pub(crate) fn count_unfinished(cap: usize) -> Statement<'static> {
    Statement::read(sql!("count_unfinished")).bind("cap", cap)
}

pub(crate) fn count_messages(queue: Option<&str>, cap: usize) -> Statement<'_> {
    Statement::read(sql!("count_messages")).bind("queue", queue.map(str::as_bytes)).bind("cap", cap)
}

pub(crate) fn row_range(after: i64, limit: usize) -> Statement<'static> {
    Statement::read(sql!("row_range")).bind("after", after).bind("limit", limit)
}

pub(crate) fn find_messages(find: Find<'_>) -> Statement<'_> {
    let (rows, decides, id) = match find {
        Find::Rows(rows) => (rows, None, None),
        Find::Deciding(operation) => (&[][..], Some(*operation), None),
        Find::DecidingWithId(id) => (&[][..], None, Some(id)),
    };
    let rows: Json = rows.iter().map(|row| json!({"row_id": row})).collect();
    Statement::read(sql!("find_messages"))
        .bind("rows", rows)
        .bind("decides", decides)
        .bind("id", id)
}

pub(crate) fn seek_operations(starts: &[OperationId]) -> impl Iterator<Item = Statement<'static>> {
    starts.chunks(rows_per_statement(1)).map(|chunk| {
        let rows = chunk.iter().map(|start| [("start", (*start).into())]);
        Statement::read(sql!("seek_operations")).rows("rows", rows)
    })
}

pub(crate) fn purge(limit: usize) -> Statement<'static> {
    Statement::write(sql!("purge")).bind("limit", limit).bind("usage_kept", Usage::KEPT_FOR)
}

pub(crate) fn advance_time(period: Duration) -> Statement<'static> {
    Statement::write(sql!("advance_time")).bind("period", period)
}

pub(crate) fn diagnose() -> Statement<'static> {
    Statement::read(sql!("diagnose"))
}

pub(crate) fn row_numbers() -> Statement<'static> {
    Statement::read(sql!("row_numbers"))
}

/// Asks about each table and procedure that the migrations up to `installed`, at least 1, create.
pub(crate) fn missing_rights(installed: u32) -> Statement<'static> {
    let applied = MIGRATIONS.iter().filter(|migration| migration.version <= installed);
    let lines = applied.flat_map(|migration| migration.scripts).flat_map(|script| script.lines());
    let mut needed = BTreeSet::new();
    for (verb, rest) in lines.filter_map(|line| line.split_once(" [{schema}].")) {
        let name = rest.split([' ', '(']).next().unwrap_or(rest).trim_matches(['[', ']']);
        let permissions: &[_] = match (verb, name) {
            ("CREATE TABLE", "migrations") => &["SELECT"],
            ("CREATE TABLE", _) => &["SELECT", "INSERT", "UPDATE", "DELETE"],
            ("CREATE PROCEDURE", _) => &["EXECUTE"],
            _ => &[],
        };
        needed.extend(permissions.iter().map(|permission| format!("(N'{name}', N'{permission}')")));
    }
    Statement::read(sql!("missing_rights")).piece("needed", Vec::from_iter(needed).join(", "))
}

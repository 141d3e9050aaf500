//! The statements on history.

use onceward::contract::sql::{batches, fill};
use onceward::contract::{Entries, HistoryQuery, NewEntry};

use crate::enqueue::{MAX_BYTES, MAX_ROWS};
use crate::query::{Query, bind};
use crate::statements::Statements;

pub(crate) fn record<'a>(
    sql: &'a Statements,
    entries: &'a [NewEntry],
) -> impl Iterator<Item = Query<'a>> {
    batches(entries, MAX_ROWS, MAX_BYTES, NewEntry::size).map(|batch| {
        bind!(Query::new(sql.record()), each batch, |entry| [
            entry.owner_hash,
            entry.number,
            entry.key_hash,
            entry.scope_hash,
            entry.message_hash,
            entry.keep,
            &entry.data[..],
            entry.content.as_deref(),
        ])
    })
}

pub(crate) fn list(sql: &Statements, query: &HistoryQuery) -> Query<'static> {
    bind!(on(&sql.list_history(), query.entries), one query, |it| [
        it.since,
        it.before.0,
        it.before.1,
        it.limit,
        it.max_content,
    ])
}

/// Fills in the condition, and binds its two parameters.
pub(crate) fn on(sql: &str, entries: Entries) -> Query<'static> {
    let (condition, [first, second]) = entries.condition("statement_timestamp()", "$1", "$2");
    Query::new(fill(sql, &[("entries", &condition)])).bind(first).bind(second)
}

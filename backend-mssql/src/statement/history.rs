//! Statements on history.

use onceward::contract::{Entries, HistoryQuery, NewEntry};

use super::{Cells, Statement, length, rows_per_statement, split};

const COLUMNS: usize = 8;

pub(crate) fn record(entries: &[NewEntry]) -> impl Iterator<Item = Statement<'_>> {
    let longest = |entry: &NewEntry| entry.data.len().max(length(&entry.content));
    split(entries, rows_per_statement(COLUMNS), longest)
        .map(|chunk| Statement::write(sql!("record")).rows("rows", chunk.iter().map(cells)))
}

fn cells(entry: &NewEntry) -> Cells<'_, COLUMNS> {
    [
        ("owner_hash", entry.owner_hash.into()),
        ("number", entry.number.into()),
        ("lasts", entry.keep.into()),
        ("message_hash", entry.message_hash.into()),
        ("key_hash", entry.key_hash.into()),
        ("scope_hash", entry.scope_hash.into()),
        ("data", (&*entry.data).into()),
        ("content", entry.content.as_deref().into()),
    ]
}

pub(crate) fn redact(entries: Entries) -> Statement<'static> {
    on(Statement::write(sql!("redact_history")), entries)
}

pub(crate) fn list(query: &HistoryQuery) -> Statement<'static> {
    on(Statement::read(sql!("list_history")), query.entries)
        .bind("since", query.since)
        .bind("before", query.before.0)
        .bind("number", query.before.1)
        .bind("limit", query.limit)
        .bind("max_content", query.max_content)
}

pub(crate) fn delete(entries: Entries, limit: usize) -> Statement<'static> {
    on(Statement::write(sql!("delete_history")), entries).bind("limit", limit)
}

fn on(statement: Statement<'_>, entries: Entries) -> Statement<'_> {
    let (condition, [first, second]) = entries.condition("@now", "@first", "@second");
    statement.piece("entries", condition).bind("first", first).bind("second", second)
}

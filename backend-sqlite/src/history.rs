//! The statements on history.

use onceward::contract::sql::{fill, micros};
use onceward::contract::{Entries, HistoryQuery, NewEntry};
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, SqlStr, SqliteConnection, query};

use crate::statements::Statements;
use crate::values::{limit, now};

type Query = sqlx::query::Query<'static, sqlx::Sqlite, SqliteArguments>;

pub(crate) async fn record(
    sql: &Statements,
    connection: &mut SqliteConnection,
    entries: &[NewEntry],
) -> sqlx::Result<()> {
    let now = now();
    let bind = |insert: Query, entry: &NewEntry| {
        insert
            .bind(entry.owner_hash)
            .bind(now)
            .bind(entry.number)
            .bind(now + micros(entry.keep))
            .bind(entry.message_hash)
            .bind(entry.key_hash)
            .bind(entry.scope_hash)
            .bind(&*entry.data)
            .bind(entry.content.as_deref())
    };
    for (statement, batch) in sql.record.split(entries, NewEntry::size) {
        batch.iter().fold(query(statement), bind).execute(&mut *connection).await?;
    }
    Ok(())
}

pub(crate) fn list(sql: &Statements, filter: &HistoryQuery) -> Query {
    on(&sql.list_history(), filter.entries)
        .bind(filter.since.as_micros())
        .bind(filter.before.0.as_micros())
        .bind(filter.before.1)
        .bind(limit(filter.limit))
        .bind(limit(filter.max_content))
}

/// Fills in the condition, and binds its three parameters.
pub(crate) fn on(sql: &SqlStr, entries: Entries) -> Query {
    let (condition, [first, second]) = entries.condition("?1", "?2", "?3");
    let sql = fill(sql.as_str(), &[("entries", &condition)]);
    query(AssertSqlSafe(sql)).bind(now()).bind(first).bind(second)
}

use std::collections::HashSet;

use onceward::contract::sql::micros;
use onceward::contract::{NewMessage, Timestamp};
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{SqliteConnection, query};

use crate::statements::Statements;
use crate::values::now;

type Insert = Query<'static, sqlx::Sqlite, SqliteArguments>;

pub(super) async fn insert(
    sql: &Statements,
    connection: &mut SqliteConnection,
    messages: &[NewMessage],
) -> sqlx::Result<()> {
    for (statement, batch) in sql.enqueue.split(messages, |it| it.envelope.size()) {
        let (now, mut keys) = (now(), HashSet::new());
        let add = |insert, message| bind(insert, message, now, &mut keys);
        batch.iter().fold(query(statement), add).execute(&mut *connection).await?;
    }
    Ok(())
}

/// `keys` holds the ordering hashes that the statement has so far.
fn bind(insert: Insert, message: &NewMessage, now: i64, keys: &mut HashSet<[u8; 32]>) -> Insert {
    let envelope = &message.envelope;
    let (hash, operation) = (envelope.ordering_hash(), envelope.operation.as_ref());
    let due = (now + micros(message.delay)).max(message.not_before.map_or(0, Timestamp::as_micros));
    insert
        .bind(&envelope.queue)
        .bind(&envelope.id)
        .bind(if message.dead.is_some() { now } else { due })
        .bind(&envelope.message_type)
        .bind(&envelope.content_type)
        .bind(&envelope.ordering_key)
        .bind(hash)
        .bind(hash.is_some_and(|hash| !keys.insert(hash)))
        .bind(envelope.deadline.map(Timestamp::as_micros))
        .bind(operation.map(|name| name.space as i16))
        .bind(operation.map(|name| &name.scope))
        .bind(operation.map(|name| &name.key))
        .bind(envelope.decides.map(|id| *id.as_bytes()))
        .bind(now)
        .bind(message.dead.as_deref())
        .bind(&*envelope.headers)
        .bind(&*envelope.payload)
        .bind(&envelope.own_tenant)
}

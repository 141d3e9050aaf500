use std::collections::BTreeSet;

use onceward::Result;
use onceward::contract::sql::micros;
use onceward::contract::{NewEntry, NewMessage, Timestamp};

use super::order::{DEAD, READY, UNCHECKED};
use crate::backend::MySql;
use crate::checkout::Link;
use crate::statement::{Query, sql};

impl MySql {
    pub(crate) async fn insert_messages(
        &self,
        link: &mut Link<'_>,
        messages: &[NewMessage],
    ) -> Result<()> {
        let keys =
            BTreeSet::from_iter(messages.iter().filter_map(|it| it.envelope.ordering_hash()));
        let keys = Vec::from_iter(keys);
        let (lock, insert) = (sql!(self, "lock_ordering_key"), sql!(self, "enqueue"));
        for some in keys.chunks(1000) {
            link.fetch(some.iter().map(|hash| lock.clone().set("hash", hash)).collect()).await?;
        }
        for (query, part) in Vec::from_iter(insert.for_rows(messages, |it| it.envelope.size())) {
            link.execute(part.iter().fold(query, bind_message)).await?;
        }
        Ok(())
    }

    pub(super) async fn insert_entries(
        &self,
        mut link: Link<'_>,
        entries: &[NewEntry],
    ) -> Result<()> {
        let bind = |insert: Query, entry: &NewEntry| {
            insert
                .bind(entry.owner_hash)
                .bind(entry.number)
                .bind(micros(entry.keep))
                .bind(entry.message_hash)
                .bind(entry.key_hash)
                .bind(entry.scope_hash)
                .bind(&*entry.data)
                .bind(entry.content.as_deref())
        };
        let insert = sql!(self, "record");
        for (query, part) in Vec::from_iter(insert.for_rows(entries, NewEntry::size)) {
            link.execute(part.iter().fold(query, bind)).await?;
        }
        Ok(())
    }
}

fn bytes(text: &Option<String>) -> Option<&[u8]> {
    text.as_deref().map(str::as_bytes)
}

fn bind_message(insert: Query, message: &NewMessage) -> Query {
    let hash = message.envelope.ordering_hash();
    let stage = match (&message.dead, hash) {
        (Some(_), _) => DEAD,
        (None, Some(_)) => UNCHECKED,
        (None, None) => READY,
    };
    let insert = insert.bind(stage).bind(bytes(&message.envelope.ordering_key));
    bind_unordered(insert.bind(hash.map(Vec::from)).bind(message.dead.as_deref()), message)
}

/// Binds the parameters with which both `enqueue.sql` and `commit_claim.sql` end.
pub(crate) fn bind_unordered(insert: Query, message: &NewMessage) -> Query {
    let (envelope, is_live) = (&message.envelope, message.dead.is_none());
    let operation = envelope.operation.as_ref();
    insert
        .bind(envelope.queue.as_bytes())
        .bind(envelope.id.as_bytes())
        .bind(if is_live { micros(message.delay) } else { 0 })
        .bind(message.not_before.filter(|_| is_live).map_or(0, Timestamp::as_micros))
        .bind(bytes(&envelope.message_type))
        .bind(bytes(&envelope.content_type))
        .bind(envelope.deadline.map(Timestamp::as_micros))
        .bind(operation.map(|name| name.space as i8))
        .bind(operation.map(|name| name.scope.as_bytes()))
        .bind(operation.map(|name| name.key.as_bytes()))
        .bind(bytes(&envelope.own_tenant))
        .bind(envelope.decides.map(|id| id.as_bytes().to_vec()))
        .bind(&*envelope.headers)
        .bind(&*envelope.payload)
}

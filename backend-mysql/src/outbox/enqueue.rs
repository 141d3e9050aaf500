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

/// Binds the parameters of `enqueue.sql`, with which those of `commit_claim.sql` end.
pub(crate) fn bind_message(insert: Query, message: &NewMessage) -> Query {
    fn bytes(text: &Option<String>) -> Option<&[u8]> {
        text.as_deref().map(str::as_bytes)
    }
    let envelope = &message.envelope;
    let (hash, operation) = (envelope.ordering_hash(), envelope.operation.as_ref());
    let (stage, delay, not_before) = match (&message.dead, hash) {
        (Some(_), _) => (DEAD, 0, None),
        (None, Some(_)) => (UNCHECKED, micros(message.delay), message.not_before),
        (None, None) => (READY, micros(message.delay), message.not_before),
    };
    insert
        .bind(envelope.queue.as_bytes())
        .bind(envelope.id.as_bytes())
        .bind(stage)
        .bind(delay)
        .bind(not_before.map_or(0, Timestamp::as_micros))
        .bind(bytes(&envelope.message_type))
        .bind(bytes(&envelope.content_type))
        .bind(bytes(&envelope.ordering_key))
        .bind(hash.map(Vec::from))
        .bind(envelope.deadline.map(Timestamp::as_micros))
        .bind(operation.map(|name| name.space as i8))
        .bind(operation.map(|name| name.scope.as_bytes()))
        .bind(operation.map(|name| name.key.as_bytes()))
        .bind(bytes(&envelope.own_tenant))
        .bind(envelope.decides.map(|id| id.as_bytes().to_vec()))
        .bind(message.dead.as_deref())
        .bind(&*envelope.headers)
        .bind(&*envelope.payload)
}

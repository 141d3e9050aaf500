//! New messages as the parameters of a statement.

use std::collections::{BTreeSet, HashSet};

use onceward::contract::{Envelope, NewMessage};

use crate::query::{Query, bind};

/// Bounds on one statement, which keep the server's memory small and far from its limit of 1 GB.
pub(crate) const MAX_ROWS: usize = 5000;
pub(crate) const MAX_BYTES: usize = 16 << 20;

// The values of the column `stage`. The first migration's comments call a blocked message parked.
const READY: i16 = 0;
const UNCHECKED: i16 = 1;
const BLOCKED: i16 = 2;
const DEAD: i16 = 3;

/// A message with the columns that are worked out for it.
struct Prepared<'m> {
    message: &'m NewMessage,
    envelope: &'m Envelope,
    hash: Option<i64>,
    stage: i16,
}

impl<'m> Prepared<'m> {
    /// `seen` has the ordering keys of the statement's earlier messages. A message that commits with
    /// its predecessor is blocked from the start, since nobody can remove the predecessor first.
    fn new(message: &'m NewMessage, seen: &mut HashSet<i64>) -> Self {
        let hash = ordering_hash(message);
        let stage = match hash {
            _ if message.dead.is_some() => DEAD,
            None => READY,
            Some(hash) if seen.insert(hash) => UNCHECKED,
            Some(_) => BLOCKED,
        };
        Self { message, envelope: &message.envelope, hash, stage }
    }
}

fn ordering_hash(message: &NewMessage) -> Option<i64> {
    message.envelope.ordering_hash()?.first_chunk().copied().map(i64::from_be_bytes)
}

macro_rules! bind_prepared {
    ($query:expr, $shape:ident $from:expr) => {
        bind!($query, $shape $from, |new| [
            new.envelope.queue.as_str(),
            new.envelope.id.as_str(),
            &new.envelope.payload[..],
            &new.envelope.headers[..],
            new.envelope.message_type.as_deref(),
            new.envelope.content_type.as_deref(),
            new.envelope.ordering_key.as_deref(),
            new.hash,
            new.envelope.deadline,
            new.envelope.operation.as_ref().map(|name| name.space as i16),
            new.envelope.operation.as_ref().map(|name| name.scope.as_str()),
            new.envelope.operation.as_ref().map(|name| name.key.as_str()),
            new.envelope.decides.as_ref(),
            new.message.dead.as_deref(),
            new.stage,
            new.message.delay,
            new.message.not_before,
            new.envelope.own_tenant.as_deref(),
        ])
    };
}

/// Binds the parameters of `enqueue.sql`, which `accept.sql` begins with too.
pub(crate) fn bind_messages<'q>(
    query: Query<'q>,
    messages: impl IntoIterator<Item = &'q NewMessage>,
) -> Query<'q> {
    let mut seen = HashSet::new();
    let messages: Vec<_> =
        messages.into_iter().map(|message| Prepared::new(message, &mut seen)).collect();
    bind_prepared!(query, each messages)
}

/// Binds the same parameters for one message, not as arrays.
pub(crate) fn bind_message<'q>(query: Query<'q>, message: &'q NewMessage) -> Query<'q> {
    let message = Prepared::new(message, &mut HashSet::new());
    bind_prepared!(query, one message)
}

/// The hashes of the messages' ordering keys, in the order in which they are locked.
pub(crate) fn ordering_hashes(messages: &[NewMessage]) -> Vec<i64> {
    Vec::from_iter(messages.iter().filter_map(ordering_hash).collect::<BTreeSet<_>>())
}

pub(crate) fn fits_one_statement(messages: &[NewMessage]) -> bool {
    let bytes: usize = messages.iter().map(|message| message.envelope.size()).sum();
    messages.len() <= MAX_ROWS && bytes <= MAX_BYTES
}

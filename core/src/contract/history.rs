//! The rows of history. All of it is from revision 2.

use std::time::Duration;

use bytes::Bytes;

use crate::model::{Timestamp, debug_fields};

/// An entry to store. The backend adds the time, as `at`.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewEntry {
    /// Whose it is. With `at` and `number` it makes the primary key.
    pub owner_hash: i64,
    /// Orders the entries of one moment, and tells them apart.
    pub number: i64,
    /// The key of its operation.
    pub key_hash: Option<i64>,
    /// The scope of its operation. It is set whenever `key_hash` is.
    pub scope_hash: Option<i64>,
    /// The id of its message.
    pub message_hash: Option<i64>,
    /// How long after `at` it expires: up to a century.
    pub keep: Duration,
    /// What it says, opaque to the backend.
    pub data: Bytes,
    /// The part that redaction drops, which may be as large as a payload and a response together.
    pub content: Option<Bytes>,
}

impl NewEntry {
    /// The bytes of its data and content.
    pub fn size(&self) -> usize {
        self.data.len() + self.content.as_ref().map_or(0, Bytes::len)
    }
}

debug_fields!([] NewEntry, |it| owner_hash: it.owner_hash, number: it.number);

/// A stored entry.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryRow {
    /// When it was stored.
    pub at: Timestamp,
    /// Its place among the entries of that moment.
    pub number: i64,
    /// What it says.
    pub data: Bytes,
    /// Its content, if that was asked for and fits.
    pub content: Option<Bytes>,
}

debug_fields!([] EntryRow, |it| at: it.at, number: it.number);

/// Which entries. An index must serve each choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Entries {
    /// Those that expire now or have expired.
    #[default]
    Expired,
    /// Those with this `owner_hash`.
    OfOwner(i64),
    /// Those with this `key_hash`.
    OfKey(i64),
    /// Those with this `key_hash` and this `scope_hash`.
    OfSubject(i64, i64),
    /// Those with this `message_hash`.
    OfMessage(i64),
}

impl Entries {
    /// A SQL condition on columns that are named after [`NewEntry`]'s fields and `expires_at`, and the
    /// two numbers to bind. The arguments are how the statement writes the time and those numbers.
    ///
    /// ```
    /// let (sql, numbers) = onceward::contract::Entries::OfKey(7).condition("now()", "$1", "$2");
    /// assert_eq!((sql.as_str(), numbers), ("key_hash = $1", [7, 0]));
    /// ```
    pub fn condition(self, now: &str, first: &str, second: &str) -> (String, [i64; 2]) {
        match self {
            Self::Expired => (format!("expires_at <= {now}"), [0, 0]),
            Self::OfOwner(owner) => (format!("owner_hash = {first}"), [owner, 0]),
            Self::OfKey(key) => (format!("key_hash = {first}"), [key, 0]),
            Self::OfSubject(key, scope) => {
                (format!("key_hash = {first} AND scope_hash = {second}"), [key, scope])
            }
            Self::OfMessage(id) => (format!("message_hash = {first}"), [id, 0]),
        }
    }
}

/// Which entries to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HistoryQuery {
    /// Which entries.
    pub entries: Entries,
    /// Only those stored at this time or later.
    pub since: Timestamp,
    /// Only those before this `at`, or at it with a lower `number`.
    pub before: (Timestamp, i64),
    /// The most rows to return.
    pub limit: usize,
    /// Content that is longer than this many bytes is left out.
    pub max_content: usize,
}

impl HistoryQuery {
    /// The newest of these entries, without their content.
    pub(crate) fn newest(entries: Entries, limit: usize) -> Self {
        Self { entries, before: (Timestamp::from_micros(i64::MAX), 0), limit, ..Self::default() }
    }
}

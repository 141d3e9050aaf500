//! The rows of reads whose cost does not grow with the tables. All of it is from revision 2.

use std::time::Duration;

use crate::model::OperationId;
use crate::model::report::MessageState;

/// Some of a queue's messages that are in one state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// The queue.
    pub queue: String,
    /// The state.
    pub state: MessageState,
    /// How many.
    pub count: u64,
    /// For due messages: how long the oldest has been due.
    pub oldest: Option<Duration>,
    /// Whether they are from a range of which the cap may have left some unread.
    pub capped: bool,
}

/// Where some messages end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowRange {
    /// The highest of the rows that were asked for, or 0 if there are none.
    pub end: i64,
    /// The highest row of all, or 0 if there are none.
    pub last: i64,
}

/// Which messages to find. An index must serve each choice.
#[derive(Clone, Copy, Debug)]
pub enum Find<'a> {
    /// Those of these rows that exist.
    Rows(&'a [i64]),
    /// The one that decides this operation.
    Deciding(&'a OperationId),
    /// Up to 1,000 of those that have this message id and a `decides`.
    DecidingWithId(&'a str),
}

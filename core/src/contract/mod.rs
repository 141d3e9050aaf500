//! What a database must do to be a backend. Applications need nothing from here.
//!
//! A backend holds SQL and error mapping. Validation, the state machine, waiting, batching and
//! retry policy live in this crate. `docs/extend/writing-a-backend.md` is the guide, [`sql`] has
//! the plumbing that SQL backends share, and the `onceward-conformance` crate checks each obligation.
//!
//! These rules hold for every method:
//!
//! - A method that takes a connection works in the transaction open on it, which may be the
//!   application's own. It never commits, rolls back or leaves a setting changed.
//! - A method that takes none is atomic on a connection of its own, and behaves as at READ
//!   COMMITTED whatever the server's default.
//! - A future may be dropped at any await. The call then happens whole or not at all, and no
//!   connection returns to a pool with a transaction open.
//! - Only the database's clock counts, as it stands at the statement and not at the transaction's start.
//! - Text compares byte for byte, and bytes return unchanged. Empty is not absent.
//! - A batch has at most 1,000 entries, except for new messages, which have no limit. Results come
//!   in the order of their inputs.
//! - Locks are taken in one order: messages by row, operations by id, ordering keys by hash.
//! - No session state outlives a transaction.
//! - From revision 2, a connection that has fallen silent or cannot write leaves the pool within
//!   seconds, and every statement has a deadline.
//!
//! The contract grows by revisions, and a backend names its own in [`Capabilities::revision`]. What a
//! revision adds has a default, under which the backend behaves as it did before.
//!
//! Structs here may gain fields, so make one with `Default` and then assign. Enums that a backend
//! must act on are exhaustive: a backend could not honour a variant it has never heard of.

mod administration;
mod cache;
mod flow;
mod history;
mod inspection;
mod operations;
mod outbox;
mod placement;
mod schema;
mod session;
pub mod sql;
mod transactions;

pub use administration::{Administration, MessageQuery, OperationQuery};
pub use async_trait::async_trait;
pub use cache::ReplayCache;
pub use flow::{
    Charge, ControlChange, ControlRow, Lane, Scan, Share, Spend, Survey, SurveyRequest, Usage,
};
pub use history::{Entries, EntryRow, HistoryQuery, NewEntry};
pub use inspection::{Count, Find, RowRange};
pub use operations::{
    Acceptance, Claim, Claimed, Finish, OperationRow, Operations, ReceiptDetails, Rewrite, State,
};
pub(crate) use operations::{begin_and_claim, finish_and_commit};
pub use outbox::{
    Action, Cursor, Disposition, Fenced, LeaseRequest, Leased, Lookup, MessageRow, Outbox,
    Selection, Tally, Wake,
};
pub use placement::{Placement, WakeIn, Work, WorkQuery};
pub use schema::{Migration, SchemaName, SchemaVersion};
pub use session::{Session, SharedTransaction};
pub(crate) use transactions::roll_back;
pub use transactions::{Capabilities, Transaction, Transactions};

pub use crate::format::answer::Answer;
pub use crate::model::{Envelope, NewMessage, OperationId, OperationName, Space, Timestamp, Token};

/// A database that keeps the whole contract. Implement the four traits and this one follows.
pub trait Backend: Transactions + Operations + Outbox + Administration {}

impl<B: Transactions + Operations + Outbox + Administration> Backend for B {}

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::flow::{Charge, ControlChange, ControlRow, Share, Survey, SurveyRequest, Usage};
use super::history::{Entries, NewEntry};
use super::placement::{WakeIn, Work, WorkQuery};
use super::schema::SchemaName;
use super::transactions::Transactions;
use crate::model::report::MessageState;
use crate::model::{Envelope, Error, NewMessage, OperationId, Result, Timestamp, Token};

/// A message's counts. It starts at zero; a lease adds to it and a disposition overwrites it.
///
/// Each count fits a signed 32-bit column, and a lease stops adding at that limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// A lease adds one.
    pub attempts: u32,
    /// Attempts that count against the retry policy. A lease leaves it alone.
    pub failures: u32,
    /// A lease adds one if the row still has an earlier lease's token.
    pub lapses: u32,
    /// Attempts that ran alone and were never settled, or `i32::MAX` while the message awaits its
    /// result. A lease leaves it alone.
    pub strikes: u32,
    /// Whether an attempt may have taken effect. A lease sets it when it adds a lapse.
    pub uncertain: bool,
    /// A lease sets it to now, unless it is set.
    pub first_attempt_at: Option<Timestamp>,
    /// How many times it has run again after dying. Only [`Action::Redrive`] writes it. From revision 2.
    pub redrives: u32,
}

/// A stored message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MessageRow {
    /// Its row id: positive, never reused, and rising in the order of one transaction's enqueues.
    pub row: i64,
    /// The message. Where the payload is left out, so are the headers.
    pub envelope: Envelope,
    /// The length of the stored payload.
    pub payload_size: u64,
    /// Where it stands.
    pub state: MessageState,
    /// Its counts.
    pub tally: Tally,
    /// Whether a lease's token is on it, live or lapsed. A lease may leave it out. From revision 2.
    pub has_token: bool,
    /// Its last failure, opaque to the backend. A lease may leave it out.
    pub failure: Option<Bytes>,
    /// When it was enqueued.
    pub created_at: Timestamp,
    /// When it is due, when its lease ends, or when it died.
    pub visible_at: Timestamp,
    /// From [`Outbox::lease`] alone: `visible_at` as the lease found it. From revision 2.
    pub due_at: Option<Timestamp>,
    /// The database's time when this was read.
    pub read_at: Timestamp,
}

/// A place in a queue's order of due time, then row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Cursor {
    /// The due time.
    pub visible_at: Timestamp,
    /// The row.
    pub row: i64,
}

/// What to lease.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LeaseRequest {
    /// The queue.
    pub queue: String,
    /// The most messages to take: at least 1.
    pub limit: usize,
    /// The most payload and header bytes to take. The first message is taken whatever its size.
    pub max_bytes: usize,
    /// How long to hold them.
    pub lease: Duration,
    /// The token to put on each.
    pub token: Token,
    /// The last call's cursor. Starting after it saves stepping over deleted rows; a backend may ignore it.
    pub after: Option<Cursor>,
    /// If there are any, only these tenants' messages are taken, without stepping over other
    /// tenants'. Their limits add up to `limit`. The byte budget serves them in order. From revision 2.
    pub shares: Vec<Share>,
    /// Set if the lease is under limits. From revision 2.
    pub charge: Option<Charge>,
}

/// What a lease took.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Leased {
    /// The messages as they stand after the lease, longest due first.
    pub messages: Vec<MessageRow>,
    /// Whether asking again at once may find more, although fewer than `limit` were taken: the byte
    /// budget cut the batch, or the call made headway through ordered messages.
    pub more: bool,
    /// Where the last message stood before it was leased, if the backend can resume from there.
    pub cursor: Option<Cursor>,
    /// A hint, at least after an empty batch: how long until the queue's next message falls due.
    pub next_due: Option<Duration>,
}

/// What a disposition does to its message. All but `Remove` also overwrite the tally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    /// Deletes it, and lets the next message of its ordering key go once none is ahead of that one.
    ///
    /// From revision 2, that message joins the back of its queue: it is due now, unless it is
    /// delayed for longer.
    #[default]
    Remove = 0,
    /// Keeps the lease and its end, under the disposition's `token`. The row stays locked until the
    /// transaction ends.
    Hold = 1,
    /// Clears the token, and makes it due after `delay`, or at `due_at`.
    Reschedule = 2,
    /// Clears the token, and makes it dead as of now. It still holds back its ordering key.
    ///
    /// From revision 2, it may be a message from the middle of its key. That one keeps its turn
    /// through a redrive, and removing it lets no later message overtake an earlier one.
    Bury = 3,
    /// Makes a dead message due now, and clears its deadline.
    Redrive = 4,
}

/// A change to one message.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Disposition {
    /// The message.
    pub row: i64,
    /// The token that the row must have, lapsed or not. `None` only for a row that this transaction
    /// has locked with [`Outbox::lock_messages`] or [`Action::Hold`], which may be in any state.
    pub fence: Option<Token>,
    /// What to do.
    pub action: Action,
    /// The new tally.
    pub tally: Tally,
    /// For `Reschedule`: up to a century.
    pub delay: Duration,
    /// For `Reschedule`: the due time, in place of `delay`. It gives a message that is handed back
    /// its old place in the queue. From revision 2.
    pub due_at: Option<Timestamp>,
    /// For `Hold`: the new token, which may be the old one.
    pub token: Option<Token>,
    /// For `Redrive`: the message's new id. `None` keeps the old one. From revision 2.
    pub id: Option<String>,
    /// The new last failure. `None` keeps the old one.
    pub failure: Option<Bytes>,
}

/// What came of a change that needs a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fenced {
    /// The token matched and the change was made.
    Applied,
    /// The row is gone or has another token. Nothing changed.
    Lost,
    /// Another transaction has the row locked. Nothing changed; ask again.
    Busy,
}

/// Which messages to lock.
#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// Those of these rows that exist. They are distinct and sorted.
    Rows(&'a [i64]),
    /// The one that decides this operation, if any.
    Deciding(&'a OperationId),
}

/// Which messages to read.
#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    /// This row, which the transaction has locked.
    Row(i64),
    /// Those that have this message id and a `decides`. An index must serve it.
    DecidingWithId(&'a str),
}

/// Wakes the workers of one queue, or of all.
pub type Wake = dyn Fn(Option<&str>) + Send + Sync;

/// Stores, leases and settles messages.
#[async_trait]
pub trait Outbox: Transactions {
    /// Stores any number of messages, in order.
    ///
    /// Messages with one ordering hash are delivered in commit order, so it locks each hash until
    /// the transaction ends. Leasing and settling must not wait for those locks.
    async fn enqueue(
        &self,
        connection: &mut Self::Connection,
        messages: &[NewMessage],
    ) -> Result<()>;

    /// Leases due messages of one queue, passing over locked rows, and commits.
    ///
    /// A message is due if it is not dead, its `visible_at` is now or earlier, and no earlier message
    /// of its ordering key exists in any state. Each gets the token, a `visible_at` of now + lease,
    /// and the changes that [`Tally`] describes. Messages that are held back must not be stepped over
    /// again on every call.
    async fn lease(&self, request: &LeaseRequest) -> Result<Leased>;

    /// Moves each row's `visible_at` to now + `lease` if it has that token, lapsed or not, and commits.
    ///
    /// It waits neither for a locked row nor for the application's pool.
    async fn extend(&self, leases: &[(i64, Token)], lease: Duration) -> Result<Vec<Fenced>>;

    /// Applies each disposition whose fence matches, passing over rows that another transaction has
    /// locked. The rows are distinct and sorted. A fence comes only at READ COMMITTED, while a
    /// disposition without one may come in the application's transaction, at any level.
    ///
    /// A fenced removal may also be `Busy` because another transaction is at work on its ordering key:
    /// it has locked the next message, is removing any message of the key, or is leasing from it.
    /// From revision 2, a resolve of one message and a settlement of another on its key do not deadlock.
    async fn settle(
        &self,
        connection: &mut Self::Connection,
        dispositions: &[Disposition],
    ) -> Result<Vec<Fenced>>;

    /// Locks messages until the transaction ends, waiting if need be, and reads them as they then
    /// stand, in row order and without payloads.
    async fn lock_messages(
        &self,
        connection: &mut Self::Connection,
        selection: Selection<'_>,
    ) -> Result<Vec<MessageRow>>;

    /// Reads at most two messages, with their payloads. It need not lock them, and never misses a
    /// committed message that is being changed. From revision 2.
    async fn read_messages(
        &self,
        connection: &mut Self::Connection,
        lookup: Lookup<'_>,
    ) -> Result<Vec<MessageRow>> {
        let _ = (connection, lookup);
        Err(Error::unsupported("reading a message in a transaction"))
    }

    /// Reads up to `limit` of a queue's messages whose deadline has passed, with their payloads,
    /// leaving out those that are dead or have a token. From revision 2.
    ///
    /// Every worker calls it at each poll, so it must not walk messages that have no deadline.
    async fn overdue(&self, queue: &str, limit: usize) -> Result<Vec<MessageRow>> {
        let _ = (queue, limit);
        Ok(Vec::new())
    }

    /// Reads the pauses and limits of one queue, or of all, that have not expired. From revision 2.
    ///
    /// Like the next three, it succeeds although the application holds every connection of its pool.
    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        let _ = queue;
        Ok(Vec::new())
    }

    /// Stores or deletes a pause or a limit, and commits. From revision 2.
    async fn set_control(&self, change: &ControlChange) -> Result<()> {
        let _ = change;
        Err(Error::unsupported("a pause or a limit"))
    }

    /// Finds tenants whose messages a [lease](Self::lease) could take, and takes none. From revision 2.
    ///
    /// It does whatever a lease would do to let ordered messages go. If that takes many calls, it
    /// works on the newest as well as the oldest, so that one tenant's batch does not hide the next
    /// tenant's message.
    async fn survey(&self, request: &SurveyRequest) -> Result<Survey> {
        let _ = request;
        Err(Error::unsupported("a fair queue"))
    }

    /// Reads what the queue and these distinct tenants have used of their limits. It waits for no
    /// locked message. From revision 2.
    async fn usage(&self, queue: &str, tenants: &[String]) -> Result<Usage> {
        let _ = (queue, tenants);
        Err(Error::unsupported("a limit"))
    }

    /// Stores any number of entries of history. It waits for no other transaction. From revision 2.
    async fn record(&self, connection: &mut Self::Connection, entries: &[NewEntry]) -> Result<()> {
        let _ = (connection, entries);
        Err(Error::unsupported("history"))
    }

    /// Drops the content of these entries. From revision 2.
    async fn redact_history(
        &self,
        connection: &mut Self::Connection,
        entries: Entries,
    ) -> Result<()> {
        let _ = (connection, entries);
        Ok(())
    }

    /// Tells other processes that these queues have work, or all queues if the list is empty. It is
    /// only a hint, sent after a commit.
    async fn notify(&self, queues: &[String]) -> Result<()> {
        let _ = queues;
        Ok(())
    }

    /// Passes on what `notify` sends, until the connection fails or falls silent; then it returns
    /// an error and is called again.
    ///
    /// It wakes all queues once it is listening, and takes no connection from the application's pool.
    async fn listen(&self, wake: &Wake) -> Result<()> {
        let _ = wake;
        std::future::pending().await
    }

    /// Says, in one round trip and in any order, which of the queues have work in each schema. Only
    /// a backend with a [placement](Transactions::placement) is asked.
    ///
    /// A queue has work if it has an [overdue](Self::overdue) message, or if it has none of the
    /// pauses and a [lease](Self::lease) might take a message or let an ordered one go. It writes
    /// nothing, and succeeds although the application holds every connection of its pool. A schema
    /// that cannot be read may fail the whole call.
    async fn find_work(&self, query: &WorkQuery) -> Result<Vec<Work>> {
        let _ = query;
        Err(Error::unsupported("finding work in many schemas"))
    }

    /// Like [`listen`](Self::listen), on one connection for any number of this database's schemas.
    /// It need not wake them once it is listening.
    async fn listen_in(&self, schemas: &[SchemaName], wake: &WakeIn) -> Result<()> {
        let _ = (schemas, wake);
        std::future::pending().await
    }
}

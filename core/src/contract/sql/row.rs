use std::time::Duration;

use bytes::Bytes;

use crate::contract::flow::{ControlRow, Lane, Survey, Usage};
use crate::contract::history::EntryRow;
use crate::contract::inspection::{Count, RowRange};
use crate::contract::operations::{OperationRow, ReceiptDetails, State};
use crate::contract::outbox::{MessageRow, Tally};
use crate::contract::placement::Work;
use crate::format::answer::Answer;
use crate::model::report::{BlockedKey, MessageState, Overview, QueueOverview, Unfinished};
use crate::model::{Envelope, Error, OperationId, OperationName, Result, Space, Timestamp, Token};

/// A row of a result. Implement the three readers, and the contract's structs are read for you, from
/// columns that are named after their fields.
///
/// A reader gives `None` for NULL, and also for a column that was not selected. That is how a
/// statement leaves a payload out, and how the structs can gain fields.
pub trait Row {
    /// Reads an integer of any width, or a boolean as 0 or 1.
    fn integer(&self, column: &str) -> Result<Option<i64>>;

    /// Reads text.
    fn text(&self, column: &str) -> Result<Option<String>>;

    /// Reads bytes, or the 16 bytes of a UUID.
    fn bytes(&self, column: &str) -> Result<Option<Bytes>>;

    /// Reads a time: by default, an integer of microseconds since 1970.
    fn time(&self, column: &str) -> Result<Option<Timestamp>> {
        Ok(self.integer(column)?.map(Timestamp::from_micros))
    }

    /// Reads an integer of microseconds. A negative one is zero.
    fn period(&self, column: &str) -> Result<Option<Duration>> {
        Ok(self.integer(column)?.map(|micros| Duration::from_micros(micros.max(0).unsigned_abs())))
    }

    /// Reads with one of the readers above, and refuses NULL.
    fn required<T>(&self, column: &str, read: fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, column)?.ok_or_else(|| Error::unreadable(column))
    }

    /// Reads an integer that is not NULL and fits in `T`.
    fn number<T: TryFrom<i64>>(&self, column: &str) -> Result<T> {
        self.required(column, Self::integer)?.try_into().map_err(|_| Error::unreadable(column))
    }

    /// Reads a boolean that is not NULL.
    fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.number::<i64>(column)? != 0)
    }

    /// Reads the name of an operation or a receipt.
    fn operation_name(&self) -> Result<OperationName> {
        name(self, ["space", "scope", "key"])
    }

    /// Reads an operation or a receipt.
    fn operation(&self) -> Result<OperationRow> {
        Ok(OperationRow {
            name: self.operation_name()?,
            fingerprint: self.required("fingerprint", Self::bytes)?,
            state: State::from_code(self.number("state")?)?,
            lapsed: self.flag("lapsed")?,
            token: Token::from_slice(&self.required("token", Self::bytes)?)?,
            answer: Answer { verdict: self.bytes("verdict")?, content: self.bytes("content")? },
            receipt: ReceiptDetails {
                message_type: self.text("message_type")?,
                occurred_at: self.time("occurred_at")?,
                payload: self.bytes("payload")?,
            },
            created_at: self.required("created_at", Self::time)?,
            finished_at: self.time("finished_at")?,
            expires_at: self.time("expires_at")?,
        })
    }

    /// Reads a message. Its `row` is in `row_id`, its `id` in `message_id`, and its `operation` in
    /// `operation_space`, `operation_scope` and `operation_key`.
    fn message(&self) -> Result<MessageRow> {
        let operation = ["operation_space", "operation_scope", "operation_key"];
        let envelope = Envelope {
            queue: self.required("queue", Self::text)?,
            id: self.required("message_id", Self::text)?,
            payload: self.bytes("payload")?.unwrap_or_default(),
            headers: self.bytes("headers")?.unwrap_or_default(),
            message_type: self.text("message_type")?,
            content_type: self.text("content_type")?,
            ordering_key: self.text("ordering_key")?,
            deadline: self.time("deadline")?,
            operation: self.integer(operation[0])?.map(|_| name(self, operation)).transpose()?,
            own_tenant: self.text("own_tenant")?,
            decides: self.bytes("decides")?.map(|id| OperationId::from_slice(&id)).transpose()?,
        };
        let tally = Tally {
            attempts: self.number("attempts")?,
            failures: self.number("failures")?,
            lapses: self.number("lapses")?,
            strikes: self.number("strikes")?,
            uncertain: self.flag("uncertain")?,
            first_attempt_at: self.time("first_attempt_at")?,
            redrives: self.number("redrives")?,
        };
        Ok(MessageRow {
            row: self.number("row_id")?,
            envelope,
            payload_size: self.number("payload_size")?,
            state: MessageState::from_code(self.number("state")?)?,
            tally,
            has_token: self.integer("has_token")?.is_some_and(|flag| flag != 0),
            failure: self.bytes("failure")?,
            created_at: self.required("created_at", Self::time)?,
            visible_at: self.required("visible_at", Self::time)?,
            due_at: self.time("due_at")?,
            read_at: self.required("read_at", Self::time)?,
        })
    }

    /// A queue that has work: `schema_name`, `queue`.
    fn work(&self) -> Result<Work> {
        let schema = self.required("schema_name", Self::text)?;
        Ok(Work { schema, queue: self.required("queue", Self::text)? })
    }

    /// Reads a pause or a limit.
    fn control(&self) -> Result<ControlRow> {
        Ok(ControlRow {
            queue: self.required("queue", Self::text)?,
            name: self.required("name", Self::text)?,
            value: self.required("value", Self::text)?,
            set_at: self.required("set_at", Self::time)?,
            expires_at: self.time("expires_at")?,
            read_at: self.required("read_at", Self::time)?,
        })
    }

    /// Reads a part of a survey: a lane if the row has a `tenant`, and any of the other fields.
    fn survey_into(&self, survey: &mut Survey) -> Result<()> {
        if let Some(tenant) = self.text("tenant")? {
            survey.lanes.push(Lane { tenant, due: self.number("due")? });
        }
        survey.more |= self.integer("more")?.is_some_and(|flag| flag != 0);
        survey.next_due = self.period("next_due")?.or(survey.next_due);
        Ok(())
    }

    /// Reads a part of a queue's usage: any of its fields, with `tenant` for those that need one.
    fn usage_into(&self, usage: &mut Usage) -> Result<()> {
        let tenant = || self.required("tenant", Self::text);
        if let Some(version) = self.bytes("version")? {
            usage.version = Some(Token::from_slice(&version)?);
        }
        if let Some(time) = self.time("spent_until")? {
            usage.spent_until.push((tenant()?, time));
        }
        if self.integer("running")?.is_some() {
            usage.running.push((tenant()?, self.number("running")?));
        }
        usage.read_at = self.time("read_at")?.unwrap_or(usage.read_at);
        Ok(())
    }

    /// Reads an entry of history. Its `at` is in `stored_at`.
    fn entry(&self) -> Result<EntryRow> {
        Ok(EntryRow {
            at: self.required("stored_at", Self::time)?,
            number: self.number("number")?,
            data: self.required("data", Self::bytes)?,
            content: self.bytes("content")?,
        })
    }

    /// Reads a count of messages. Its `count` is in `messages`.
    fn message_count(&self) -> Result<Count> {
        Ok(Count {
            queue: self.required("queue", Self::text)?,
            state: MessageState::from_code(self.number("state")?)?,
            count: self.number("messages")?,
            oldest: self.period("oldest")?,
            capped: self.flag("capped")?,
        })
    }

    /// Reads where some messages end, from `end_row` and `last_row`. NULL is 0.
    fn row_range(&self) -> Result<RowRange> {
        let row = |column| self.integer(column).map(Option::unwrap_or_default);
        Ok(RowRange { end: row("end_row")?, last: row("last_row")? })
    }

    /// Reads a blocked ordering key. Its `row` is in `row_id`.
    fn blocked_key(&self) -> Result<BlockedKey> {
        Ok(BlockedKey {
            queue: self.required("queue", Self::text)?,
            ordering_key: self.required("ordering_key", Self::text)?,
            row: self.number("row_id")?,
            dead: self.flag("dead")?,
            waiting: self.number("waiting")?,
        })
    }

    /// Reads one queue's counts. Its `name` is in `queue`.
    fn queue_overview(&self) -> Result<QueueOverview> {
        Ok(QueueOverview {
            name: self.required("queue", Self::text)?,
            due: self.number("due")?,
            scheduled: self.number("scheduled")?,
            leased: self.number("leased")?,
            blocked: self.number("blocked")?,
            dead: self.number("dead")?,
            oldest_due: self.period("oldest_due")?,
            ..QueueOverview::default()
        })
    }

    /// Reads the counts of unfinished operations, or of receipts, as the column `space` says.
    fn unfinished_into(&self, overview: &mut Overview) -> Result<()> {
        let unfinished = Unfinished {
            processing: self.number("processing")?,
            failed: self.number("failed")?,
            running: self.number("running")?,
            oldest_running: self.period("oldest_running")?,
            ..Unfinished::default()
        };
        match Space::from_code(self.number("space")?)? {
            Space::Tenant => overview.operations = unfinished,
            Space::Consumer => overview.receipts = unfinished,
        }
        Ok(())
    }
}

fn name<R: Row + ?Sized>(row: &R, [space, scope, key]: [&str; 3]) -> Result<OperationName> {
    let space = Space::from_code(row.number(space)?)?;
    Ok(OperationName::new(space, row.required(scope, R::text)?, row.required(key, R::text)?))
}

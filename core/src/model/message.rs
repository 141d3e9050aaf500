use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Serialize;

use super::debug::debug_fields;
use super::error::{Error, Result};
use super::headers::Headers;
use super::identity::{OperationId, OperationName, Space};
use super::limits;
use super::names::{Tenant, check_id, check_name};
use super::time::Timestamp;

/// Headers under this prefix are Onceward's own.
pub(crate) const RESERVED_PREFIX: &str = "onceward-";

/// Work for a queue. It is stored when its transaction commits, and delivered at least once.
///
/// ```
/// let message = onceward::Message::json("ledger", &[7, 1999])?.with_ordering_key("account-7")?;
/// # Ok::<(), onceward::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) envelope: Envelope,
    pub(crate) headers: Headers,
    pub(crate) delay: Duration,
    pub(crate) not_before: Option<SystemTime>,
    pub(crate) private: Headers,
    pub(crate) compensation: Option<(String, Compensate)>,
    pub(crate) resolution_queue: Option<String>,
}

/// Which deaths of a message are compensated. See [`Message::with_compensation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compensate {
    /// Only once the effect is known not to have happened. After a death with an unknown outcome,
    /// the compensation is held back until someone reports a rejection. It suits releasing funds.
    IfRejected,
    /// Every death, even if the effect may have happened. It suits a compensation that undoes the
    /// effect if there was one, such as a void.
    Always,
}

impl Message {
    /// A message for `queue`, whose name is 1 to 64 characters, none of them a control character.
    pub fn new(queue: impl Into<String>, payload: impl Into<Bytes>) -> Result<Self> {
        let envelope =
            Envelope { queue: queue.into(), payload: payload.into(), ..Envelope::default() };
        check_name("queue", &envelope.queue)?;
        let (headers, delay, not_before, private, compensation, resolution_queue) =
            Default::default();
        Ok(Self { envelope, headers, delay, not_before, private, compensation, resolution_queue })
    }

    /// A message with a JSON payload and its content type.
    pub fn json(queue: impl Into<String>, payload: &(impl Serialize + ?Sized)) -> Result<Self> {
        let payload = serde_json::to_vec(payload)
            .map_err(|error| Error::invalid("payload", error.to_string()))?;
        Self::new(queue, payload)?.with_content_type("application/json")
    }

    /// Sets the id, and so the provider key, in place of the derived one: 1 to 255 bytes, no NUL.
    ///
    /// The id does not de-duplicate enqueues; two messages may share one.
    pub fn with_id(mut self, id: impl Into<String>) -> Result<Self> {
        self.envelope.id = checked("message id", id)?;
        Ok(self)
    }

    /// Says what kind of message this is, such as `order.placed`: 1 to 255 bytes, no NUL.
    pub fn with_type(mut self, message_type: impl Into<String>) -> Result<Self> {
        self.envelope.message_type = Some(checked("message type", message_type)?);
        Ok(self)
    }

    /// Sets the payload's media type: 1 to 255 bytes, no NUL.
    pub fn with_content_type(mut self, content_type: impl Into<String>) -> Result<Self> {
        self.envelope.content_type = Some(checked("content type", content_type)?);
        Ok(self)
    }

    /// Delivers this queue's messages with the same key one at a time, in commit order: 1 to 255
    /// bytes, no NUL.
    ///
    /// A delayed, retrying or dead message holds back the later ones of its key. Transactions that
    /// enqueue under one key wait for each other.
    pub fn with_ordering_key(mut self, key: impl Into<String>) -> Result<Self> {
        self.envelope.ordering_key = Some(checked("ordering key", key)?);
        Ok(self)
    }

    /// Says whose message it is, for pauses, limits and [fair queues](crate::Queue::fair). By default
    /// it has the tenant of its operation, or of the message that it follows, or none.
    #[must_use]
    pub fn with_tenant(mut self, tenant: &Tenant) -> Self {
        self.envelope.own_tenant = Some(tenant.0.clone());
        self
    }

    /// Adds a header. Order and repeats are kept, and all headers together may take 64 KiB.
    ///
    /// The name is 1 to 255 bytes with no NUL, and does not begin with `onceward-`.
    pub fn with_header(mut self, name: impl Into<String>, value: impl AsRef<[u8]>) -> Result<Self> {
        let name = checked("header name", name)?;
        if name.to_ascii_lowercase().starts_with(RESERVED_PREFIX) {
            return Err(Error::invalid(
                "header name",
                format!("the prefix {RESERVED_PREFIX} is reserved"),
            ));
        }
        self.headers.push(name, value);
        Ok(self)
    }

    /// Adds a header that only [`Delivery::private_header`](crate::Delivery::private_header) reads,
    /// so that no transport forwards it. It is stored like any other, and counts towards their limit.
    pub fn with_private_header(
        mut self,
        name: impl Into<String>,
        value: impl AsRef<[u8]>,
    ) -> Result<Self> {
        self.private.push(checked("header name", name)?, value);
        Ok(self)
    }

    /// When this message dies or is cancelled, enqueues a compensation on `queue` in the same
    /// transaction. It has this message's payload, and a [`Notice`](crate::Notice).
    ///
    /// A redrive or a resolve withdraws a compensation that is still waiting, and needs force once
    /// it may have run.
    pub fn with_compensation(mut self, queue: impl Into<String>, when: Compensate) -> Result<Self> {
        self.compensation = Some((self.other_queue("queue for compensation", queue)?, when));
        Ok(self)
    }

    /// If an operator resolves the operation that this message decides, enqueues a notice on `queue`
    /// in the same transaction. It has this message's payload, and the operator's response as its
    /// [`resolution`](crate::Delivery::resolution).
    pub fn with_resolution_notice(mut self, queue: impl Into<String>) -> Result<Self> {
        self.resolution_queue = Some(self.other_queue("queue for notices", queue)?);
        Ok(self)
    }

    /// The message's own queue is refused, since its handler would take the copy for the original.
    fn other_queue(&self, what: &'static str, queue: impl Into<String>) -> Result<String> {
        let queue = queue.into();
        check_other_queue(what, &queue, &self.envelope)?;
        Ok(queue)
    }

    /// Returns the message's id, which it first takes from `derive` if it has none.
    pub(crate) fn id_or(&mut self, derive: impl FnOnce() -> String) -> &str {
        if self.envelope.id.is_empty() {
            self.envelope.id = derive();
        }
        &self.envelope.id
    }

    /// Holds the message back for this long after it is written.
    #[must_use]
    pub fn with_delay(mut self, delay: Duration) -> Self {
        self.delay = limits::period(delay);
        self
    }

    /// Holds the message back until this time, by the database's clock.
    #[must_use]
    pub fn with_send_time(mut self, time: SystemTime) -> Self {
        self.not_before = Some(time);
        self
    }

    /// Starts no attempt after this time, by the database's clock; the message dies instead.
    #[must_use]
    pub fn with_deadline(mut self, deadline: SystemTime) -> Self {
        self.envelope.deadline = Some(deadline.into());
        self
    }
}

pub(crate) fn check_other_queue(what: &'static str, queue: &str, of: &Envelope) -> Result<()> {
    if queue == of.queue {
        return Err(Error::invalid(what, "it must not be the message's own queue"));
    }
    check_name(what, queue)
}

fn checked(what: &'static str, text: impl Into<String>) -> Result<String> {
    let text = text.into();
    check_id(what, &text)?;
    Ok(text)
}

/// The part of a message that is fixed when it is enqueued.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The queue: at most 64 characters.
    pub queue: String,
    /// The provider key: at most 255 bytes, and not unique.
    pub id: String,
    /// The payload.
    pub payload: Bytes,
    /// The headers, opaque to the backend.
    pub headers: Bytes,
    /// The message's type: at most 255 bytes.
    pub message_type: Option<String>,
    /// The payload's media type: at most 255 bytes.
    pub content_type: Option<String>,
    /// The ordering key: at most 255 bytes.
    pub ordering_key: Option<String>,
    /// When to stop trying. A lease ignores it, [`overdue`](crate::contract::Outbox::overdue) looks
    /// for it, and a redrive clears it.
    pub deadline: Option<Timestamp>,
    /// The operation or receipt that it came from.
    pub operation: Option<OperationName>,
    /// The tenant that was set in place of its operation's: at most 64 characters. From revision 2.
    pub own_tenant: Option<String>,
    /// The operation whose fate it decides, by which
    /// [`Selection::Deciding`](crate::contract::Selection::Deciding) finds it. A compensation is
    /// found in the same way, by an id that no operation has.
    pub decides: Option<OperationId>,
}

impl Envelope {
    /// The bytes of its payload and headers, which count against a byte budget.
    pub fn size(&self) -> usize {
        self.payload.len() + self.headers.len()
    }

    /// Its tenant: `own_tenant`, or else the scope of its operation if that is a tenant's.
    pub fn tenant(&self) -> Option<&str> {
        let operation = self.operation.as_ref().filter(|name| name.space == Space::Tenant);
        self.own_tenant.as_deref().or(operation.map(|name| name.scope.as_str()))
    }

    /// Whom a log names: its tenant, or else its receipt's consumer.
    pub(crate) fn owner(&self) -> Option<&str> {
        self.tenant().or(self.operation.as_ref().map(|name| name.scope.as_str()))
    }

    /// Its tenant, or the empty name under which messages that have none take their turn.
    pub(crate) fn lane(&self) -> &str {
        self.tenant().unwrap_or_default()
    }

    /// `decides`, unless this is a compensation.
    pub(crate) fn decided(&self) -> Option<OperationId> {
        self.decides.filter(|id| !id.is_of_compensation())
    }
}

// Payloads stay out of logs.
debug_fields!([] Envelope, |it|
    queue: it.queue, id: it.id, ordering_key: it.ordering_key, payload_bytes: it.payload.len());

/// A message to store. It is first due at the later of now + `delay` and `not_before`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NewMessage {
    /// The message.
    pub envelope: Envelope,
    /// Up to a century.
    pub delay: Duration,
    /// The earliest time to send it.
    pub not_before: Option<Timestamp>,
    /// If set, the message is stored dead, with this failure. It then has no ordering key.
    pub dead: Option<Bytes>,
}

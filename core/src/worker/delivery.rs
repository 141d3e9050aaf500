use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio_util::sync::CancellationToken;

use crate::contract::{MessageRow, Tally};
use crate::format::headers;
use crate::model::{
    DeliveryError, Envelope, Failure, Headers, Key, Notice, Response, Result, Space, Tenant,
};
use crate::runtime::trace;

/// One attempt at one message.
///
/// Delivery is at least once. Send [`Delivery::provider_key`] downstream, so that the provider can
/// tell a repeat.
#[derive(Clone, Debug)]
pub struct Delivery {
    store: Option<Arc<str>>,
    envelope: Envelope,
    headers: Headers,
    private: Headers,
    tally: Tally,
    created_at: SystemTime,
    tenant: Option<Tenant>,
    operation: Option<(Tenant, Key)>,
    notice: Option<Box<Notice>>,
    resolution: Option<Box<Response>>,
    cancellation: CancellationToken,
}

impl Delivery {
    pub(crate) fn new(
        row: &MessageRow,
        store: Option<Arc<str>>,
        cancellation: CancellationToken,
        span: &tracing::Span,
    ) -> Result<Self> {
        let mut envelope = row.envelope.clone();
        let mut headers = headers::decode(std::mem::take(&mut envelope.headers))?;
        trace::resume(span, &mut headers);
        let notice = headers::take_notice(&mut headers)?.map(Box::new);
        let resolution = headers::take_resolution(&mut headers)?.map(Box::new);
        let private = headers::take_private(&mut headers);
        let tenant = envelope.tenant().map(|tenant| Tenant(tenant.to_owned()));
        let operation = envelope.operation.take().filter(|name| name.space == Space::Tenant);
        let operation = operation.map(|name| (Tenant(name.scope), Key(name.key)));
        let (tally, created_at) = (row.tally, row.created_at.into());
        Ok(Self {
            store,
            envelope,
            headers,
            private,
            tally,
            created_at,
            tenant,
            operation,
            notice,
            resolution,
            cancellation,
        })
    }

    /// The message's id, which is the same on every attempt, and after a redrive unless that asks for
    /// a new key. Send it as the provider's idempotency key, or as the broker's message id.
    pub fn provider_key(&self) -> &str {
        &self.envelope.id
    }

    /// The name of the message's store, if the worker has [many](crate::Worker::across).
    pub fn store(&self) -> Option<&str> {
        self.store.as_deref()
    }

    /// The queue.
    pub fn queue(&self) -> &str {
        &self.envelope.queue
    }

    /// The payload.
    pub fn payload(&self) -> &Bytes {
        &self.envelope.payload
    }

    /// Reads the payload as JSON. With `?`, the attempt fails as `invalid_payload`.
    ///
    /// What is not JSON gives up at once. JSON of another shape is retried, since newer code may have
    /// written it, and may be running by the next attempt.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, DeliveryError> {
        serde_json::from_slice(self.payload()).map_err(|error| {
            let failure = Failure::rejected("invalid_payload").with_detail(error);
            match serde_json::from_slice::<IgnoredAny>(self.payload()) {
                Ok(_) => DeliveryError::retry(failure),
                Err(_) => DeliveryError::give_up(failure),
            }
        })
    }

    /// Every header, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter()
    }

    /// The first header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.get(name)
    }

    /// The first [private header](crate::Message::with_private_header) of this name, in any letter case.
    pub fn private_header(&self, name: &str) -> Option<&[u8]> {
        self.private.get(name)
    }

    /// The message's type.
    pub fn message_type(&self) -> Option<&str> {
        self.envelope.message_type.as_deref()
    }

    /// The payload's media type.
    pub fn content_type(&self) -> Option<&str> {
        self.envelope.content_type.as_deref()
    }

    /// The ordering key.
    pub fn ordering_key(&self) -> Option<&str> {
        self.envelope.ordering_key.as_deref()
    }

    /// Whose message it is: the tenant that was [set](crate::Message::with_tenant), or else that of
    /// the message that it follows or of its operation.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.tenant.as_ref()
    }

    /// The tenant and key of the operation that the message came from.
    pub fn operation(&self) -> Option<(&Tenant, &Key)> {
        self.operation.as_ref().map(|(tenant, key)| (tenant, key))
    }

    /// The operator's response, if this is a
    /// [resolution notice](crate::Message::with_resolution_notice). Past 64 KiB its body is left out.
    pub fn resolution(&self) -> Option<&Response> {
        self.resolution.as_deref()
    }

    /// The death that this message reports, if it is a death notice or a compensation.
    pub fn notice(&self) -> Option<&Notice> {
        self.notice.as_deref()
    }

    /// Which attempt this is, from 1. Lapsed leases count, and a redrive does not start again.
    pub fn attempt(&self) -> u32 {
        self.tally.attempts
    }

    /// Whether an earlier attempt may have taken effect.
    pub fn may_have_taken_effect(&self) -> bool {
        self.tally.uncertain
    }

    /// When the message was enqueued.
    pub fn created_at(&self) -> SystemTime {
        self.created_at
    }

    /// When the first attempt began.
    pub fn first_attempt_at(&self) -> SystemTime {
        self.tally.first_attempt_at.map_or(self.created_at, Into::into)
    }

    /// After this time, no further attempt starts.
    pub fn deadline(&self) -> Option<SystemTime> {
        self.envelope.deadline.map(Into::into)
    }

    /// Fires when the lease is lost or in doubt, up to a tenth of the lease before the handler is
    /// dropped; and whenever the worker drops the handler for another reason.
    pub fn cancellation(&self) -> CancellationToken {
        self.cancellation.child_token()
    }
}

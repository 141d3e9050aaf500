use std::time::SystemTime;

use tokio_util::sync::CancellationToken;

use crate::contract::{MessageRow, Tally};
use crate::format::headers;
use crate::model::{Failure, Key, Message, OperationName, Response, Result, Settings, Tenant};
use crate::store::prepare;
use crate::worker::Delivery;

/// Makes a [`Delivery`] with no database, to call a handler directly.
///
/// ```
/// use onceward::Message;
/// use onceward::testing::DeliveryBuilder;
///
/// let message = Message::json("payments", &1999)?.with_id("key-1")?;
/// let delivery = DeliveryBuilder::new(message).attempt(2).may_have_taken_effect().build()?;
/// assert_eq!((delivery.provider_key(), delivery.attempt()), ("key-1", 2));
/// # Ok::<(), onceward::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeliveryBuilder {
    message: Message,
    tally: Tally,
    failure: Option<Failure>,
    resolution: Option<Response>,
    cancellation: CancellationToken,
}

impl DeliveryBuilder {
    /// The first attempt at `message`, whose provider key is random unless it has an id.
    pub fn new(message: Message) -> Self {
        let (failure, resolution, cancellation) = Default::default();
        Self {
            message,
            tally: Tally { attempts: 1, ..Tally::default() },
            failure,
            resolution,
            cancellation,
        }
    }

    /// Which attempt it is, from 1.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.tally.attempts = attempt;
        self
    }

    /// Says that an earlier attempt may have taken effect.
    pub fn may_have_taken_effect(mut self) -> Self {
        self.tally.uncertain = true;
        self
    }

    /// When the first attempt began; by default, now.
    pub fn first_attempt_at(mut self, time: SystemTime) -> Self {
        self.tally.first_attempt_at = Some(time.into());
        self
    }

    /// The operation that the message came from.
    pub fn operation(mut self, tenant: &Tenant, key: &Key) -> Self {
        self.message.envelope.operation = Some(OperationName::of_request(tenant, key));
        self
    }

    /// Makes it the death notice or compensation of the message, which died of `failure`.
    pub fn notice(self, failure: Failure) -> Self {
        Self { failure: Some(failure.after(false)), resolution: None, ..self }
    }

    /// Makes it the notice that an operator has resolved the operation with `response`.
    pub fn resolution(self, response: Response) -> Self {
        Self { resolution: Some(response), failure: None, ..self }
    }

    /// The token that fires the delivery's cancellation.
    pub fn cancellation(self, cancellation: CancellationToken) -> Self {
        Self { cancellation, ..self }
    }

    /// Fails if the message is over a store's default limits.
    pub fn build(self) -> Result<Delivery> {
        let settings = Settings { revision: u32::MAX, ..Settings::default() };
        let message = prepare::unrelated([self.message], &settings)?.pop().unwrap_or_default();
        let mut envelope = message.envelope;
        if let Some(failure) = &self.failure {
            envelope.headers = headers::of_notice(&envelope, failure);
        } else if let Some(response) = &self.resolution {
            envelope.headers = headers::of_resolution(&envelope, response);
        }
        let created_at = self.tally.first_attempt_at.unwrap_or_else(|| SystemTime::now().into());
        let row = MessageRow { envelope, tally: self.tally, created_at, ..MessageRow::default() };
        Delivery::new(&row, None, self.cancellation, &tracing::Span::none())
    }
}

//! How an attempt at a message can end.

use std::time::Duration;

use super::error::Error;
use super::failure::{Failure, Outcome};
use super::limits;
use super::response::Response;

/// A successful delivery, made from `()` or from the [`Response`] that completes its operation.
///
/// A deciding message with no response completes its operation with an empty 204. A response over
/// the store's limit is kept without its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivered {
    pub(crate) response: Option<Response>,
    /// How long to wait for the result, if that comes later.
    pub(crate) awaits: Option<Duration>,
}

impl Delivered {
    /// The provider has taken the work, and will report its result later, as by a webhook.
    ///
    /// The operation stays processing, and no handler runs for this message again, until
    /// [`resolve`](crate::CallerTransaction::resolve) or [`fail`](crate::CallerTransaction::fail)
    /// brings the result. If none comes within `timeout`, the message dies as `no_result`, with an
    /// unknown outcome. A message that decides no operation dies in that way at once.
    pub fn await_result(timeout: Duration) -> Self {
        Self { response: None, awaits: Some(limits::period(timeout)) }
    }
}

impl From<()> for Delivered {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<Response> for Delivered {
    fn from(response: Response) -> Self {
        Self { response: Some(response), awaits: None }
    }
}

/// An attempt that did not deliver, and what to do next.
///
/// `?` turns any error into a retry whose outcome is unknown, which is always safe. If the error is
/// an outage of Onceward's own database, the retry does not count against the policy. `?` on a
/// [`Failure`] retries with that failure, or gives up if it is [conclusive](Failure::conclusive).
///
/// ```
/// let declined = onceward::DeliveryError::give_up(onceward::Failure::rejected("card_declined"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryError {
    pub(crate) failure: Option<Box<Failure>>,
    pub(crate) next: Next,
    /// What else is to wait for as long as the message is postponed.
    pub(crate) pauses: Option<Paused>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Paused {
    Queue,
    Tenant,
}

/// What a failed attempt asks for. `rules::attempt` decides what really happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Retry after this long, or when the retry policy says.
    Retry(Option<Duration>),
    GiveUp,
    Postpone(Duration),
    /// A shutdown cut the attempt short. The message is due again at once, at no cost.
    Interrupted,
    /// The attempt was cut short because its lease was in doubt. That counts as a lapse, which
    /// bounds how often it can happen.
    Lapsed,
    /// Onceward's own database was out of reach. That costs no attempt, up to a limit.
    Outage,
}

impl DeliveryError {
    /// Tries again when the retry policy says, or dies if this was the last attempt.
    pub fn retry(failure: Failure) -> Self {
        Self::new(failure, Next::Retry(None))
    }

    /// Tries again after `delay`, or dies if this was the last attempt.
    pub fn retry_after(failure: Failure, delay: Duration) -> Self {
        Self::new(failure, Next::Retry(Some(limits::period(delay))))
    }

    /// The message dies now, and fails its operation if it decides one.
    pub fn give_up(failure: Failure) -> Self {
        Self::new(failure, Next::GiveUp)
    }

    /// Tries again after `delay`, without spending an attempt. Nothing took effect.
    pub fn postpone(delay: Duration) -> Self {
        Self { failure: None, next: Next::Postpone(limits::period(delay)), pauses: None }
    }

    /// Like [`postpone`](Self::postpone), but records why, and whether the effect may have
    /// happened. It suits an outage that is no fault of the message.
    pub fn postpone_after(failure: Failure, delay: Duration) -> Self {
        Self::new(failure, Next::Postpone(limits::period(delay)))
    }

    /// Like [`postpone_after`](Self::postpone_after), and pauses the whole queue, in every process,
    /// for as long. It suits a provider that answers 429 for all your calls.
    ///
    /// The failure's class is shown as the reason. It never ends an operator's pause.
    pub fn pause_queue(failure: Failure, delay: Duration) -> Self {
        Self { pauses: Some(Paused::Queue), ..Self::postpone_after(failure, delay) }
    }

    /// Like [`pause_queue`](Self::pause_queue), but only for this message's tenant. A message that
    /// has none is only postponed.
    pub fn pause_tenant(failure: Failure, delay: Duration) -> Self {
        Self { pauses: Some(Paused::Tenant), ..Self::postpone_after(failure, delay) }
    }

    /// What went wrong, unless this is a plain postponement.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_deref()
    }

    /// Whether it gives up for good.
    pub fn is_final(&self) -> bool {
        self.next == Next::GiveUp
    }

    pub(crate) fn interrupted(detail: &str, next: Next) -> Self {
        Self::new(Failure::unknown("interrupted").with_detail(detail), next)
    }

    pub(crate) fn is_uncertain(&self) -> bool {
        self.failure().is_some_and(|failure| failure.outcome == Outcome::Unknown)
    }

    fn new(failure: Failure, next: Next) -> Self {
        Self { failure: Some(Box::new(failure)), next, pauses: None }
    }
}

impl From<Failure> for DeliveryError {
    fn from(failure: Failure) -> Self {
        if failure.conclusive { Self::give_up(failure) } else { Self::retry(failure) }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut detail = error.to_string();
        for cause in
            std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
        {
            // Many errors already quote their cause.
            if !detail.contains(&cause) {
                detail = format!("{detail}: {cause}");
            }
        }
        let outage =
            std::iter::successors(Some(&*error as &dyn std::error::Error), |it| it.source())
                .any(|error| error.downcast_ref().is_some_and(Error::is_outage));
        let next = if outage { Next::Outage } else { Next::Retry(None) };
        Self::new(Failure::unknown("error").with_detail(detail), next)
    }
}

/// Says that a message died. The death notice or compensation that carries it has that message's
/// payload, type and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// The dead message's queue.
    pub queue: String,
    /// The dead message's id.
    pub id: String,
    /// Why it died.
    pub failure: Failure,
}

//! What an operator's redrive or discard does to a message.

use std::time::Duration;

use super::compensation::Compensation;
use super::operation::next_state;
use crate::contract::{Action, Disposition, MessageRow, Rewrite, Tally};
use crate::format::answer::{Marks, unpack, unpack_failure};
use crate::format::provider_key::{KeyParent, Role};
use crate::model::report::{Disposal, MessageState};
use crate::model::{Outcome, Token};

/// For how long providers promise to remember an idempotency key.
const PROVIDER_MEMORY: Duration = Duration::from_secs(24 * 3600);

/// How to [redrive](crate::admin::Admin::redrive_with).
///
/// ```
/// # async fn run(admin: onceward::admin::Admin) -> onceward::Result<()> {
/// admin.redrive_with(&[42], onceward::admin::Redrive::default().new_key()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Redrive {
    pub(crate) force: bool,
    pub(crate) new_key: bool,
}

impl Redrive {
    /// Also redrives a message whose key may have expired, whose compensation may have run, or that
    /// was cancelled. A compensation that is still stored is withdrawn, and if the message dies
    /// again, it is compensated again.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Gives each message a new provider key, for a provider that stores its refusal under the old
    /// one. A message whose outcome is not rejected is skipped, even with force.
    pub fn new_key(self) -> Self {
        Self { new_key: true, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeadMessageAction {
    Redrive(Redrive),
    Discard,
}

/// A redriven message keeps its last failure, so marks count only while it is dead.
pub(crate) fn marks(message: &MessageRow) -> Marks {
    let failure = message.failure.clone().filter(|_| message.state == MessageState::Dead);
    failure.map(|failure| Marks::of(&unpack(failure))).unwrap_or_default()
}

impl DeadMessageAction {
    /// Whether the action applies to `message`, or why it does not.
    pub(crate) fn check(self, message: &MessageRow, compensation: Compensation) -> Disposal {
        let age = message.tally.first_attempt_at.map(|first| message.read_at.since(first));
        let is_rejected = || {
            let failure = message.failure.clone().and_then(|stored| unpack_failure(stored).ok());
            !message.tally.uncertain && failure.is_some_and(|it| it.outcome == Outcome::Rejected)
        };
        match self {
            _ if message.state != MessageState::Dead => Disposal::NotDead,
            Self::Redrive(how) if how.new_key && !is_rejected() => Disposal::NotRejected,
            Self::Discard | Self::Redrive(Redrive { force: true, .. }) => Disposal::Applied,
            _ if marks(message).cancelled => Disposal::Cancelled,
            _ if compensation.may_have_run => Disposal::Compensated,
            _ if message.tally.uncertain && age > Some(PROVIDER_MEMORY) => {
                Disposal::KeyMayHaveExpired
            }
            _ => Disposal::Applied,
        }
    }

    pub(crate) fn disposition(self, message: &MessageRow) -> Disposition {
        let action = if self == Self::Discard { Action::Remove } else { Action::Redrive };
        let mut tally = Tally { failures: 0, lapses: 0, strikes: 0, ..message.tally };
        // A parked message has never run, so its first redrive is not counted, and its follow-ups
        // keep the keys of a first run.
        let has_run = tally.attempts > 0 || message.envelope.deadline.is_some();
        if has_run || marks(message) != Marks::default() {
            tally.redrives = tally.redrives.saturating_add(1).min(i32::MAX as u32);
        }
        let mut id = None;
        if matches!(self, Self::Redrive(how) if how.new_key) {
            let parent = KeyParent::of_message_in_any_store(&message.envelope, tally.redrives);
            id = Some(parent.provider_key(Role::Renewed));
            // The provider's memory of the new key starts with its first attempt.
            tally.first_attempt_at = None;
        }
        Disposition { row: message.row, action, tally, id, ..Disposition::default() }
    }

    /// The change to the operation that `message` decides. A discard leaves it failed.
    pub(crate) fn rewrite(self, message: &MessageRow, token: Token) -> Option<Rewrite> {
        let id = message.envelope.decided().filter(|_| self != Self::Discard)?;
        Some(Rewrite { id, state: next_state!(Failed, Redrive), token, ..Rewrite::default() })
    }
}

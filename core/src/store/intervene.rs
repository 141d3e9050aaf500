//! Changes to an operation that come from neither its holder nor its worker.

use super::claim_context::checked_answer;
use crate::contract::{
    Action, Disposition, Lookup, MessageRow, NewMessage, OperationRow, Rewrite, Selection, Session,
    State,
};
use crate::format::answer::{Answer, Marks, encode_failure};
use crate::model::report::MessageState;
use crate::model::{
    Cancellation, Error, Failure, Intervention, Key, OperationId, Outcome, Response, Result,
    Settings, Status, Subject, Tenant, Token, check_id,
};
use crate::rules::compensation::Compensation;
use crate::rules::operation::{Event, Phase, next_state, status, transition};
use crate::rules::{notice, stop};

/// An event from outside, with what it stores.
#[derive(Debug)]
pub(crate) enum AdminAction {
    Resolve(Resolution),
    Fail(Failure, Witness),
    Release,
    Redact,
    Revoke,
}

/// Who says that an operation has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Witness {
    /// The provider itself, whose verdict may overtake the call that caused it.
    Provider,
    /// Someone who has asked the provider, which knows nothing yet of a call on its way.
    Operator,
}

#[derive(Debug)]
pub(crate) struct Resolution {
    answer: Answer,
    /// Whether to go ahead although a compensation may have run.
    pub(crate) force: bool,
    /// Set for an operator: the response to tell the application of, and the queue that they chose.
    pub(crate) notice: Option<(Response, Option<String>)>,
}

impl Resolution {
    pub(crate) fn new(response: &Response, settings: &Settings) -> Result<Self> {
        Ok(Self { answer: checked_answer(response, settings)?, force: false, notice: None })
    }
}

impl AdminAction {
    pub(crate) fn resolve(response: &Response, settings: &Settings) -> Result<Self> {
        Resolution::new(response, settings).map(Self::Resolve)
    }

    pub(crate) fn fail(failure: Failure, witness: Witness, settings: &Settings) -> Result<Self> {
        settings.require_revision_2("failing an operation").map(|()| Self::Fail(failure, witness))
    }

    fn event(&self) -> Event {
        match self {
            Self::Resolve(_) => Event::Resolve,
            Self::Fail(..) => Event::ReportFailure,
            Self::Release => Event::Release,
            Self::Redact => Event::Redact,
            Self::Revoke => Event::Revoke,
        }
    }
}

/// The messages that a change to an operation concerned, for history.
#[derive(Debug, Default)]
pub(crate) struct Touched {
    pub(crate) deciding: Option<MessageRow>,
    pub(crate) follow_up: Option<NewMessage>,
}

pub(crate) async fn apply_on(
    session: &mut dyn Session,
    id: &OperationId,
    action: &AdminAction,
    touched: &mut Touched,
) -> Result<Intervention> {
    let mut locked = match Locked::take(session, id, action.event(), touched).await? {
        Ok(locked) => locked,
        Err(status) => return Ok(status.map_or(Intervention::NotFound, Intervention::Refused)),
    };
    match action {
        AdminAction::Resolve(resolution) => return locked.resolve(resolution).await,
        AdminAction::Fail(failure, witness) => return locked.fail(failure, *witness).await,
        AdminAction::Release => locked.session.remove(id).await?,
        AdminAction::Redact => locked.session.redact(&[*id]).await?,
        AdminAction::Revoke => {
            let failure = Failure::unknown("revoked").with_detail("an operator revoked its lease");
            locked.rewrite(next_state!(Running, Revoke), encode_failure(&failure)).await?;
        }
    }
    locked.settle(locked.removals(), None).await.map(|()| Intervention::Applied)
}

pub(crate) async fn cancel(
    session: &mut dyn Session,
    id: &OperationId,
    touched: &mut Touched,
) -> Result<Cancellation> {
    let mut locked = match Locked::take(session, id, Event::Cancel, touched).await? {
        Ok(locked) => locked,
        Err(status) => return Ok(status.map_or(Cancellation::NotFound, Cancellation::Refused)),
    };
    let stop = stop::cancel(locked.whole_deciding().await?.as_ref(), Token::random());
    locked.rewrite(next_state!(Processing, Cancel), stop.answer).await?;
    locked.settle(Vec::from_iter(stop.disposition), stop.compensation).await?;
    Ok(match stop.outcome {
        Outcome::Rejected => Cancellation::Prevented,
        Outcome::Unknown => Cancellation::MayHaveHappened,
    })
}

pub(super) async fn find_by_provider_key(
    session: &mut dyn Session,
    key: &str,
) -> Result<Option<(Tenant, Key)>> {
    // No message has such an id, and Postgres would refuse a query that holds NUL.
    if check_id("provider key", key).is_err() {
        return Ok(None);
    }
    let id = match &session.read_messages(Lookup::DecidingWithId(key)).await?[..] {
        [] => None,
        [message] => message.envelope.decided(),
        _ => return Err(Error::invalid("provider key", "several operations share it")),
    };
    let Some(id) = id else { return Ok(None) };
    // The message may have been delivered, or given a new key, before it was locked.
    let locked = session.lock_messages(Selection::Deciding(&id)).await?;
    let message = locked.into_iter().find(|message| message.envelope.id == key);
    Ok(match message.and_then(|message| message.envelope.operation).map(Subject::from_name) {
        Some(Subject::Operation(tenant, key)) => Some((tenant, key)),
        _ => None,
    })
}

/// Locks the compensation that `marks` name, if they name one, and says where it stands.
pub(crate) async fn lock_compensation(
    session: &mut dyn Session,
    marks: Marks,
) -> Result<Compensation> {
    let Some(id) = marks.compensation else { return Ok(Compensation::default()) };
    Ok(Compensation::enqueued(session.lock_messages(Selection::Deciding(&id)).await?.first()))
}

/// An operation and its deciding message, locked in a transaction.
struct Locked<'a> {
    session: &'a mut dyn Session,
    id: OperationId,
    row: OperationRow,
    deciding: Vec<MessageRow>,
    touched: &'a mut Touched,
}

impl<'a> Locked<'a> {
    /// Locks the message and then the operation, in the order in which a worker does. If `event` is
    /// refused, it gives the operation's status, if there is an operation.
    async fn take(
        session: &'a mut dyn Session,
        id: &OperationId,
        event: Event,
        touched: &'a mut Touched,
    ) -> Result<Result<Self, Option<Status>>> {
        let mut deciding = session.lock_messages(Selection::Deciding(id)).await?;
        let Some(row) = session.lock(id).await? else { return Ok(Err(None)) };
        let phase = Phase::of(&row);
        if transition(phase, event).is_none() {
            return Ok(Err(Some(status(&row)?)));
        }
        if deciding.is_empty() && matches!(phase, Phase::Processing | Phase::Failed) {
            // It was accepted, or handed over to a follow-up, while we waited for the first lock.
            deciding = session.lock_messages(Selection::Deciding(id)).await?;
            if deciding.is_empty() && phase == Phase::Processing {
                return Err(Error::lost_race());
            }
        }
        touched.deciding = deciding.first().cloned();
        Ok(Ok(Self { session, id: *id, row, deciding, touched }))
    }

    async fn resolve(&mut self, resolution: &Resolution) -> Result<Intervention> {
        let compensation = lock_compensation(self.session, Marks::of(&self.row.answer)).await?;
        if compensation.may_have_run && !resolution.force {
            return Ok(Intervention::Compensated);
        }
        let mut message = None;
        if let Some((response, queue)) = &resolution.notice {
            // If the message is gone, the compensation that is being withdrawn is a copy of it.
            let row = self.deciding.first().map(|it| it.row).or(compensation.row);
            let original = match self.read_whole(row).await {
                // A backend of the first revision cannot read it, and must still resolve.
                Err(Error::Setup(_)) if queue.is_none() => None,
                original => original?,
            };
            let (name, queue) = (&self.row.name, queue.as_deref());
            message = notice::of_resolution(name, original.as_ref(), queue, response)?;
        }
        self.rewrite(next_state!(Processing, Resolve), resolution.answer.clone()).await?;
        let mut removals = self.removals();
        removals.extend(compensation.withdrawal());
        self.settle(removals, message).await.map(|()| Intervention::Applied)
    }

    async fn fail(&mut self, failure: &Failure, witness: Witness) -> Result<Intervention> {
        // A failure that is on record gives way only to one that clears up its outcome.
        if let Status::Failed(earlier) = status(&self.row)?
            && (earlier.outcome, failure.outcome) != (Outcome::Unknown, Outcome::Rejected)
        {
            return Ok(Intervention::Refused(Status::Failed(earlier)));
        }
        let deciding = self.whole_deciding().await?;
        let is_leased = deciding.as_ref().is_some_and(|it| it.state == MessageState::Leased);
        if is_leased && witness == Witness::Operator {
            return Ok(Intervention::Leased);
        }
        let stop =
            stop::fail(deciding.as_ref(), failure, Marks::of(&self.row.answer), Token::random());
        self.rewrite(next_state!(Processing, ReportFailure), stop.answer).await?;
        self.settle(Vec::from_iter(stop.disposition), stop.compensation).await?;
        Ok(Intervention::Applied)
    }

    async fn whole_deciding(&mut self) -> Result<Option<MessageRow>> {
        self.read_whole(self.deciding.first().map(|message| message.row)).await
    }

    /// Reads a message with its payload and headers, which a lock leaves out.
    async fn read_whole(&mut self, row: Option<i64>) -> Result<Option<MessageRow>> {
        let Some(row) = row else { return Ok(None) };
        Ok(self.session.read_messages(Lookup::Row(row)).await?.pop())
    }

    fn removals(&self) -> Vec<Disposition> {
        let removal = |row| Disposition { row, action: Action::Remove, ..Disposition::default() };
        self.deciding.iter().map(|message| removal(message.row)).collect()
    }

    async fn rewrite(&mut self, state: State, answer: Answer) -> Result<()> {
        let rewrite =
            Rewrite { id: self.id, state, token: Token::random(), answer, ..Rewrite::default() };
        self.session.rewrite(&[rewrite]).await
    }

    async fn settle(
        &mut self,
        mut dispositions: Vec<Disposition>,
        message: Option<NewMessage>,
    ) -> Result<()> {
        dispositions.sort_unstable_by_key(|disposition| disposition.row);
        if !dispositions.is_empty() {
            self.session.settle(&dispositions).await?;
        }
        if message.is_some() {
            self.session.enqueue(message.as_slice()).await?;
        }
        self.touched.follow_up = message;
        Ok(())
    }
}

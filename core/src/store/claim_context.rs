use std::time::Duration;

use bytes::Bytes;

use super::prepare;
use crate::contract::{Claim, Claimed, Finish, OperationRow, Rewrite, State};
use crate::format::answer::{Answer, encode_response};
use crate::format::headers;
use crate::format::provider_key::{KeyParent, Numbering, Role};
use crate::model::{
    ClaimOptions, Error, Message, NewMessage, OperationName, Replay, Request, Response, Result,
    Settings, Token,
};
use crate::rules::operation::{may_take_over, next_state, replay};

/// One caller's claim on a key. It builds the writes that are made under the claim.
#[derive(Clone, Debug)]
pub(crate) struct ClaimContext {
    pub(crate) claim: Claim,
    pub(super) options: ClaimOptions,
    pub(super) settings: Settings,
    /// Whether an earlier holder's lease lapsed.
    pub(super) took_over: bool,
    enqueued: Numbering,
}

impl ClaimContext {
    pub(crate) fn new(
        settings: &Settings,
        name: OperationName,
        options: ClaimOptions,
        state: State,
    ) -> Self {
        let (id, token, retention) =
            (name.id(), Token::random(), options.retention.unwrap_or(settings.retention));
        let claim = Claim { id, name, token, state, retention, ..Claim::default() };
        Self {
            claim,
            options,
            settings: settings.clone(),
            took_over: false,
            enqueued: Numbering::default(),
        }
    }

    pub(super) fn of_request(settings: &Settings, request: &Request, state: State) -> Self {
        let name = OperationName::of_request(&request.tenant, &request.key);
        let mut context = Self::new(settings, name, request.options, state);
        context.claim.fingerprint = Bytes::copy_from_slice(request.fingerprint.as_bytes());
        context
    }

    pub(super) fn in_flight_wait(&self) -> Duration {
        self.options.wait.unwrap_or(self.settings.in_flight_wait)
    }

    /// Only a standalone claim, which has a lease, can take another's place.
    pub(super) fn takes_over(&self, row: &OperationRow) -> bool {
        self.options.takeover
            && !self.claim.lease.is_zero()
            && may_take_over(row, &self.claim.fingerprint)
    }

    /// What a claim that did not win is told.
    pub(super) fn replay(&self, lost: Claimed) -> Result<Replay> {
        match lost {
            Claimed::Found(row) => replay(&row, &self.claim.fingerprint),
            Claimed::Busy => Ok(Replay::InFlight),
            Claimed::Again | Claimed::Won => Err(Error::lost_race()),
        }
    }

    pub(super) fn provider_key(&self, role: Role<'_>) -> String {
        key_parent(&self.settings, &self.claim).provider_key(role)
    }

    /// Prepares the message whose fate decides the operation.
    pub(crate) fn prepare_deciding(&self, mut message: Message) -> Result<NewMessage> {
        message.id_or(|| self.provider_key(Role::Deciding));
        let mut message = self.prepare(message)?;
        message.envelope.decides = Some(self.claim.id);
        Ok(message)
    }

    /// Numbers `message` after those that came before, and returns the provider key that it then has.
    pub(super) fn number<'m>(&mut self, message: &'m mut Message) -> &'m str {
        let Self { settings, claim, enqueued, .. } = self;
        enqueued.number(message, |role| key_parent(settings, claim).provider_key(role))
    }

    /// For a message that has its provider key.
    pub(super) fn prepare(&self, message: Message) -> Result<NewMessage> {
        let mut message = prepare::message(message, &self.settings)?;
        message.envelope.operation = Some(self.claim.name.clone());
        Ok(message)
    }

    pub(crate) fn prepare_all(
        &mut self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<NewMessage>> {
        let prepare = |mut message| {
            self.number(&mut message);
            self.prepare(message)
        };
        messages.into_iter().map(prepare).collect()
    }

    /// The write that gives a locked row this claim's token and a fresh lease.
    pub(super) fn rewrite(&self, state: State) -> Rewrite {
        let Claim { id, token, lease, .. } = self.claim;
        Rewrite { id, state, token, lease, answer: Answer::default() }
    }

    pub(super) fn finish(&self, state: State, answer: Answer) -> Finish {
        Finish { id: self.claim.id, token: self.claim.token, state, answer, messages: Vec::new() }
    }

    pub(super) fn completion(&self, response: &Response) -> Result<Finish> {
        Ok(self.finish(next_state!(Running, Complete), checked_answer(response, &self.settings)?))
    }

    pub(super) fn acceptance(
        &self,
        mut deciding: Message,
        interim: Option<&Response>,
    ) -> Result<Finish> {
        if self.took_over {
            // The earlier holder may have had the effect already.
            headers::mark_uncertain(&mut deciding.headers);
        }
        let messages = vec![self.prepare_deciding(deciding)?];
        Ok(Finish { messages, ..self.finish(next_state!(Running, Accept), self.interim(interim)?) })
    }

    pub(super) fn interim(&self, response: Option<&Response>) -> Result<Answer> {
        response.map_or(Ok(Answer::default()), |response| checked_answer(response, &self.settings))
    }
}

fn key_parent(settings: &Settings, claim: &Claim) -> KeyParent {
    KeyParent::of_operation(&settings.name, &claim.name, &claim.fingerprint)
}

pub(super) fn checked_answer(response: &Response, settings: &Settings) -> Result<Answer> {
    Error::check_size("response", response.size(), settings.max_response)?;
    Ok(encode_response(response))
}

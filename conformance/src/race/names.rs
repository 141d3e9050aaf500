//! Translates between the model's numbers and what is stored.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use onceward::contract::{OperationName, Space};
use onceward::{
    Begin, Compensate, Consumer, Duplicate, Key, Message, Received, Replay, Response, Status,
    Subject, Tenant,
};

use super::model::{Compensates, ModelMessage, NAMES, Name, Observed, Tag};
use crate::fixture::context::TestContext;

/// Longer than any run, so that leases and retentions end only when a schedule says so.
pub(super) const LONG: Duration = Duration::from_secs(24 * 3600);

/// What a transcript calls each name.
pub(super) const LABELS: [&str; NAMES] = ["key a", "key A", "receipt 1", "receipt 2"];

/// The stored names of one run. No other run uses them, and they differ as little as possible, to
/// catch a backend that confuses them.
#[derive(Clone)]
pub(super) struct Names {
    /// Names the tenant, the queue and the first consumer.
    pub(super) scope: String,
    /// Whether the backend knows of tenants, so that messages may be given one.
    pub(super) has_tenants: bool,
}

impl Names {
    pub(super) fn fresh(context: &TestContext) -> Self {
        let has_tenants = context.capabilities().revision >= 2;
        Self { scope: format!("race{:016x}", fastrand::u64(..)), has_tenants }
    }

    /// The tenant to set on a message. An ordering key's messages so belong to several.
    pub(super) fn tenant(&self, tag: Tag) -> Result<Option<Tenant>> {
        let name = [None, Some("t"), Some("T")][tag as usize % 3].filter(|_| self.has_tenants);
        Ok(name.map(Tenant::new).transpose()?)
    }

    pub(super) fn stored(&self, name: Name) -> OperationName {
        let (scope, key) = (&self.scope, "one-contested-key-a");
        match name {
            0 => OperationName::new(Space::Tenant, scope, key),
            1 => OperationName::new(Space::Tenant, scope, "one-contested-key-A"),
            2 => OperationName::new(Space::Consumer, scope, key),
            _ => OperationName::new(Space::Consumer, scope.to_uppercase(), key),
        }
    }

    pub(super) fn subject(&self, name: Name) -> Result<Subject> {
        let OperationName { space, scope, key, .. } = self.stored(name);
        Ok(match space {
            Space::Tenant => Subject::Operation(Tenant::new(scope)?, Key::new(key)?),
            Space::Consumer => Subject::Receipt(Consumer::new(scope)?, key),
        })
    }

    /// The queue of compensations.
    pub(super) fn compensations(&self) -> String {
        format!("{}_undo", self.scope)
    }

    pub(super) fn message(&self, model_message: ModelMessage) -> Result<Message> {
        let mut message = Message::new(&self.scope, model_message.tag.to_string())?;
        message = self.tenant(model_message.tag)?.iter().fold(message, Message::with_tenant);
        if let Some(compensates) = model_message.compensates {
            let when = if compensates == Compensates::All {
                Compensate::Always
            } else {
                Compensate::IfRejected
            };
            message = message.with_compensation(self.compensations(), when)?;
        }
        Ok(match model_message.ordering_key {
            Some(ordering_key) => message.with_ordering_key(ordering_key)?,
            None => message,
        })
    }
}

pub(super) fn response(tag: Tag) -> Response {
    Response::new(200).with_body(tag.to_string())
}

pub(super) fn tag_of(bytes: &[u8]) -> Result<Tag> {
    String::from_utf8_lossy(bytes).parse().context("these bytes were never stored")
}

fn completed(stored: &Response) -> Result<Observed> {
    if *stored == Response::new(204) {
        return Ok(Observed::Completed(None));
    }
    match tag_of(stored.body().context("the response has lost its body")?)? {
        tag if *stored == response(tag) => Ok(Observed::Completed(Some(tag))),
        _ => bail!("{stored:?} was never stored"),
    }
}

pub(super) fn status(status: Option<Status>) -> Result<Observed> {
    Ok(match status {
        None => Observed::New,
        Some(Status::Running) => Observed::InFlight,
        Some(Status::Processing) => Observed::Processing,
        Some(Status::Completed(response)) => completed(&response)?,
        Some(_) => Observed::Failed,
    })
}

/// What a claim won, or else what it was told.
pub(super) type Claimed<T> = Result<T, Observed>;

pub(super) fn begun<T>(begun: Begin<T>) -> Result<Claimed<T>> {
    Ok(Err(match begun {
        Begin::New(new) => return Ok(Ok(new)),
        Begin::Replay(Replay::Mismatch) => Observed::Mismatch,
        Begin::Replay(Replay::InFlight) => Observed::InFlight,
        Begin::Replay(Replay::Processing) => Observed::Processing,
        Begin::Replay(Replay::Completed(response)) => completed(&response)?,
        Begin::Replay(_) => Observed::Failed,
    }))
}

pub(super) fn received<T>(received: Received<T>) -> Claimed<T> {
    match received {
        Received::New(new) => Ok(new),
        Received::Duplicate(Duplicate::Done) => Err(Observed::Completed(None)),
        Received::Duplicate(Duplicate::InFlight) => Err(Observed::InFlight),
        Received::Duplicate(_) => Err(Observed::Failed),
    }
}

//! Turns the application's messages into the rows that a backend stores.

use crate::format::headers;
use crate::model::{Error, Message, NewMessage, Result, Settings};
use crate::runtime::trace;

/// More than any broker's default allows, and small beside a payload.
const MAX_HEADER_BYTES: usize = 64 * 1024;

/// For a message that has its provider key.
pub(crate) fn message(mut message: Message, settings: &Settings) -> Result<NewMessage> {
    if message.compensation.is_some() || message.resolution_queue.is_some() {
        settings.require_revision_2("a compensation or a resolution notice")?;
    }
    if message.envelope.own_tenant.is_some() {
        settings.require_revision_2("setting a message's tenant")?;
    }
    headers::add_own(&mut message);
    let Message { mut envelope, mut headers, delay, not_before, .. } = message;
    Error::check_size("payload", envelope.payload.len(), settings.max_payload)?;
    Error::check_size("set of headers", headers.size(), MAX_HEADER_BYTES)?;
    trace::attach(&mut headers);
    envelope.headers = headers::encode(&headers);
    Ok(NewMessage { envelope, delay, not_before: not_before.map(Into::into), dead: None })
}

/// For messages that belong to no operation, and so get random ids.
pub(crate) fn unrelated(
    messages: impl IntoIterator<Item = Message>,
    settings: &Settings,
) -> Result<Vec<NewMessage>> {
    let prepare = |mut one: Message| {
        one.id_or(random_id);
        message(one, settings)
    };
    messages.into_iter().map(prepare).collect()
}

pub(super) fn random_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

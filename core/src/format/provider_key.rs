//! Derives provider keys from the operation or message that caused them, so that a rerun sends the
//! same keys.

use std::collections::HashMap;

use super::hash::of_parts;
use crate::model::{Envelope, Message, OperationName};

/// What a provider key is for, among those that share a parent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role<'a> {
    Deciding,
    /// A message, by its queue and its position among those for that queue. So a rerun that skips a
    /// message for one queue still sends the same keys to the others.
    Enqueued(&'a str, u64),
    Standalone,
    Notice,
    Compensation,
    Resolution,
    /// The same message, redriven under a new key.
    Renewed,
}

/// Counts one parent's messages in each queue.
#[derive(Clone, Debug, Default)]
pub(crate) struct Numbering(HashMap<String, u64>);

impl Numbering {
    /// Numbers `message` after those that came before, and returns the provider key that it then has.
    pub(crate) fn number<'m>(
        &mut self,
        message: &'m mut Message,
        derive: impl FnOnce(Role<'_>) -> String,
    ) -> &'m str {
        let queue = message.envelope.queue.clone();
        let count = self.0.entry(queue.clone()).or_default();
        *count += 1;
        message.id_or(|| derive(Role::Enqueued(&queue, *count - 1)))
    }
}

/// The operation or message from which provider keys derive.
#[derive(Clone, Debug)]
pub(crate) struct KeyParent([u8; 32]);

impl KeyParent {
    pub(crate) fn of_operation(store: &str, name: &OperationName, fingerprint: &[u8]) -> Self {
        let parts = ["operation", store, name.space.label(), &name.scope, &name.key];
        Self(of_parts(parts.map(str::as_bytes).into_iter().chain([fingerprint])))
    }

    /// Its operation and tenant are hashed too, since two tenants' messages may have the same id.
    pub(crate) fn of_message(store: &str, parent: &Envelope) -> Self {
        let operation =
            parent.operation.iter().flat_map(|name| [name.space.label(), &name.scope, &name.key]);
        let tenant = parent.own_tenant.iter().flat_map(|tenant| ["tenant", tenant]);
        let parts = ["message", store, &parent.queue, &parent.id];
        Self(of_parts(parts.into_iter().chain(operation).chain(tenant)))
    }

    /// For keys that an operator's act may derive. They leave the store's name out, which the
    /// operator need not know, and which a derived key of the parent's already reflects.
    pub(crate) fn of_message_in_any_store(parent: &Envelope, redrives: u32) -> Self {
        Self::of_message("", parent).after_redrives(redrives)
    }

    /// A run after a redrive commits other messages than the run that died, so they need other keys.
    pub(crate) fn after_redrives(self, redrives: u32) -> Self {
        if redrives == 0 {
            return self;
        }
        Self(of_parts([b"redriven", &self.0[..], &u64::from(redrives).to_be_bytes()]))
    }

    pub(crate) fn provider_key(&self, role: Role<'_>) -> String {
        let (role, queue, index) = match role {
            Role::Deciding => ("deciding", "", 0),
            Role::Enqueued(queue, index) => ("enqueued", queue, index),
            Role::Standalone => ("standalone", "", 0),
            Role::Notice => ("notice", "", 0),
            Role::Compensation => ("compensation", "", 0),
            Role::Resolution => ("resolution", "", 0),
            Role::Renewed => ("renewed", "", 0),
        };
        let tag = b"onceward provider key 1";
        let hash =
            of_parts([tag, &self.0[..], role.as_bytes(), queue.as_bytes(), &index.to_be_bytes()]);
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash[..16]);
        uuid::Builder::from_custom_bytes(bytes).into_uuid().to_string()
    }
}

//! The stored form of history: a JSON record, content that redaction drops, and the hashes by which an
//! entry is found.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::answer::{pack_response, unpack_failure, unpack_response};
use super::fields::{put_field, take_field};
use super::hash::of_parts;
use crate::model::history::{ActInfo, AttemptEnding, AttemptInfo, MessageName, Sample};
use crate::model::{
    Error, Failure, OperationName, Outcome, Response, Result, Space, Subject, Tenant, Timestamp,
};

/// What an entry says. One with no `attempt`, `act` or `sample` only names a queue, or is of a later release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tenant: Option<String>,
    /// Its space, scope and key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subject: Option<(i16, String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<MessageRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) attempt: Option<AttemptRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) act: Option<ActRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sample: Option<SampleRecord>,
}

/// Here and below, times and periods are in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MessageRecord {
    pub(crate) row: i64,
    pub(crate) id: String,
    pub(crate) enqueued: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) decides: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AttemptRecord {
    pub(crate) number: u32,
    pub(crate) ending: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) took: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) wait: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) after_lapse: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) class: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) unknown: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) status: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) follow_ups: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ActRecord {
    pub(crate) action: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) detail: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) messages: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) follow_ups: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SampleRecord {
    pub(crate) period: u64,
    pub(crate) delivered: u64,
    pub(crate) failed: u64,
    pub(crate) due: u64,
    pub(crate) oldest_due: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn micros(period: Duration) -> u64 {
    period.as_micros().try_into().unwrap_or(u64::MAX)
}

/// The first 8 bytes of a hash, as a signed big-endian number.
fn number<const N: usize>(parts: [&str; N]) -> i64 {
    of_parts(parts).first_chunk().copied().map_or(0, i64::from_be_bytes)
}

/// The owner of a tenant's entries. Those of no tenant have the empty name.
pub(crate) fn tenant_hash(tenant: &str) -> i64 {
    number(["history tenant", tenant])
}

/// The owner of a queue's samples.
pub(crate) fn queue_hash(queue: &str) -> i64 {
    number(["history queue", queue])
}

/// The owner of the entries that say which queues have samples.
pub(crate) fn queues_hash() -> i64 {
    number(["history queues"])
}

/// The owner of the list of operators' acts.
pub(crate) fn acts_hash() -> i64 {
    number(["history acts"])
}

/// For an operation's key, and for a message's id.
pub(crate) fn text_hash(text: &str) -> i64 {
    number(["history text", text])
}

pub(crate) fn scope_hash(name: &OperationName) -> i64 {
    number(["history scope", name.space.label(), &name.scope])
}

/// The content of an attempt: a packed failure, a response and a payload. An empty field is absent, so
/// the payload comes last, and is left out if there is none.
pub(crate) fn encode_content(
    failure: Option<&Bytes>,
    response: Option<&Response>,
    payload: Option<&Bytes>,
) -> Bytes {
    let mut out = Vec::new();
    put_field(&mut out, failure.map_or(&[], |failure| failure));
    put_field(&mut out, &response.map(pack_response).unwrap_or_default());
    payload.into_iter().for_each(|payload| put_field(&mut out, payload));
    out.into()
}

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        // Only a map with other keys than text, or a custom serialiser, could fail.
        serde_json::to_vec(self).unwrap_or_default().into()
    }

    pub(crate) fn decode(data: &[u8]) -> Result<Self> {
        serde_json::from_slice(data).map_err(|_| Error::unreadable("entry of history"))
    }

    pub(crate) fn set_subject(&mut self, name: Option<&OperationName>) {
        self.subject = name.map(|it| (it.space as i16, it.scope.clone(), it.key.clone()));
    }

    pub(crate) fn subject(&self) -> Option<OperationName> {
        let (space, scope, key) = self.subject.as_ref()?;
        Some(OperationName::new(Space::from_code(*space).ok()?, scope, key))
    }

    pub(crate) fn message_name(&self) -> Option<MessageName> {
        let MessageRecord { row, ref id, decides, .. } = *self.message.as_ref()?;
        let (queue, tenant) = (self.queue.clone()?, self.tenant.clone().map(Tenant));
        Some(MessageName { row, queue, id: id.clone(), tenant, decides })
    }

    pub(crate) fn attempt_info(&self, content: Option<Bytes>) -> Option<AttemptInfo> {
        use AttemptEnding::{Awaiting, Dead, Delivered, Postponed, Retried};
        let attempt = self.attempt.as_ref()?;
        let endings = [Delivered, Awaiting, Retried, Postponed, Dead];
        let mut content = content.unwrap_or_default();
        let [failure, response, payload] = [(); 3].map(|()| take_field(&mut content));
        let outcome = if attempt.unknown { Outcome::Unknown } else { Outcome::Rejected };
        let summary = |class| Failure { attempts: attempt.number, ..Failure::new(outcome, class) };
        let whole = failure.and_then(|failure| unpack_failure(failure).ok());
        Some(AttemptInfo {
            number: attempt.number,
            took: attempt.took.map(Duration::from_micros),
            ending: endings.into_iter().find(|ending| ending.as_str() == attempt.ending)?,
            wait: attempt.wait.map(Duration::from_micros),
            after_lapse: attempt.after_lapse,
            failure: whole.or_else(|| attempt.class.as_deref().map(summary)),
            status: attempt.status,
            follow_ups: attempt.follow_ups.clone(),
            response: response.and_then(unpack_response),
            payload,
        })
    }

    pub(crate) fn act_info(&self, at: Timestamp) -> Option<ActInfo> {
        let ActRecord { action, detail, by, reason, messages, follow_ups } = self.act.clone()?;
        let (queue, tenant) = (self.queue.clone(), self.tenant.clone().map(Tenant));
        let subject = self.subject().map(Subject::from_name);
        Some(ActInfo {
            at: at.into(),
            action,
            detail,
            by,
            reason,
            queue,
            tenant,
            subject,
            messages,
            follow_ups,
        })
    }

    pub(crate) fn sample_info(&self, at: Timestamp) -> Option<Sample> {
        let SampleRecord { period, delivered, failed, due, oldest_due } = *self.sample.as_ref()?;
        let [period, oldest_due] = [period, oldest_due].map(Duration::from_micros);
        Some(Sample { at: at.into(), period, delivered, failed, due, oldest_due })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::answer::pack_failure;

    /// The numbers were worked out apart from this code, by the method in `docs/operate/storage.md`.
    #[test]
    fn the_hashes_are_pinned() {
        let name = OperationName::new(Space::Tenant, "acme", "k");
        let found = [
            tenant_hash("acme"),
            queue_hash("payments"),
            acts_hash(),
            text_hash("k"),
            scope_hash(&name),
            queues_hash(),
        ];
        assert_eq!(
            found,
            [
                -2_703_972_019_104_773_168,
                -8_254_101_568_109_767_272,
                -660_973_660_877_118_110,
                -442_116_892_091_415_998,
                -1_163_516_622_830_160_509,
                7_480_469_139_478_876_777
            ]
        );
    }

    #[test]
    fn the_records_are_pinned() {
        let attempt = r#"{"tenant":"acme","subject":[0,"acme","k"],"queue":"q","message":{"row":7,"id":"m","enqueued":5,"decides":true},"attempt":{"number":2,"ending":"retried","took":3,"wait":4,"after_lapse":true,"class":"busy","unknown":true,"status":503,"follow_ups":[["r","n"]]}}"#;
        let act = r#"{"queue":"q","act":{"action":"redrive","detail":"by force","by":"ops","reason":"mended","messages":3,"follow_ups":[["r","n"]]}}"#;
        let sample = r#"{"queue":"q","sample":{"period":1,"delivered":2,"failed":3,"due":4,"oldest_due":5}}"#;
        let [attempt, act, sample] = [attempt, act, sample].map(|stored| {
            let record = Record::decode(stored.as_bytes()).unwrap();
            assert_eq!(record.encode(), stored);
            record
        });
        let info = attempt.attempt_info(None).unwrap();
        assert_eq!((info.ending, info.status), (AttemptEnding::Retried, Some(503)));
        assert_eq!(info.failure.unwrap().outcome, Outcome::Unknown);
        assert_eq!(
            act.act_info(Timestamp::default()).unwrap().to_string(),
            "ops ran redrive (by force): mended"
        );
        assert_eq!(sample.sample_info(Timestamp::default()).unwrap().due, 4);
        assert_eq!(Record::decode(br#"{"later":{"a":1}}"#).unwrap(), Record::default());
    }

    #[test]
    fn content_is_pinned_and_an_empty_payload_is_not_an_absent_one() {
        let (response, empty) = (Response::new(200).without_body(), Bytes::new());
        let content = encode_content(None, Some(&response), Some(&empty));
        assert_eq!(content, b"\0\0\0\0\0\0\0\x06\0\xc8\0\0\0\0\0\0\0\0"[..]);
        let record = Record::decode(br#"{"attempt":{"ending":"dead","class":"no"}}"#).unwrap();
        let info = record.attempt_info(Some(content)).unwrap();
        assert_eq!((info.response, info.payload), (Some(response), Some(empty)));

        let failure = Failure::rejected("no").with_detail("why");
        let content = encode_content(Some(&pack_failure(&failure)), None, None);
        let info = record.attempt_info(Some(content)).unwrap();
        assert_eq!((info.failure, info.response, info.payload), (Some(failure), None, None));
    }
}

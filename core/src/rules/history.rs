//! What history keeps of an attempt, of an operator's act and of a sample.

use std::time::Duration;

use bytes::Bytes;

use crate::contract::{Entries, MessageRow, NewEntry, NewMessage};
use crate::format::answer::unpack_failure;
use crate::format::history::{
    ActRecord, AttemptRecord, MessageRecord, Record, SampleRecord, acts_hash, encode_content,
    micros, queue_hash, queues_hash, scope_hash, tenant_hash, text_hash,
};
use crate::model::history::AttemptEnding;
use crate::model::{Error, OperationName, Outcome, Response, Result, Space, Tenant};

/// Long enough to outlast a yearly audit.
const ACTS_KEPT_FOR: Duration = Duration::from_secs(400 * 24 * 3600);
pub(crate) const SAMPLES_KEPT_FOR: Duration = Duration::from_secs(3600);
/// A handler may enqueue any number. Each also has entries of its own, if its queue keeps them.
const MAX_FOLLOW_UPS: usize = 20;
const MAX_NAME_BYTES: usize = 255;
const MAX_REASON_BYTES: usize = 500;

/// What a queue keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keep {
    pub(crate) period: Duration,
    pub(crate) payloads: bool,
}

/// How an attempt went.
pub(crate) struct Ended<'a> {
    pub(crate) ending: AttemptEnding,
    pub(crate) took: Option<Duration>,
    pub(crate) wait: Option<Duration>,
    /// As it is stored on the message.
    pub(crate) failure: Option<&'a Bytes>,
    pub(crate) response: Option<&'a Response>,
    pub(crate) follow_ups: &'a [NewMessage],
}

pub(crate) fn of_attempt(message: &MessageRow, ended: &Ended<'_>, keep: Keep) -> NewEntry {
    let failure = ended.failure.and_then(|stored| unpack_failure(stored.clone()).ok());
    let answer = ended.response.or(failure.as_ref().and_then(|failure| failure.result.as_ref()));
    let attempt = AttemptRecord {
        number: message.tally.attempts,
        ending: ended.ending.as_str().to_owned(),
        took: ended.took.map(micros),
        wait: ended.wait.map(micros),
        after_lapse: message.tally.lapses > 0,
        status: answer.map(|answer| answer.status),
        unknown: failure.as_ref().is_some_and(|failure| failure.outcome == Outcome::Unknown),
        class: failure.map(|failure| failure.class),
        follow_ups: names(ended.follow_ups),
    };
    // Until then the message itself has the payload.
    let is_last = !matches!(ended.ending, AttemptEnding::Retried | AttemptEnding::Postponed);
    let payload = is_last.then_some(&message.envelope.payload);
    let content = keep.payloads.then(|| encode_content(ended.failure, ended.response, payload));
    let record = Record { attempt: Some(attempt), ..about_message(message) };
    NewEntry { content, ..in_timeline(&record, keep.period) }
}

pub(crate) fn of_sample(queue: &str, sample: SampleRecord) -> NewEntry {
    let record =
        Record { queue: Some(queue.to_owned()), sample: Some(sample), ..Record::default() };
    entry(queue_hash(queue), &record, SAMPLES_KEPT_FOR)
}

/// Says that a queue has samples, since an empty queue is named nowhere else.
pub(crate) fn of_sampled_queue(queue: &str) -> NewEntry {
    let record = Record { queue: Some(queue.to_owned()), ..Record::default() };
    entry(queues_hash(), &record, SAMPLES_KEPT_FOR)
}

pub(crate) fn entries_of(name: &OperationName) -> Entries {
    Entries::OfSubject(text_hash(&name.key), scope_hash(name))
}

/// The name under which acts on a whole tenant are found. No operation has an empty key.
pub(crate) fn whole_tenant(tenant: &Tenant) -> OperationName {
    OperationName::new(Space::Tenant, tenant.as_str(), "")
}

fn names<'a>(follow_ups: impl IntoIterator<Item = &'a NewMessage>) -> Vec<(String, String)> {
    let kept = follow_ups.into_iter().take(MAX_FOLLOW_UPS);
    kept.map(|it| (it.envelope.queue.clone(), it.envelope.id.clone())).collect()
}

/// An operator's act. It is recorded in the list of acts, and in the timeline of whatever it touches.
#[derive(Clone, Debug)]
pub(crate) struct Act(ActRecord);

impl Act {
    pub(crate) fn new(
        action: &str,
        detail: String,
        by: Option<&str>,
        reason: Option<&str>,
    ) -> Result<Self> {
        Error::check_size("operator's name", by.map_or(0, str::len), MAX_NAME_BYTES)?;
        Error::check_size("reason", reason.map_or(0, str::len), MAX_REASON_BYTES)?;
        let given = |text: Option<&str>| text.filter(|it| !it.is_empty()).map(str::to_owned);
        let (action, by, reason) = (action.to_owned(), given(by), given(reason));
        Ok(Self(ActRecord { action, detail, by, reason, ..ActRecord::default() }))
    }

    pub(crate) fn on_queue(&self, queue: Option<&str>, tenant: Option<&Tenant>) -> Vec<NewEntry> {
        let (queue, tenant) = (queue.map(str::to_owned), tenant.map(|it| it.0.clone()));
        let record = Record { queue, tenant, act: Some(self.0.clone()), ..Record::default() };
        vec![entry(acts_hash(), &record, ACTS_KEPT_FOR)]
    }

    /// It outlasts the tenant's own entries, and shows in each of the tenant's timelines.
    pub(crate) fn on_tenant(&self, tenant: &Tenant) -> Vec<NewEntry> {
        let (name, mut entries) = (whole_tenant(tenant), self.on_queue(None, Some(tenant)));
        for entry in &mut entries {
            (entry.key_hash, entry.scope_hash) =
                (Some(text_hash(&name.key)), Some(scope_hash(&name)));
        }
        entries
    }

    pub(crate) fn on_subject(
        &self,
        name: &OperationName,
        deciding: Option<&MessageRow>,
        follow_up: Option<&NewMessage>,
    ) -> Vec<NewEntry> {
        let tenant = (name.space == Space::Tenant).then(|| name.scope.clone());
        let mut summary = Record { tenant, act: Some(self.0.clone()), ..Record::default() };
        summary.set_subject(Some(name));
        let act = Some(ActRecord { follow_ups: names(follow_up), ..self.0.clone() });
        let mut record = Record { act, ..deciding.map_or_else(|| summary.clone(), about_message) };
        record.set_subject(Some(name));
        vec![entry(acts_hash(), &summary, ACTS_KEPT_FOR), in_timeline(&record, ACTS_KEPT_FOR)]
    }

    pub(crate) fn on_messages(&self, messages: &[&MessageRow]) -> Vec<NewEntry> {
        let act = |count: usize| Some(ActRecord { messages: count as u32, ..self.0.clone() });
        let records: Vec<_> =
            messages.iter().map(|it| Record { act: act(1), ..about_message(it) }).collect();
        if records.is_empty() {
            return Vec::new();
        }
        let summary = Record {
            tenant: shared(&records, |it| &it.tenant),
            subject: shared(&records, |it| &it.subject),
            queue: shared(&records, |it| &it.queue),
            act: act(records.len()),
            ..Record::default()
        };
        let each = records.iter().map(|record| in_timeline(record, ACTS_KEPT_FOR));
        each.chain([entry(acts_hash(), &summary, ACTS_KEPT_FOR)]).collect()
    }
}

/// The value of a field, if all the records have the same.
fn shared<T: Clone + PartialEq>(records: &[Record], field: fn(&Record) -> &Option<T>) -> Option<T> {
    let first = field(records.first()?);
    first.clone().filter(|_| records.iter().all(|record| field(record) == first))
}

fn about_message(message: &MessageRow) -> Record {
    let envelope = &message.envelope;
    let mut record = Record {
        tenant: envelope.tenant().map(str::to_owned),
        queue: Some(envelope.queue.clone()),
        message: Some(MessageRecord {
            row: message.row,
            id: envelope.id.clone(),
            enqueued: message.created_at.as_micros(),
            decides: envelope.decided().is_some(),
        }),
        ..Record::default()
    };
    record.set_subject(envelope.operation.as_ref());
    record
}

/// An entry that its tenant owns, and that its operation and its message lead to.
fn in_timeline(record: &Record, keep: Duration) -> NewEntry {
    let subject = record.subject();
    NewEntry {
        key_hash: subject.as_ref().map(|name| text_hash(&name.key)),
        scope_hash: subject.as_ref().map(scope_hash),
        message_hash: record.message.as_ref().map(|message| text_hash(&message.id)),
        ..entry(tenant_hash(record.tenant.as_deref().unwrap_or_default()), record, keep)
    }
}

fn entry(owner_hash: i64, record: &Record, keep: Duration) -> NewEntry {
    NewEntry { owner_hash, keep, data: record.encode(), ..NewEntry::default() }
}

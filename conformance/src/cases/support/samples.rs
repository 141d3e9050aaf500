//! Sample requests, claims and messages for cases to start from.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use onceward::contract::{
    Acceptance, Action, Answer, Claim, Disposition, Finish, LeaseRequest, MessageRow, NewMessage,
    OperationName, Rewrite, Share, Space, State, Timestamp, Token,
};
use onceward::{Fingerprint, KeyPolicy, Message, Replay, Request, Response, Subject, Tenant};

/// Longer than any case.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
/// A lease of this length has lapsed by the next statement, so no case sleeps for one.
pub(crate) const INSTANT: Duration = Duration::ZERO;
pub(crate) const CENTURY: Duration = Duration::from_secs(36_500 * 24 * 3600);
pub(crate) const QUEUE: &str = "work";
pub(crate) const TENANT: &str = "acme";
/// NUL, invalid UTF-8, a quote, a backslash and trailing zeros.
pub(crate) const AWKWARD_BYTES: Bytes = Bytes::from_static(b"\0\xff\xfe'\"\\x00 \xc3\x28\0\0");
/// A rejection of class "no", in its stored form, which `Admin` reads when it lists a message.
const FAILURE: Bytes = Bytes::from_static(b"\0\0\0\x0c\x02\0\0\0\0\x01\0\0\0\x02no\0\0\0\0");
/// Names that some collation takes for one another.
pub(crate) const LOOKALIKES: [&str; 6] = ["resume", "Resume", "resume ", "résumé", "ｒesume", "🦀"];

pub(crate) fn claim(key: &str) -> Claim {
    claim_of(OperationName::new(Space::Tenant, TENANT, key))
}

/// A claim that is `Running`, with a lease of an hour.
pub(crate) fn claim_of(name: OperationName) -> Claim {
    let mut claim = Claim::default();
    (claim.id, claim.name, claim.token) = (name.id(), name, Token::random());
    (claim.fingerprint, claim.lease, claim.retention) = (AWKWARD_BYTES, HOUR, HOUR);
    claim
}

pub(crate) fn claim_in(key: &str, state: State) -> Claim {
    let mut claim = claim(key);
    claim.state = state;
    claim
}

pub(crate) fn lapsed_claim(key: &str) -> Claim {
    let mut claim = claim(key);
    claim.lease = INSTANT;
    claim
}

pub(crate) fn expired_claim(key: &str) -> Claim {
    let mut claim = claim_in(key, State::Completed);
    claim.retention = INSTANT;
    claim
}

pub(crate) fn acceptance(key: &str) -> Acceptance {
    let mut acceptance = Acceptance::default();
    (acceptance.claim, acceptance.message) = (claim_in(key, State::Processing), unordered(key));
    acceptance.message.envelope.decides = Some(acceptance.claim.id);
    acceptance
}

pub(crate) fn answer(text: &'static str) -> Answer {
    let mut answer = Answer::default();
    (answer.verdict, answer.content) = (Some(text.into()), Some(AWKWARD_BYTES));
    answer
}

/// Completes `claim`, and stores one message.
pub(crate) fn finish(claim: &Claim) -> Finish {
    let mut finish = Finish::default();
    (finish.id, finish.token, finish.state) = (claim.id, claim.token, State::Completed);
    (finish.answer, finish.messages) = (answer("finished"), vec![unordered("sent")]);
    finish
}

pub(crate) fn rewrite(claim: &Claim, state: State) -> Rewrite {
    let mut rewrite = Rewrite::default();
    (rewrite.id, rewrite.state, rewrite.token) = (claim.id, state, Token::random());
    (rewrite.lease, rewrite.answer) = (HOUR, answer("rewritten"));
    rewrite
}

pub(crate) fn unordered(id: &str) -> NewMessage {
    let mut message = NewMessage::default();
    (message.envelope.queue, message.envelope.id) = (QUEUE.to_owned(), id.to_owned());
    message.envelope.payload = "payload".into();
    message
}

pub(crate) fn ordered(id: &str, key: &str) -> NewMessage {
    let mut message = unordered(id);
    message.envelope.ordering_key = Some(key.to_owned());
    message
}

pub(crate) fn delayed(mut message: NewMessage, delay: Duration) -> NewMessage {
    message.delay = delay;
    message
}

pub(crate) fn on_queue(mut message: NewMessage, queue: &str) -> NewMessage {
    queue.clone_into(&mut message.envelope.queue);
    message
}

pub(crate) fn of_tenant(mut message: NewMessage, tenant: &str) -> NewMessage {
    message.envelope.own_tenant = Some(tenant.to_owned());
    message
}

/// A tenant's messages, whose ids are its name and 0, 1, 2 and so on.
pub(crate) fn batch_of(tenant: &str, count: usize) -> Vec<NewMessage> {
    (0..count).map(|n| of_tenant(unordered(&format!("{tenant}{n}")), tenant)).collect()
}

/// A request for up to so many messages of each of these tenants.
pub(crate) fn shared_request(shares: &[(&str, usize)]) -> LeaseRequest {
    let mut request = lease_request(shares.iter().map(|(_, limit)| limit).sum(), HOUR);
    for (tenant, limit) in shares {
        let mut share = Share::default();
        (share.tenant, share.limit) = ((*tenant).to_owned(), *limit);
        request.shares.push(share);
    }
    request
}

/// Unordered messages with the ids 0, 1, 2 and so on.
pub(crate) fn numbered(count: usize) -> Vec<NewMessage> {
    numbers(count).iter().map(|id| unordered(id)).collect()
}

pub(crate) fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

pub(crate) fn lease_request(limit: usize, lease: Duration) -> LeaseRequest {
    let mut request = LeaseRequest::default();
    (request.queue, request.limit, request.max_bytes) = (QUEUE.to_owned(), limit, 1 << 30);
    (request.lease, request.token) = (lease, Token::random());
    request
}

/// A disposition that keeps the message's tally, and records a failure if it buries the message.
pub(crate) fn disposition(row: &MessageRow, fence: Option<Token>, action: Action) -> Disposition {
    let mut disposition = Disposition::default();
    (disposition.row, disposition.fence, disposition.action) = (row.row, fence, action);
    (disposition.tally, disposition.token) = (row.tally, fence.filter(|_| action == Action::Hold));
    disposition.failure = (action == Action::Bury).then_some(FAILURE);
    disposition
}

pub(crate) fn ids(rows: &[MessageRow]) -> Vec<String> {
    rows.iter().map(|row| row.envelope.id.clone()).collect()
}

pub(crate) fn after(time: Timestamp, period: Duration) -> Timestamp {
    (std::time::SystemTime::from(time) + period).into()
}

/// Whether `later` is `period` after `earlier`, give or take the time that a case may run.
pub(crate) fn about(earlier: Timestamp, period: Duration, later: Timestamp) -> bool {
    (after(earlier, period).as_micros() - later.as_micros()).abs() < 300_000_000
}

/// A request that does not wait when a duplicate is in flight.
pub(crate) fn request(key: &str) -> Result<Request> {
    request_of(TENANT, key, "body")
}

pub(crate) fn request_of(tenant: &str, key: &str, body: &str) -> Result<Request> {
    let (tenant, key) = (Tenant::new(tenant)?, KeyPolicy::WIDE.parse(key)?);
    Ok(Request::new(tenant, key, Fingerprint::of(body)).with_in_flight_wait(INSTANT))
}

pub(crate) fn subject(request: &Request) -> Subject {
    Subject::Operation(request.tenant().clone(), request.key().clone())
}

pub(crate) fn response(body: &str) -> Response {
    Response::new(201).with_body(body.to_owned())
}

pub(crate) fn message(id: &str) -> Result<Message> {
    Ok(Message::new(QUEUE, "payload")?.with_id(id)?)
}

pub(crate) fn messages(count: usize) -> Result<Vec<Message>> {
    numbers(count).iter().map(|id| message(id)).collect()
}

pub(crate) fn completed(body: &str) -> Replay {
    Replay::Completed(response(body))
}

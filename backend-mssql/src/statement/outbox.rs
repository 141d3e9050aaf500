//! Statements on messages.

use std::collections::BTreeSet;
use std::time::Duration;

use onceward::contract::sql::micros;
use onceward::contract::{
    Action, Disposition, LeaseRequest, Lookup, NewMessage, Selection, Share, Spend, Timestamp,
    Token,
};
use serde_json::{Value as Json, json};

use super::value::{guid, lane, lock_number};
use super::{Cells, Statement, length, rows_per_statement, split};

pub(super) const MESSAGE_COLUMNS: usize = 19;

/// The first statement locks the ordering keys of all, so that they are taken in one order.
pub(crate) fn enqueue(messages: &[NewMessage]) -> impl Iterator<Item = Statement<'_>> {
    let hashes = messages.iter().filter_map(|message| message.envelope.ordering_hash());
    let mut keys: BTreeSet<_> = hashes.map(|hash| lock_number(&hash)).collect();
    split(messages, rows_per_statement(MESSAGE_COLUMNS), longest).map(move |chunk| {
        let statement = Statement::write(sql!("enqueue"))
            .piece("only", "")
            .rows("rows", chunk.iter().map(message_cells));
        if keys.is_empty() {
            return statement.piece("lock_keys", "");
        }
        let keys = Json::from_iter(std::mem::take(&mut keys));
        statement.piece("lock_keys", "EXEC [{schema}].lock_ordering_keys @keys;").bind("keys", keys)
    })
}

pub(super) fn longest(message: &NewMessage) -> usize {
    message.envelope.payload.len().max(message.envelope.headers.len()).max(length(&message.dead))
}

pub(super) fn message_cells(message: &NewMessage) -> Cells<'_, MESSAGE_COLUMNS> {
    let envelope = &message.envelope;
    let operation = envelope.operation.as_ref();
    [
        ("queue", envelope.queue.as_str().into()),
        ("queue_bytes", envelope.queue.as_bytes().into()),
        ("message_id", envelope.id.as_str().into()),
        ("message_type", envelope.message_type.as_deref().into()),
        ("content_type", envelope.content_type.as_deref().into()),
        ("ordering_key", envelope.ordering_key.as_deref().into()),
        ("ordering_hash", envelope.ordering_hash().into()),
        ("deadline", envelope.deadline.into()),
        ("operation_space", operation.map(|name| name.space as i16).into()),
        ("operation_scope", operation.map(|name| name.scope.as_str()).into()),
        ("operation_key", operation.map(|name| name.key.as_str()).into()),
        ("own_tenant", envelope.own_tenant.as_deref().into()),
        ("lane", lane(envelope.tenant().unwrap_or_default()).into()),
        ("decides", envelope.decides.into()),
        ("wait", message.delay.into()),
        ("not_before", message.not_before.into()),
        ("failure", message.dead.as_deref().into()),
        ("headers", (&*envelope.headers).into()),
        ("payload", (&*envelope.payload).into()),
    ]
}

pub(crate) fn lease(request: &LeaseRequest) -> Statement<'_> {
    let share = |(n, it): (usize, &Share)| json!({"n": n, "tenant": it.tenant, "most": it.limit});
    let shares = request.shares.iter().enumerate().map(share);
    let spend = |it: &Spend| json!({"tenant": it.tenant, "start": it.from.as_micros(), "cost": micros(it.each)});
    let charge = request.charge.as_ref();
    Statement::write(sql!("lease"))
        .bind("queue", request.queue.as_bytes())
        .bind("limit", request.limit)
        .bind("max_bytes", request.max_bytes)
        .bind("lease", request.lease)
        .bind("token", request.token)
        .bind("shares", (!request.shares.is_empty()).then(|| shares.collect::<Json>()))
        .bind("spends", charge.map(|charge| charge.spends.iter().map(spend).collect::<Json>()))
        .bind("version", charge.and_then(|charge| charge.version))
}

pub(crate) fn overdue(queue: &str, limit: usize) -> Statement<'_> {
    Statement::read(sql!("overdue")).bind("queue", queue.as_bytes()).bind("limit", limit)
}

pub(crate) fn extend(leases: &[(i64, Token)], lease: Duration) -> Statement<'static> {
    let leases = leases_json(leases.iter().copied().enumerate());
    Statement::write(sql!("extend")).bind("leases", leases).bind("lease", lease)
}

/// Each lease comes with a number, by which the answer names it.
pub(crate) fn busy(missed: impl Iterator<Item = (usize, (i64, Token))>) -> Statement<'static> {
    Statement::read(sql!("busy")).bind("leases", leases_json(missed))
}

fn leases_json(leases: impl Iterator<Item = (usize, (i64, Token))>) -> Json {
    leases.map(|(n, (row, fence))| json!({"n": n, "row_id": row, "fence": text(fence)})).collect()
}

pub(crate) fn settle(dispositions: &[Disposition]) -> Statement<'static> {
    let (removals, changes): (Vec<_>, Vec<_>) =
        dispositions.iter().partition(|one| one.action == Action::Remove);
    let list = |rows: &[&Disposition], json: fn(&Disposition) -> Json| {
        (!rows.is_empty()).then(|| rows.iter().map(|one| json(one)).collect::<Json>())
    };
    Statement::write(sql!("settle"))
        .bind("changes", list(&changes, change_json))
        .bind(
            "removals",
            list(&removals, |one| json!({"row_id": one.row, "fence": one.fence.map(text)})),
        )
        // A removal without a fence cannot be answered as busy.
        .bind("wait", removals.iter().any(|one| one.fence.is_none()))
}

fn change_json(disposition: &Disposition) -> Json {
    let tally = &disposition.tally;
    let count = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
    json!({
        "row_id": disposition.row,
        "fence": disposition.fence.map(text),
        "act": disposition.action as i16,
        "token": disposition.token.map(text),
        "wait": micros(disposition.delay),
        "attempts": count(tally.attempts),
        "failures": count(tally.failures),
        "lapses": count(tally.lapses),
        "strikes": count(tally.strikes),
        "redrives": count(tally.redrives),
        "due_at": disposition.due_at.map(Timestamp::as_micros),
        "uncertain": u8::from(tally.uncertain),
        "first_attempt_at": tally.first_attempt_at.map(Timestamp::as_micros),
    })
}

pub(crate) fn record_failures<'a>(
    failures: &'a [(i64, &'a [u8])],
) -> impl Iterator<Item = Statement<'a>> {
    split(failures, rows_per_statement(2), |(_, failure)| failure.len()).map(|chunk| {
        let cells = |&(row, failure): &(i64, &'a [u8])| -> Cells<'a, 2> {
            [("row_id", row.into()), ("failure", failure.into())]
        };
        Statement::write(sql!("record_failures")).rows("rows", chunk.iter().map(cells))
    })
}

pub(crate) fn rename<'a>(ids: &'a [(i64, &'a str)]) -> impl Iterator<Item = Statement<'a>> {
    ids.chunks(rows_per_statement(2)).map(|chunk| {
        let cells = |&(row, id): &(i64, &'a str)| -> Cells<'a, 2> {
            [("row_id", row.into()), ("message_id", id.into())]
        };
        Statement::write(sql!("rename_messages")).rows("rows", chunk.iter().map(cells))
    })
}

pub(crate) fn read_messages(lookup: Lookup<'_>) -> Statement<'_> {
    let (row, id) = match lookup {
        Lookup::Row(row) => (row, None),
        Lookup::DecidingWithId(id) => (0, Some(id)),
    };
    Statement::read(sql!("read_messages")).bind("row", row).bind("id", id)
}

pub(crate) fn lock_messages(selection: Selection<'_>) -> Statement<'static> {
    let statement = Statement::write(sql!("lock_messages"));
    match selection {
        Selection::Rows(rows) => statement.piece("selection", "").bind("rows", json!(rows)),
        Selection::Deciding(id) => {
            statement.piece("selection", sql!("fragments/select_deciding")).bind("id", *id)
        }
    }
}

fn text(token: Token) -> String {
    guid(token).to_string()
}

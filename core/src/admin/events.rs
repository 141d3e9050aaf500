//! Puts an operation's row, its stored messages and its history into one order of events.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::api::describe_message;
use crate::contract::{EntryRow, MessageRow};
use crate::format::history::Record;
use crate::model::history::{AttemptEnding, AttemptInfo, Event, EventKind, MessageName, Timeline};
use crate::model::report::{MessageInfo, MessageState};
use crate::model::{OperationInfo, Result, Status, Timestamp};

/// The acts that give an operation its answer.
const DECIDING_ACTS: [&str; 4] = ["resolve", "fail", "cancel", "revoke"];
/// No transaction of a worker's or an operator's takes longer between two of its statements.
const ONE_TRANSACTION: Duration = Duration::from_secs(60);

pub(super) type Entry = (EntryRow, Record);

/// `entries` are newest first. `None` if there is no event at all.
pub(super) fn assemble(
    operation: Option<OperationInfo>,
    messages: Vec<MessageRow>,
    entries: Vec<Entry>,
) -> Result<Option<Timeline>> {
    let distinct = BTreeMap::from_iter(messages.into_iter().map(|it| (it.row, it))).into_values();
    let messages = distinct.map(|it| describe_message(it, false)).collect::<Result<Vec<_>>>()?;

    let mut events = Vec::new();
    for (row, record) in entries.into_iter().rev() {
        let message = record.message_name();
        if let Some((name, stored)) = message.as_ref().zip(record.message.as_ref()) {
            // A test that advances time moves the entry, and not the time inside it.
            let enqueued = Timestamp::from_micros(stored.enqueued.min(row.at.as_micros() - 1));
            events.extend(introduce(name, enqueued.into(), &events));
        }
        let attempt = record.attempt_info(row.content).map(|it| EventKind::Attempt(it.into()));
        let kind = attempt.or_else(|| record.act_info(row.at).map(|it| EventKind::Act(it.into())));
        events.extend(kind.map(|kind| Event { at: row.at.into(), message, kind }));
    }
    for message in &messages {
        events.extend(introduce(&message.name(), message.created_at, &events));
        events.extend(unrecorded_death(message, &events));
    }
    if let Some(operation) = &operation {
        events.insert(
            0,
            Event { at: operation.created_at, message: None, kind: EventKind::Requested },
        );
        if matches!(operation.status, Status::Completed(_) | Status::Failed(_)) {
            // A lapsed claim has no time of its own.
            let at = operation.finished_at.unwrap_or(operation.created_at);
            let kind = EventKind::Finished(operation.status.clone().into());
            events.push(Event { at, message: None, kind });
        }
    }
    put_in_order(&mut events);
    let (truncated, partly_searched) = Default::default();
    Ok((!events.is_empty()).then_some(Timeline {
        operation,
        messages,
        events,
        truncated,
        partly_searched,
    }))
}

fn last_of(row: i64, events: &[Event]) -> Option<(&Event, &MessageName)> {
    events.iter().rev().find_map(|it| Some((it, it.message.as_ref().filter(|it| it.row == row)?)))
}

/// The event that first shows a message, or that shows its new id.
fn introduce(name: &MessageName, enqueued: SystemTime, events: &[Event]) -> Option<Event> {
    let (at, kind) = match last_of(name.row, events) {
        None => (enqueued, EventKind::Enqueued),
        Some((last, known)) if known.id != name.id => (last.at, EventKind::NewKey),
        Some(_) => return None,
    };
    Some(Event { at, message: Some(name.clone()), kind })
}

/// The death of a message whose queue keeps no history, or that the application failed or cancelled.
fn unrecorded_death(message: &MessageInfo, events: &[Event]) -> Option<Event> {
    let is_recorded = match &last_of(message.row, events)?.0.kind {
        EventKind::Attempt(attempt) => attempt.ending == AttemptEnding::Dead,
        EventKind::Act(act) => DECIDING_ACTS.contains(&&*act.action),
        _ => false,
    };
    if message.state != MessageState::Dead || is_recorded {
        return None;
    }
    let death = AttemptInfo {
        number: message.attempts,
        took: None,
        ending: AttemptEnding::Dead,
        wait: None,
        after_lapse: false,
        failure: message.failure.clone(),
        status: message.failure.as_ref().and_then(|it| Some(it.result.as_ref()?.status)),
        follow_ups: Vec::new(),
        response: None,
        payload: None,
    };
    let (at, message) = (message.visible_at, Some(message.name()));
    Some(Event { at, message, kind: EventKind::Attempt(death.into()) })
}

/// Sorts by time. A transaction writes its entry of history last, a moment after the changes that the
/// entry explains, so those are first moved to its time, and behind it.
fn put_in_order(events: &mut Vec<Event>) {
    let causes = |effect: &Event, cause: &Event| match (&effect.kind, &effect.message, &cause.kind)
    {
        (EventKind::Enqueued, Some(name), cause) => {
            cause.follow_ups().iter().any(|(queue, id)| (queue, id) == (&name.queue, &name.id))
        }
        (EventKind::Finished(_), _, EventKind::Act(act)) => DECIDING_ACTS.contains(&&*act.action),
        (EventKind::Finished(_), _, EventKind::Attempt(_)) => {
            cause.message.as_ref().is_some_and(|it| it.decides)
        }
        _ => false,
    };
    let place = |event: &Event| {
        let soon_after = |it: &&Event| (event.at..event.at + ONE_TRANSACTION).contains(&it.at);
        let cause =
            events.iter().filter(|it| causes(event, it)).filter(soon_after).map(|it| it.at).min();
        let rank = match event.kind {
            EventKind::Finished(_) => 1,
            _ if cause.is_some() => 2,
            _ => 0,
        };
        (cause.unwrap_or(event.at), rank)
    };
    let places: Vec<_> = events.iter().map(place).collect();
    let mut placed: Vec<_> = places.into_iter().zip(events.drain(..)).collect();
    placed.sort_by_key(|(place, _)| *place);
    events.extend(placed.into_iter().map(|((at, _), event)| Event { at, ..event }));
}

//! What happened to one operation, or to one message.

use askama::Template;
use onceward::admin::{AttemptEnding, Event, EventKind, MessageInfo, MessageState, Timeline};
use onceward::{Failure, OperationInfo, Outcome, Response, Status, Subject};

use crate::params::{message_link, queue_link};
use crate::refusal::Refusal;
use crate::show::{self, Badge, MessageRow, Name, Time};
use crate::visit::{Frame, Page, Visit};

/// Labelled text that only some users may see.
type Content = Vec<(&'static str, String)>;

struct Step {
    time: Time,
    /// Set on the first step of each day.
    shows_date: bool,
    class: &'static str,
    queue: Option<(String, String)>,
    text: String,
    notes: Vec<String>,
    content: Content,
}

#[derive(Template)]
#[template(path = "timeline.html")]
struct View<'a> {
    frame: Frame<'a>,
    /// The address to refresh from, since a search can lead here.
    link: String,
    name: Option<Name>,
    status: Option<Badge>,
    outcome: Option<Badge>,
    facts: Vec<(&'static str, Time)>,
    /// Each act's name, its label and its target.
    acts: Vec<(&'static str, &'static str, String)>,
    steps: Vec<Step>,
    /// Each with whether a pause holds it.
    messages: Vec<(MessageRow, bool)>,
    content: Content,
    truncated: bool,
    partly_searched: bool,
}

pub(super) async fn page(visit: &Visit) -> Page {
    match (visit.params.subject()?, visit.params.number("row")?) {
        (Some(subject), _) => of_subject(visit, &subject).await,
        (None, Some(row)) => {
            of_message(visit, row, visit.params.get("id").unwrap_or_default()).await
        }
        (None, None) => Err(Refusal::not_found()),
    }
}

pub(super) async fn of_subject(visit: &Visit, subject: &Subject) -> Page {
    if !visit.user.sees_subject(subject) {
        return Err(Refusal::not_found());
    }
    let (name, timeline) = (Name::of(subject), visit.admin.timeline(subject).await?);
    render(visit, &name.key.clone(), name.link.clone(), Some(name), timeline).await
}

pub(super) async fn of_message(visit: &Visit, row: i64, id: &str) -> Page {
    let timeline = visit.admin.message_timeline(row, id).await?;
    render(visit, &format!("Message {row}"), message_link(row, id), None, timeline).await
}

async fn render(
    visit: &Visit,
    title: &str,
    link: String,
    name: Option<Name>,
    timeline: Option<Timeline>,
) -> Page {
    let (user, mut timeline) = (&visit.user, timeline.ok_or_else(Refusal::not_found)?);
    timeline.messages.retain(|message| user.sees_message(message));
    timeline
        .events
        .retain(|it| it.message.as_ref().is_none_or(|it| user.sees_tenant(it.tenant.as_ref())));
    if timeline.events.is_empty() {
        return Err(Refusal::not_found());
    }
    let mut steps = Vec::<Step>::new();
    for event in &timeline.events {
        let mut step = step(event, user.sees_payloads);
        step.shows_date = steps.last().is_none_or(|last| last.time.date() != step.time.date());
        steps.push(step);
    }
    let operation = timeline.operation.as_ref();
    let times = |it: &OperationInfo| {
        [
            ("Requested", Some(it.created_at)),
            ("Finished", it.finished_at),
            ("Expires", it.expires_at),
        ]
    };
    let facts = operation
        .into_iter()
        .flat_map(times)
        .filter_map(|(label, time)| Some((label, Time::of(time?))));
    let failure =
        operation.and_then(|it| if let Status::Failed(it) = &it.status { Some(it) } else { None });
    let controls = if timeline.messages.is_empty() {
        Default::default()
    } else {
        visit.admin.controls().await?
    };
    let is_paused = |message: &MessageInfo| {
        let mut pauses = controls.get(&message.queue).into_iter().flat_map(|it| &it.pauses);
        pauses.any(|pause| pause.tenant.is_none() || pause.tenant == message.tenant)
    };
    Ok(View {
        frame: visit.frame("", title),
        link,
        status: operation.map(|operation| show::status(&operation.status)),
        outcome: failure.map(show::outcome),
        facts: facts.collect(),
        acts: acts(&timeline, name.as_ref()),
        name,
        steps,
        messages: timeline.messages.iter().map(|it| (MessageRow::of(it), is_paused(it))).collect(),
        content: if user.sees_payloads { content(visit, &timeline).await? } else { Vec::new() },
        truncated: timeline.truncated,
        partly_searched: timeline.partly_searched,
    }
    .render()?)
}

/// What can be done now, the usual thing first.
fn acts(timeline: &Timeline, name: Option<&Name>) -> Vec<(&'static str, &'static str, String)> {
    let is_main = |decides| decides || name.is_none();
    let dead =
        timeline.messages.iter().find(|it| it.state == MessageState::Dead && is_main(it.decides));
    let mut acts =
        Vec::from_iter(dead.map(|dead| ("redrive", "Redrive", format!("row={}", dead.row))));
    let on_operation: &[_] = match timeline.operation.as_ref().map(|operation| &operation.status) {
        Some(Status::Processing) => {
            &[("resolve", "Resolve"), ("fail", "Fail"), ("cancel", "Cancel")]
        }
        Some(Status::Failed(it)) if it.outcome() == Outcome::Rejected => {
            &[("resolve", "Resolve"), ("release", "Release")]
        }
        Some(Status::Failed(_)) => {
            &[("resolve", "Resolve"), ("fail", "Fail"), ("release", "Release")]
        }
        _ => &[],
    };
    acts.extend(
        on_operation.iter().filter_map(|(act, label)| Some((*act, *label, name?.target.clone()))),
    );
    acts
}

fn step(event: &Event, sees_payloads: bool) -> Step {
    let (mut notes, mut content) = (Vec::new(), Vec::new());
    let class = match &event.kind {
        EventKind::Attempt(attempt) => {
            notes.extend(attempt.took.map(|took| format!("took {}", show::period(took))));
            let next =
                if attempt.ending == AttemptEnding::Awaiting { "waits up to" } else { "next in" };
            notes.extend(attempt.wait.map(|wait| format!("{next} {}", show::period(wait))));
            content.extend(attempt.failure.iter().flat_map(of_failure));
            content.extend(body("Response", attempt.response.as_ref()));
            content
                .extend(attempt.payload.as_ref().map(|payload| ("Payload", show::text(payload))));
            match attempt.ending {
                AttemptEnding::Delivered => "good",
                AttemptEnding::Dead => "bad",
                AttemptEnding::Retried => "warn",
                _ => "busy",
            }
        }
        EventKind::Enqueued | EventKind::NewKey => {
            notes
                .extend(event.message.iter().map(|message| format!("provider key {}", message.id)));
            "plain"
        }
        EventKind::Act(_) => "act",
        EventKind::Finished(status) => show::status(status).1,
        _ => "plain",
    };
    notes.extend(event.kind.follow_ups().iter().map(|(queue, _)| format!("led to {queue}")));
    Step {
        time: Time::of(event.at),
        shows_date: false,
        class,
        queue: event
            .message
            .as_ref()
            .map(|message| (message.queue.clone(), queue_link(&message.queue))),
        text: event.kind.to_string(),
        notes,
        content: if sees_payloads { content } else { Vec::new() },
    }
}

/// The final answer, and the payload of the message that matters most.
async fn content(visit: &Visit, timeline: &Timeline) -> Result<Content, Refusal> {
    let mut content = Vec::new();
    if let Some(operation) = &timeline.operation {
        match &operation.status {
            Status::Completed(response) => content.extend(body("Response", Some(response))),
            Status::Failed(failure) => content.extend(of_failure(failure)),
            _ => {}
        }
        content.extend(operation.payload.as_ref().map(|payload| ("Received", show::text(payload))));
    }
    if let Some(main) = timeline.messages.iter().min_by_key(|message| !message.decides) {
        let payload = visit.admin.message(main.row).await?.and_then(|message| message.payload);
        content.extend(payload.map(|payload| ("Payload", show::text(&payload))));
    }
    Ok(content)
}

fn of_failure(failure: &Failure) -> impl Iterator<Item = (&'static str, String)> {
    let detail = (!failure.detail().is_empty()).then(|| ("Detail", failure.detail().to_owned()));
    detail.into_iter().chain(body("Provider's answer", failure.result()))
}

fn body(label: &'static str, response: Option<&Response>) -> Option<(&'static str, String)> {
    Some((label, show::text(response?.body().filter(|body| !body.is_empty())?)))
}

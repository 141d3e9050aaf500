//! Lists, shows and retries messages.

use anyhow::Result;
use onceward::Tenant;
use onceward::admin::{MessageFilter, MessageState};
use serde_json::json;

use super::suggestions;
use crate::args::{MessageList, State};
use crate::database::Database;
use crate::exit::Exit;
use crate::report::Report;
use crate::to_json::{self, Content};
use crate::{console, parse, render};

const DEAD_COLUMNS: &[(&str, &str)] = &[
    ("ID", "/id"),
    ("QUEUE", "/queue"),
    ("TENANT", "/tenant"),
    ("DIED", "/visible_at"),
    ("ATTEMPTS", "/attempts"),
    ("FAILURE", "/failure/class"),
    ("OUTCOME", "/failure/outcome"),
    ("PROVIDER KEY", "/provider_key"),
];
const COLUMNS: &[(&str, &str)] = &[
    ("ID", "/id"),
    ("QUEUE", "/queue"),
    ("TENANT", "/tenant"),
    ("STATE", "/state"),
    ("AWAITS RESULT", "/awaits_result"),
    ("CREATED", "/created_at"),
    ("ATTEMPTS", "/attempts"),
    ("FAILURE", "/failure/class"),
    ("ORDERING KEY", "/ordering_key"),
    ("PROVIDER KEY", "/provider_key"),
];

pub(super) async fn list(
    database: &Database,
    state: Option<MessageState>,
    list: MessageList,
) -> Result<Report> {
    let mut filter = MessageFilter::default().limit(list.limit.rows.into());
    filter = state.into_iter().fold(filter, MessageFilter::state);
    filter = list.queue.iter().fold(filter, MessageFilter::queue);
    filter = list.tenant.iter().fold(filter, MessageFilter::tenant);
    filter = list.period.since.into_iter().fold(filter, MessageFilter::since);
    filter = list.period.until.into_iter().fold(filter, MessageFilter::until);
    filter = list.after.into_iter().fold(filter, MessageFilter::after);

    let _progress = console::progress("Searching");
    let search = async |key: Option<&str>| {
        database.admin.messages(&key.into_iter().fold(filter.clone(), MessageFilter::id)).await
    };
    let key = list.provider_key.as_deref();
    let (mut page, trimmed) =
        (search(key).await?, key.map(|key| key.trim_matches(parse::is_invisible)));
    if page.items.is_empty() && trimmed != key {
        page = search(trimmed).await?;
    }
    let (queue, tenant) = (list.queue.as_deref(), list.tenant.as_ref());
    let unknown = match page.items.is_empty() {
        true => suggestions::unknown_names(&database.admin, queue, tenant).await?,
        false => None,
    };
    let inexact = (page.items.is_empty() && key.is_some()).then(|| {
        "a provider key must match exactly, in letter case and without quotes; delivered messages \
         are deleted, and `onceward find` looks in their history"
            .to_owned()
    });
    let next = page.next.and(page.items.last()).map(|last| last.row);
    let items = page.items.iter().map(|message| to_json::message(message, Content::Without));
    let columns = if state == Some(MessageState::Dead) { DEAD_COLUMNS } else { COLUMNS };
    Ok(Report::page("messages", items.collect(), columns, next.into())
        .with_note(unknown.map(|it| it.message).or(inexact)))
}

pub(super) async fn show(database: &Database, row_id: i64) -> Result<Report> {
    let message = database.admin.message(row_id).await?.ok_or_else(|| {
        Exit::NotFound
            .because(format!("there is no message {row_id}; delivered messages are deleted"))
    })?;
    let visible_at = match message.state {
        MessageState::Dead => "Died",
        MessageState::Leased => "Lease ends",
        _ if message.awaits_result => "Awaits its result until",
        _ => "Due",
    };
    let fields = [
        ("ID", "/id"),
        ("Queue", "/queue"),
        ("State", "/state"),
        ("Provider key", "/provider_key"),
        ("Ordering key", "/ordering_key"),
        ("Tenant", "/tenant"),
        ("Key", "/subject/key"),
        ("Consumer", "/subject/consumer"),
        ("Incoming id", "/subject/message_id"),
        ("Deciding message", "/decides"),
        ("Created", "/created_at"),
        ("First attempt", "/first_attempt_at"),
        (visible_at, "/visible_at"),
        ("Deadline", "/deadline"),
        ("Attempts", "/attempts"),
        ("May have taken effect", "/may_have_taken_effect"),
        ("Failure", "/failure/class"),
        ("Detail", "/failure/detail"),
        ("Provider's status", "/failure/result/status"),
        ("Provider's body", "/failure/result/body"),
        ("Type", "/type"),
        ("Content type", "/content_type"),
        ("Header", "/headers"),
        ("Payload", "/payload"),
    ];
    let value = to_json::message(&message, Content::With);
    let text = render::details(&fields, &value);
    Ok(Report::new(value, text))
}

pub(super) async fn retry_now(
    database: &Database,
    queue: &str,
    tenant: Option<&Tenant>,
) -> Result<Report> {
    let (admin, _progress) = (&database.admin, console::progress("Searching"));
    let note =
        suggestions::refuse_typo(suggestions::unknown_names(admin, Some(queue), tenant).await?)?;
    let count = admin.retry_now(queue, tenant).await?;
    let pauses = admin.controls().await?.remove(queue).unwrap_or_default().pauses;
    let paused = pauses
        .iter()
        .any(|it| tenant.is_none() || it.tenant.is_none() || it.tenant.as_ref() == tenant);
    let note = note.or(paused.then(|| "a pause is in force; `queues list` shows it".to_owned()));
    let text = format!("{} made due.", render::count(count, "message"));
    Ok(Report::new(json!({ "retried": count }), text).with_note(note))
}

impl From<State> for MessageState {
    fn from(state: State) -> Self {
        match state {
            State::Due => Self::Due,
            State::Scheduled => Self::Scheduled,
            State::Leased => Self::Leased,
            State::Blocked => Self::Blocked,
            State::Dead => Self::Dead,
        }
    }
}

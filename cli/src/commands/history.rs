//! `find`, `acts` and timelines.

use std::time::Duration;

use anyhow::Result;
use onceward::Tenant;
use onceward::admin::{ActFilter, ActInfo, Admin, Event, EventKind, Found, Search, Timeline};
use serde_json::{Value, json};

use crate::args::{Limit, Period};
use crate::database::Database;
use crate::exit::Exit;
use crate::report::Report;
use crate::to_json::{self, Content};
use crate::{console, parse, render};

pub(super) const OPERATION: &[(&str, &str)] = &[
    ("Tenant", "/tenant"),
    ("Key", "/key"),
    ("Consumer", "/consumer"),
    ("Message id", "/message_id"),
    ("Status", "/status"),
    ("Created", "/created_at"),
    ("Finished", "/finished_at"),
    ("Expires", "/expires_at"),
    ("Response", "/response/status"),
    ("Header", "/response/headers"),
    ("Body", "/response/body"),
    ("Failure", "/failure/class"),
    ("Outcome", "/failure/outcome"),
    ("Attempts", "/failure/attempts"),
    ("Detail", "/failure/detail"),
    ("Provider's status", "/failure/result/status"),
    ("Provider's body", "/failure/result/body"),
    ("Type", "/type"),
    ("Occurred", "/occurred_at"),
    ("Payload", "/payload"),
    ("Deciding message", "/message/id"),
    ("  Queue", "/message/queue"),
    ("  Provider key", "/message/provider_key"),
    ("  State", "/message/state"),
    ("  Attempts", "/message/attempts"),
    ("  Last failure", "/message/failure/class"),
];
const EVENTS: &[(&str, &str)] = &[
    ("TIME", "/at"),
    ("QUEUE", "/message/queue"),
    ("ID", "/message/id"),
    ("WHAT HAPPENED", "/summary"),
];
const STORED: &[(&str, &str)] = &[
    ("STORED ID", "/id"),
    ("QUEUE", "/queue"),
    ("STATE", "/state"),
    ("ATTEMPTS", "/attempts"),
    ("FAILURE", "/failure/class"),
    ("DUE OR DIED", "/visible_at"),
    ("PROVIDER KEY", "/provider_key"),
];
const MATCHES: &[(&str, &str)] = &[
    ("TENANT", "/tenant"),
    ("KEY", "/key"),
    ("CONSUMER", "/consumer"),
    ("QUEUE", "/queue"),
    ("ID", "/id"),
];
const ACTS: &[(&str, &str)] = &[
    ("TIME", "/at"),
    ("BY", "/by"),
    ("ACT", "/action"),
    ("DETAIL", "/detail"),
    ("QUEUE", "/queue"),
    ("TENANT", "/tenant"),
    ("KEY", "/subject/key"),
    ("MESSAGES", "/messages"),
    ("REASON", "/reason"),
];
/// With more matches than this, `find` only names them.
const MAX_TIMELINES: usize = 5;

pub(super) async fn find(
    database: &Database,
    text: &str,
    tenant: Option<Tenant>,
) -> Result<Report> {
    let (admin, _progress) = (&database.admin, console::progress("Searching"));
    // A key may really have spaces or quotes around it, so the text as it was typed comes first.
    let mut spellings = vec![text, parse::without_line_end(text), parse::bare(text)];
    spellings.dedup();
    let searches =
        spellings.iter().map(|text| tenant.iter().fold(Search::new(*text), Search::tenant));
    let (mut found, is_partial) = first_found(admin, searches.clone()).await?;
    if found.is_none() && is_partial {
        found = first_found(admin, searches.map(Search::exhaustive)).await?.0;
    }
    let found = found.ok_or_else(|| {
        Exit::NotFound.because(format!(
            "nothing has the key or id {:?}; it must match in letter case, and a delivered message \
             is found only while its queue keeps history",
            parse::bare(text)
        ))
    })?;

    let names = found.subjects.iter().map(to_json::subject);
    let names: Vec<_> = names.chain(found.messages.iter().map(to_json::message_name)).collect();
    let (mut json, mut text) = (names.clone(), render::table(MATCHES, &names));
    let mut hint = Some("Add --tenant, or use `operations show TENANT KEY --timeline`.".to_owned());
    if names.len() <= MAX_TIMELINES {
        let mut timelines = Vec::new();
        for subject in &found.subjects {
            timelines.push(admin.timeline(subject).await?);
        }
        for message in &found.messages {
            timelines.push(admin.message_timeline(message.row, &message.id).await?);
        }
        let reports = names.into_iter().zip(&timelines);
        let reports: Vec<_> =
            reports.filter_map(|(name, it)| Some(report(name, it.as_ref()?))).collect();
        hint = reports.iter().find_map(|it| it.hint.clone());
        text = Vec::from_iter(reports.iter().map(|it| it.text.as_str())).join("\n\n\n");
        json = reports.into_iter().map(|it| it.json).collect();
    }
    Ok(Report { hint, ..Report::new(json!({ "found": json, "partial": found.partial }), text) })
}

/// The first result that is not empty, and whether a search before it stopped early.
async fn first_found(
    admin: &Admin,
    searches: impl Iterator<Item = Search>,
) -> Result<(Option<Found>, bool)> {
    let mut is_partial = false;
    for search in searches {
        let found = admin.find(search).await?;
        if !found.is_empty() {
            return Ok((Some(found), is_partial));
        }
        is_partial |= found.partial;
    }
    Ok((None, is_partial))
}

/// `name` says whose timeline it is, in case the operation itself is gone.
pub(super) fn report(name: Value, timeline: &Timeline) -> Report {
    let operation = timeline.operation.as_ref().map(|it| to_json::operation(it, Content::With));
    let mut json = operation.unwrap_or(name);
    let mut text =
        render::details(&[OPERATION, &[("Provider key", "/provider_key")]].concat(), &json);
    json["timeline"] = to_json::timeline(timeline);

    let rows = |member: &str| json["timeline"][member].as_array().cloned().unwrap_or_default();
    let (mut events, stored) = (rows("events"), rows("messages"));
    for (row, event) in events.iter_mut().zip(&timeline.events) {
        row["summary"] = summary(event).into();
    }
    text += &format!("\n\n{}", render::table(EVENTS, &events));
    if !stored.is_empty() {
        text += &format!("\n\n{}", render::table(STORED, &stored));
    }
    let hints = [
        (timeline.truncated, "Only the newest 1,000 events are shown."),
        (
            timeline.partly_searched,
            "The outbox is long, so a follow-up that has not been attempted may be missing.",
        ),
    ];
    let hints = Vec::from_iter(hints.into_iter().filter(|it| it.0).map(|it| it.1));
    Report { hint: (!hints.is_empty()).then(|| hints.join(" ")), ..Report::new(json, text) }
}

fn summary(event: &Event) -> String {
    let brief =
        |it: Duration| humantime::format_duration(Duration::from_millis(it.as_millis() as u64));
    let mut text = event.kind.to_string();
    match (&event.kind, &event.message) {
        (EventKind::Enqueued | EventKind::NewKey, Some(message)) => {
            text += &format!(": {}", message.id)
        }
        (EventKind::Attempt(attempt), _) => {
            text.extend(attempt.took.map(|took| format!("; took {}", brief(took))));
            text.extend(attempt.wait.map(|wait| format!("; to wait {}", brief(wait))));
        }
        _ => {}
    }
    text.extend(event.kind.follow_ups().iter().map(|(queue, _)| format!("; led to {queue}")));
    text
}

pub(super) async fn acts(
    database: &Database,
    by: Option<&str>,
    tenant: Option<Tenant>,
    period: Period,
    limit: Limit,
) -> Result<Report> {
    let filter = period.since.into_iter().fold(ActFilter::default(), ActFilter::since);
    let filter = period.until.into_iter().fold(filter, ActFilter::until);
    let is_wanted = |act: &ActInfo| {
        by.is_none_or(|by| act.by.as_deref() == Some(by.trim_matches(parse::is_invisible)))
            && (tenant.is_none() || act.tenant == tenant)
    };
    let (limit, mut acts, mut pending) =
        (usize::from(limit.rows), Vec::new(), Some(filter.limit(1000)));
    while let Some(filter) = pending.filter(|_| acts.len() < limit) {
        let page = database.admin.acts(&filter).await?;
        acts.extend(page.items.into_iter().filter(is_wanted).take(limit - acts.len()));
        pending = page.next;
    }
    let (items, next) = (acts.iter().map(to_json::act).collect(), acts.get(limit - 1));
    let next = next.map(|last| humantime::format_rfc3339_micros(last.at).to_string());
    let hint = next.as_ref().map(|time| format!("There may be more: add --until {time}"));
    Ok(Report { hint, ..Report::page("acts", items, ACTS, next.into()) })
}

//! Lists, pauses and limits queues.

use std::collections::BTreeSet;

use anyhow::Result;
use onceward::admin::{Controls, MessageFilter, Pause, QueueOverview};
use onceward::{Limit, LimitScope, Tenant};
use serde_json::{Value, json};

use super::suggestions;
use crate::args::{Queues, Target};
use crate::database::Database;
use crate::report::Report;
use crate::{console, parse, render, to_json};

/// Handlers can pause thousands of tenants, which would scroll all else off the screen.
pub(super) const MAX_SHOWN: usize = 20;
const QUEUES: &[(&str, &str)] = &[
    ("QUEUE", "/name"),
    ("PAUSED", "/paused"),
    ("FAIR", "/fair"),
    ("DUE", "/due"),
    ("SCHEDULED", "/scheduled"),
    ("LEASED", "/leased"),
];
const PAUSES: &[(&str, &str)] = &[
    ("PAUSED QUEUE", "/queue"),
    ("TENANT", "/tenant"),
    ("SINCE", "/since"),
    ("UNTIL", "/until"),
    ("BY", "/by"),
    ("REASON", "/reason"),
];
const LIMITS: &[(&str, &str)] = &[
    ("LIMITED QUEUE", "/queue"),
    ("SCOPE", "/scope"),
    ("TENANT", "/tenant"),
    ("RATE", "/rate"),
    ("BURST", "/burst"),
    ("CONCURRENCY", "/concurrency"),
    ("BY", "/by"),
];

pub(super) async fn run(database: &Database, command: Queues) -> Result<Report> {
    match command {
        Queues::List => list(database).await,
        Queues::Pause { target, period } => {
            let pauses =
                database.admin.controls().await?.remove(&target.queue).unwrap_or_default().pauses;
            let earlier =
                pauses.into_iter().find(|it| !it.by_handler && it.tenant == target.tenant);
            let reason = database.reason.as_deref();
            let pause = Pause::default()
                .reason(reason.or(earlier.as_ref().map(|it| &*it.reason)).unwrap_or_default());
            let pause = period.into_iter().fold(pause, Pause::lasting);
            let note = confirm_names(database, &target, "pause").await?;
            database
                .admin
                .pause(&target.queue, target.tenant.iter().fold(pause, Pause::tenant))
                .await?;
            let replaced = earlier.as_ref().map(to_json::pause);
            let mut text = format!("Paused {target}. Attempts that are under way will finish.");
            if let Some(replaced) = &replaced {
                let end = replaced["until"].as_str().unwrap_or("resumed");
                text += &format!(" This replaces an earlier pause, which was to last until {end}.");
            }
            Ok(report(database, &target, text, json!({ "replaced": replaced }))
                .await?
                .with_note(note))
        }
        Queues::Resume(target) => {
            let resumed = database.admin.resume(&target.queue, target.tenant.as_ref()).await?;
            let note = if resumed { None } else { misspelt(database, &target).await? };
            let text = match resumed {
                true => format!("Resumed {target}."),
                false => format!("There was no pause of {target}."),
            };
            Ok(report(database, &target, text, json!({ "resumed": resumed }))
                .await?
                .with_note(note))
        }
        Queues::Limit { target, each_tenant, rate, concurrency, clear } => {
            let whole = if each_tenant { LimitScope::EachTenant } else { LimitScope::Queue };
            let scope = target.tenant.clone().map_or(whole, LimitScope::Tenant);
            let limit = rate.into_iter().fold(Limit::new(scope.clone()), Limit::rate);
            let limit = concurrency.into_iter().fold(limit, Limit::concurrency);
            let whom = format!("{}{target}", if each_tenant { "each tenant of " } else { "" });
            if clear {
                let cleared = database.admin.clear_limit(&target.queue, &scope).await?;
                let note = if cleared { None } else { misspelt(database, &target).await? };
                let text = match cleared {
                    true => format!("Cleared the limit on {whom}."),
                    false => format!("No operator had set a limit on {whom}."),
                };
                return Ok(report(database, &target, text, json!({ "cleared": cleared }))
                    .await?
                    .with_note(note));
            }
            let note = confirm_names(database, &target, "limit").await?;
            database.admin.set_limit(&target.queue, limit).await?;
            Ok(report(database, &target, format!("Limited {whom}."), json!({}))
                .await?
                .with_note(note))
        }
    }
}

async fn list(database: &Database) -> Result<Report> {
    let _progress = console::progress("Counting");
    let queues = database.admin.quick_overview().await?.queues;
    let items: Vec<_> = queues.iter().map(to_json::queue).collect();
    let limits =
        queues.iter().flat_map(|it| in_queue(&it.name, &it.controls.limits, to_json::limit));
    let text = match items.is_empty() {
        true => "No queue has any messages, pauses or limits.".to_owned(),
        false => {
            render::table(QUEUES, &Vec::from_iter(queues.iter().map(to_json::queue_to_show)))
                + &pause_table(&queues, usize::MAX)
                + &section(LIMITS, limits, usize::MAX)
        }
    };
    Ok(Report::new(json!({ "queues": items }), text))
}

/// A table to append to another, or nothing if there is no pause.
pub(super) fn pause_table(queues: &[QueueOverview], most: usize) -> String {
    section(
        PAUSES,
        queues.iter().flat_map(|it| in_queue(&it.name, &it.controls.pauses, to_json::pause)),
        most,
    )
}

fn section(columns: &[(&str, &str)], rows: impl IntoIterator<Item = Value>, most: usize) -> String {
    let rows = Vec::from_iter(rows);
    match rows.split_at(rows.len().min(most)) {
        ([], _) => String::new(),
        (shown, []) => format!("\n\n{}", render::table(columns, shown)),
        (shown, rest) => format!(
            "\n\n{}\nand {} more, which `queues list` shows",
            render::table(columns, shown),
            rest.len()
        ),
    }
}

fn in_queue<T>(queue: &str, items: &[T], to_json: fn(&T) -> Value) -> Vec<Value> {
    let mut rows: Vec<_> = items.iter().map(to_json).collect();
    rows.iter_mut().for_each(|row| row["queue"] = queue.into());
    rows
}

/// Follows `text` with all that is now in force on the queue.
async fn report(
    database: &Database,
    target: &Target,
    text: String,
    mut json: Value,
) -> Result<Report> {
    let queue = &target.queue;
    let Controls { pauses, limits, .. } =
        database.admin.controls().await?.remove(queue).unwrap_or_default();
    json["queue"] = queue.as_str().into();
    json["pauses"] = pauses.iter().map(to_json::pause).collect();
    json["limits"] = limits.iter().map(to_json::limit).collect();
    let pauses = section(PAUSES, in_queue(queue, &pauses, to_json::pause), MAX_SHOWN);
    let limits = section(LIMITS, in_queue(queue, &limits, to_json::limit), MAX_SHOWN);
    Ok(Report::new(json, render::sanitize(&text) + &pauses + &limits))
}

/// A queue or a tenant may be paused before it has messages. But a pause of a misspelt name stops
/// nothing, so one that looks like a slip needs confirming. It returns a remark on any unknown name.
async fn confirm_names(database: &Database, target: &Target, verb: &str) -> Result<Option<String>> {
    let (queue, tenant) = (target.queue.as_str(), target.tenant.as_ref());
    let Some(unknown) = suggestions::unknown_names(&database.admin, Some(queue), tenant).await?
    else {
        return Ok(None);
    };
    let is_wrapped =
        tenant.map(Tenant::as_str).into_iter().chain([queue]).any(|it| parse::bare(it) != it);
    if unknown.is_certain_typo || is_wrapped {
        let warning =
            format!("Names match exactly, with their spaces and quotes, and {}", unknown.message);
        database.confirm(
            &format!("{verb} {target}"),
            &(warning.trim_end_matches('?').to_owned() + "."),
        )?;
    }
    Ok(Some(unknown.message))
}

/// Says which name was likely meant, of those that have a pause or a limit.
async fn misspelt(database: &Database, target: &Target) -> Result<Option<String>> {
    let of_queue = MessageFilter::default().queue(&target.queue).limit(1);
    let mut all = database.admin.controls().await?;
    let (what, given, known) = match (all.remove(&target.queue), &target.tenant) {
        (None, _) if !database.admin.messages(&of_queue).await?.items.is_empty() => {
            return Ok(None);
        }
        (None, _) => ("queue", target.queue.as_str(), BTreeSet::from_iter(all.into_keys())),
        (Some(Controls { pauses, limits, .. }), Some(tenant)) => {
            let limited = limits.into_iter().filter_map(|limit| match limit.scope {
                LimitScope::Tenant(tenant) => Some(tenant),
                _ => None,
            });
            let known = pauses.into_iter().filter_map(|pause| pause.tenant).chain(limited);
            ("tenant", tenant.as_str(), known.map(|it| it.to_string()).collect())
        }
        (Some(_), None) => return Ok(None),
    };
    let message = format!("{what} {given:?} has no pause or limit");
    suggestions::refuse_typo(
        (!known.contains(given)).then(|| suggestions::unknown(message, given, &known)),
    )
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(tenant) = &self.tenant {
            write!(f, "tenant {:?} of ", tenant.as_str())?;
        }
        write!(f, "queue {:?}", self.queue)
    }
}

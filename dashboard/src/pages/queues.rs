//! Every queue with what needs attention, and one queue with its pauses and limits.

use std::time::{Duration, SystemTime};

use askama::Template;
use onceward::LimitScope;
use onceward::admin::{Accuracy, Amount, MessageState, Overview, QueueOverview};

use crate::chart::{Chart, charts};
use crate::params::{link, queue_link, queue_target};
use crate::refusal::Refusal;
use crate::show::{self, Time};
use crate::visit::{Frame, Page, Visit};

/// Each takes a query, so the rest have their charts only on their own pages.
const MAX_CHARTED: usize = 12;
/// Handlers can pause thousands of tenants.
const MAX_CONTROLS: usize = 200;
const LATE: Duration = Duration::from_secs(60);

struct Card {
    name: String,
    link: String,
    target: String,
    is_paused: bool,
    is_fair: bool,
    is_limited: bool,
    counts: Counts,
    charts: Vec<Chart>,
}

pub(super) struct Concern {
    pub(super) class: &'static str,
    pub(super) figure: String,
    pub(super) text: String,
    link: String,
}

#[derive(Template)]
#[template(path = "queues.html")]
struct All<'a> {
    frame: Frame<'a>,
    concerns: Vec<Concern>,
    cards: Vec<Card>,
    is_inexact: bool,
}

struct Control {
    whom: String,
    what: String,
    by: &'static str,
    since: Option<Time>,
    until: Option<Time>,
    /// `None` for what this user cannot change.
    target: Option<String>,
}

#[derive(Template)]
#[template(path = "queue.html")]
struct One<'a> {
    frame: Frame<'a>,
    card: Card,
    /// Each table's heading, the name and the label of its act, and its rows.
    tables: [(&'static str, &'static str, &'static str, Vec<Control>); 2],
    is_cut: bool,
    dead_link: String,
}

const STATES: [MessageState; 5] = {
    use MessageState::{Blocked, Dead, Due, Leased, Scheduled};
    [Due, Leased, Scheduled, Blocked, Dead]
};

pub(super) async fn all(visit: &Visit) -> Page {
    visit.require_all_tenants()?;
    let mut overview = visit.admin.quick_overview().await?;
    // A queue that keeps up is often empty, and must not come and go.
    for name in visit.admin.sampled_queues().await? {
        if let Err(place) = overview.queues.binary_search_by(|queue| queue.name.cmp(&name)) {
            overview.queues.insert(place, empty(&name));
        }
    }
    let mut cards = Vec::new();
    for queue in &overview.queues {
        cards.push(card(visit, queue, cards.len() < MAX_CHARTED).await?);
    }
    let mut counts =
        overview.queues.iter().flat_map(|queue| STATES.map(|state| queue.count(state)));
    let is_inexact = counts.any(|count| count.accuracy != Accuracy::Exact);
    Ok(All {
        frame: visit.frame("queues", "Queues"),
        concerns: concerns(&overview),
        cards,
        is_inexact,
    }
    .render()?)
}

pub(super) async fn one(visit: &Visit) -> Page {
    let (name, user) = (visit.params.get("name").ok_or_else(Refusal::not_found)?, &visit.user);
    let mut queue = empty(name);
    if user.sees_all() {
        let queues = visit.admin.quick_overview().await?.queues;
        queue = queues.into_iter().find(|queue| queue.name == name).unwrap_or(queue);
    } else {
        queue.controls = visit.admin.controls().await?.remove(name).unwrap_or_default();
    }
    let whom = |tenant: Option<&onceward::Tenant>| {
        tenant.map_or("the whole queue".into(), |it| format!("tenant {it}"))
    };
    let pauses = queue.controls.pauses.iter().filter_map(|pause| {
        // A pause of the whole queue holds every tenant, but its reason is not theirs to read.
        let is_own = user.sees_tenant(pause.tenant.as_ref());
        (is_own || pause.tenant.is_none()).then(|| Control {
            whom: whom(pause.tenant.as_ref()),
            what: if is_own { pause.reason.clone() } else { String::new() },
            by: if pause.by_handler { "a handler" } else { "an operator" },
            since: Some(Time::of(pause.since)),
            until: pause.until.map(Time::of),
            target: is_own.then(|| queue_target(name, pause.tenant.as_ref())),
        })
    });
    let limits = queue.controls.limits.iter().filter_map(|limit| {
        let tenant = limit.scope.tenant();
        let is_each = limit.scope == LimitScope::EachTenant;
        let parts = [
            limit.rate.map(|rate| rate.to_string()),
            limit.concurrency.map(|it| format!("{it} at once")),
        ];
        let target = queue_target(name, tenant) + if is_each { "&each=1" } else { "" };
        user.sees_tenant(tenant).then(|| Control {
            whom: if is_each { "each tenant".into() } else { whom(tenant) },
            what: Vec::from_iter(parts.into_iter().flatten()).join(", "),
            by: if limit.in_code { "the code" } else { "an operator" },
            since: None,
            until: None,
            target: (!limit.in_code).then_some(target),
        })
    });
    let (pauses, limits): (Vec<_>, Vec<_>) =
        (pauses.take(MAX_CONTROLS).collect(), limits.take(MAX_CONTROLS).collect());
    let is_cut = pauses.len().max(limits.len()) == MAX_CONTROLS;
    let (card, dead_link) = (card(visit, &queue, true).await?, link("dead", &[("queue", name)]));
    let tables =
        [("Pauses", "resume", "Resume", pauses), ("Limits", "clear-limit", "Clear", limits)];
    Ok(One { frame: visit.frame("queues", name), card, tables, is_cut, dead_link }.render()?)
}

fn empty(name: &str) -> QueueOverview {
    let mut queue = QueueOverview::default();
    name.clone_into(&mut queue.name);
    queue
}

/// Each state's name, its count, and the class that colours it.
pub(super) type Counts = Vec<(&'static str, String, &'static str)>;

pub(super) fn counts(queue: &QueueOverview) -> Counts {
    let count = |state: MessageState| {
        let class = match state {
            _ if queue.count(state).number == 0 => "zero",
            MessageState::Dead => "bad",
            MessageState::Blocked => "warn",
            _ => "",
        };
        (state.as_str(), show::amount(queue.count(state)), class)
    };
    STATES.map(count).into()
}

async fn card(visit: &Visit, queue: &QueueOverview, is_charted: bool) -> Result<Card, Refusal> {
    let sees_all = visit.user.sees_all();
    let samples =
        if sees_all && is_charted { visit.admin.samples(&queue.name).await? } else { Vec::new() };
    Ok(Card {
        name: queue.name.clone(),
        link: queue_link(&queue.name),
        target: queue_target(&queue.name, None),
        is_paused: queue.controls.is_paused(),
        is_fair: queue.controls.fair,
        is_limited: sees_all && !queue.controls.limits.is_empty(),
        counts: if sees_all { counts(queue) } else { Vec::new() },
        charts: charts(queue, &samples, SystemTime::now()),
    })
}

pub(super) fn concerns(overview: &Overview) -> Vec<Concern> {
    let mut concerns = Vec::new();
    let mut add =
        |class, figure, text: String, link| concerns.push(Concern { class, figure, text, link });
    let some = |amount: Amount| (amount.number > 0).then(|| show::amount(amount));
    for (unfinished, kind) in [(overview.operations, "operations"), (overview.receipts, "receipts")]
    {
        if let Some(failed) = some(unfinished.counts()[1]) {
            add("bad", failed, format!("failed {kind}"), link("operations", &[("kind", kind)]));
        }
    }
    for queue in &overview.queues {
        let (name, pauses) = (&queue.name, &queue.controls.pauses);
        if let Some(dead) = some(queue.count(MessageState::Dead)) {
            add("bad", dead, format!("dead in {name}"), link("dead", &[("queue", name)]));
        }
        if queue.controls.is_paused() {
            add("warn", "Paused".into(), format!("all of {name}"), queue_link(name));
        } else if !pauses.is_empty() {
            add(
                "warn",
                show::count(pauses.len(), "pause"),
                format!("on single tenants of {name}"),
                queue_link(name),
            );
        } else if let Some(waited) = queue.oldest_due.filter(|waited| *waited > LATE) {
            let why = if queue.leased == 0 { ", and none is leased" } else { "" };
            add(
                "warn",
                show::period(waited),
                format!("the longest wait in {name}{why}"),
                queue_link(name),
            );
        }
    }
    concerns
}

//! Dead messages, grouped by why they died.

use std::collections::BTreeMap;

use askama::Template;
use onceward::admin::{MessageFilter, MessageInfo, MessageState};

use crate::params::queue_link;
use crate::show::{self, Badge, MessageRow, Time};
use crate::visit::{Frame, Page, Visit};

/// As many as one act takes.
const PAGE: usize = 1000;
const ROWS_SHOWN: usize = 25;

struct Group {
    queue: String,
    queue_link: String,
    class: String,
    outcome: Option<Badge>,
    status: Option<u16>,
    count: usize,
    latest: Time,
    /// Chooses all of them.
    target: String,
    rows: Vec<MessageRow>,
}

#[derive(Template)]
#[template(path = "dead.html")]
struct Dead<'a> {
    frame: Frame<'a>,
    queue: Option<&'a str>,
    groups: Vec<Group>,
    next: Option<String>,
}

pub(super) async fn page(visit: &Visit) -> Page {
    let (queue, after) = (visit.params.get("queue"), visit.params.number("after")?);
    let filter =
        MessageFilter::default().state(MessageState::Dead).limit(PAGE).after(after.unwrap_or(0));
    let filter = queue.into_iter().fold(filter, MessageFilter::queue);
    let mut dead = Vec::new();
    for tenant in visit.user.scopes() {
        let filter = tenant.into_iter().fold(filter.clone(), MessageFilter::tenant);
        dead.extend(visit.admin.messages(&filter).await?.items);
        dead.sort_by_key(|message| message.row);
        dead.truncate(PAGE);
    }
    let next = dead
        .get(PAGE - 1)
        .map(|last| format!("{}&after={}", visit.params.link_without("after"), last.row));
    dead.retain(|message| visit.user.sees_message(message));

    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for message in &dead {
        let failure = message.failure.as_ref();
        let cause =
            failure.map(|it| (it.class(), show::outcome(it).0, it.result().map(|it| it.status())));
        causes.entry((&message.queue, cause)).or_default().push(message);
    }
    let mut groups = Vec::from_iter(causes.into_values().filter_map(group));
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    Ok(Dead { frame: visit.frame("dead", "Dead messages"), queue, groups, next }.render()?)
}

fn group(mut messages: Vec<&MessageInfo>) -> Option<Group> {
    messages.sort_by_key(|message| std::cmp::Reverse(message.visible_at));
    let (latest, rows) = (messages.first()?, messages.iter().map(|it| format!("row={}", it.row)));
    let failure = latest.failure.as_ref();
    Some(Group {
        queue: latest.queue.clone(),
        queue_link: queue_link(&latest.queue),
        class: failure.map(|it| it.class().to_owned()).unwrap_or_default(),
        outcome: failure.map(show::outcome),
        status: failure.and_then(|it| Some(it.result()?.status())),
        count: messages.len(),
        latest: Time::of(latest.visible_at),
        target: Vec::from_iter(rows).join("&"),
        rows: messages.iter().take(ROWS_SHOWN).map(|message| MessageRow::of(message)).collect(),
    })
}

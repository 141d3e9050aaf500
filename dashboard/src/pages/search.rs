//! The search box's results.

use askama::Template;
use onceward::admin::{Found, Search};

use super::timeline;
use crate::params::message_link;
use crate::refusal::Refusal;
use crate::show::Name;
use crate::visit::{Frame, Page, Visit};

#[derive(Template)]
#[template(path = "search.html")]
struct Results<'a> {
    frame: Frame<'a>,
    tenant: &'a str,
    subjects: Vec<Name>,
    /// Each message's queue, id and link.
    messages: Vec<(String, String, String)>,
    search_all: Option<String>,
}

pub(super) async fn page(visit: &Visit) -> Page {
    let params = &visit.params;
    // A key may really have spaces or quotes around it, so the text as it was typed comes first.
    let mut found = find(visit, params.get("q").unwrap_or_default()).await?;
    if found.is_empty() && params.typed("q") != params.get("q") {
        found = find(visit, params.typed("q").unwrap_or_default()).await?;
    }
    match (&found.subjects[..], &found.messages[..]) {
        ([subject], []) => return timeline::of_subject(visit, subject).await,
        ([], [message]) => return timeline::of_message(visit, message.row, &message.id).await,
        _ => {}
    }
    let is_exhaustive = params.get("all").is_some();
    Ok(Results {
        frame: Frame { live: false, ..visit.frame("", "Search") },
        tenant: params.get("tenant").unwrap_or_default(),
        subjects: found.subjects.iter().map(Name::of).collect(),
        messages: found
            .messages
            .iter()
            .map(|it| (it.queue.clone(), it.id.clone(), message_link(it.row, &it.id)))
            .collect(),
        search_all: (found.partial && !is_exhaustive)
            .then(|| params.link_without("all") + "&all=1"),
    }
    .render()?)
}

async fn find(visit: &Visit, text: &str) -> Result<Found, Refusal> {
    let (chosen, mut found) =
        (visit.params.typed("tenant").map(str::parse).transpose()?, Found::default());
    let scopes = match &chosen {
        Some(tenant) => {
            Vec::from_iter(visit.user.sees_tenant(Some(tenant)).then_some(Some(tenant)))
        }
        None => visit.user.scopes(),
    };
    for tenant in scopes {
        let search = tenant.into_iter().fold(Search::new(text), Search::tenant);
        let search = if visit.params.get("all").is_some() { search.exhaustive() } else { search };
        let part = visit.admin.find(search).await?;
        found.subjects.extend(part.subjects);
        found.messages.extend(part.messages);
        found.partial |= part.partial;
    }
    Ok(found)
}

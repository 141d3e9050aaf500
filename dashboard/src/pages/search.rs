//! The search box's results.

use askama::Template;
use onceward::admin::{Admin, Admins, Found, Search};

use super::timeline;
use crate::params::{in_store, message_link};
use crate::show::{self, Name};
use crate::visit::{Frame, Page, Visit};

#[derive(Template)]
#[template(path = "search.html")]
struct Results<'a> {
    frame: Frame<'a>,
    tenant: &'a str,
    rows: Vec<Row>,
    /// The names of the stores that did not answer.
    unsearched: String,
    search_all: Option<String>,
}

struct Row {
    key: String,
    link: String,
    kind: &'static str,
    scope: String,
    store: Option<String>,
}

pub(super) async fn page(visit: &Visit) -> Page {
    let found = find(visit, &visit.admin).await?;
    match (&found.subjects[..], &found.messages[..]) {
        ([subject], []) => timeline::of_subject(visit, subject).await,
        ([], [message]) => timeline::of_message(visit, message.row, &message.id).await,
        _ => {
            let frame = Frame { live: false, ..visit.frame("", "Search") };
            render(visit, frame, &[(visit.store.as_deref(), &found)], &[])
        }
    }
}

/// It lists even a single match, since the forms of a timeline need its store in their address.
pub(super) async fn everywhere(visit: &Visit<Admins>) -> Page {
    visit.params.typed("tenant").map(onceward::Tenant::new).transpose()?;
    let results = visit.admin.each(|admin| async move { find(visit, &admin).await }).await;
    let found =
        results.iter().filter_map(|(store, it)| Some((Some(store.as_str()), it.as_ref().ok()?)));
    let failed = results.iter().filter(|(_, it)| it.is_err()).map(|(store, _)| store.as_str());
    render(visit, visit.overall_frame("Search"), &Vec::from_iter(found), &Vec::from_iter(failed))
}

fn render<A>(
    visit: &Visit<A>,
    frame: Frame<'_>,
    found: &[(Option<&str>, &Found)],
    failed: &[&str],
) -> Page {
    let (params, mut rows) = (&visit.params, Vec::new());
    for (store, found) in found {
        let subjects =
            found.subjects.iter().map(Name::of).map(|it| (it.key, it.link, it.kind, it.scope));
        let messages = found.messages.iter();
        let messages = messages.map(|it| {
            (it.id.clone(), message_link(it.row, &it.id), "a message in", it.queue.clone())
        });
        rows.extend(subjects.chain(messages).map(|(key, link, kind, scope)| Row {
            key,
            link: in_store(&link, *store),
            kind,
            scope,
            store: store.map(str::to_owned),
        }));
    }
    let may_go_on = found.iter().any(|(_, found)| found.partial) && params.get("all").is_none();
    let search_all = may_go_on.then(|| params.link_without("all") + "&all=1");
    let (tenant, unsearched) = (params.get("tenant").unwrap_or_default(), show::some_of(failed));
    Ok(Results { frame, tenant, rows, unsearched, search_all }.render()?)
}

async fn find<A>(visit: &Visit<A>, admin: &Admin) -> onceward::Result<Found> {
    let params = &visit.params;
    // A key may really have spaces or quotes around it, so the text as it was typed comes first.
    let found = find_text(visit, admin, params.get("q").unwrap_or_default()).await?;
    if found.is_empty() && params.typed("q") != params.get("q") {
        return find_text(visit, admin, params.typed("q").unwrap_or_default()).await;
    }
    Ok(found)
}

async fn find_text<A>(visit: &Visit<A>, admin: &Admin, text: &str) -> onceward::Result<Found> {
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
        let part = admin.find(search).await?;
        found.subjects.extend(part.subjects);
        found.messages.extend(part.messages);
        found.partial |= part.partial;
    }
    Ok(found)
}

//! Operations and receipts that are not completed.

use askama::Template;
use onceward::Status;
use onceward::admin::{Accuracy, OperationFilter, StatusKind};

use crate::params::link;
use crate::refusal::Refusal;
use crate::show::{self, Badge, Name, Time};
use crate::visit::{Frame, Page, Visit};

/// As many as one act takes.
const PAGE: usize = 100;
const STATUSES: [(&str, StatusKind); 3] = [
    ("failed", StatusKind::Failed),
    ("processing", StatusKind::Processing),
    ("running", StatusKind::Running),
];

struct Row {
    name: Name,
    created: Time,
    class: String,
    outcome: Option<Badge>,
}

#[derive(Template)]
#[template(path = "operations.html")]
struct Operations<'a> {
    frame: Frame<'a>,
    status: &'a str,
    /// Each tab's name and link, and whether it is this one.
    tabs: Vec<(String, String, bool)>,
    rows: Vec<Row>,
    is_full: bool,
    /// Set in place of the rows, if finding them would mean reading a long backlog.
    search_anyway: Option<String>,
}

pub(super) async fn page(visit: &Visit) -> Page {
    let (params, user) = (&visit.params, &visit.user);
    let (kind, status) =
        (params.get("kind").unwrap_or("operations"), params.get("status").unwrap_or("failed"));
    let (_, wanted) =
        STATUSES.into_iter().find(|it| it.0 == status).ok_or_else(Refusal::not_found)?;
    let filters = match kind {
        "operations" => {
            let filter = |it: Option<_>| {
                it.map_or_else(OperationFilter::operations, OperationFilter::tenant)
            };
            user.scopes().into_iter().map(filter).collect()
        }
        "receipts" => visit.require_all_tenants().map(|()| vec![OperationFilter::receipts()])?,
        _ => return Err(Refusal::not_found()),
    };
    // No index tells the failed from the processing.
    let is_quick = (kind, status) == ("operations", "processing")
        || params.get("anyway").is_some()
        || visit.admin.quick_overview().await?.operations.accuracy == Accuracy::Exact;
    let mut operations = Vec::new();
    for filter in filters {
        if is_quick && operations.len() < PAGE {
            let filter = filter.status(wanted).limit(PAGE - operations.len());
            operations.extend(visit.admin.operations(&filter).await?.items);
        }
    }
    operations.sort_by_key(|operation| std::cmp::Reverse(operation.created_at));
    let rows = Vec::from_iter(operations.iter().map(|operation| {
        let failure =
            if let Status::Failed(failure) = &operation.status { Some(failure) } else { None };
        Row {
            name: Name::of(&operation.subject),
            created: Time::of(operation.created_at),
            class: failure.map(|failure| failure.class().to_owned()).unwrap_or_default(),
            outcome: failure.map(show::outcome),
        }
    }));

    let tabs = STATUSES.map(|it| ("operations", it.0)).into_iter();
    let tabs = tabs.chain(
        [("receipts", "failed"), ("receipts", "running")].into_iter().filter(|_| user.sees_all()),
    );
    let tab = |(of, name): (&str, &str)| {
        let label = if of == "receipts" { format!("{name} receipts") } else { name.to_owned() };
        (label, link("operations", &[("kind", of), ("status", name)]), (of, name) == (kind, status))
    };
    let search_anyway = (!is_quick).then(|| params.link_without("anyway") + "&anyway=1");
    let frame =
        Frame { live: params.get("anyway").is_none(), ..visit.frame("operations", "Operations") };
    let (tabs, is_full) = (tabs.map(tab).collect(), rows.len() == PAGE);
    Ok(Operations { frame, status, tabs, rows, is_full, search_anyway }.render()?)
}

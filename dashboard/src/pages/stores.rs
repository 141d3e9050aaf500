//! Many stores at a glance: each queue's totals, and the stores that need attention.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;
use onceward::Error;
use onceward::admin::{Admin, Admins, Overview};

use super::queues::{self, Counts};
use crate::params::{encode, queue_target};
use crate::visit::{Frame, Page, Visit};

const MAX_SHOWN: usize = 200;
/// Each store costs some queries, so with more the page does not refresh itself.
const MAX_LIVE: usize = 20;

#[derive(Template)]
#[template(path = "stores.html")]
struct Stores<'a> {
    frame: Frame<'a>,
    totals: Vec<Total>,
    rows: Vec<Row>,
    count: usize,
}

struct Total {
    name: String,
    target: String,
    counts: Counts,
    /// In how many stores the whole queue is paused.
    paused_in: usize,
}

struct Row {
    name: String,
    link: String,
    /// Each has a class and a text.
    marks: Vec<(&'static str, String)>,
}

pub(super) async fn page(visit: &Visit<Admins>) -> Page {
    let overviews = match visit.user.sees_all() {
        true => visit.admin.each(overview).await,
        false => BTreeMap::new(),
    };
    let mut rows = Vec::from_iter(visit.admin.names().into_iter().map(|name| {
        let marks = overviews.get(&name).map(marks).unwrap_or_default();
        Row { link: format!("?{}", encode([("store", &*name)])), name, marks }
    }));
    let has = |row: &Row, class| row.marks.iter().any(|mark| mark.0 == class);
    let is_failing = |row: &Row| overviews.get(&row.name).is_some_and(Result::is_err);
    rows.sort_by_key(|row| Reverse((is_failing(row), has(row, "bad"), has(row, "warn"))));
    let count = rows.len();
    rows.truncate(MAX_SHOWN);

    let queues = || overviews.values().flatten().flat_map(|overview| &overview.queues);
    let totals =
        overviews.values().flatten().sum::<Overview>().queues.into_iter().map(|total| Total {
            target: queue_target(&total.name, None),
            counts: queues::counts(&total),
            paused_in: queues()
                .filter(|it| it.name == total.name && it.controls.is_paused())
                .count(),
            name: total.name,
        });
    let frame = Frame { live: count <= MAX_LIVE, ..visit.overall_frame("Stores") };
    Ok(Stores { frame, totals: totals.collect(), rows, count }.render()?)
}

async fn overview(admin: Admin) -> onceward::Result<Overview> {
    match admin.quick_overview().await {
        Err(error) if !error.is_retryable() => {
            admin.schema_version().await?.check().and(Err(error))
        }
        overview => overview,
    }
}

/// A cause can name hosts and roles, so only its kind is shown.
fn marks(overview: &onceward::Result<Overview>) -> Vec<(&'static str, String)> {
    let trouble = match overview {
        Ok(overview) => {
            let concerns = queues::concerns(overview).into_iter();
            return concerns.map(|it| (it.class, format!("{} {}", it.figure, it.text))).collect();
        }
        Err(Error::Setup(_)) => "not migrated, or not open to this role",
        Err(error) if error.is_retryable() => "no answer",
        Err(_) => "cannot be read",
    };
    vec![("bad", trouble.to_owned())]
}

//! What operators have done.

use askama::Template;
use onceward::admin::{ActFilter, ActInfo};

use crate::params::link;
use crate::refusal::Refusal;
use crate::show::{Name, Time};
use crate::visit::{Frame, Page, Visit};

#[derive(Template)]
#[template(path = "acts.html")]
struct Acts<'a> {
    frame: Frame<'a>,
    acts: Vec<(Time, Option<Name>, ActInfo)>,
    next: Option<String>,
}

pub(super) async fn page(visit: &Visit) -> Page {
    visit.require_all_tenants()?;
    let until = visit.params.get("until").map(humantime::parse_rfc3339).transpose();
    let until =
        until.map_err(|_| Refusal::invalid("The time must look like 2026-05-01T14:00:00Z."))?;
    let page =
        visit.admin.acts(&until.into_iter().fold(ActFilter::default(), ActFilter::until)).await?;
    let last = page.next.and(page.items.last());
    let next = last
        .map(|it| link("acts", &[("until", &humantime::format_rfc3339_micros(it.at).to_string())]));
    let acts = page
        .items
        .into_iter()
        .map(|act| (Time::of(act.at), act.subject.as_ref().map(Name::of), act));
    Ok(Acts { frame: visit.frame("acts", "Acts"), acts: acts.collect(), next }.render()?)
}

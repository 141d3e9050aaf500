//! Statements on pauses, limits and tenants.

use onceward::contract::{ControlChange, Scan, SurveyRequest, WorkQuery};
use serde_json::{Value as Json, json};

use super::Statement;
use super::value::lane;

pub(crate) fn controls(queue: Option<&str>) -> Statement<'_> {
    Statement::read(sql!("controls")).bind("queue", queue.map(str::as_bytes))
}

pub(crate) fn set_control(change: &ControlChange) -> Statement<'_> {
    Statement::write(sql!("set_control"))
        .bind("queue", change.queue.as_bytes())
        .bind("name", change.name.as_bytes())
        .bind("value", change.value.as_deref())
        .bind("lasts", change.lasts)
}

pub(crate) fn survey(request: &SurveyRequest) -> Statement<'_> {
    let after = match &request.scan {
        Scan::Oldest => None,
        Scan::TenantsAfter(tenant) => tenant.as_deref().map(lane),
    };
    Statement::write(sql!("survey"))
        .bind("queue", request.queue.as_bytes())
        .bind("oldest", request.scan == Scan::Oldest)
        .bind("after", after)
        .bind("limit", request.limit)
}

pub(crate) fn usage<'a>(queue: &'a str, tenants: &[String]) -> Statement<'a> {
    let tenants: Json =
        tenants.iter().map(String::as_str).chain([""]).map(|it| json!({"tenant": it})).collect();
    Statement::read(sql!("usage")).bind("queue", queue.as_bytes()).bind("tenants", tenants)
}

pub(crate) fn find_work(query: &WorkQuery) -> Statement<'_> {
    Statement::read("{each_schema}")
        .piece(
            "each_schema",
            String::from_iter(query.schemas.iter().map(|it| it.render(sql!("find_work")))),
        )
        .rows("queues", query.queues.iter().map(|queue| [("queue", queue.as_bytes().into())]))
        .rows("pauses", query.pauses.iter().map(|pause| [("pause", pause.as_bytes().into())]))
}

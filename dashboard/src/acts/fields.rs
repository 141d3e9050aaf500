//! Reads what was typed into the form of an act.

use std::time::Duration;

use onceward::{Limit, LimitScope, Rate, Response};

use crate::params::Params;
use crate::refusal::Refusal;

/// In any letter case, so `10M` is ten minutes and not ten months.
pub(super) fn period(form: &Params, name: &str) -> Result<Option<Duration>, Refusal> {
    let invalid = |_| Refusal::invalid("Write the time with its unit, such as 90s, 10m or 2h.");
    form.typed(name)
        .map(|it| humantime::parse_duration(&it.to_lowercase()).map_err(invalid))
        .transpose()
}

pub(super) fn limit(form: &Params, scope: LimitScope) -> Result<Limit, Refusal> {
    let per = period(form, "per")?.unwrap_or(Duration::from_secs(1));
    let rate = form.number("rate")?.map(|count| Rate::new(count, per));
    let limit = rate.into_iter().fold(Limit::new(scope), Limit::rate);
    Ok(form.number("concurrency")?.into_iter().fold(limit, Limit::concurrency))
}

pub(super) fn response(form: &Params) -> Result<Response, Refusal> {
    let status = form.number("status")?.unwrap_or(200);
    if !(200..600).contains(&status) {
        return Err(Refusal::invalid("The status must be from 200 to 599."));
    }
    let Some(body) = form.get("body").map(str::trim).filter(|body| !body.is_empty()) else {
        return Ok(Response::new(status));
    };
    if let Err(error) = serde_json::from_str::<serde_json::Value>(body) {
        return Err(Refusal::invalid(format!("The body is not JSON: {error}.")));
    }
    // A browser sends each line end of a text area as two characters.
    let response = Response::new(status).with_header("content-type", "application/json");
    Ok(response.with_body(body.replace("\r\n", "\n")))
}

//! The pages that only read.

mod dead;
mod doctor;
mod operations;
mod queues;
mod record;
mod search;
mod stores;
mod timeline;

use onceward::admin::Admins;

use crate::refusal::Refusal;
use crate::visit::{Page, Visit};

pub(crate) async fn answer(visit: &Visit) -> Page {
    let first = if visit.user.sees_all() { "queues" } else { "dead" };
    match visit.params.get("page").unwrap_or(first) {
        "queues" => queues::all(visit).await,
        "queue" => queues::one(visit).await,
        "dead" => dead::page(visit).await,
        "operations" => operations::page(visit).await,
        "search" => search::page(visit).await,
        "timeline" => timeline::page(visit).await,
        "acts" => record::page(visit).await,
        "doctor" => doctor::page(visit).await,
        _ => Err(Refusal::not_found()),
    }
}

pub(crate) async fn answer_for_all(visit: &Visit<Admins>) -> Page {
    match visit.params.get("page") {
        Some("search") => search::everywhere(visit).await,
        _ => stores::page(visit).await,
    }
}

//! Inspection and repair: what the `onceward` command does, as an API.

mod acts;
mod any_store;
mod api;
mod diagnose;
mod erase;
mod events;
mod filter;
mod flow;
mod gauges;
mod history;
mod many;
mod overview;
mod search;
mod timeline;

pub use acts::Resolve;
pub use api::Admin;
pub use filter::{ActFilter, MessageFilter, OperationFilter, Page, StatusKind};
pub use many::{Admins, Migrated};
pub use search::Search;

pub use crate::model::flow::{Controls, LimitInfo, Pause, PauseInfo};
pub use crate::model::history::{
    ActInfo, AttemptEnding, AttemptInfo, Event, EventKind, Found, MessageName, Sample, Timeline,
};
pub use crate::model::report::{
    Accuracy, Amount, BlockedKey, Disposal, Finding, MessageInfo, MessageState, Overview,
    QueueOverview, Redacted, Severity, Unfinished,
};
pub use crate::rules::dead_messages::Redrive;

//! Inspection and repair: what the `onceward` command does, as an API.

mod any_store;
mod api;
mod diagnose;
mod filter;
mod flow;
mod gauges;

pub use api::{Admin, Resolve};
pub use filter::{MessageFilter, OperationFilter, Page, StatusKind};

pub use crate::model::flow::{Controls, LimitInfo, Pause, PauseInfo};
pub use crate::model::report::{
    BlockedKey, Disposal, Finding, MessageInfo, MessageState, Overview, QueueOverview, Redacted,
    Severity, Unfinished,
};
pub use crate::rules::dead_messages::Redrive;

//! Delivers the outbox.
//!
//! The `supervisor` starts a `pipeline` for each queue, and one `lease_keeper` for them all. In a
//! pipeline, the `fetcher` leases as many messages as the `prefetcher` allows, the `executor` runs
//! the handler on each, and the `settler` stores the decisions. Pauses and limits come from
//! `controls`, and `turns` shapes each lease to them. With `many` stores, a pipeline runs only while
//! its store has work, and shares the queue's `slots` with the others.

mod builder;
mod controls;
mod deadlines;
mod delivery;
mod executor;
mod fetcher;
mod handler;
mod health;
mod lease_keeper;
mod leased;
mod maintenance;
mod many;
pub(crate) mod observer;
mod options;
mod outage;
mod pipeline;
mod plan;
mod prefetcher;
mod queue_worker;
mod restart;
mod run_due;
mod samples;
mod search;
mod settlement;
mod settler;
mod slots;
mod supervisor;
mod survey;
mod suspect;
#[cfg(test)]
mod tests;
mod turns;
mod waiting;

pub use builder::WorkerBuilder;
pub use delivery::Delivery;
pub use handler::{Handler, StateHandler};
pub use health::Health;
pub use options::Queue;
pub use settlement::{Settled, Settlement, SettlementTransaction};
pub use supervisor::Worker;

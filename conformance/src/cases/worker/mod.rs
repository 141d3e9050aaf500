//! Cases for the delivery of messages, through `Worker`.

pub(super) mod deadlines;
pub(super) mod delivery;
pub(super) mod fairness;
pub(super) mod flow;
pub(super) mod limits;
pub(super) mod mishaps;
pub(super) mod outages;
pub(super) mod pauses;
pub(super) mod results;
pub(super) mod settlements;
pub(super) mod stores;
pub(super) mod survival;
pub(super) mod wakeups;

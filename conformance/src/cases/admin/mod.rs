//! Cases for what an operator sees and changes, and for the purge.

pub(super) mod aftermath;
pub(super) mod counts;
pub(super) mod history;
pub(super) mod listing;
pub(super) mod repair;
pub(super) mod retention;

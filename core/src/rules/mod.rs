//! The decisions, as functions of their arguments. Nothing here reads a clock or touches a database.

pub(crate) mod attempt;
pub(crate) mod compensation;
pub(crate) mod controls;
pub(crate) mod dead_messages;
pub(crate) mod estimate;
pub(crate) mod history;
pub(crate) mod lease;
pub(crate) mod notice;
pub(crate) mod operation;
pub(crate) mod rate;
pub(crate) mod retry;
pub(crate) mod shares;
pub(crate) mod stop;
#[cfg(test)]
mod tests;
mod totals;

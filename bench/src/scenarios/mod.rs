//! The measurements. Each scenario returns Onceward's figure and then its baseline's.

pub mod drain;
pub mod flow;
pub mod latency;
pub mod lease_designs;
pub mod looking;
pub mod mysql;
pub mod requests;
pub mod shapes;
pub mod sqlite;

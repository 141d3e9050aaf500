//! A service that accepts each order once and charges it once.
//!
//! Read `routes.rs` for the requests, `payments.rs` for the worker and `serve.rs` for how they are
//! put together. [`demo`] is no part of the service: it drives it from outside.

mod charge_events;
mod database;
pub mod demo;
mod input;
mod monitoring;
mod options;
mod payments;
mod provider;
mod repository;
mod routes;
mod sales;
mod serve;
mod signal;
mod stores;
mod transfers;

pub use options::Options;
pub use provider::Charge;
pub use serve::serve;
pub use signal::stop_signal;

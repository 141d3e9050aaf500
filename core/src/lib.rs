//! Makes a side effect happen once although clients retry, brokers redeliver and processes die.
//!
//! Onceward keeps three things in your own database, in your own transaction:
//!
//! | | Start at | Keeps the promise that |
//! |---|---|---|
//! | Idempotency keys | [`Store`] | a retried request runs once, and every retry gets the same answer |
//! | An outbox | [`Message`], [`Worker`] | a committed message is delivered at least once, under one provider key |
//! | An inbox | [`Inbox`] | a redelivered message takes effect once per consumer |
//!
//! This crate has no SQL. Add the crate of a backend, such as `onceward-sqlite` or `onceward-postgres`.
//!
//! ```
//! use onceward::{Backend, Begin, Fingerprint, Key, Message, Replay, Request, Store, Tenant};
//!
//! async fn place_order<B: Backend>(store: &Store<B>, tenant: Tenant, key: Key, body: Vec<u8>) -> onceward::Result<Replay> {
//!     let request = Request::new(tenant, key, Fingerprint::of(&body));
//!     match store.begin(&request).await? {
//!         Begin::New(operation) => {
//!             // Your own queries on `operation.connection()` go here.
//!             operation.accept(Message::new("payments", body)?).await?;
//!             Ok(Replay::Processing)
//!         }
//!         Begin::Replay(replay) => Ok(replay),
//!     }
//! }
//! ```
//!
//! The API is bound to `bytes` 1, `serde` 1, `tokio` 1 and `tokio-util` 0.7. The `opentelemetry`
//! feature carries W3C trace context through the outbox, and is bound to `tracing-opentelemetry` 0.34.

// Each folder imports only those before it in this order: model, format, contract, rules, runtime,
// store, and then admin, inbox and worker, which do not import each other, and last testing.
pub mod admin;
pub mod contract;
mod format;
mod inbox;
mod model;
mod rules;
mod runtime;
mod store;
pub mod testing;
mod worker;

#[doc(no_inline)]
pub use bytes::Bytes;
pub use contract::Backend;
pub use inbox::{Duplicate, Effect, EffectContext, Inbox, Incoming, Receipt, Received};
pub use model::{
    Begin, Cancellation, Cause, Compensate, Consumer, Delivered, DeliveryError, Error, Failure,
    Fingerprint, Intervention, Isolation, Key, KeyPolicy, Limit, LimitScope, Message, Notice,
    OperationInfo, Outcome, Rate, Replay, Request, Response, Result, Status, Subject, Tenant,
};
pub use rules::retry::RetryPolicy;
pub use store::{
    Borrowed, CallerClaim, CallerTransaction, Operation, Standalone, Store, StoreBuilder, Stores,
    UnitOfWork,
};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
pub use worker::{
    Delivery, Handler, Health, Queue, Settled, Settlement, SettlementTransaction, StateHandler,
    Worker, WorkerBuilder,
};

//! [`Store`] and its parts: claiming keys, finishing operations, and waking workers.

mod api;
mod batcher;
pub(crate) mod borrowed;
mod builder;
mod cache;
mod caller;
mod claim;
mod claim_context;
mod controls;
pub(crate) mod counts;
mod history;
pub(crate) mod intervene;
mod key_guard;
mod many;
mod notifier;
mod operation;
pub(crate) mod prepare;
mod shared;
mod standalone;
mod unit_of_work;

pub use api::Store;
pub use borrowed::Borrowed;
pub use builder::StoreBuilder;
pub(crate) use cache::Cache;
pub use caller::{CallerClaim, CallerTransaction};
pub(crate) use claim::Claimer;
pub(crate) use claim_context::ClaimContext;
pub use many::Stores;
pub(crate) use notifier::CONTROLS;
pub use operation::Operation;
pub use standalone::Standalone;
pub use unit_of_work::UnitOfWork;

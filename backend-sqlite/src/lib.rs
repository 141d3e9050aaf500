//! The SQLite backend of [Onceward](onceward), on your own sqlx pool.
//!
//! ```no_run
//! # async fn start() -> onceward::Result<()> {
//! use onceward::Store;
//! use onceward_sqlite::Sqlite;
//!
//! let store = Store::new(Sqlite::open("orders.db").await?);
//! store.migrate().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Several processes on one machine may share the file. SQLite has one writer at a time, so keep
//! operations short: every other write waits for an open one, while replays and look-ups do not.
//! In-memory databases are refused.
//!
//! The API is bound to `sqlx` 0.9, which is re-exported and compiles SQLite in. There are no features.

mod administration;
mod backend;
mod error;
mod history;
mod operations;
mod outbox;
mod rows;
mod statements;
mod transaction;
mod values;
mod writers;

pub use backend::Sqlite;
pub use sqlx;
pub use writers::SqliteTransaction;

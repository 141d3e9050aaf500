//! The Postgres backend of [Onceward](onceward), on the driver that your service already uses. It
//! needs Postgres 15 or later.
//!
//! Turn on your driver's feature; no other is compiled.
//!
//! | Feature | Bound to | Backend | Your code is lent |
//! |---|---|---|---|
//! | `tokio-postgres` | `tokio-postgres` 0.7, `deadpool-postgres` 0.15 | `Postgres::tokio_postgres` | `deadpool_postgres::Client` |
//! | `diesel` | `diesel` 2, `diesel-async` 0.10 with deadpool | `Postgres::diesel` | `AsyncPgConnection` |
//! | `sea-orm` | `sea-orm` 2 | `Postgres::sea_orm` | `DatabaseTransaction` |
//! | `sqlx` | `sqlx` 0.9 | `Postgres::new` | `PgConnection` |
//!
//! The crate `onceward-postgres` is this one with `sqlx` turned on. `rustls` turns on TLS in sqlx; the
//! other drivers use the TLS that you give them. `docs/learn/drivers.md` is the manual.

#![cfg(any(feature = "diesel", feature = "sqlx", feature = "tokio-postgres"))]

mod administration;
mod backend;
mod claim;
mod connection;
mod deadline;
mod driver;
mod drivers;
mod enqueue;
mod error;
mod history;
mod listen;
mod operations;
mod outbox;
mod pool;
mod query;
mod reserve;
mod rows;
mod session;
mod statements;
mod transaction;

pub use backend::Postgres;
#[cfg(feature = "diesel")]
pub use drivers::diesel::pool::Diesel;
#[cfg(feature = "sea-orm")]
pub use drivers::sea_orm::transaction::SeaOrm;
#[cfg(feature = "sqlx")]
pub use drivers::sqlx::pool::Sqlx;
#[cfg(feature = "tokio-postgres")]
pub use drivers::tokio_postgres::pool::TokioPostgres;
#[cfg(feature = "sqlx")]
pub use sqlx;
pub use transaction::PostgresTransaction;

//! The service's own tables, in ordinary SQL.

mod on_mysql;
mod on_sqlx;
mod on_tiberius;

use async_trait::async_trait;
use onceward::{Backend, Result};
use serde::Serialize;

use crate::database::Open;

#[derive(Debug, Serialize)]
pub(crate) struct Order {
    pub(crate) id: String,
    pub(crate) sku: String,
    pub(crate) quantity: i32,
    /// `pending`, `paid`, `failed` or `cancelled`.
    pub(crate) status: String,
}

/// The service's queries, once for each driver.
///
/// Those that write take the connection of a transaction that Onceward has opened and will commit.
#[async_trait]
pub(crate) trait Repository: Backend + Open {
    /// Creates the tables. It is safe when many processes start at once.
    async fn create_tables(&self) -> Result<()>;

    async fn insert_order(
        connection: &mut Self::Connection,
        tenant: &str,
        order: &Order,
    ) -> Result<()>;

    async fn set_status(
        connection: &mut Self::Connection,
        tenant: &str,
        id: &str,
        status: &str,
    ) -> Result<()>;

    /// Adds to an account, and returns the new balance, or `None` if it would overflow.
    async fn deposit(
        connection: &mut Self::Connection,
        tenant: &str,
        account: &str,
        amount: i64,
    ) -> Result<Option<i64>>;

    /// The tenant's orders, oldest first.
    async fn orders(&self, tenant: &str) -> Result<Vec<Order>>;

    async fn balance(&self, tenant: &str, account: &str) -> Result<Option<i64>>;
}

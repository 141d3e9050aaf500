//! Postgres and SQLite take the same statements, so a macro writes them for both.

use async_trait::async_trait;
use onceward::{Cause, Error, Result};
use sqlx::{query, query_as, query_scalar, raw_sql};

use super::{Order, Repository};

const INSERT_ORDER: &str =
    "INSERT INTO orders (tenant, id, sku, quantity, status) VALUES ($1, $2, $3, $4, $5)";
const SET_STATUS: &str = "UPDATE orders SET status = $3 WHERE tenant = $1 AND id = $2";
const DEPOSIT: &str = "
    INSERT INTO accounts (tenant, account, balance) VALUES ($1, $2, $3)
    ON CONFLICT (tenant, account) DO UPDATE SET balance = accounts.balance + $3
    WHERE accounts.balance <= 9223372036854775807 - $3
    RETURNING balance";
const ORDERS: &str = "SELECT id, sku, quantity, status FROM orders WHERE tenant = $1 ORDER BY id";
const BALANCE: &str = "SELECT balance FROM accounts WHERE tenant = $1 AND account = $2";

macro_rules! impl_repository {
    ($backend:ty, $tables:literal) => {
        #[async_trait]
        impl Repository for $backend {
            async fn create_tables(&self) -> Result<()> {
                let mut transaction = self.pool().begin().await.map_err(classify)?;
                // Citus takes one statement at a time.
                for statement in include_str!($tables).trim_end().split_terminator(';') {
                    raw_sql(statement).execute(&mut *transaction).await.map_err(classify)?;
                }
                transaction.commit().await.map_err(classify)
            }

            async fn insert_order(
                connection: &mut Self::Connection,
                tenant: &str,
                order: &Order,
            ) -> Result<()> {
                let insert = query(INSERT_ORDER).bind(tenant).bind(&order.id).bind(&order.sku);
                let insert = insert.bind(order.quantity).bind(&order.status);
                insert.execute(connection).await.map(drop).map_err(classify)
            }

            async fn set_status(
                connection: &mut Self::Connection,
                tenant: &str,
                id: &str,
                status: &str,
            ) -> Result<()> {
                let update = query(SET_STATUS).bind(tenant).bind(id).bind(status);
                update.execute(connection).await.map(drop).map_err(classify)
            }

            async fn deposit(
                connection: &mut Self::Connection,
                tenant: &str,
                account: &str,
                amount: i64,
            ) -> Result<Option<i64>> {
                let upsert = query_scalar(DEPOSIT).bind(tenant).bind(account).bind(amount);
                upsert.fetch_optional(connection).await.map_err(classify)
            }

            async fn orders(&self, tenant: &str) -> Result<Vec<Order>> {
                let rows = query_as(ORDERS).bind(tenant).fetch_all(self.pool()).await;
                let order = |(id, sku, quantity, status)| Order { id, sku, quantity, status };
                Ok(rows.map_err(classify)?.into_iter().map(order).collect())
            }

            async fn balance(&self, tenant: &str, account: &str) -> Result<Option<i64>> {
                let select = query_scalar(BALANCE).bind(tenant).bind(account);
                select.fetch_optional(self.pool()).await.map_err(classify)
            }
        }
    };
}

impl_repository!(onceward_postgres::Postgres, "../../sql/postgres.sql");
impl_repository!(onceward_sqlite::Sqlite, "../../sql/sqlite.sql");

/// An outage is answered with 503, and anything else with 500.
pub(super) fn classify(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => Error::Unavailable(Cause::new(error)),
        _ => Error::Database(Cause::new(error)),
    }
}

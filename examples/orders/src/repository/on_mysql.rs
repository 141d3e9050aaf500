//! MySQL and MariaDB, which have no RETURNING in common and give names back as bytes.

use async_trait::async_trait;
use onceward::Result;
use onceward_mysql::MySql;
use sqlx::mysql::MySqlRow;
use sqlx::{MySqlConnection, Row, query, query_scalar, raw_sql};

use super::on_sqlx::classify;
use super::{Order, Repository};

const INSERT_ORDER: &str =
    "INSERT INTO orders (tenant, id, sku, quantity, status) VALUES (?, ?, ?, ?, ?)";
const SET_STATUS: &str = "UPDATE orders SET status = ? WHERE tenant = ? AND id = ?";
const OPEN_ACCOUNT: &str = "
    INSERT INTO accounts (tenant, account, balance) VALUES (?, ?, 0)
    ON DUPLICATE KEY UPDATE balance = balance";
const LOCK_BALANCE: &str =
    "SELECT balance FROM accounts WHERE tenant = ? AND account = ? FOR UPDATE";
const SET_BALANCE: &str = "UPDATE accounts SET balance = ? WHERE tenant = ? AND account = ?";
const ORDERS: &str = "SELECT id, sku, quantity, status FROM orders WHERE tenant = ? ORDER BY id";
const BALANCE: &str = "SELECT balance FROM accounts WHERE tenant = ? AND account = ?";

#[async_trait]
impl Repository for MySql {
    async fn create_tables(&self) -> Result<()> {
        let create = raw_sql(include_str!("../../sql/mysql.sql"));
        create.execute(self.pool()).await.map(drop).map_err(classify)
    }

    async fn insert_order(
        connection: &mut MySqlConnection,
        tenant: &str,
        order: &Order,
    ) -> Result<()> {
        let Order { id, sku, quantity, status } = order;
        let insert =
            query(INSERT_ORDER).bind(tenant).bind(id).bind(sku).bind(quantity).bind(status);
        insert.execute(connection).await.map(drop).map_err(classify)
    }

    async fn set_status(
        connection: &mut MySqlConnection,
        tenant: &str,
        id: &str,
        status: &str,
    ) -> Result<()> {
        let update = query(SET_STATUS).bind(status).bind(tenant).bind(id);
        update.execute(connection).await.map(drop).map_err(classify)
    }

    async fn deposit(
        connection: &mut MySqlConnection,
        tenant: &str,
        account: &str,
        amount: i64,
    ) -> Result<Option<i64>> {
        query(OPEN_ACCOUNT)
            .bind(tenant)
            .bind(account)
            .execute(&mut *connection)
            .await
            .map_err(classify)?;
        let lock = query_scalar::<_, i64>(LOCK_BALANCE).bind(tenant).bind(account);
        let before = lock.fetch_all(&mut *connection).await.map_err(classify)?;
        let Some(balance) = before.first().and_then(|it| it.checked_add(amount)) else {
            return Ok(None);
        };
        let update = query(SET_BALANCE).bind(balance).bind(tenant).bind(account);
        update.execute(connection).await.map(|_| Some(balance)).map_err(classify)
    }

    async fn orders(&self, tenant: &str) -> Result<Vec<Order>> {
        let order = |row: MySqlRow| {
            let text = |column: &str| row.try_get_unchecked(column);
            Ok(Order {
                id: text("id")?,
                sku: text("sku")?,
                quantity: row.try_get("quantity")?,
                status: text("status")?,
            })
        };
        query(ORDERS).bind(tenant).try_map(order).fetch_all(self.pool()).await.map_err(classify)
    }

    async fn balance(&self, tenant: &str, account: &str) -> Result<Option<i64>> {
        let select = query_scalar(BALANCE).bind(tenant).bind(account);
        select.fetch_optional(self.pool()).await.map_err(classify)
    }
}

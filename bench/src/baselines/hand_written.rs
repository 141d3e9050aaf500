//! Idempotency keys and an outbox as one writes them by hand: a statement for each step.

use anyhow::{Result, ensure};
use onceward::{Fingerprint, Key};
use onceward_bench::environment::{Environment, PAYLOAD, Schema};
use sqlx::{PgConnection, SqlStr};

use crate::service::run;

#[derive(Clone)]
pub struct HandWritten {
    pub schema: Schema,
    claim: SqlStr,
    order: SqlStr,
    enqueue: SqlStr,
    respond: SqlStr,
    find: SqlStr,
}

impl HandWritten {
    pub async fn new(environment: &Environment) -> Result<Self> {
        let schema = environment.create_schema("hand_written").await?;
        schema.run_each(
            "CREATE TABLE {schema}.keys (
                 tenant text, key text, fingerprint bytea NOT NULL, status smallint, response bytea,
                 created_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (tenant, key));
             CREATE INDEX ON {schema}.keys (created_at);
             CREATE TABLE {schema}.outbox (
                 id bigserial PRIMARY KEY, queue text NOT NULL, message_id uuid NOT NULL, payload bytea NOT NULL,
                 attempts integer NOT NULL DEFAULT 0, visible_at timestamptz NOT NULL DEFAULT now());
             CREATE INDEX ON {schema}.outbox (queue, visible_at)",
        )
        .await?;
        Ok(Self {
            claim: schema.sql("INSERT INTO {schema}.keys (tenant, key, fingerprint) VALUES ('bench', $1, $2) ON CONFLICT DO NOTHING"),
            order: schema.insert_order(),
            enqueue: schema.sql("INSERT INTO {schema}.outbox (queue, message_id, payload) VALUES ('bench', $1, $2)"),
            respond: schema.sql("UPDATE {schema}.keys SET status = 201, response = $2 WHERE tenant = 'bench' AND key = $1"),
            find: schema.sql("SELECT fingerprint, status, response FROM {schema}.keys WHERE tenant = 'bench' AND key = $1"),
            schema,
        })
    }

    pub async fn request(self, key: Key) -> Result<()> {
        let mut transaction = self.schema.pool.begin().await?;
        ensure!(self.claim(&mut transaction, &key).await?, "a new key was taken");
        sqlx::query(self.order.clone()).bind(PAYLOAD).execute(&mut *transaction).await?;
        self.enqueue(&mut transaction).await?;
        sqlx::query(self.respond)
            .bind(key.as_str())
            .bind(PAYLOAD)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// The same statements on tokio-postgres.
    pub async fn request_on(self, pool: deadpool_postgres::Pool, key: Key) -> Result<()> {
        let mut client = pool.get().await?;
        let transaction = client.transaction().await?;
        let (key, fingerprint) = (key.as_str(), Fingerprint::of(PAYLOAD));
        let (fingerprint, payload) = (fingerprint.as_bytes(), &PAYLOAD[..]);
        let claimed = run(&transaction, &self.claim, &[&key, &fingerprint]).await?;
        ensure!(claimed == 1, "a new key was taken");
        run(&transaction, &self.order, &[&payload]).await?;
        run(&transaction, &self.enqueue, &[&uuid::Uuid::new_v4(), &payload]).await?;
        run(&transaction, &self.respond, &[&key, &payload]).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn bare_on(self, pool: deadpool_postgres::Pool) -> Result<()> {
        let mut client = pool.get().await?;
        let transaction = client.transaction().await?;
        run(&transaction, &self.order, &[&&PAYLOAD[..]]).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn accept(self, key: Key) -> Result<()> {
        let mut transaction = self.schema.pool.begin().await?;
        ensure!(self.claim(&mut transaction, &key).await?, "a new key was taken");
        self.enqueue(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn replay(self, key: Key) -> Result<()> {
        let mut connection = self.schema.pool.acquire().await?;
        let mut transaction = sqlx::Connection::begin(&mut *connection).await?;
        ensure!(!self.claim(&mut transaction, &key).await?, "a completed key was claimed again");
        transaction.rollback().await?;
        let (fingerprint, _, response): (Vec<u8>, i16, Vec<u8>) =
            sqlx::query_as(self.find).bind(key.as_str()).fetch_one(&mut *connection).await?;
        ensure!(
            fingerprint == Fingerprint::of(PAYLOAD).as_bytes() && response == PAYLOAD,
            "the replay differs"
        );
        Ok(())
    }

    /// The business write with no protection at all.
    pub async fn bare(self) -> Result<()> {
        let mut transaction = self.schema.pool.begin().await?;
        sqlx::query(self.order).bind(PAYLOAD).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    async fn claim(&self, connection: &mut PgConnection, key: &Key) -> Result<bool> {
        let fingerprint = Fingerprint::of(PAYLOAD);
        let claim = sqlx::query(self.claim.clone()).bind(key.as_str()).bind(fingerprint.as_bytes());
        Ok(claim.execute(connection).await?.rows_affected() == 1)
    }

    async fn enqueue(&self, connection: &mut PgConnection) -> Result<()> {
        sqlx::query(self.enqueue.clone())
            .bind(uuid::Uuid::new_v4())
            .bind(PAYLOAD)
            .execute(connection)
            .await?;
        Ok(())
    }
}

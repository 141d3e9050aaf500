use std::time::Duration;

use onceward::contract::sql::Row;
use onceward::contract::{
    Acceptance, Claim, Claimed, Fenced, Finish, OperationId, OperationRow, Operations, Rewrite,
    Session, Token, async_trait,
};
use onceward::{Isolation, Result};

use crate::backend::Postgres;
use crate::connection::{Execute, Held};
use crate::driver::Driver;
use crate::enqueue::bind_messages;
use crate::error::malformed;
use crate::pool::Checkout;
use crate::query::Query;
use crate::rows;
use crate::session::bind_claim;
use crate::transaction::{Connection, PostgresTransaction};

#[async_trait]
impl<D: Driver> Operations for Postgres<D> {
    async fn find(&self, id: &OperationId) -> Result<Option<OperationRow>> {
        let query = Query::new(self.sql.find()).bind(id);
        let rows = Checkout::repeatable(self.driver.pool(), &query).await?;
        Ok(rows::each(rows, Row::operation)?.pop())
    }

    async fn claim(&self, connection: &mut Connection<D>, claim: &Claim) -> Result<Claimed> {
        self.on(connection).claim(claim).await
    }

    async fn accept(&self, batch: &[Acceptance]) -> Result<Vec<Claimed>> {
        let claims: Vec<_> = batch.iter().map(|acceptance| &acceptance.claim).collect();
        let query =
            bind_messages(Query::new(self.sql.accept()), batch.iter().map(|it| &it.message));
        let query = bind_claim!(query, each claims);
        let mut checkout = self.checkout().await?;
        let rows = self.deadline().commit(checkout.connection().fetch(&query)).await?;
        checkout.release();
        let mut results = vec![Claimed::Won; batch.len()];
        for row in rows {
            let index = row.number::<usize>("position")?.wrapping_sub(1);
            let result =
                results.get_mut(index).ok_or_else(|| malformed("a claim that was not made"))?;
            // `locked` is NULL if there was a row, false if another claim has the lock, and true if
            // we took the lock but lost the insert. The row is read from another snapshot, which may lack it.
            *result = match (row.integer("locked")?, row.integer("state")?) {
                (None, Some(_)) => Claimed::Found(Box::new(row.operation()?)),
                (Some(0), _) => Claimed::Busy,
                _ => Claimed::Again,
            };
        }
        Ok(results)
    }

    async fn finish(&self, connection: &mut Connection<D>, finish: &Finish) -> Result<bool> {
        self.on(connection).finish(finish).await
    }

    async fn begin_claim(
        &self,
        isolation: Isolation,
        claim: &Claim,
        contended: bool,
    ) -> Result<Result<PostgresTransaction<D>, Claimed>> {
        self.lock_key(isolation, claim, contended).await
    }

    async fn commit_claim(
        &self,
        transaction: PostgresTransaction<D>,
        claim: &Claim,
        finish: &Finish,
    ) -> Result<bool> {
        self.write_once(transaction, claim, finish).await.map(|()| true)
    }

    async fn renew(&self, id: &OperationId, token: Token, lease: Duration) -> Result<Fenced> {
        let query = Query::new(self.sql.renew()).bind(id).bind(token).bind(lease);
        self.run_renewal(&query, 1).await?.pop().ok_or_else(|| malformed("no result"))
    }

    async fn lock(
        &self,
        connection: &mut Connection<D>,
        id: &OperationId,
    ) -> Result<Option<OperationRow>> {
        self.on(connection).lock(id).await
    }

    async fn rewrite(&self, connection: &mut Connection<D>, rewrites: &[Rewrite]) -> Result<()> {
        self.on(connection).rewrite(rewrites).await
    }

    async fn remove(&self, connection: &mut Connection<D>, id: &OperationId) -> Result<()> {
        self.on(connection).remove(id).await
    }

    async fn redact(&self, connection: &mut Connection<D>, ids: &[OperationId]) -> Result<()> {
        self.on(connection).redact(ids).await
    }
}

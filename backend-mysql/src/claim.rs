//! Claims that neither wait for a twin nor lock a gap.
//!
//! InnoDB has no lock that can be tried and that ends with the transaction, and an INSERT waits for an
//! uncommitted twin. So a claim holds a named lock while it looks for such a twin with NOWAIT and
//! inserts. Above READ COMMITTED that look would lock the gap in which other keys fall, so it never
//! happens in the transaction that makes the claim.

use onceward::contract::sql::{Row, micros};
use onceward::contract::{
    Acceptance, Claim, Claimed, Finish, NewMessage, OperationId, OperationRow, Operations, State,
    Timestamp, Transaction, Transactions,
};
use onceward::{Error, Isolation, Result};

use crate::backend::MySql;
use crate::checkout::{Checkout, Link, READ_COMMITTED, RESTORE_SETTINGS, within};
use crate::error::{self, classify};
use crate::outbox::enqueue::bind_unordered;
use crate::pools::Source;
use crate::rows::Columns;
use crate::statement::{Query, Statement, one_of, sql};
use crate::transaction::{MySqlTransaction, begin_for_lending};

/// What stands in the way of a claim.
#[derive(Clone)]
enum Obstacle {
    Row(Box<OperationRow>),
    /// A transaction has inserted the row, and has not committed.
    Uncommitted,
    /// Another claim has the named lock.
    Rival,
}

impl From<Obstacle> for Claimed {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Row(row) => Self::Found(row),
            Obstacle::Uncommitted | Obstacle::Rival => Self::Busy,
        }
    }
}

impl MySql {
    fn try_lock(&self, ids: impl IntoIterator<Item = OperationId>) -> Statement {
        sql!(self, "find", ids = one_of("id", ids), lock = Statement::from("FOR UPDATE NOWAIT"))
    }

    fn release_names(&self, ids: &[OperationId]) -> Statement {
        ids.iter().map(|id| sql!(self, "release_name", id = id)).collect()
    }

    /// Opens a transaction that holds the named lock of each id that has no obstacle.
    async fn look(
        &self,
        source: Source,
        ids: &[OperationId],
    ) -> Result<(Checkout, Vec<Option<Obstacle>>)> {
        let names = Statement::from_iter(ids.iter().map(|id| sql!(self, "take_name", id = id)));
        let (mut checkout, rows) =
            self.open(source, names.then(self.select_operations(ids))).await?;
        let (named, found) = rows.split_at_checked(ids.len()).unwrap_or_default();
        let rival =
            |row: &Columns| Ok((row.integer("named")? != Some(1)).then_some(Obstacle::Rival));
        let mut obstacles = named.iter().map(rival).collect::<Result<Vec<_>>>()?;
        note_rows(ids, &mut obstacles, found)?;

        let free = ids.iter().zip(&obstacles).filter(|it| it.1.is_none()).map(|it| *it.0);
        let (free, mut link) = (Vec::from_iter(free), checkout.link());
        let all_at_once = self.try_lock(free.iter().copied()).only_if(!free.is_empty());
        if let Some(found) = link.unless_locked(all_at_once).await? {
            note_rows(ids, &mut obstacles, &found)?;
            return Ok((checkout, obstacles));
        }
        for (id, obstacle) in ids.iter().zip(&mut obstacles).filter(|it| it.1.is_none()) {
            *obstacle = match link.unless_locked(self.try_lock([*id])).await? {
                Some(found) => first_row(&found)?.map(Obstacle::Row),
                None => Some(Obstacle::Uncommitted),
            };
        }
        Ok((checkout, obstacles))
    }

    pub(crate) async fn claim_on(&self, mut link: Link<'_>, claim: &Claim) -> Result<Claimed> {
        let (mut beside, mut obstacles) = self.look(Source::Beside, &[claim.id]).await?;
        let seen = obstacles.pop().unwrap_or(Some(Obstacle::Rival));
        let claimed = match self.in_own_view(&mut link, &mut beside.link(), claim.id, seen).await? {
            Some(obstacle) => obstacle.into(),
            None if self.insert_claims(&mut link, &[claim]).await? => Claimed::Won,
            None => Claimed::Again,
        };
        // If this fails, the connection is closed, which frees the name too.
        drop(beside.rollback_then(self.release_names(&[claim.id])).await);
        Ok(claimed)
    }

    /// Corrects what `beside` has seen, since the transaction on `own` may itself have inserted, changed
    /// or removed the row.
    async fn in_own_view(
        &self,
        own: &mut Link<'_>,
        beside: &mut Link<'_>,
        id: OperationId,
        seen: Option<Obstacle>,
    ) -> Result<Option<Obstacle>> {
        match seen {
            None | Some(Obstacle::Rival) => return Ok(seen),
            Some(Obstacle::Uncommitted) => {}
            Some(Obstacle::Row(_)) => {
                // The look may have locked the row, which at SERIALIZABLE the next read would wait for.
                beside.fetch("ROLLBACK AND CHAIN".into()).await?;
                if let Some(row) = first_row(&own.fetch(self.select_operations(&[id])).await?)? {
                    return Ok(Some(Obstacle::Row(row)));
                }
                // If nobody has it locked, the snapshot is merely older than the row.
                if beside.unless_locked(self.try_lock([id])).await?.is_some() {
                    return Ok(seen);
                }
            }
        }
        match own.unless_locked(self.try_lock([id])).await? {
            Some(rows) => Ok(first_row(&rows)?.map(Obstacle::Row)),
            None => Ok(seen),
        }
    }

    pub(crate) async fn accept_batch(&self, batch: &[Acceptance]) -> Result<Vec<Claimed>> {
        let ids = Vec::from_iter(batch.iter().map(|it| it.claim.id));
        let (mut checkout, obstacles) = self.look(Source::Application, &ids).await?;
        let winners = batch.iter().zip(&obstacles).filter(|it| it.1.is_none());
        let (claims, messages): (Vec<_>, Vec<_>) =
            winners.map(|(it, _)| (&it.claim, it.message.clone())).unzip();
        if !self.insert_claims(&mut checkout.link(), &claims).await? {
            return Err(Error::Conflict(onceward::Cause::new("a claim lost at the primary key")));
        }
        self.insert_messages(&mut checkout.link(), &messages).await?;
        checkout.commit_then(self.release_names(&ids)).await?;
        Ok(obstacles.into_iter().map(|it| it.map_or(Claimed::Won, Claimed::from)).collect())
    }

    /// Says whether they all went in.
    async fn insert_claims(&self, link: &mut Link<'_>, claims: &[&Claim]) -> Result<bool> {
        let size = |claim: &&Claim| {
            let parts = [&claim.answer.content, &claim.receipt.payload];
            parts.into_iter().flatten().map(|bytes| bytes.len()).sum()
        };
        let insert = sql!(self, "claim");
        for (query, part) in Vec::from_iter(insert.for_rows(claims, size)) {
            match link.try_execute(part.iter().copied().fold(query, bind_claim)).await {
                Err(error) if error::is_duplicate(&error) => return Ok(false),
                inserted => inserted.map_err(classify)?,
            };
        }
        Ok(true)
    }

    /// The procedure looks in a transaction of its own first, so it needs no second connection.
    pub(crate) async fn begin_and_claim(
        &self,
        isolation: Isolation,
        claim: &Claim,
    ) -> Result<Result<MySqlTransaction, Claimed>> {
        // The procedure is called as text, which must hold no content.
        if claim.state != State::Running || claim.receipt.payload.is_some() {
            let mut transaction = self.begin(isolation).await?;
            return match self.claim(transaction.connection(), claim).await? {
                Claimed::Won => Ok(Ok(transaction)),
                lost => transaction.rollback().await.map(|()| Err(lost)),
            };
        }
        let level = match isolation {
            Isolation::Default => 0_i64,
            Isolation::ReadCommitted => 1,
            Isolation::RepeatableRead => 2,
            _ => 3,
        };
        let (mut checkout, is_begun) = match self.lingering.take(self.pool()) {
            Some(checkout) => self.claim_on_lingering(checkout, level, claim).await?,
            None => self.claim_on_pooled(level, claim).await?,
        };
        if is_begun {
            return Ok(Ok(MySqlTransaction(checkout)));
        }
        let read = Statement::from(READ_COMMITTED).then(self.select_operations(&[claim.id]));
        let found = checkout.link().fetch(read.then("COMMIT").then(RESTORE_SETTINGS)).await?;
        checkout.release();
        Ok(Err(first_row(&found)?.map_or(Claimed::Busy, Claimed::Found)))
    }

    /// sqlx still counts the last transaction as open, so this call can be a prepared one.
    async fn claim_on_lingering(
        &self,
        mut checkout: Checkout,
        level: i64,
        claim: &Claim,
    ) -> Result<(Checkout, bool)> {
        let call = sql!(self, "begin_claim_again")
            .prepared()
            .bind(level)
            .bind(claim.id.as_bytes().as_slice())
            .bind(claim.name.space as i8)
            .bind(claim.name.scope.as_bytes())
            .bind(claim.name.key.as_bytes())
            .bind(&*claim.fingerprint)
            .bind(claim.token.as_bytes().as_slice())
            .bind(micros(claim.lease))
            .bind(micros(claim.retention))
            .bind(claim.receipt.message_type.as_deref().map(str::as_bytes))
            .bind(claim.receipt.occurred_at.map(Timestamp::as_micros));
        let link = checkout.link();
        let refusals = within(link.deadline, call.fetch_all(link.connection)).await;
        Ok((checkout, refusals.map_err(classify)?.is_empty()))
    }

    /// sqlx begins a transaction only with a text.
    async fn claim_on_pooled(&self, level: i64, claim: &Claim) -> Result<(Checkout, bool)> {
        let call = sql!(
            self,
            "begin_claim",
            level = level,
            seconds = self.idle_seconds(),
            id = claim.id,
            space = claim.name.space as i64,
            scope = &claim.name.scope,
            key = &claim.name.key,
            fingerprint = &claim.fingerprint,
            token = claim.token,
            lease = micros(claim.lease),
            retention = micros(claim.retention),
            message_type = &claim.receipt.message_type,
            occurred_at = claim.receipt.occurred_at,
        );
        let mut checkout = self.checkout(Source::Application).await?;
        match begin_for_lending(&mut checkout, call).await {
            Err(sqlx::Error::BeginFailed) => Ok((checkout, false)),
            begun => begun.map(|()| (checkout, true)).map_err(classify),
        }
    }

    pub(crate) async fn finish_and_commit(
        &self,
        MySqlTransaction(mut checkout): MySqlTransaction,
        finish: &Finish,
    ) -> Result<bool> {
        let message = match &finish.messages[..] {
            // An empty queue stands for no message.
            [] => &NewMessage::default(),
            [message] if message.envelope.ordering_key.is_none() && message.dead.is_none() => {
                message
            }
            _ if self.finish(checkout.link().connection, finish).await? => {
                return checkout.commit().await.map(|()| true);
            }
            _ => return Ok(false),
        };
        let lingers = self.lingering.wants(&checkout, self.pool());
        let call = sql!(self, "commit_claim")
            .prepared()
            .bind(!lingers)
            .bind(finish.id.as_bytes().as_slice())
            .bind(finish.token.as_bytes().as_slice())
            .bind(finish.state as i8)
            .bind(finish.answer.verdict.as_deref())
            .bind(finish.answer.content.as_deref());
        let call = bind_unordered(call, message);
        let link = checkout.link();
        let refusals = within(link.deadline, call.fetch_all(link.connection)).await;
        let committed = refusals.map_err(error::at_commit)?.is_empty();
        match (committed, lingers) {
            (true, true) => self.lingering.keep(checkout),
            (true, false) => checkout.release(),
            (false, _) => {}
        }
        Ok(committed)
    }
}

fn first_row(rows: &[Columns]) -> Result<Option<Box<OperationRow>>> {
    rows.first().map(|row| row.operation().map(Box::new)).transpose()
}

fn note_rows(
    ids: &[OperationId],
    obstacles: &mut [Option<Obstacle>],
    rows: &[Columns],
) -> Result<()> {
    for row in rows {
        let id = OperationId::from_slice(&row.required("id", Row::bytes)?)?;
        if let Some((_, obstacle)) = ids.iter().zip(&mut *obstacles).find(|it| *it.0 == id) {
            *obstacle = Some(Obstacle::Row(Box::new(row.operation()?)));
        }
    }
    Ok(())
}

fn bind_claim(insert: Query, claim: &Claim) -> Query {
    let retention = micros(claim.retention);
    insert
        .bind(claim.id.as_bytes().as_slice())
        .bind(claim.name.space as i8)
        .bind(claim.name.scope.as_bytes())
        .bind(claim.name.key.as_bytes())
        .bind(&*claim.fingerprint)
        .bind(claim.state as i8)
        .bind(claim.token.as_bytes().as_slice())
        .bind(retention)
        .bind((claim.state == State::Running).then(|| micros(claim.lease)))
        .bind(matches!(claim.state, State::Completed | State::Failed).then_some(0_i64))
        .bind((claim.state == State::Completed).then_some(retention))
        .bind(claim.receipt.message_type.as_deref().map(str::as_bytes))
        .bind(claim.receipt.occurred_at.map(Timestamp::as_micros))
        .bind(claim.answer.verdict.as_deref())
        .bind(claim.answer.content.as_deref())
        .bind(claim.receipt.payload.as_deref())
}

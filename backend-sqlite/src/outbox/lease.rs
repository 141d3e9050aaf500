use std::collections::{HashMap, HashSet};
use std::time::Duration;

use onceward::Result;
use onceward::contract::sql::{Row, batches, micros};
use onceward::contract::{Fenced, LeaseRequest, Leased, Timestamp, Token, Transaction as _};
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use super::flow;
use crate::error::classify;
use crate::rows;
use crate::statements::Statements;
use crate::values::{fenced, limit, now, row_list};
use crate::writers::SqliteTransaction;

/// How long until the queue's next message is due: zero if one is.
pub(super) async fn next_due(
    sql: &Statements,
    connection: &mut SqliteConnection,
    queue: &str,
) -> sqlx::Result<Option<Duration>> {
    let first: Option<i64> =
        query_scalar(sql.lease_next_due()).bind(queue).fetch_one(connection).await?;
    Ok(first.map(|due| Duration::from_micros(due.saturating_sub(now()).try_into().unwrap_or(0))))
}

pub(super) async fn take(
    sql: &Statements,
    mut transaction: SqliteTransaction,
    request: &LeaseRequest,
) -> Result<Leased> {
    let (connection, now, mut leased) = (transaction.connection(), now(), Leased::default());
    if let Some(charge) = &request.charge
        && !flow::take_version(sql, connection, request, charge).await.map_err(classify)?
    {
        leased.more = true;
        return transaction.rollback().await.map(|()| leased);
    }
    let candidates = candidates(sql, connection, request, now).await.map_err(classify)?;
    let size = |&(_, size, _): &(i64, u32, i64)| size as usize;
    let fitting = batches(&candidates, request.limit, request.max_bytes, size).next();
    let due: HashMap<_, _> =
        fitting.into_iter().flatten().map(|&(row, _, due)| (row, due)).collect();
    let taken = query(sql.lease())
        .bind(now)
        .bind(row_list(due.keys().copied()))
        .bind(request.token.as_bytes())
        .bind(micros(request.lease))
        .fetch_all(&mut *connection)
        .await
        .map_err(classify)?;

    leased.messages = rows::each(taken, Row::message)?;
    for message in &mut leased.messages {
        message.due_at = due.get(&message.row).copied().map(Timestamp::from_micros);
    }
    // RETURNING promises no order.
    leased.messages.sort_by_key(|message| (message.due_at, message.row));
    leased.more = due.len() < candidates.len();
    if let Some(charge) = &request.charge {
        let recorded = flow::record(sql, connection, (&request.queue, charge), &leased.messages);
        recorded.await.map_err(classify)?;
    }
    if candidates.len() < request.limit && request.shares.is_empty() {
        leased.next_due = next_due(sql, connection, &request.queue).await.map_err(classify)?;
    }
    transaction.commit().await?;
    Ok(leased)
}

/// The row, size and due time of each message that the lease could take.
async fn candidates(
    sql: &Statements,
    connection: &mut SqliteConnection,
    request: &LeaseRequest,
    now: i64,
) -> sqlx::Result<Vec<(i64, u32, i64)>> {
    let select = |sql, most| query_as(sql).bind(now).bind(&request.queue).bind(limit(most));
    if request.shares.is_empty() {
        return select(sql.lease_candidates(), request.limit).fetch_all(connection).await;
    }
    let mut candidates = Vec::new();
    for share in &request.shares {
        let select = select(sql.lease_share(), share.limit).bind(&share.tenant);
        candidates.extend(select.fetch_all(&mut *connection).await?);
    }
    Ok(candidates)
}

pub(super) async fn extend(
    sql: &Statements,
    mut transaction: SqliteTransaction,
    leases: &[(i64, Token)],
    lease: Duration,
) -> Result<Vec<Fenced>> {
    let mut results = Vec::with_capacity(leases.len());
    for run in leases.chunk_by(|one, next| one.1 == next.1) {
        let extended: Vec<i64> = query_scalar(sql.extend())
            .bind(now())
            .bind(row_list(run.iter().map(|(row, _)| *row)))
            .bind(run[0].1.as_bytes())
            .bind(micros(lease))
            .fetch_all(transaction.connection())
            .await
            .map_err(classify)?;
        let extended = HashSet::<i64>::from_iter(extended);
        results.extend(run.iter().map(|(row, _)| fenced(extended.contains(row))));
    }
    transaction.commit().await?;
    Ok(results)
}

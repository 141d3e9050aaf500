//! Order within a key. Neighbours are found by plain reads, and then locked by their row ids: a scan that
//! skips locked rows is no view of the committed ones.

use std::collections::HashSet;

use onceward::contract::sql::Row;
use onceward::{Bytes, Result};

use crate::backend::MySql;
use crate::checkout::Link;
use crate::rows::Columns;
use crate::statement::{Statement, one_of, sql};

pub(super) const READY: i64 = 0;
pub(super) const UNCHECKED: i64 = 1;
pub(super) const BLOCKED: i64 = 2;
pub(super) const DEAD: i64 = 3;
/// The most messages that one call checks at one end of a queue.
pub(super) const CHECKS: usize = 500;

/// A message that this transaction has locked.
pub(super) struct Held {
    pub(super) row: i64,
    pub(super) stage: i64,
    pub(super) token: Option<Bytes>,
    pub(super) hash: Option<Bytes>,
}

impl Held {
    pub(super) fn read(row: &Columns) -> Result<Self> {
        let (token, hash) = (row.bytes("token")?, row.bytes("ordering_hash")?);
        Ok(Self { row: row.row_id()?, stage: row.number("stage")?, token, hash })
    }
}

pub(super) fn neighbour(row: &Columns) -> Result<Option<i64>> {
    row.integer("neighbour")
}

impl MySql {
    /// Locks those of the rows that exist, meet `condition` and are not locked by another.
    pub(super) fn try_hold(&self, rows: &[i64], condition: Statement) -> Statement {
        let lock = Statement::from("FOR UPDATE SKIP LOCKED");
        sql!(self, "hold", rows = one_of("row_id", rows), condition = condition, lock = lock)
            .only_if(!rows.is_empty())
    }

    /// Locks whichever of these rows it can.
    pub(super) async fn pin(
        &self,
        link: &mut Link<'_>,
        rows: &[Option<i64>],
    ) -> Result<HashSet<i64>> {
        let rows = Vec::from_iter(rows.iter().flatten().copied());
        Ok(link
            .each(self.try_hold(&rows, "TRUE".into()), Columns::row_id)
            .await?
            .into_iter()
            .collect())
    }

    /// One row for each message, with its `neighbour`.
    pub(super) fn successors<'h>(&self, held: impl IntoIterator<Item = &'h Held>) -> Statement {
        let select = sql!(self, "successor");
        held.into_iter().map(|it| select.clone().set("hash", &it.hash).set("row", it.row)).collect()
    }

    /// Moves messages that wait for their turn, which this transaction has locked or may wait for.
    pub(super) fn move_to(&self, stage: i64, rows: &[i64]) -> Statement {
        sql!(self, "move", stage = stage, rows = one_of("row_id", rows)).only_if(!rows.is_empty())
    }

    pub(super) fn select_unchecked(&self, queue: &str, order: &'static str) -> Statement {
        sql!(self, "unchecked", queue = queue, order = Statement::from(order), limit = CHECKS)
    }

    /// Makes each of these unchecked messages ready or blocked, if it can, and says whether that was
    /// enough headway to ask again at once.
    pub(super) async fn check_order(&self, link: &mut Link<'_>, rows: &[i64]) -> Result<bool> {
        let held = link.each(self.try_hold(rows, one_of("stage", [UNCHECKED])), Held::read).await?;
        let select = sql!(self, "predecessor");
        let selects = held.iter().map(|it| select.clone().set("hash", &it.hash).set("row", it.row));
        let predecessors = link.each(Statement::from_iter(selects), neighbour).await?;
        // A message is blocked only under a lock on its predecessor, whose removal then sees it.
        let pinned = self.pin(link, &predecessors).await?;
        let (mut ready, mut blocked) = (Vec::new(), Vec::new());
        for (message, predecessor) in held.iter().zip(predecessors) {
            match predecessor {
                None => ready.push(message.row),
                Some(row) if pinned.contains(&row) => blocked.push(message.row),
                Some(_) => {}
            }
        }
        link.fetch(self.move_to(READY, &ready).then(self.move_to(BLOCKED, &blocked))).await?;
        Ok(ready.len() + blocked.len() > CHECKS / 2)
    }
}

//! Deletes expired operations and controls, and the rows of ordering keys that have no messages.

use onceward::Result;
use onceward::contract::sql::Row;
use onceward::contract::{Transaction, Usage};
use uuid::Uuid;

use crate::backend::Postgres;
use crate::driver::Driver;
use crate::query::Query;
use crate::rows;
use crate::statements::BY_INDEX;

/// The most batches of ordering keys that one purge looks at.
const MAX_KEY_BATCHES: usize = 100;
/// The first batch of keys is small, since beside many live keys it is usually the only one.
const SAMPLE: usize = 100;
/// A sweep goes on while at least one key in this many is idle.
const WORTHWHILE: usize = 10;

impl<D: Driver> Postgres<D> {
    pub(super) async fn purge_batch(&self, limit: usize) -> Result<u64> {
        self.sweep_ordering_keys(limit).await?;
        let mut transaction = self.begin_admin("").await?;
        let purge = Query::new(self.sql.purge()).bind(limit);
        let purged = self.on(transaction.connection()).execute(purge).await?;
        let controls = Query::new(self.sql.purge_controls()).bind(limit).bind(Usage::KEPT_FOR);
        self.on(transaction.connection()).execute(controls).await?;
        transaction.commit().await.map(|()| purged)
    }

    /// Goes round the hashes from a random point. They are uniform, so one batch is a fair sample,
    /// and the sweep can stop at the first that has few idle keys, however many keys there are.
    async fn sweep_ordering_keys(&self, limit: usize) -> Result<()> {
        let start = Uuid::new_v4().as_u64_pair().0.cast_signed();
        let (mut from, mut to, mut batch) = (start, i64::MAX, limit.min(SAMPLE));
        for _ in 0..MAX_KEY_BATCHES {
            let mut transaction = self.begin_admin(BY_INDEX).await?;
            let sweep = Query::new(self.sql.purge_ordering_keys()).bind(from).bind(to).bind(batch);
            let row = rows::only(self.on(transaction.connection()).fetch(sweep).await?)?;
            transaction.commit().await?;
            let (seen, dropped): (usize, usize) = (row.number("seen")?, row.number("dropped")?);
            match row.integer("last")?.filter(|_| seen == batch) {
                Some(last) if dropped * WORTHWHILE >= seen => {
                    (from, batch) = (last.saturating_add(1), limit);
                }
                None if to == i64::MAX => (from, to) = (i64::MIN, start.saturating_sub(1)),
                _ => break,
            }
        }
        Ok(())
    }
}

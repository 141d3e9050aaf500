//! Stores history, for operators and for workers.

use super::shared::Shared;
use crate::contract::{Backend, NewEntry, Transaction};
use crate::model::{Isolation, Result, Token};
use crate::runtime::calls::retry_conflicts;

impl<B: Backend> Shared<B> {
    /// Stores entries in an open transaction. A backend of the first revision has no history.
    pub(crate) async fn record(
        &self,
        connection: &mut B::Connection,
        mut entries: Vec<NewEntry>,
    ) -> Result<()> {
        if entries.is_empty() || self.settings.revision < 2 {
            return Ok(());
        }
        // A random start keeps apart two transactions of one moment, and needs no sequence that a copy
        // of the database could leave behind.
        let start = Token::random().as_bytes().last_chunk().copied().map_or(0, i64::from_le_bytes);
        for (entry, number) in entries.iter_mut().zip(start >> 1..) {
            entry.number = number;
        }
        self.backend.record(connection, &entries).await
    }

    /// The same in a transaction of its own.
    pub(crate) async fn record_alone(&self, entries: &[NewEntry]) -> Result<()> {
        retry_conflicts(|| async {
            let mut transaction = self.backend.begin(Isolation::ReadCommitted).await?;
            self.record(transaction.connection(), entries.to_vec()).await?;
            transaction.commit().await
        })
        .await
    }
}

//! Lets a mutant know which transactions are still open.

use std::any::Any;

use async_trait::async_trait;
use onceward::contract::Transaction;
use onceward::{CancellationToken, Result};
use onceward_conformance::mutation::{Connection, Open};
use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use crate::transactions::take;

/// What open transactions have done, each with a token that is cancelled when its transaction ends.
#[derive(Default)]
pub(crate) struct OpenWork<T>(Mutex<Vec<(T, CancellationToken)>>);

impl<T: Clone> OpenWork<T> {
    pub(crate) fn record(&self, on: &mut Connection, work: T) {
        let ended = CancellationToken::new();
        self.0.lock().push((work, ended.clone()));
        *on = Connection(Box::new(Watched { open: take(on), _ended: ended.drop_guard() }));
    }

    pub(crate) fn open(&self) -> Vec<(T, CancellationToken)> {
        let mut all = self.0.lock();
        all.retain(|(_, ended)| !ended.is_cancelled());
        all.clone()
    }
}

/// A transaction that cancels a token once it has ended.
struct Watched {
    open: Connection,
    _ended: DropGuard,
}

#[async_trait]
impl Open for Watched {
    fn driver(&mut self) -> &mut (dyn Any + Send) {
        self.open.0.driver()
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { open, _ended } = *self;
        open.commit().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        let Self { open, _ended } = *self;
        open.rollback().await
    }
}

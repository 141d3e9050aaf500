//! The operator's work that needs the backend's transactions, behind a trait that hides the
//! backend's type.

use async_trait::async_trait;

use crate::contract::{
    Administration, Backend, ControlChange, ControlRow, OperationRow, Selection, Session,
    Transaction,
};
use crate::model::limits::BATCH;
use crate::model::report::Disposal;
use crate::model::{Intervention, Isolation, OperationId, Result, Token};
use crate::rules::attempt::early_retry;
use crate::rules::compensation::Compensation;
use crate::rules::dead_messages::{DeadMessageAction, marks};
use crate::runtime::calls::retry_conflicts;
use crate::store::Store;
use crate::store::borrowed::OnConnection;
use crate::store::intervene::{self, AdminAction, lock_compensation};

#[async_trait]
pub(super) trait AnyStore: Send + Sync {
    fn administration(&self) -> &dyn Administration;
    async fn find(&self, id: &OperationId) -> Result<Option<OperationRow>>;
    async fn intervene(&self, id: &OperationId, action: AdminAction) -> Result<Intervention>;
    /// The ids are sorted.
    async fn redact_completed(&self, ids: &[OperationId]) -> Result<()>;
    /// The rows are distinct and sorted. Those that do not exist are left out of the answer.
    async fn dispose(
        &self,
        rows: &[i64],
        action: DeadMessageAction,
    ) -> Result<Vec<(i64, Disposal)>>;
    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>>;
    async fn change_controls(&self, changes: &[ControlChange]) -> Result<()>;
    /// The rows are distinct and sorted. It returns how many were waiting for a retry.
    async fn retry_now(&self, rows: &[i64]) -> Result<u64>;
}

#[async_trait]
impl<B: Backend> AnyStore for Store<B> {
    fn administration(&self) -> &dyn Administration {
        self.backend()
    }

    async fn find(&self, id: &OperationId) -> Result<Option<OperationRow>> {
        self.backend().find(id).await
    }

    async fn intervene(&self, id: &OperationId, action: AdminAction) -> Result<Intervention> {
        intervene::apply(&self.0, id, &action).await
    }

    async fn redact_completed(&self, ids: &[OperationId]) -> Result<()> {
        retry_conflicts(|| async {
            let mut transaction = self.backend().begin(Isolation::ReadCommitted).await?;
            self.backend().redact(transaction.connection(), ids).await?;
            transaction.commit().await
        })
        .await
    }

    async fn dispose(
        &self,
        rows: &[i64],
        action: DeadMessageAction,
    ) -> Result<Vec<(i64, Disposal)>> {
        let backend = self.backend();
        let run = || async {
            let mut transaction = backend.begin(Isolation::ReadCommitted).await?;
            let mut session = OnConnection { backend, connection: transaction.connection() };
            let results = dispose(&mut session, rows, action).await?;
            transaction.commit().await.map(|()| results)
        };
        retry_conflicts(run).await.inspect(|_| self.wake())
    }

    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>> {
        retry_conflicts(|| self.backend().controls(queue)).await
    }

    async fn change_controls(&self, changes: &[ControlChange]) -> Result<()> {
        self.0.change_controls(changes).await
    }

    async fn retry_now(&self, rows: &[i64]) -> Result<u64> {
        let backend = self.backend();
        let run = || async {
            let mut transaction = backend.begin(Isolation::ReadCommitted).await?;
            let locked =
                backend.lock_messages(transaction.connection(), Selection::Rows(rows)).await?;
            let dispositions: Vec<_> = locked.iter().filter_map(early_retry).collect();
            if !dispositions.is_empty() {
                backend.settle(transaction.connection(), &dispositions).await?;
            }
            transaction.commit().await.map(|()| dispositions.len() as u64)
        };
        retry_conflicts(run).await.inspect(|_| self.wake())
    }
}

async fn dispose(
    session: &mut dyn Session,
    rows: &[i64],
    action: DeadMessageAction,
) -> Result<Vec<(i64, Disposal)>> {
    let (mut results, mut dispositions, mut rewrites) = (Vec::new(), Vec::new(), Vec::new());
    for message in session.lock_messages(Selection::Rows(rows)).await? {
        let compensation = match action {
            DeadMessageAction::Redrive(_) => lock_compensation(session, marks(&message)).await?,
            DeadMessageAction::Discard => Compensation::default(),
        };
        let result = action.check(&message, compensation);
        results.push((message.row, result));
        if result == Disposal::Applied {
            dispositions.push(action.disposition(&message));
            dispositions.extend(compensation.withdrawal());
            rewrites.extend(action.rewrite(&message, Token::random()));
        }
    }
    // A dead compensation may have been chosen together with its message. The withdrawal came first,
    // and wins.
    dispositions.sort_by_key(|disposition| disposition.row);
    dispositions.dedup_by_key(|disposition| disposition.row);
    for batch in dispositions.chunks(BATCH) {
        session.settle(batch).await?;
    }
    if !rewrites.is_empty() {
        rewrites.sort_unstable_by_key(|rewrite| rewrite.id);
        session.rewrite(&rewrites).await?;
    }
    Ok(results)
}

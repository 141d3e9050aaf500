//! The operator's work that needs the backend's transactions, behind a trait that hides the
//! backend's type.

use async_trait::async_trait;

use crate::contract::{
    Administration, Backend, ControlChange, ControlRow, MessageRow, NewEntry, OperationRow,
    Selection, Session, Transaction,
};
use crate::model::limits::BATCH;
use crate::model::report::Disposal;
use crate::model::{
    Cancellation, Intervention, Isolation, OperationId, OperationName, Result, Token,
};
use crate::rules::attempt::early_retry;
use crate::rules::compensation::Compensation;
use crate::rules::dead_messages::{DeadMessageAction, marks};
use crate::rules::history::{Act, entries_of};
use crate::runtime::calls::retry_conflicts;
use crate::store::Store;
use crate::store::borrowed::OnConnection;
use crate::store::intervene::{self, AdminAction, Touched, lock_compensation};

/// Each `act` is recorded in the transaction that carries it out, and only if it changes something.
#[async_trait]
pub(super) trait AnyStore: Send + Sync {
    fn administration(&self) -> &dyn Administration;
    async fn find(&self, id: &OperationId) -> Result<Option<OperationRow>>;
    async fn intervene(
        &self,
        name: &OperationName,
        action: AdminAction,
        act: Option<Act>,
    ) -> Result<Intervention>;
    async fn cancel(&self, name: &OperationName, act: &Act) -> Result<Cancellation>;
    async fn record(&self, entries: &[NewEntry]) -> Result<()>;
    /// For an operation that is gone, and whose history is not.
    async fn redact_history(&self, name: &OperationName, act: &Act) -> Result<()>;
    /// The ids are sorted.
    async fn redact_completed(&self, ids: &[OperationId]) -> Result<()>;
    /// The rows are distinct and sorted. Those that do not exist are left out of the answer.
    async fn dispose(
        &self,
        rows: &[i64],
        action: DeadMessageAction,
        act: Option<&Act>,
    ) -> Result<Vec<(i64, Disposal)>>;
    async fn controls(&self, queue: Option<&str>) -> Result<Vec<ControlRow>>;
    async fn change_controls(&self, changes: &[ControlChange]) -> Result<()>;
    /// The rows are distinct and sorted. It returns how many were waiting for a retry.
    async fn retry_now(&self, rows: &[i64], act: &Act) -> Result<u64>;
}

#[async_trait]
impl<B: Backend> AnyStore for Store<B> {
    fn administration(&self) -> &dyn Administration {
        self.backend()
    }

    async fn find(&self, id: &OperationId) -> Result<Option<OperationRow>> {
        self.backend().find(id).await
    }

    async fn intervene(
        &self,
        name: &OperationName,
        action: AdminAction,
        act: Option<Act>,
    ) -> Result<Intervention> {
        let backend = self.backend();
        let run = || async {
            let mut transaction = backend.begin(Isolation::ReadCommitted).await?;
            let mut session = OnConnection { backend, connection: transaction.connection() };
            let mut touched = Touched::default();
            let result =
                intervene::apply_on(&mut session, &name.id(), &action, &mut touched).await?;
            if result == Intervention::Applied {
                if matches!(action, AdminAction::Redact) {
                    backend.redact_history(transaction.connection(), entries_of(name)).await?;
                }
                let entries =
                    act.as_ref().map(|act| entries(act, name, &touched)).unwrap_or_default();
                self.0.record(transaction.connection(), entries).await?;
            }
            transaction.commit().await.map(|()| result)
        };
        // The deciding message may have been holding back its ordering key, and a notice may be due.
        retry_conflicts(run).await.inspect(|_| self.0.notifier.wake_everywhere(None))
    }

    async fn cancel(&self, name: &OperationName, act: &Act) -> Result<Cancellation> {
        let backend = self.backend();
        let run = || async {
            let mut transaction = backend.begin(Isolation::ReadCommitted).await?;
            let mut session = OnConnection { backend, connection: transaction.connection() };
            let mut touched = Touched::default();
            let result = intervene::cancel(&mut session, &name.id(), &mut touched).await?;
            if matches!(result, Cancellation::Prevented | Cancellation::MayHaveHappened) {
                self.0.record(transaction.connection(), entries(act, name, &touched)).await?;
            }
            transaction.commit().await.map(|()| result)
        };
        retry_conflicts(run).await.inspect(|_| self.wake())
    }

    async fn record(&self, entries: &[NewEntry]) -> Result<()> {
        self.0.record_alone(entries).await
    }

    async fn redact_history(&self, name: &OperationName, act: &Act) -> Result<()> {
        retry_conflicts(|| async {
            let mut transaction = self.backend().begin(Isolation::ReadCommitted).await?;
            self.backend().redact_history(transaction.connection(), entries_of(name)).await?;
            self.0.record(transaction.connection(), act.on_subject(name, None, None)).await?;
            transaction.commit().await
        })
        .await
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
        act: Option<&Act>,
    ) -> Result<Vec<(i64, Disposal)>> {
        let backend = self.backend();
        let run = || async {
            let mut transaction = backend.begin(Isolation::ReadCommitted).await?;
            let mut session = OnConnection { backend, connection: transaction.connection() };
            let messages = session.lock_messages(Selection::Rows(rows)).await?;
            let results = dispose(&mut session, &messages, action).await?;
            let applied = messages.iter().zip(&results).filter(|it| it.1.1 == Disposal::Applied);
            let applied: Vec<_> = applied.map(|(message, _)| message).collect();
            let entries = act.map(|act| act.on_messages(&applied)).unwrap_or_default();
            self.0.record(transaction.connection(), entries).await?;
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

    async fn retry_now(&self, rows: &[i64], act: &Act) -> Result<u64> {
        let backend = self.backend();
        let run = || async {
            let mut transaction = backend.begin(Isolation::ReadCommitted).await?;
            let locked =
                backend.lock_messages(transaction.connection(), Selection::Rows(rows)).await?;
            let (waiting, dispositions): (Vec<_>, Vec<_>) =
                locked.iter().filter_map(|it| Some((it, early_retry(it)?))).unzip();
            if !dispositions.is_empty() {
                backend.settle(transaction.connection(), &dispositions).await?;
                self.0.record(transaction.connection(), act.on_messages(&waiting)).await?;
            }
            transaction.commit().await.map(|()| dispositions.len() as u64)
        };
        retry_conflicts(run).await.inspect(|_| self.wake())
    }
}

fn entries(act: &Act, name: &OperationName, touched: &Touched) -> Vec<NewEntry> {
    act.on_subject(name, touched.deciding.as_ref(), touched.follow_up.as_ref())
}

async fn dispose(
    session: &mut dyn Session,
    messages: &[MessageRow],
    action: DeadMessageAction,
) -> Result<Vec<(i64, Disposal)>> {
    let (mut results, mut dispositions, mut rewrites) = (Vec::new(), Vec::new(), Vec::new());
    for message in messages {
        let compensation = match action {
            DeadMessageAction::Redrive(_) => lock_compensation(session, marks(message)).await?,
            DeadMessageAction::Discard => Compensation::default(),
        };
        let result = action.check(message, compensation);
        results.push((message.row, result));
        if result == Disposal::Applied {
            dispositions.push(action.disposition(message));
            dispositions.extend(compensation.withdrawal());
            rewrites.extend(action.rewrite(message, Token::random()));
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

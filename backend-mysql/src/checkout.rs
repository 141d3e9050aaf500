//! Runs statements under a deadline, and gives a connection back only if it is known to be clean.

use std::io;
use std::time::Duration;

use onceward::Result;
use onceward::contract::Token;
use onceward::contract::sql::Row;
use sqlx::mysql::MySqlTransactionManager as Manager;
use sqlx::{Executor, MySqlConnection};
use sqlx_core::transaction::TransactionManager;
use tokio::time::{Instant, timeout};

use crate::error::{self, classify};
use crate::pools::{PING, Pooled};
use crate::rows::Columns;
use crate::statement::{Query, Statement};

/// Holds for the next transaction only.
pub(crate) const READ_COMMITTED: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";
/// A savepoint outlives its statement only in a transaction.
pub(crate) const REQUIRE_TRANSACTION: &str =
    "SAVEPOINT onceward_probe; RELEASE SAVEPOINT onceward_probe";
pub(crate) const RESTORE_SETTINGS: &str =
    "SET autocommit = @onceward_auto, wait_timeout = @onceward_wait,
    innodb_lock_wait_timeout = @onceward_lock";
/// Undoing many writes takes longer, but closing the connection then does as well.
const ROLLBACK_WITHIN: Duration = Duration::from_secs(4);

/// A connection, which may be the application's, and how long to wait for each answer on it.
pub(crate) struct Link<'c> {
    pub(crate) connection: &'c mut MySqlConnection,
    pub(crate) deadline: Duration,
}

pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let silent =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {deadline:?}"));
    timeout(deadline, call).await.map_err(silent)?
}

impl Link<'_> {
    /// Gives the rows of all the statements, in order.
    pub(crate) async fn try_fetch(&mut self, statement: Statement) -> sqlx::Result<Vec<Columns>> {
        let Some(text) = statement.into_text() else { return Ok(Vec::new()) };
        let rows = within(self.deadline, self.connection.fetch_all(text)).await?;
        Ok(rows.into_iter().map(Columns).collect())
    }

    pub(crate) async fn fetch(&mut self, statement: Statement) -> Result<Vec<Columns>> {
        self.try_fetch(statement).await.map_err(classify)
    }

    pub(crate) async fn each<T>(
        &mut self,
        statement: Statement,
        read: fn(&Columns) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.fetch(statement).await?.iter().map(read).collect()
    }

    /// Reads committed rows on a connection that has no transaction, whatever its session's level.
    pub(crate) async fn read(&mut self, select: Statement) -> Result<Vec<Columns>> {
        self.fetch(Statement::from(READ_COMMITTED).then("BEGIN").then(select).then("COMMIT")).await
    }

    /// Gives the number of rows that it wrote.
    pub(crate) async fn try_execute(&mut self, query: Query) -> sqlx::Result<u64> {
        Ok(within(self.deadline, query.execute(&mut *self.connection)).await?.rows_affected())
    }

    pub(crate) async fn execute(&mut self, query: Query) -> Result<u64> {
        self.try_execute(query).await.map_err(classify)
    }

    pub(crate) async fn require_transaction(&mut self) -> Result<()> {
        self.fetch(REQUIRE_TRANSACTION.into()).await.map(drop)
    }

    /// Runs a read that says NOWAIT, and gives `None` if a row was locked.
    pub(crate) async fn unless_locked(
        &mut self,
        select: Statement,
    ) -> Result<Option<Vec<Columns>>> {
        match self.try_fetch(select).await {
            Err(refusal) if error::is_locked(&refusal) => {
                // MariaDB answers with a timeout, which this setting makes the transaction's end.
                let ends = "SELECT 1 FROM DUAL WHERE @@innodb_rollback_on_timeout AND VERSION() LIKE '%MariaDB%'";
                let goes_on = self.fetch(ends.into()).await?.is_empty();
                if goes_on { Ok(None) } else { Err(classify(refusal)) }
            }
            rows => rows.map(Some).map_err(classify),
        }
    }
}

/// A pooled connection, which is closed unless it is released. That ends its transaction and frees its
/// named locks, and sqlx cannot resume a reply that a dropped future left half read.
pub(crate) struct Checkout {
    guard: Guard,
    deadline: Duration,
    pub(crate) taken_at: Instant,
}

struct Guard {
    connection: Pooled,
    is_clean: bool,
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.is_clean {
            return self.connection.close_on_drop();
        }
        // sqlx would ping the connection with no deadline.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(timeout(PING, self.connection.return_to_pool()));
        }
    }
}

impl Checkout {
    pub(crate) fn new(connection: Pooled, deadline: Duration) -> Self {
        Self { guard: Guard { connection, is_clean: false }, deadline, taken_at: Instant::now() }
    }

    pub(crate) fn link(&mut self) -> Link<'_> {
        Link { connection: &mut self.guard.connection, deadline: self.deadline }
    }

    pub(crate) fn release(mut self) {
        // sqlx lowers its count of open transactions only by ending one, which now changes nothing.
        for _ in 0..Manager::get_transaction_depth(&self.guard.connection) {
            Manager::start_rollback(&mut self.guard.connection);
        }
        self.guard.is_clean = true;
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.commit_then(Statement::default()).await
    }

    /// The savepoint of `begin.sql` is gone if the server has rolled back, or has committed by itself.
    pub(crate) async fn commit_then(mut self, last: Statement) -> Result<()> {
        let commit = Statement::from("RELEASE SAVEPOINT onceward; COMMIT").then(RESTORE_SETTINGS);
        let check = Check::new();
        let rows = self.link().try_fetch(commit.then(last).then(check.statement())).await;
        if check.passes(&mut rows.map_err(error::at_commit)?) {
            self.release();
        }
        Ok(())
    }

    pub(crate) async fn rollback(self) -> Result<()> {
        self.rollback_then(Statement::default()).await
    }

    pub(crate) async fn rollback_then(mut self, last: Statement) -> Result<()> {
        let check = Check::new();
        let all =
            Statement::from("ROLLBACK").then(RESTORE_SETTINGS).then(last).then(check.statement());
        let rows = timeout(ROLLBACK_WITHIN, self.link().fetch(all)).await;
        if check.passes(&mut rows.unwrap_or(Ok(Vec::new()))?) {
            self.release();
        }
        Ok(())
    }

    /// Gives the rows of [`Link::read`], and whether they are from a server that can write.
    pub(crate) async fn read(mut self, select: Statement) -> Result<(Vec<Columns>, bool)> {
        let check = Check::new();
        let mut rows = self.link().read(select.then(check.statement())).await?;
        let is_primary = check.passes(&mut rows);
        if is_primary {
            self.release();
        }
        Ok((rows, is_primary))
    }
}

/// Asks whether a connection is worth keeping: its server can write, and its replies match its statements.
struct Check(Token);

impl Check {
    fn new() -> Self {
        Self(Token::random())
    }

    fn statement(&self) -> Statement {
        let check = "SELECT IF(CONCAT(@@read_only) IN ('0', 'OFF') AND NOT @@innodb_read_only,
            {echo}, NULL) AS echo";
        Statement::from(check).set("echo", self.0)
    }

    /// Takes its answer from the end of `rows`.
    fn passes(&self, rows: &mut Vec<Columns>) -> bool {
        rows.pop()
            .and_then(|row| row.bytes("echo").ok()?)
            .is_some_and(|it| it[..] == self.0.as_bytes()[..])
    }
}

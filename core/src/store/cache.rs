//! Answers retries from the replay cache. Only a hit counts: after anything else the database decides.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::contract::{Backend, OperationRow, ReplayCache, State};
use crate::format::cached::Cached;
use crate::model::limits::FAILOVER_TIMEOUT;
use crate::model::report::{Finding, Severity};
use crate::model::{
    Error, OperationId, OperationName, Response, Result, Space, Token, debug_fields,
};
use crate::runtime::calls::with_timeout;
use crate::runtime::telemetry;

/// It is not a setting, since whoever redacts must know how long another process's entry can last.
const LIFETIME: Duration = Duration::from_secs(10);
/// A cache that takes longer than this is slower than the database.
const READ_WITHIN: Duration = Duration::from_millis(50);
/// After a failed read, requests go straight to the database for this long.
const REST: Duration = Duration::from_secs(1);
/// An entry must not outlive its row, whose expiry is by the database's clock and not by ours.
const CLOCK_MARGIN: Duration = Duration::from_secs(300);
/// A larger answer would hold up the others on the cache's connection.
const MAX_BYTES: usize = 64 << 10;
/// Each fill reads the database once.
const MAX_FILLS: usize = 16;

pub(crate) struct Cache {
    entries: Box<dyn ReplayCache>,
    /// Set from a failed read until one succeeds.
    failed_at: Mutex<Option<Instant>>,
    fills: Arc<Semaphore>,
}

impl Cache {
    pub(super) fn new(entries: impl ReplayCache) -> Arc<Self> {
        let fills = Arc::new(Semaphore::new(MAX_FILLS));
        Arc::new(Self { entries: Box::new(entries), failed_at: Mutex::default(), fills })
    }

    /// Receipts are left out: unlike a tenant, a consumer can be in several stores.
    fn serves(&self, name: &OperationName) -> bool {
        name.space == Space::Tenant && self.failed_at.lock().is_none_or(|at| at.elapsed() >= REST)
    }

    /// The operation's row, if it has completed and is in the cache.
    pub(super) async fn get(&self, name: &OperationName) -> Option<OperationRow> {
        self.serves(name).then_some(())?;
        let read = with_timeout(READ_WITHIN, self.entries.get(&name.id())).await;
        let had_failed =
            std::mem::replace(&mut *self.failed_at.lock(), read.is_err().then(Instant::now));
        let cached = match read {
            Ok(entry) => entry.and_then(Cached::decode),
            Err(error) => {
                if had_failed.is_none() {
                    tracing::warn!(error = %reason(&error), "the replay cache is out of reach, so the database answers");
                }
                telemetry::cache_read("error");
                return None;
            }
        };
        telemetry::cache_read(if cached.is_some() { "hit" } else { "miss" });
        let Cached { fingerprint, answer, times: [created_at, finished_at, expires_at] } = cached?;
        Some(OperationRow {
            name: name.clone(),
            fingerprint,
            state: State::Completed,
            answer,
            created_at,
            finished_at: Some(finished_at),
            expires_at: Some(expires_at),
            ..OperationRow::default()
        })
    }

    /// Stores, in the background, an operation that has just been replayed with `response`.
    pub(super) fn fill<B: Backend>(
        self: &Arc<Self>,
        backend: &Arc<B>,
        name: &OperationName,
        response: &Response,
    ) {
        if self.serves(name)
            && response.size() <= MAX_BYTES
            && let Ok(permit) = self.fills.clone().try_acquire_owned()
        {
            let (cache, backend, id) = (self.clone(), backend.clone(), name.id());
            tokio::spawn(async move {
                if let Err(error) = with_timeout(FAILOVER_TIMEOUT, cache.copy(&*backend, &id)).await
                {
                    tracing::debug!("could not fill the replay cache: {error:#}");
                }
                drop(permit);
            });
        }
    }

    /// The row is read again under the reservation, since it may have been redacted after the replay.
    async fn copy(&self, backend: &impl Backend, id: &OperationId) -> Result<()> {
        let token = Token::random();
        if self.entries.reserve(id, token, LIFETIME).await?
            && let Some(entry) = backend.find(id).await?.and_then(entry_of)
        {
            self.entries.fill(id, token, &entry).await?;
        }
        Ok(())
    }

    /// Call it after a redaction has committed. If the cache cannot be reached, it returns the time
    /// at which whatever that holds has expired.
    pub(crate) async fn forget(&self, ids: &[OperationId]) -> Option<Instant> {
        let expiry = Instant::now() + LIFETIME;
        let error = with_timeout(FAILOVER_TIMEOUT, self.entries.forget(ids)).await.err()?;
        tracing::warn!(error = %reason(&error), "the replay cache is out of reach, so a redaction waits for its entries to expire");
        Some(expiry)
    }

    /// Reads an entry that cannot exist.
    pub(crate) async fn diagnose(&self) -> Finding {
        let absent = OperationName::new(Space::Tenant, "", "").id();
        let (severity, message) =
            match with_timeout(FAILOVER_TIMEOUT, self.entries.get(&absent)).await {
                Ok(_) => (Severity::Ok, "the replay cache answers".to_owned()),
                Err(error) => {
                    let effect = "so the database answers retries, and a redaction waits 10 s";
                    (
                        Severity::Warning,
                        format!("the replay cache is out of reach, {effect}: {}", reason(&error)),
                    )
                }
            };
        Finding::new("replay_cache", severity, message)
    }
}

/// An error's own words would blame the database.
fn reason(error: &Error) -> String {
    error.cause().map_or_else(|| error.to_string(), ToString::to_string)
}

fn entry_of(row: OperationRow) -> Option<Vec<u8>> {
    let expires_at = row.expires_at.filter(|_| row.state == State::Completed)?;
    (SystemTime::from(expires_at) > SystemTime::now() + LIFETIME + CLOCK_MARGIN).then_some(())?;
    let times = [row.created_at, row.finished_at?, expires_at];
    Cached { fingerprint: row.fingerprint, answer: row.answer, times }.encode()
}

debug_fields!([] Cache, |_|);

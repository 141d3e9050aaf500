use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::model::{OperationId, Result, Token};

/// Keeps completed answers for a few seconds, for
/// [`StoreBuilder::replay_cache`](crate::StoreBuilder::replay_cache). `onceward-redis` has one.
///
/// It may lose anything at any time, and any call may fail or be dropped. An entry is stored in two
/// steps, with a read of the database between them, so that a redaction which comes at any moment
/// either removes the reservation or is seen by that read.
#[async_trait]
pub trait ReplayCache: Send + Sync + 'static {
    /// The entry that [`fill`](Self::fill) stored, if it is still there. It is never older than the
    /// last [`forget`](Self::forget) that succeeded.
    async fn get(&self, id: &OperationId) -> Result<Option<Bytes>>;

    /// Holds the place of `id` for `lifetime` under `token`, and says whether it was free.
    async fn reserve(&self, id: &OperationId, token: Token, lifetime: Duration) -> Result<bool>;

    /// Stores `entry` for what is left of the reservation's lifetime, only if `token` still has it.
    async fn fill(&self, id: &OperationId, token: Token, entry: &[u8]) -> Result<()>;

    /// Removes the entries and the reservations of 1 to 1,000 operations.
    async fn forget(&self, ids: &[OperationId]) -> Result<()>;
}

//! The application's pool, and the connections beside it that a pool full of requests cannot delay.

use std::sync::OnceLock;
use std::time::Duration;

use onceward::Result;
use sqlx::MySqlPool;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use tokio::time::{Instant, sleep, timeout};

use crate::error::classify;

pub(crate) type Pooled = sqlx::pool::PoolConnection<sqlx::MySql>;

/// A connection that takes this long over a ping counts as silent.
pub(crate) const PING: Duration = Duration::from_secs(2);
const SIDE_IDLE: Duration = Duration::from_secs(60);

/// Where a connection comes from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Application,
    /// The application's pool or, if that is slow to give one, a spare.
    Worker,
    /// The connection for renewals or, if that is slow to come, the application's pool.
    Renewal,
    /// For a call that already has a connection, and needs a view that its transaction cannot give.
    Beside,
}

pub(crate) struct Pools {
    pub(crate) application: MySqlPool,
    spares: OnceLock<MySqlPool>,
    renewals: OnceLock<MySqlPool>,
    readers: OnceLock<MySqlPool>,
}

impl Pools {
    pub(crate) fn new(application: MySqlPool) -> Self {
        provide_cryptography(&application.connect_options());
        let [spares, renewals, readers] = Default::default();
        Self { application, spares, renewals, readers }
    }

    pub(crate) async fn acquire(&self, source: Source) -> Result<Pooled> {
        let shared = || acquire(self.application.clone());
        let spare = || apart(self.side(&self.spares, 2, Some(SIDE_IDLE)));
        match source {
            Source::Application => shared().await,
            Source::Beside => {
                // With fewer, callers that wait for a lock could use them up while its holder needs one.
                let size = self.application.options().get_max_connections();
                acquire(self.side(&self.readers, size, Some(SIDE_IDLE))).await
            }
            Source::Worker => {
                // Briefly in a queue, and otherwise for as long as connecting may take.
                let millis = if is_exhausted(&self.application) { 20 } else { 1000 };
                tokio::select! {
                    biased;
                    shared = shared() => shared,
                    Some(spare) = after(millis, spare) => Ok(spare),
                }
            }
            Source::Renewal => tokio::select! {
                biased;
                Some(own) = apart(self.renewals()) => Ok(own),
                shared = after(100, shared) => shared,
            },
        }
    }

    pub(crate) fn open_renewal_connection(&self) {
        if self.renewals.get().is_none_or(|side| side.size() == 0) {
            tokio::spawn(acquire(self.renewals()));
        }
    }

    fn renewals(&self) -> MySqlPool {
        self.side(&self.renewals, 1, None)
    }

    /// A pool with the hooks and the present credentials of the application's, which closes with it.
    fn side(&self, place: &OnceLock<MySqlPool>, size: u32, idle: Option<Duration>) -> MySqlPool {
        let credentials = || (*self.application.connect_options()).clone();
        let side = place.get_or_init(|| {
            let options = self.application.options().clone().min_connections(0);
            let lifetime = idle.and(options.get_max_lifetime());
            let options = options.max_connections(size).idle_timeout(idle).max_lifetime(lifetime);
            let side = options.connect_lazy_with(credentials());
            let (closed, follower) = (self.application.close_event(), side.clone());
            tokio::spawn(async move {
                closed.await;
                follower.close().await;
            });
            side
        });
        side.set_connect_options(credentials());
        side.clone()
    }
}

async fn after<F: Future>(millis: u64, start: impl FnOnce() -> F) -> F::Output {
    sleep(Duration::from_millis(millis)).await;
    start().await
}

/// Asks in a task, so that a connection that comes too late is kept. The server blocks a host that
/// breaks off many handshakes.
async fn apart(pool: MySqlPool) -> Option<Pooled> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        while !sender.is_closed() && !pool.is_closed() {
            match acquire(pool.clone()).await {
                Ok(connection) => return drop(sender.send(connection)),
                Err(_) => sleep(PING).await,
            }
        }
    });
    receiver.await.ok()
}

pub(crate) fn is_exhausted(pool: &MySqlPool) -> bool {
    pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections()
}

/// sqlx pings an idle connection with no deadline of its own, so a silent one would use up the wait.
async fn acquire(pool: MySqlPool) -> Result<Pooled> {
    let (end, mut patience) = (Instant::now() + pool.options().get_acquire_timeout(), PING);
    // Starting again would lose a place in the queue.
    while !is_exhausted(&pool) && Instant::now() + patience < end {
        if let Ok(taken) = timeout(patience, pool.acquire()).await {
            return taken.map_err(classify);
        }
        // If one connection is silent, the idle ones probably are too.
        let idle = std::iter::from_fn(|| pool.try_acquire()).take(pool.num_idle());
        idle.for_each(|connection| drop(connection.detach()));
        patience *= 2;
    }
    let taken = tokio::time::timeout_at(end, pool.acquire()).await;
    taken.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map_err(classify)
}

/// Under `verify_ca`, sqlx asks rustls for the process's default provider, and rustls panics if there is
/// none and two are linked. One that the application has installed stays.
pub(crate) fn provide_cryptography(options: &MySqlConnectOptions) {
    if matches!(options.get_ssl_mode(), MySqlSslMode::VerifyCa) {
        #[cfg(feature = "rustls")]
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
}

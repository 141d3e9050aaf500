//! Connections beside the application's pool, for work that a pool full of requests must not delay.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use onceward::Result;
use tokio::time::sleep;

use crate::connection::Held;
use crate::driver::{Driver, Pool, Side};
use crate::pool::Checkout;

/// One to lease with while another settles.
const SPARES: u32 = 2;
const SPARE_IDLE: Duration = Duration::from_secs(60);
/// Short, so that a try which met an outage is soon followed by another.
const SIDE_ACQUIRE_WITHIN: Duration = Duration::from_secs(3);
/// How long a worker waits for the application's pool before it also asks for a spare: briefly if
/// it is in a queue, and otherwise for as long as connecting may take.
const QUEUE_HEAD_START: Duration = Duration::from_millis(20);
const CONNECT_HEAD_START: Duration = Duration::from_secs(1);
/// How long a renewal waits for its own connection before it also asks the application's pool.
const RENEWAL_HEAD_START: Duration = Duration::from_millis(100);

pub(crate) struct Reserve<D> {
    /// The application's pool. Each of the others is made at its first use.
    shared: D,
    renewals: OnceLock<D>,
    spares: OnceLock<D>,
}

impl<D: Driver> Reserve<D> {
    /// The reserve of a pool. Every backend on that pool has the same, so that a thousand schemas do not
    /// open a thousand connections.
    pub(crate) fn of(shared: D) -> Arc<Self> {
        type Known = BTreeMap<(usize, TypeId), Weak<dyn Any + Send + Sync>>;
        static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());

        let key = (shared.pool().address(), TypeId::of::<D>());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&key).and_then(|it| it.upgrade()?.downcast().ok()).unwrap_or_else(|| {
            let reserve =
                Arc::new(Self { shared, renewals: OnceLock::new(), spares: OnceLock::new() });
            known.retain(|_, reserve| reserve.strong_count() > 0);
            known.insert(key, Arc::downgrade(&reserve) as _);
            reserve
        })
    }

    fn side(&self, place: &OnceLock<D>, size: u32, idle_timeout: Option<Duration>) -> D {
        let shape = Side { size, idle_timeout, acquire_timeout: SIDE_ACQUIRE_WITHIN };
        let side = place.get_or_init(|| D::on(self.shared.pool().side(shape)));
        side.pool().follow(self.shared.pool());
        side.clone()
    }

    fn renewals(&self) -> D {
        self.side(&self.renewals, 1, None)
    }

    pub(crate) fn open_renewal_connection(&self) {
        if self.renewals.get().is_none_or(|side| side.pool().usage().open == 0) {
            let opening = checkout(self.renewals());
            tokio::spawn(async { opening.await.map(Held::release) });
        }
    }

    /// Takes a connection from the application's pool or, if that is slow to give one, a spare.
    pub(crate) async fn for_worker<T, F>(&self, take: fn(D) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let spare = async {
            let queueing = self.shared.pool().usage().is_exhausted();
            sleep(if queueing { QUEUE_HEAD_START } else { CONNECT_HEAD_START }).await;
            keep_asking(self.side(&self.spares, SPARES, Some(SPARE_IDLE)), take).await
        };
        tokio::select! {
            biased;
            shared = take(self.shared.clone()) => shared,
            spare = spare => Ok(spare),
        }
    }

    /// The connection for renewals or, if that is slow to come, one from the application's pool.
    pub(crate) async fn for_renewal<T, F>(&self, take: fn(D) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.shared.pool().check_open()?;
        let shared = async {
            sleep(RENEWAL_HEAD_START).await;
            take(self.shared.clone()).await
        };
        tokio::select! {
            biased;
            own = keep_asking(self.renewals(), take) => Ok(own),
            shared = shared => shared,
        }
    }
}

pub(crate) async fn checkout<D: Driver>(driver: D) -> Result<Checkout<D::Pool>> {
    Checkout::tried(driver.pool()).await
}

/// Each try is a task, so that a connection that is being opened is kept even if it comes too late.
async fn keep_asking<D: Driver, T, F>(side: D, take: fn(D) -> F) -> T
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    loop {
        if let Ok(Ok(taken)) = tokio::spawn(take(side.clone())).await {
            return taken;
        }
        sleep(CONNECT_HEAD_START).await;
    }
}

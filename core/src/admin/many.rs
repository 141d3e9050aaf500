//! An operator's view of many stores.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{FuturesUnordered, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::api::Admin;
use super::gauges::Gauges;
use crate::contract::Backend;
use crate::model::limits::{self, CALL_TIMEOUT};
use crate::model::report::Overview;
use crate::model::{Result, Tenant, debug_fields};
use crate::runtime::calls::with_timeout;
use crate::runtime::telemetry;
use crate::store::Stores;

/// Leaves most of a pool to the application, and most turns to other pools if this one is down.
const AT_ONCE_IN_POOL: usize = 4;
/// Databases that have a pool each may still share a server.
const AT_ONCE: usize = 32;

/// An [`Admin`] for each of many stores, from [`Stores::admin`] or collected from names and admins.
///
/// No transaction spans stores, so each has a result of its own, and one that fails stops no other.
///
/// ```
/// # async fn run(admins: onceward::admin::Admins) {
/// use onceward::admin::Pause;
///
/// let paused = admins.each(async |admin| admin.pause("payments", Pause::default()).await).await;
/// for (store, error) in paused.iter().filter_map(|(store, result)| Some((store, result.as_ref().err()?))) {
///     eprintln!("{store} is not paused: {error:#}");
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Admins {
    members: Arc<dyn Members>,
    gauges: Gauges,
    /// Each store's last overview, for the gauges.
    known: Arc<Mutex<BTreeMap<String, Overview>>>,
    time_limit: Duration,
}

/// What became of one store in [`Admins::migrate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Migrated {
    /// The store's name.
    pub store: String,
    /// Its schema's version before and after.
    pub versions: Result<(u32, u32)>,
    /// How many stores have had their turn, with this one.
    pub done: usize,
    /// How many there are.
    pub total: usize,
}

#[async_trait]
trait Members: Send + Sync {
    async fn locate(&self, _: &Tenant) -> Result<Option<String>> {
        Ok(None)
    }

    fn names(&self) -> Vec<String>;
    fn admin_of(&self, name: &str) -> Option<Admin>;
}

#[async_trait]
impl<B: Backend> Members for Stores<B> {
    async fn locate(&self, tenant: &Tenant) -> Result<Option<String>> {
        self.name_of(tenant).await
    }

    fn names(&self) -> Vec<String> {
        self.names()
    }

    fn admin_of(&self, name: &str) -> Option<Admin> {
        self.get(name).map(|store| store.admin())
    }
}

impl Members for BTreeMap<String, Admin> {
    fn names(&self) -> Vec<String> {
        self.keys().cloned().collect()
    }

    fn admin_of(&self, name: &str) -> Option<Admin> {
        self.get(name).cloned()
    }
}

impl<B: Backend> Stores<B> {
    /// Migration, inspection and repair of whichever stores are in the set at the time. For one
    /// tenant's, use [`of`](Self::of) and [`Store::admin`](crate::Store::admin).
    pub fn admin(&self) -> Admins {
        Admins::new(self.clone())
    }
}

impl FromIterator<(String, Admin)> for Admins {
    fn from_iter<I: IntoIterator<Item = (String, Admin)>>(admins: I) -> Self {
        Self::new(BTreeMap::from_iter(admins))
    }
}

impl Admins {
    fn new(members: impl Members + 'static) -> Self {
        let mut gauges = Gauges::default();
        gauges.omit_old_names = true;
        Self { members: Arc::new(members), gauges, known: Arc::default(), time_limit: CALL_TIMEOUT }
    }

    /// The stores' names, in order.
    pub fn names(&self) -> Vec<String> {
        self.members.names()
    }

    /// The admin of the store of this name.
    pub fn get(&self, name: &str) -> Option<Admin> {
        self.members.admin_of(name)
    }

    /// The name of a tenant's store, from the function given to [`Stores::new`]. Admins that were
    /// collected know of none. Dropping it drops that function's future.
    pub async fn name_of(&self, tenant: &Tenant) -> Result<Option<String>> {
        self.members.locate(tenant).await
    }

    /// How long [`each`](Self::each) may take for all stores together; 30 seconds by default.
    #[must_use]
    pub fn with_time_limit(self, limit: Duration) -> Self {
        Self { time_limit: limits::period(limit), ..self }
    }

    /// Calls `call` for every store, a few at a time, and gives the results by name.
    ///
    /// A call that has not ended by the [time limit](Self::with_time_limit) is dropped, and its result
    /// is [`Unavailable`](crate::Error::Unavailable). If this is dropped, so are the calls under way.
    pub async fn each<T, F>(&self, call: impl Fn(Admin) -> F) -> BTreeMap<String, Result<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.in_turns(self.time_limit, &call).1.collect().await
    }

    /// Migrates every store, a few at a time, and tells `progress` of each as it ends. It returns those
    /// that failed, which stop no other.
    ///
    /// Each store records its own version, so after a failure, a crash or a drop, call it again.
    #[must_use = "it returns the stores that were not migrated"]
    pub async fn migrate(&self, mut progress: impl FnMut(&Migrated)) -> Vec<Migrated> {
        let migrate = |admin: Admin| async move {
            let from = with_timeout(CALL_TIMEOUT, admin.schema_version()).await?.installed;
            admin.migrate().await?;
            Ok((from, admin.schema_version().await?.installed))
        };
        let (total, mut results) = self.in_turns(limits::period(Duration::MAX), &migrate);
        let (mut done, mut failed) = (0, Vec::new());
        while let Some((store, versions)) = results.next().await {
            done += 1;
            let migrated = Migrated { store, versions, done, total };
            progress(&migrated);
            failed.extend(migrated.versions.is_err().then_some(migrated));
        }
        failed
    }

    /// Sets the gauges of [`Admin::record_gauges`], under their newer names, to the sums over all stores,
    /// and `onceward_stores` to how many answered and how many did not. It only reads.
    ///
    /// A store that fails counts as it last stood, so that an outage does not silence an alarm.
    pub async fn record_gauges(&self) {
        let overviews = self.each(|admin| async move { admin.quick_overview().await }).await;
        let answered = overviews.values().flatten().count();
        telemetry::stores(answered, overviews.len() - answered);
        let mut known = self.known.lock();
        let mut earlier = std::mem::take(&mut *known);
        for (name, overview) in overviews {
            known.extend(overview.ok().or_else(|| earlier.remove(&name)).map(|it| (name, it)));
        }
        self.gauges.record(&known.values().sum());
    }

    /// How many stores there are, and each one's result as it comes.
    fn in_turns<T, F: Future<Output = Result<T>>>(
        &self,
        limit: Duration,
        call: &impl Fn(Admin) -> F,
    ) -> (usize, impl Stream<Item = (String, Result<T>)> + Unpin) {
        let (all, mut pools) = (Arc::new(Semaphore::new(AT_ONCE)), HashMap::new());
        let calls = FuturesUnordered::new();
        for (admin, name) in self.names().into_iter().filter_map(|it| Some((self.get(&it)?, it))) {
            let turns = || Arc::new(Semaphore::new(AT_ONCE_IN_POOL));
            let pool =
                admin.pool.map_or_else(turns, |it| pools.entry(it).or_insert_with(turns).clone());
            let all = all.clone();
            let in_turn = async move {
                let _turn = (pool.acquire().await, all.acquire().await);
                Box::pin(call(admin)).await
            };
            calls.push(async move { (name, with_timeout(limit, in_turn).await) });
        }
        (calls.len(), calls)
    }
}

debug_fields!([] Admins, |_|);

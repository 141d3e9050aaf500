use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::timeout;

use super::api::Store;
use crate::model::{Cause, Error, Result, Tenant, check_name, debug_fields};

/// Long enough for a look-up to connect afresh, and shorter than most clients wait.
const LOCATE_WITHIN: Duration = Duration::from_secs(10);

type Located = Result<Option<String>, Box<dyn StdError + Send + Sync>>;
type Locate = dyn Fn(Tenant) -> BoxFuture<'static, Located> + Send + Sync;

/// Many stores as one: a set of named stores, and your function that says in which a tenant lives.
///
/// A store is a schema or a database. Clones share the set, and everything that was given one follows
/// it as stores come and go. `docs/learn/many-stores.md` is the manual.
///
/// ```
/// # async fn run<B: onceward::Backend>(europe: onceward::Store<B>, america: onceward::Store<B>) -> onceward::Result<()> {
/// let stores = onceward::Stores::new(async |tenant| {
///     Ok(tenant.as_str().split_once('-').map(|(region, _)| region.to_owned()))
/// });
/// stores.insert("eu", europe)?;
/// stores.insert("us", america)?;
/// let store = stores.of(&"eu-acme".parse()?).await?;
/// # Ok(()) }
/// ```
pub struct Stores<B> {
    locate: Arc<Locate>,
    pub(crate) members: watch::Sender<BTreeMap<String, Store<B>>>,
}

impl<B> Stores<B> {
    /// An empty set. `locate` gives the name of a tenant's store, or `None` for a tenant that you do
    /// not know. It runs for every request, so cache what it looks up.
    ///
    /// A key protects only within its store, so every process must give the same answer.
    pub fn new<F>(locate: impl FnOnce(Tenant) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<String>, Box<dyn StdError + Send + Sync>>>
            + Send
            + 'static,
    {
        let locate = Arc::new(move |tenant| Box::pin(locate.clone()(tenant)) as _);
        Self { locate, members: watch::Sender::default() }
    }

    /// Adds a store under a name of 1 to 64 characters, in place of any that had it. It does not
    /// touch the database, which may be down or not yet migrated.
    pub fn insert(&self, name: &str, store: Store<B>) -> Result<()> {
        check_name("store name", name)?;
        self.members.send_modify(|members| drop(members.insert(name.to_owned(), store)));
        Ok(())
    }

    /// Takes a store out. Requests that are under way finish, and a worker leaves it as at a shutdown.
    pub fn remove(&self, name: &str) -> Option<Store<B>> {
        let mut removed = None;
        self.members.send_modify(|members| removed = members.remove(name));
        removed
    }

    /// The store of this name.
    pub fn get(&self, name: &str) -> Option<Store<B>> {
        self.members.borrow().get(name).cloned()
    }

    /// The stores' names, in order.
    pub fn names(&self) -> Vec<String> {
        self.members.borrow().keys().cloned().collect()
    }

    /// The store in which `tenant` lives.
    ///
    /// A tenant that your function does not know is [`Error::Invalid`]. It is [`Error::Unavailable`]
    /// if the function fails, takes over 10 seconds, or names a store that is not in the set, since
    /// this process may not have added it yet. Dropping it drops your function's future.
    pub async fn of(&self, tenant: &Tenant) -> Result<Store<B>> {
        let name = self.name_of(tenant).await?;
        let name = name.ok_or_else(|| Error::invalid("tenant", "it has no store"))?;
        self.get(&name).ok_or_else(|| {
            Error::Unavailable(Cause::new(format!(
                "the store {name:?} is not in this process's set"
            )))
        })
    }

    pub(crate) async fn name_of(&self, tenant: &Tenant) -> Result<Option<String>> {
        let located = timeout(LOCATE_WITHIN, (self.locate)(tenant.clone())).await;
        let located = located.map_err(|_| Error::timed_out(LOCATE_WITHIN))?;
        located.map_err(|error| Error::Unavailable(Cause::new(error)))
    }
}

impl<B> Clone for Stores<B> {
    fn clone(&self) -> Self {
        Self { locate: self.locate.clone(), members: self.members.clone() }
    }
}

debug_fields!([B] Stores<B>, |it| count: it.members.borrow().len());

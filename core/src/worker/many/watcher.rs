//! Watches all the stores of one pool: finds their work, listens for their wake-ups, and purges them.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::member::{Member, Standing};
use crate::contract::{Backend, SchemaName, WorkQuery};
use crate::model::Result;
use crate::model::limits::FAILOVER_TIMEOUT;
use crate::rules::controls::queue_pauses;
use crate::runtime::calls::with_timeout;
use crate::worker::health::Health;
use crate::worker::plan::Plan;
use crate::worker::{maintenance, restart};

const ACTIVITY: &str = "look for work";
/// Each takes a few of the server's locks until the query ends, and Postgres has 6,400 by default.
const SCHEMAS_PER_QUERY: usize = 125;
/// How many stores are asked alone at once, and so how many failures a poll costs at most.
const ASKED_ALONE: usize = 8;
/// Listening starts again for each change of the set, but not more often than this.
const MIN_LISTEN: Duration = Duration::from_secs(1);
/// A purge takes a dozen statements even if it finds nothing, so idle stores are gone through slowly.
const IDLE_PURGE_GAP: Duration = Duration::from_secs(3);

type Members<B> = Arc<[Arc<Member<B>>]>;

/// Its tasks end when it is dropped.
pub(super) struct Watcher<B> {
    pool: Arc<Pool<B>>,
    _tasks: JoinSet<()>,
}

struct Pool<B> {
    members: watch::Sender<Members<B>>,
    queues: Vec<String>,
    poll: Duration,
    doubts: Notify,
}

impl<B: Backend> Watcher<B> {
    pub(super) fn start(plan: &Plan<B>, health: &Health) -> Self {
        let queues = plan.queues.iter().map(|(queue, _)| queue.name.clone()).collect();
        let (members, doubts) = Default::default();
        let pool = Arc::new(Pool { members, queues, poll: plan.poll_interval, doubts });
        let mut tasks = JoinSet::new();
        if !pool.queues.is_empty() {
            tasks.spawn(restart::task(health, "", &pool, Pool::poll_sound));
            tasks.spawn(restart::task(health, "", &pool, Pool::poll_doubted));
            tasks.spawn(restart::task(health, "", &pool, Pool::listen));
        }
        if let Some(interval) = plan.purge_interval {
            tasks.spawn(restart::task(health, "", &pool, move |pool| pool.purge(interval)));
        }
        Self { pool, _tasks: tasks }
    }

    pub(super) fn watch(&self, members: Vec<Arc<Member<B>>>) {
        let is_same =
            self.pool.members().iter().map(Arc::as_ptr).eq(members.iter().map(Arc::as_ptr));
        if !is_same {
            self.pool.members.send_replace(members.into());
        }
    }
}

impl<B: Backend> Pool<B> {
    fn members(&self) -> Members<B> {
        self.members.borrow().clone()
    }

    /// Asks about the stores that answer, many at a time. A round starts a little more often than the
    /// poll interval, so that a message is also under way within it.
    async fn poll_sound(self: Arc<Self>) {
        let _ = self.members.subscribe().wait_for(|members| !members.is_empty()).await;
        loop {
            let (next, members) = (Instant::now() + self.poll * 3 / 4, self.members());
            let sound = members.iter().filter(|it| *it.standing.lock() == Standing::Sound);
            for batch in Vec::from_iter(sound.cloned()).chunks(SCHEMAS_PER_QUERY) {
                match (self.wake_those_with_work(batch).await, batch) {
                    (Ok(()), _) => batch.iter().for_each(|member| member.recheck()),
                    (Err(error), [member]) if error.is_outage() => record(member, Err(error)),
                    // Busy stores hold slots, so those of later batches must not wait for their turn.
                    _ => self.doubt(batch.iter().chain(members.iter().filter(|it| it.is_active()))),
                }
            }
            sleep_until(next).await;
        }
    }

    fn doubt<'a>(&self, members: impl Iterator<Item = &'a Arc<Member<B>>>) {
        for mut standing in members.map(|member| member.standing.lock()) {
            if *standing == Standing::Sound {
                *standing = Standing::Doubted;
            }
        }
        self.doubts.notify_one();
    }

    /// Asks the others one by one, so that a store which fails keeps none from being watched.
    async fn poll_doubted(self: Arc<Self>) {
        loop {
            let members = self.members();
            // The doubted go first, and of those the busy; then those that failed longest ago.
            let order = |member: &Member<B>| match *member.standing.lock() {
                Standing::Doubted => Some((None, !member.is_active())),
                Standing::Failed { at, .. } if at.elapsed() >= self.poll => Some((Some(at), true)),
                _ => None,
            };
            let mut turns = Vec::from_iter(members.iter().filter_map(|it| Some((order(it)?, it))));
            turns.sort_by_key(|(order, _)| *order);
            let asked = turns.iter().take(ASKED_ALONE).map(|((failed_at, _), member)| async {
                self.ask_alone(member).await || failed_at.is_none()
            });
            if !join_all(asked).await.contains(&true) {
                let _ = timeout(self.poll, self.doubts.notified()).await;
            }
        }
    }

    /// Says whether it answered.
    async fn ask_alone(&self, member: &Member<B>) -> bool {
        let mut result = self.wake_those_with_work(&[member]).await;
        // A missing table or function is better explained as a schema that is not migrated.
        if result.as_ref().is_err_and(|error| !error.is_retryable()) {
            result = with_timeout(FAILOVER_TIMEOUT, member.store.backend().check_schema())
                .await
                .and(result);
        }
        let answered = result.is_ok();
        record(member, result);
        answered
    }

    async fn wake_those_with_work(&self, members: &[impl Deref<Target = Member<B>>]) -> Result<()> {
        let Some(first) = members.first() else { return Ok(()) };
        let schemas = members.iter().filter_map(|it| schema(it)).cloned().collect();
        let query = WorkQuery { schemas, queues: self.queues.clone(), pauses: queue_pauses() };
        for work in with_timeout(FAILOVER_TIMEOUT, first.store.backend().find_work(&query)).await? {
            let has_it =
                members.iter().filter(|it| schema(it).is_some_and(|it| it.as_str() == work.schema));
            has_it.for_each(|member| member.store.0.notifier.wake_local(Some(&work.queue)));
        }
        Ok(())
    }

    async fn listen(self: Arc<Self>) {
        let mut changes = self.members.subscribe();
        loop {
            let members = changes.borrow_and_update().clone();
            let hearing = Vec::from_iter(
                members.iter().filter(|it| it.store.backend().capabilities().notifications),
            );
            let schemas = Vec::from_iter(hearing.iter().filter_map(|it| schema(it)).cloned());
            let notifiers = hearing.iter().map(|member| member.store.0.notifier.clone());
            let notifiers: HashMap<_, _> =
                schemas.iter().map(|it| it.as_str().to_owned()).zip(notifiers).collect();
            let wake = move |schema: &str, queue: Option<&str>| {
                notifiers.get(schema).into_iter().for_each(|notifier| notifier.wake_local(queue));
            };
            let listen = async {
                match hearing.first().map(|member| member.store.backend()) {
                    Some(backend) => {
                        maintenance::keep_listening(|| backend.listen_in(&schemas, &wake)).await
                    }
                    None => std::future::pending().await,
                }
            };
            let rest = if hearing.is_empty() { Duration::ZERO } else { MIN_LISTEN };
            tokio::select! {
                () = listen => {}
                _ = async { tokio::join!(sleep(rest), changes.changed()) } => {}
            }
        }
    }

    /// Purges one store after another, from a random one, so that restarts leave none out.
    async fn purge(self: Arc<Self>, interval: Duration) {
        let (mut turn, mut found) = (Uuid::new_v4().as_fields().0 as usize / 2, false);
        loop {
            let gap = interval / u32::try_from(self.members().len()).unwrap_or(u32::MAX).max(1);
            maintenance::wait_about(if found {
                gap
            } else {
                gap.max(IDLE_PURGE_GAP.min(interval))
            })
            .await;
            let members = self.members();
            turn += 1;
            found = match members.get(turn % members.len().max(1)) {
                Some(member) if *member.standing.lock() == Standing::Sound => {
                    maintenance::purge_expired(&member.store, member.health.store.as_deref()).await
                }
                _ => found,
            };
        }
    }
}

fn schema<B>(member: &Member<B>) -> Option<&SchemaName> {
    member.placement.as_ref().map(|placement| &placement.schema)
}

fn record<B>(member: &Member<B>, result: Result<()>) {
    *member.standing.lock() = match &result {
        Ok(()) => Standing::Sound,
        Err(error) => Standing::Failed { at: Instant::now(), is_outage: error.is_outage() },
    };
    match result {
        Ok(()) => member.health.succeeded(ACTIVITY, ""),
        Err(error) => member.health.failed(ACTIVITY, "", &error),
    }
}

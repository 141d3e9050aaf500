//! One worker on many stores.
//!
//! Each `member` runs a queue's pipeline when it is woken, and ends it once it is idle. For each pool, a
//! `watcher` finds the work for all its stores in a few queries, and wakes them.

mod member;
mod watcher;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::task::JoinSet;

use self::member::{Member, Shared};
use self::watcher::Watcher;
use super::health::Health;
use super::plan::Plan;
use super::restart;
use crate::contract::Backend;
use crate::store::{Store, Stores};

struct Supervisor<B> {
    shared: Arc<Shared<B>>,
    health: Health,
    members: BTreeMap<String, Arc<Member<B>>>,
    /// By pool.
    watchers: HashMap<usize, Watcher<B>>,
    /// Each member's work, which outlasts its membership by the grace period at most.
    tasks: JoinSet<()>,
}

pub(super) async fn run<B: Backend>(
    stores: Stores<B>,
    plan: Plan<B>,
    health: Health,
    shutdown: impl Future<Output = ()>,
) {
    let (members, watchers, tasks) = Default::default();
    let mut supervisor = Supervisor { shared: Shared::new(plan), health, members, watchers, tasks };
    let mut changes = stores.members.subscribe();
    let follow = async {
        loop {
            let current = changes.borrow_and_update().clone();
            supervisor.follow(current);
            // It cannot fail while `stores` exists.
            let _ = changes.changed().await;
        }
    };
    tokio::select! {
        biased;
        () = shutdown => {}
        () = follow => {}
    }
    supervisor.watchers.clear();
    supervisor.members.values().for_each(|member| member.leave.cancel());
    restart::all_ended(supervisor.tasks).await;
}

impl<B: Backend> Supervisor<B> {
    fn follow(&mut self, stores: BTreeMap<String, Store<B>>) {
        self.members.retain(|name, member| {
            let stays = stores.get(name).is_some_and(|it| Arc::ptr_eq(&it.0, &member.store.0));
            if !stays {
                member.leave.cancel();
                self.health.remove_store(name);
            }
            stays
        });
        while self.tasks.try_join_next().is_some() {}

        let mut pools = HashMap::<_, Vec<_>>::new();
        for (name, store) in stores {
            let member = self.members.entry(name).or_insert_with_key(|name| {
                let member = Member::new(store, self.health.add_store(name), self.shared.clone());
                self.tasks.spawn(member.run());
                member
            });
            if let Some(placement) = &member.placement {
                pools.entry(placement.pool).or_default().push(member.clone());
            }
        }
        self.watchers.retain(|pool, _| pools.contains_key(pool));
        for (pool, members) in pools {
            let start = || Watcher::start(&self.shared.plan, &self.health);
            self.watchers.entry(pool).or_insert_with(start).watch(members);
        }
    }
}

//! Rounds in which clients, workers and an operator really run at once, and so wait for each
//! other's locks.

mod actors;
mod history;
mod round;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use anyhow::{Context, Result};
use onceward::admin::MessageFilter;
use onceward::{CancellationToken, Store};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use self::round::{CONCURRENCY, NAMES, Round};
use super::names::Names;
use super::seeds::seeds;
use crate::fixture::any_backend::AnyBackend;
use crate::fixture::context::TestContext;
use crate::fixture::target::Target;

const PROCESSES: usize = 3;
const POOL: u32 = 4;
/// A round costs about as much as this many schedules.
const SCHEDULES_PER_ROUND: usize = 50;

/// If `limited`, the queues are fair and have limits, and the operator pauses and resumes them.
pub(super) async fn run(target: Target, limited: bool) -> Result<()> {
    let seeds = seeds()?;
    let rounds = |context: TestContext| async move {
        if limited {
            context.needs_revision(2)?;
        }
        let mut stores = Vec::new();
        for _ in 0..PROCESSES {
            stores.push(Store::new(context.connect(POOL).await?));
        }
        for seed in seeds.step_by(SCHEDULES_PER_ROUND << usize::from(limited)) {
            let round = Round {
                context: context.clone(),
                names: Names::fresh(&context),
                limited,
                rng: Mutex::new(fastrand::Rng::with_seed(seed)),
                last_tag: AtomicU32::new(0),
                history: Mutex::default(),
            };
            Arc::new(round).audit(&stores).await.with_context(|| format!("in round {seed}"))?;
        }
        Ok(())
    };
    TestContext::run(&target, rounds).await
}

impl Round {
    async fn audit(self: Arc<Self>, stores: &[Store<AnyBackend>]) -> Result<()> {
        let before = self.context.app_table.count().await?;
        let ended = self
            .context
            .with_timeout("every request and message to finish", self.play(stores))
            .await;
        let history = std::mem::take(&mut *self.history.lock());
        // Audit first, because a broken promise explains more than the error or the hang that it
        // caused.
        history::audit_safety(&history)?;
        if self.limited {
            history::audit_concurrency(&history, CONCURRENCY as usize)?;
        }
        ended??;
        history::audit_totals(&history, self.context.app_table.count().await? - before)
    }

    async fn play(self: &Arc<Self>, stores: &[Store<AnyBackend>]) -> Result<()> {
        let (mut callers, mut background, stop) =
            (JoinSet::new(), JoinSet::new(), CancellationToken::new());
        for store in stores {
            let worker = self.worker(store)?.run(stop.clone().cancelled_owned());
            background.spawn(async { Ok(worker.await?) });
            callers.spawn(self.clone().produce(store.clone()));
        }
        background.spawn(self.clone().operate(stop.clone()));
        for name in 0..NAMES {
            for store in stores {
                callers.spawn(self.clone().contend(store.clone(), name));
            }
        }
        let work = async {
            finish(callers).await?;
            let (admin, any) = (self.context.store.admin(), MessageFilter::default().limit(1));
            let drained = || async { Ok(admin.messages(&any).await?.items.is_empty()) };
            self.context.until("every queue to drain", drained).await?;
            stop.cancel();
            Ok(())
        };
        tokio::try_join!(work, finish(background)).map(drop)
    }
}

async fn finish(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

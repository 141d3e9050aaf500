//! The scenarios that empty a queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use onceward::{
    Backend, Delivery, DeliveryError, Failure, Health, Message, Queue, Store, Tenant, Worker,
};
use onceward_bench::environment::Environment;
use onceward_bench::measure::{alternate, per_second, until};
use tokio::task::JoinSet;

use crate::baselines::graphile;
use crate::plan::Plan;
use crate::progress::Progress;
use crate::service::{QUEUE, accept, message};

const ORDERING_KEYS: u64 = 1000;
const TENANTS: u64 = 10_000;

pub async fn fill<B: Backend>(
    store: &Store<B>,
    count: u64,
    make: impl Fn(u64) -> Result<Message>,
) -> Result<()> {
    for start in (0..count).step_by(5000) {
        store
            .enqueue((start..count.min(start + 5000)).map(&make).collect::<Result<Vec<_>>>()?)
            .await?;
    }
    Ok(())
}

/// Stores `count` operations, each with the message that decides it.
async fn accept_many<B: Backend>(store: &Store<B>, count: u64) -> Result<()> {
    for start in (0..count).step_by(1000) {
        let calls: JoinSet<_> =
            (start..count.min(start + 1000)).map(|_| accept(store.clone())).collect();
        calls.join_all().await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

/// Runs a worker whose handler does nothing, for as long as `work` takes.
pub async fn with_worker<B: Backend, T>(
    store: &Store<B>,
    queue: Queue,
    progress: &Arc<Progress>,
    work: impl AsyncFnOnce(Health) -> Result<T>,
) -> Result<T> {
    let progress = progress.clone();
    let handler = move |_: Delivery| {
        progress.handled();
        async { Ok(()) }
    };
    while_running(Worker::builder(store.clone()).handle(queue, handler).build()?, work).await
}

pub async fn while_running<B: Backend, T>(
    worker: Worker<B>,
    work: impl AsyncFnOnce(Health) -> Result<T>,
) -> Result<T> {
    let (health, (stop, stopped)) = (worker.health(), tokio::sync::oneshot::channel::<()>());
    let running = tokio::spawn(worker.run(stopped));
    let result = work(health).await;
    drop(stop);
    running.await??;
    result
}

/// Drains `count` messages, and returns how many were settled each second.
pub async fn drain_rate<B: Backend>(store: &Store<B>, queue: Queue, count: u64) -> Result<f64> {
    let (progress, started) = (Arc::<Progress>::default(), Instant::now());
    let settled = async |health: Health| {
        until(async || Ok(progress.count() >= count && health.leases() == 0)).await?;
        Ok(started.elapsed())
    };
    let took = with_worker(store, queue, &progress, settled).await?;
    ensure!(progress.count() == count, "{} deliveries of {count} messages", progress.count());
    Ok(per_second(count, took))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    None,
    Snapshot,
    Ordered,
    Deciding,
    BlockedKey,
    Fair,
    History,
}

async fn ours(environment: &Environment, count: u64, condition: Condition) -> Result<f64> {
    let schema = environment.create_schema("ours").await?;
    let store = schema.store().await?;
    let stuck = if condition == Condition::BlockedKey { count + 1 } else { 0 };
    if stuck > 0 {
        fill(&store, stuck, |_| Ok(message()?.with_ordering_key("blocked")?)).await?;
        let die = |_: Delivery| async {
            Err::<(), _>(DeliveryError::give_up(Failure::rejected("bench")))
        };
        Worker::builder(store.clone()).handle(QUEUE, die).build()?.run_due().await?;
    }
    let key = |n: u64| (condition == Condition::Ordered).then(|| (n % ORDERING_KEYS).to_string());
    if condition == Condition::Deciding {
        accept_many(&store, count).await?;
    } else {
        fill(&store, count, |n| {
            let tenant = (condition == Condition::Fair)
                .then(|| Tenant::new(format!("tenant-{}", n % TENANTS)));
            let message = tenant.transpose()?.iter().fold(message()?, Message::with_tenant);
            Ok(key(n).into_iter().try_fold(message, Message::with_ordering_key)?)
        })
        .await?;
    }
    schema.run("VACUUM ANALYZE {schema}.messages, {schema}.operations").await?;

    let mut snapshot =
        environment.pool().await?.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
    if condition == Condition::Snapshot {
        sqlx::query("SELECT 1").execute(&mut *snapshot).await?;
    }
    let queue = match condition {
        Condition::Fair => Queue::new(QUEUE).fair(),
        Condition::History => Queue::new(QUEUE).history(Duration::from_secs(3600)),
        _ => Queue::new(QUEUE),
    };
    let rate = drain_rate(&store, queue, count).await?;
    snapshot.rollback().await?;
    schema.expect("messages", stuck).await?;
    let completed = if condition == Condition::Deciding { count } else { 0 };
    schema.expect("operations WHERE state = 2", completed).await?;
    let recorded = if condition == Condition::History { count } else { 0 };
    schema.expect("history WHERE message_hash IS NOT NULL", recorded).await?;
    schema.clear().await.map(|()| rate)
}

pub fn backlog(environment: &Environment) -> u64 {
    environment.sized(200_000, 50_000)
}

pub async fn drain(plan: &Plan) -> Result<(f64, f64)> {
    let count = backlog(&plan.environment);
    alternate(
        plan.rounds,
        async || ours(&plan.environment, count, Condition::None).await,
        async || graphile::drain(plan, count, None).await,
    )
    .await
}

pub async fn ordered(plan: &Plan) -> Result<(f64, f64)> {
    let count = plan.environment.sized(100_000, 10_000);
    let peer = async || graphile::drain(plan, count, Some(ORDERING_KEYS)).await;
    alternate(plan.rounds, async || ours(&plan.environment, count, Condition::Ordered).await, peer)
        .await
}

pub async fn snapshot(plan: &Plan) -> Result<(f64, f64)> {
    against_plain_drain(plan, Condition::Snapshot).await
}

pub async fn deciding(plan: &Plan) -> Result<(f64, f64)> {
    against_plain_drain(plan, Condition::Deciding).await
}

pub async fn blocked_key(plan: &Plan) -> Result<(f64, f64)> {
    against_plain_drain(plan, Condition::BlockedKey).await
}

pub async fn fair(plan: &Plan) -> Result<(f64, f64)> {
    against_plain_drain(plan, Condition::Fair).await
}

pub async fn history(plan: &Plan) -> Result<(f64, f64)> {
    against_plain_drain(plan, Condition::History).await
}

async fn against_plain_drain(
    Plan { environment, rounds, .. }: &Plan,
    condition: Condition,
) -> Result<(f64, f64)> {
    alternate(
        *rounds,
        async || ours(environment, backlog(environment), condition).await,
        async || ours(environment, backlog(environment), Condition::None).await,
    )
    .await
}

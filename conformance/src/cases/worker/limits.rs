//! Limits hold across processes.

use std::time::Instant;

use anyhow::{Result, ensure};
use onceward::contract::Administration;
use onceward::{CancellationToken, Delivery, Limit, LimitScope, Queue, Rate, Store, Tenant};

use crate::cases::support::samples::*;
use crate::cases::support::workers::*;
use crate::fixture::context::TestContext;

cases![
    four_processes_keep_to_one_rate,
    a_tenants_rate_delays_nobody_else_and_changes_at_run_time,
    the_limit_of_the_worker_that_started_last_binds_all,
    concurrency_is_shared_by_the_queue_and_by_each_tenant,
    a_killed_workers_share_comes_back_with_its_lease,
];

/// Starts workers that each have a pool of their own.
async fn processes<H: onceward::Handler>(
    context: &TestContext,
    count: usize,
    queue: &Queue,
    handler: impl Fn() -> H,
) -> Result<Vec<RunningWorker>> {
    let mut workers = Vec::new();
    for _ in 0..count {
        let builder = worker(&Store::new(context.connect(2).await?)).lease(HOUR);
        workers.push(RunningWorker::start(builder.handle(queue.clone().timeout(HOUR), handler()))?);
    }
    Ok(workers)
}

async fn four_processes_keep_to_one_rate(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (rate, starts) = (Rate::per_second(40), Journal::default());
    let handler = || {
        let starts = starts.clone();
        move |_: Delivery| {
            starts.record(Instant::now());
            async { Ok(()) }
        }
    };
    let _workers =
        processes(&context, 4, &queue(1).limit(Limit::queue().rate(rate)), handler).await?;
    context.store.enqueue(messages(60)?).await?;
    context.until_drained().await?;
    let mut starts = starts.entries();
    starts.sort_unstable();
    for (first, from) in starts.iter().enumerate() {
        for (count, until) in (1..).zip(&starts[first..]) {
            let window = *until - *from;
            let allowed = window.as_secs_f64() * f64::from(rate.count()) + f64::from(rate.burst());
            ensure!(
                f64::from(count) <= allowed,
                "expected {rate}, but {count} started in {window:?}"
            );
        }
    }
    Ok(())
}

async fn a_tenants_rate_delays_nobody_else_and_changes_at_run_time(
    context: TestContext,
) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, journal, a) = (context.store.admin(), Journal::default(), Tenant::new("a")?);
    context
        .put(&[batch_of("a", 150), batch_of("b", 2), batch_of("vip", 3), numbered(3)].concat())
        .await?;
    let queue = queue(1)
        .limit(Limit::each_tenant().rate(Rate::new(1, HOUR)))
        .limit(Limit::tenant(&Tenant::new("vip")?).rate(Rate::per_second(1000)));
    let _workers = processes(&context, 2, &queue, || journal.recording(|_| Ok(()))).await?;
    journal
        .wait_for_len(&context, 8, "one message of each limited tenant, and all the rest")
        .await?;
    let mut started = journal.ids();
    started.sort();
    expect!("what started", started, ["0", "1", "2", "a0", "b0", "vip0", "vip1", "vip2"]);

    admin.set_limit(QUEUE, Limit::tenant(&a).rate(Rate::per_second(10_000))).await?;
    context
        .until("the raised limit to be used", || async {
            Ok(context.stored_ids().await? == ["b1"])
        })
        .await?;
    let listed =
        async || anyhow::Ok(admin.controls().await?.remove(QUEUE).unwrap_or_default().limits);
    context
        .until("the code's limits to be listed", || async { Ok(listed().await?.len() == 3) })
        .await?;
    expect!(
        "clearing the code's limit",
        admin.clear_limit(QUEUE, &LimitScope::EachTenant).await?,
        false
    );
    expect!(
        "clearing an operator's",
        admin.clear_limit(QUEUE, &LimitScope::Tenant(a)).await?,
        true
    );
    context.backend.advance_time(HOUR).await?;
    context.until_drained().await
}

async fn the_limit_of_the_worker_that_started_last_binds_all(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, journal) = (context.store.admin(), Journal::default());
    let start = async |rate| {
        let queue = queue(1).limit(Limit::queue().rate(rate));
        let workers = processes(&context, 1, &queue, || journal.recording(|_| Ok(()))).await?;
        let listed = || async {
            let limits = admin.controls().await?.remove(QUEUE).unwrap_or_default().limits;
            Ok(limits.first().is_some_and(|limit| limit.rate == Some(rate)))
        };
        context.until("the worker's limit to be listed", listed).await.map(|()| workers)
    };
    let _old = start(Rate::new(1, HOUR)).await?;
    for new in start(Rate::per_second(1000)).await? {
        new.stop().await?;
    }
    context.put(&numbered(3)).await?;
    context.until_drained().await
}

async fn concurrency_is_shared_by_the_queue_and_by_each_tenant(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (journal, gate) = (Journal::default(), CancellationToken::new());
    let queue =
        queue(1).limit(Limit::queue().concurrency(5)).limit(Limit::each_tenant().concurrency(2));
    let workers = processes(&context, 3, &queue, || journal.holding(&gate)).await?;
    for (tenant, running) in [("a", 2), ("b", 4), ("c", 5)] {
        context.put(&batch_of(tenant, 6)).await?;
        journal.wait_for_len(&context, running, "a tenant's share to start").await?;
    }
    let mut started = journal.ids();
    started.sort();
    expect!("what started", started, ["a0", "a1", "b0", "b1", "c0"]);
    expect!("the leases", workers.iter().map(|it| it.health.leases()).sum::<usize>(), 5);
    gate.cancel();
    context.until_drained().await
}

async fn a_killed_workers_share_comes_back_with_its_lease(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (journal, never) = (Journal::default(), CancellationToken::new());
    context.store.admin().set_limit(QUEUE, Limit::queue().concurrency(2)).await?;
    context.put(&numbered(5)).await?;
    let doomed = {
        let handler = journal.holding(&never);
        Process::start(&context, async move |context, _| {
            let builder = worker(&context.other_store().await?).lease(HOUR);
            let builder = builder.handle(queue(1).timeout(HOUR), handler);
            Ok(builder.build()?.run(std::future::pending::<()>()).await?)
        })
    };
    journal.wait_for_len(&context, 2, "the share to be taken").await?;
    doomed.kill().await?;

    // With no polls, only each settlement can let the next messages start.
    let builder = worker(&context.store).poll_interval(HOUR);
    let _running = RunningWorker::start(builder.handle(queue(1), journal.recording(|_| Ok(()))))?;
    // A worker that ignored the dead one's leases would need less time than this.
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    expect!("what started while the leases were live", journal.len(), 2);
    context.backend.advance_time(HOUR * 2).await?;
    context.store.wake();
    context.until_drained().await
}

//! A fair queue takes turns between tenants.

use std::time::Duration;

use anyhow::Result;
use onceward::{CancellationToken, Delivery, DeliveryError, Failure, Limit, Queue, Tenant};

use crate::cases::support::samples::*;
use crate::cases::support::workers::*;
use crate::fixture::context::TestContext;

cases![
    tenants_take_turns_and_each_keeps_its_order,
    every_tenant_has_a_turn_before_any_has_a_second,
    a_backlog_of_many_tenants_drains_without_a_poll,
    tenants_among_many_that_have_nothing_due_all_drain,
    a_tenant_that_hangs_leaves_a_slot_for_the_next,
    failing_tenants_leave_half_of_the_slots,
    failing_tenants_leave_half_of_a_shared_concurrency,
];

/// A handler that holds every message but `free`'s until `gate` opens.
fn holding_all_but(
    free: &'static str,
    journal: &Journal<Delivery>,
    gate: &CancellationToken,
) -> impl onceward::Handler + use<> {
    let (journal, gate) = (journal.clone(), gate.clone());
    move |delivery: Delivery| {
        let (gate, is_free) = (gate.clone(), delivery.tenant().map(Tenant::as_str) == Some(free));
        journal.record(delivery);
        async move {
            if !is_free {
                gate.cancelled().await;
            }
            Attempt::Ok(())
        }
    }
}

async fn tenants_take_turns_and_each_keeps_its_order(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let keyed = ["c0", "c1"].map(|id| of_tenant(ordered(id, "key"), "c"));
    context
        .put(&[batch_of("b", 4), batch_of("a", 2), keyed.to_vec(), numbered(1)].concat())
        .await?;
    let order = provider_keys(&run_due(&context, queue(1).fair(), Ok(())).await?);
    expect!("the order", order.join(" "), "0 a0 b0 c0 a1 b1 c1 b2 b3");
    Ok(())
}

async fn every_tenant_has_a_turn_before_any_has_a_second(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    // More tenants than one survey looks at, most of which have nothing due.
    let tenant = |n: usize| match n % 20 {
        0 => batch_of(&format!("t{n:02}_"), 40),
        _ => vec![of_tenant(delayed(unordered("later"), HOUR), &format!("t{n:02}_"))],
    };
    context.put(&(0..70).flat_map(tenant).collect::<Vec<_>>()).await?;
    let journal = Journal::default();
    let builder = worker(&context.store).poll_interval(HOUR);
    let one_at_a_time = queue(1).fair().concurrency(1).prefetch(0);
    let running =
        RunningWorker::start(builder.handle(one_at_a_time, journal.recording(|_| Ok(()))))?;
    journal.wait_for_len(&context, 8, "two rounds").await?;
    running.stop().await?;
    expect!(
        "the order",
        journal.ids()[..8].join(" "),
        "t00_0 t20_0 t40_0 t60_0 t00_1 t20_1 t40_1 t60_1"
    );
    Ok(())
}

async fn a_backlog_of_many_tenants_drains_without_a_poll(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    context
        .put(&Vec::from_iter((0..300).flat_map(|n| batch_of(&format!("{n}_"), 1 + n % 3))))
        .await?;
    let journal = Journal::default();
    let builder = worker(&context.store).poll_interval(HOUR);
    let _running = RunningWorker::start(
        builder.handle(queue(1).fair().prefetch(130), journal.recording(|_| Ok(()))),
    )?;
    context.until_drained().await?;
    expect!("the number of deliveries", journal.len(), 600);
    Ok(())
}

async fn tenants_among_many_that_have_nothing_due_all_drain(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let idle = (0..500).map(|n| of_tenant(delayed(unordered("later"), HOUR), &format!("m{n}")));
    context.put(&[batch_of("a", 100), idle.collect(), batch_of("z", 100)].concat()).await?;
    let (journal, builder) = (Journal::default(), worker(&context.store).poll_interval(HOUR));
    let few_at_a_time = queue(1).fair().concurrency(4).prefetch(4);
    let _running =
        RunningWorker::start(builder.handle(few_at_a_time, journal.recording(|_| Ok(()))))?;
    journal.wait_for_len(&context, 200, "both tenants' backlogs").await
}

async fn a_tenant_that_hangs_leaves_a_slot_for_the_next(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (journal, gate) = (Journal::default(), CancellationToken::new());
    context.put(&batch_of("a", 150)).await?;
    let queue = queue(1).fair().concurrency(3).prefetch(20).timeout(HOUR);
    let builder = worker(&context.store).poll_interval(HOUR);
    let running =
        RunningWorker::start(builder.handle(queue, holding_all_but("b", &journal, &gate)))?;
    context
        .until("a full prefetch", || async {
            Ok(running.health.leases() == 23 && journal.len() == 2)
        })
        .await?;
    context.store.enqueue([message("b0")?.with_tenant(&Tenant::new("b")?)]).await?;
    journal.wait_for_len(&context, 3, "the other tenant's message to start").await?;
    expect!("what started last", journal.ids()[2..], ["b0"]);
    gate.cancel();
    context.until_drained().await
}

async fn failing_tenants_leave_half_of_the_slots(context: TestContext) -> Result<()> {
    expect_half_of_four(context, queue(9).concurrency(4)).await
}

async fn failing_tenants_leave_half_of_a_shared_concurrency(context: TestContext) -> Result<()> {
    expect_half_of_four(context, queue(9).limit(Limit::queue().concurrency(4))).await
}

async fn expect_half_of_four(context: TestContext, queue: Queue) -> Result<()> {
    context.needs_revision(2)?;
    let (failed, hanging) = (Journal::default(), Journal::default());
    let handler = {
        let (failed, hanging) = (failed.clone(), hanging.clone());
        move |delivery: Delivery| {
            let fails = delivery.provider_key() == "first";
            let is_slow = delivery.tenant().is_some_and(|tenant| tenant.as_str() != "c");
            if fails { &failed } else { &hanging }.record(delivery);
            async move {
                if !fails {
                    std::future::pending::<()>().await;
                }
                if is_slow {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Attempt::<()>::Err(DeliveryError::retry_after(Failure::unknown("timeout"), HOUR))
            }
        }
    };
    let queue = queue.fair().timeout(HOUR);
    let running = RunningWorker::start(worker(&context.store).handle(queue, handler))?;
    context.put(&["a", "b", "c"].map(|tenant| of_tenant(unordered("first"), tenant))).await?;
    context
        .until("two slow failures and a quick one", || async {
            Ok(failed.len() == 3 && running.health.leases() == 0)
        })
        .await?;
    context.put(&[batch_of("a", 9), batch_of("b", 9)].concat()).await?;
    hanging.wait_for_len(&context, 2, "the failing tenants' share").await?;
    context.put(&batch_of("c", 9)).await?;
    hanging.wait_for_len(&context, 4, "the other tenant's share").await?;
    let mut started = hanging.ids();
    started.sort();
    expect!("what holds the slots", started, ["a0", "b0", "c0", "c1"]);
    Ok(())
}

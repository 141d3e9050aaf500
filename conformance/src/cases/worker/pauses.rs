//! Tenants, pauses and early retries.

use anyhow::Result;
use futures_util::FutureExt;
use onceward::admin::{MessageFilter, MessageState, Pause, Severity};
use onceward::contract::Administration;
use onceward::{
    CancellationToken, Delivered, Delivery, DeliveryError, Failure, Message, Queue, Settlement,
    Tenant,
};

use crate::cases::support::expect::{needs, won};
use crate::cases::support::samples::*;
use crate::cases::support::workers::*;
use crate::fixture::any_backend::AnyBackend;
use crate::fixture::context::TestContext;

cases![
    a_tenant_passes_to_follow_ups_and_notices,
    a_pause_holds_a_queue_that_has_no_messages_yet,
    a_paused_tenants_backlog_delays_nobody_else,
    a_pause_gives_back_prefetched_messages_at_no_cost,
    a_resume_reaches_other_processes_before_their_poll,
    a_handlers_pause_holds_everywhere_and_ends_by_itself,
    retry_now_moves_only_what_waits_for_a_retry,
];

async fn delivered(context: &TestContext) -> Result<Vec<String>> {
    Ok(provider_keys(&run_due(context, queue(1), Ok(())).await?))
}

async fn a_tenant_passes_to_follow_ups_and_notices(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let set = |name| anyhow::Ok(message("same")?.with_tenant(&Tenant::new(name)?));
    won(context.store.accept(&request("a")?, message("same")?).await?)?;
    context.store.enqueue([set("b")?, set("c")?, message("same")?]).await?;
    let settle = async |_: Delivery, settlement: Settlement<AnyBackend>| {
        let mut transaction = settlement.begin().await?;
        transaction.enqueue(Message::new("next", "inherited")?);
        transaction.enqueue(Message::new("next", "set")?.with_tenant(&Tenant::new("z")?));
        Ok(transaction.give_up(Failure::rejected("no")).await?)
    };
    let journal = Journal::default();
    let builder = worker(&context.store).handle_with_settlement(queue(1).on_death("next"), settle);
    builder.handle("next", journal.recording(|_| Ok(()))).build()?.run_due().await?;

    let seen = journal.entries();
    let tenants = Vec::from_iter(seen.iter().map(|it| it.tenant().map_or("-", Tenant::as_str)));
    expect!("the tenants", tenants.join(" "), "acme z acme b z b c z c - z -");
    let keys = std::collections::BTreeSet::from_iter(provider_keys(&seen));
    expect!("the distinct provider keys", keys.len(), 12);
    let filter = MessageFilter::default().state(MessageState::Dead).tenant(&Tenant::new("b")?);
    let listed = context.store.admin().messages(&filter).await?.items;
    expect_match!("a tenant's dead messages", listed[..], [one] if one.tenant == Tenant::new("b").ok());
    Ok(())
}

async fn a_pause_holds_a_queue_that_has_no_messages_yet(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let admin = context.store.admin();
    admin.pause(QUEUE, Pause::default().reason("the bank is down")).await?;
    let queues = admin.overview().await?.queues;
    expect_match!("the overview", queues[..], [queue] if queue.name == QUEUE && queue.controls.is_paused());
    context.put(&[numbered(1), batch_of("a", 1)].concat()).await?;
    context.backend.advance_time(HOUR).await?;
    expect!("what ran in the pause", delivered(&context).await?, [""; 0]);

    let mut findings = admin.diagnose().await?;
    findings.retain(|it| {
        ["pauses", "undrained_queues"].contains(&&*it.check) && it.severity != Severity::Ok
    });
    expect_match!("the findings", findings[..], [one] if one.message.contains("the bank is down"));
    expect!("resuming a tenant", admin.resume(QUEUE, Some(&Tenant::new("a")?)).await?, false);
    expect!("resuming the queue", admin.resume(QUEUE, None).await?, true);
    let attempts = run_due(&context, queue(1), Ok(())).await?;
    expect!(
        "the attempts afterwards",
        Vec::from_iter(attempts.iter().map(Delivery::attempt)),
        [1, 1]
    );
    Ok(())
}

async fn a_paused_tenants_backlog_delays_nobody_else(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let pause = Pause::default().tenant(&Tenant::new("a")?).lasting(HOUR);
    context.store.admin().pause(QUEUE, pause).await?;
    context.put(&[batch_of("a", 150), batch_of("A", 1), numbered(1)].concat()).await?;
    expect!("what ran beside the pause", delivered(&context).await?, ["0", "A0"]);
    expect_match!("the paused messages", context.stored().await?, rows if rows.iter().all(|it| it.tally.attempts == 0));
    context.backend.advance_time(HOUR * 2).await?;
    let _running = RunningWorker::start(worker(&context.store).handle(QUEUE, async |_| Ok(())))?;
    context.until_drained().await
}

async fn a_pause_gives_back_prefetched_messages_at_no_cost(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (journal, gate) = (Journal::default(), CancellationToken::new());
    context.put(&numbered(4)).await?;
    let pausing = {
        let (journal, gate) = (journal.clone(), gate.clone());
        move |delivery: Delivery| {
            journal.record(delivery);
            let paused = DeliveryError::pause_queue(Failure::rejected("http_429"), HOUR);
            gate.clone().cancelled_owned().then(async |()| Attempt::<()>::Err(paused))
        }
    };
    let running = RunningWorker::start(
        worker(&context.store).handle(queue(1).concurrency(1).prefetch(3), pausing),
    )?;
    context.until("a prefetch", || async { Ok(running.health.leases() == 4) }).await?;
    gate.cancel();
    context.until("every lease to end", || async { Ok(running.health.leases() == 0) }).await?;
    running.stop().await?;
    expect!("what started", journal.ids(), ["0"]);
    let attempts = Vec::from_iter(context.stored().await?.iter().map(|row| row.tally.attempts));
    expect!("the attempts spent", attempts, [0; 4]);
    Ok(())
}

async fn a_resume_reaches_other_processes_before_their_poll(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    needs(context.capabilities().notifications, "notifications")?;
    let (admin, journal, a) = (context.store.admin(), Journal::default(), Tenant::new("a")?);
    admin.pause(QUEUE, Pause::default().tenant(&a)).await?;
    context.put(&[batch_of("a", 1), batch_of("b", 1)].concat()).await?;
    let builder = worker(&context.other_store().await?).poll_interval(HOUR);
    let _running = RunningWorker::start(builder.handle(QUEUE, journal.recording(|_| Ok(()))))?;
    journal.wait_for_len(&context, 1, "the other tenant's delivery").await?;
    admin.resume(QUEUE, Some(&a)).await?;
    context.until_drained().await?;
    expect!("the deliveries", journal.ids(), ["b0", "a0"]);
    Ok(())
}

async fn a_handlers_pause_holds_everywhere_and_ends_by_itself(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, journal) = (context.store.admin(), Journal::default());
    context.put(&[batch_of("a", 3), batch_of("b", 1)].concat()).await?;
    let limited = journal.recording(|delivery| match delivery.provider_key() {
        "b0" => Ok(()),
        _ => Err(DeliveryError::pause_tenant(Failure::rejected("http_429"), HOUR)),
    });
    worker(&context.store).handle(queue(1), limited).build()?.run_due().await?;
    expect!("what started", journal.ids(), ["a0", "b0"]);
    expect!("what another worker ran", delivered(&context).await?, [""; 0]);
    let pauses = admin.controls().await?.remove(QUEUE).unwrap_or_default().pauses;
    expect_match!("the pauses", pauses[..], [one] if one.by_handler && one.reason == "http_429");

    admin.pause(QUEUE, Pause::default().tenant(&Tenant::new("a")?).lasting(HOUR * 3)).await?;
    context.backend.advance_time(HOUR * 2).await?;
    expect!("what ran in an operator's longer pause", delivered(&context).await?, [""; 0]);
    context.backend.advance_time(HOUR * 2).await?;
    expect!("what ran afterwards", delivered(&context).await?, ["a1", "a2", "a0"]);
    Ok(())
}

async fn retry_now_moves_only_what_waits_for_a_retry(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    won(context.store.accept(&request_of("a", "key", "")?, message("awaiting")?).await?)?;
    let later = of_tenant(delayed(unordered("delayed"), HOUR), "a");
    context.put(&[batch_of("a", 2), batch_of("b", 1), vec![later]].concat()).await?;
    let down = async |delivery: Delivery| match (delivery.provider_key(), delivery.attempt()) {
        ("awaiting", 2) => Ok(Delivered::await_result(HOUR)),
        _ => Err(DeliveryError::retry_after(Failure::unknown("down"), HOUR)),
    };
    let (failing, admin) =
        (worker(&context.store).handle(Queue::new(QUEUE), down).build()?, context.store.admin());
    failing.run_due().await?;
    expect!("the whole queue's retries", admin.retry_now(QUEUE, None).await?, 4);
    failing.run_due().await?;
    expect!("one tenant's retries", admin.retry_now(QUEUE, Some(&Tenant::new("a")?)).await?, 2);
    let attempts = run_due(&context, queue(9), Ok(())).await?;
    let attempts =
        attempts.iter().map(|it| (it.provider_key(), it.attempt(), it.may_have_taken_effect()));
    expect!("what ran", Vec::from_iter(attempts), [("a0", 3, true), ("a1", 3, true)]);
    Ok(())
}

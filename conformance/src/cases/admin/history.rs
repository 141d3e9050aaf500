//! Timelines, operators' acts, samples, and their erasure.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use onceward::admin::{ActFilter, AttemptInfo, EventKind, MessageState, Pause, Redrive, Timeline};
use onceward::contract::{Administration, NewEntry};
use onceward::{
    Cancellation, Cause, Compensate, Delivery, DeliveryError, Error, Failure, Intervention, Limit,
    LimitScope, Message, Queue, Request, Response, Settlement, Store, Tenant,
};

use crate::cases::support::expect::won;
use crate::cases::support::samples::*;
use crate::cases::support::workers::*;
use crate::fixture::any_backend::{AnyBackend, Connection, Decorator, Inner};
use crate::fixture::context::TestContext;

cases![
    a_timeline_runs_from_the_request_to_the_answer,
    a_timeline_shows_new_keys_and_puts_causes_first,
    a_queue_without_history_records_nothing,
    content_is_kept_only_if_asked_and_until_it_is_redacted,
    nothing_commits_without_its_entry,
    every_act_is_recorded_with_who_and_why,
    erasing_a_tenant_takes_its_messages_and_history,
    history_outlasts_its_operation_and_then_expires,
    a_worker_samples_a_busy_queue,
];

async fn accept(context: &TestContext, request: &Request) -> Result<()> {
    let id = format!("{}-{}", request.tenant(), request.key());
    won(context.store.accept(request, message(&id)?).await?)
}

async fn timeline(context: &TestContext, request: &Request) -> Result<Timeline> {
    context.store.admin().timeline(&subject(request)).await?.context("expected a timeline")
}

fn told(timeline: &Timeline) -> Vec<String> {
    let line = |event: &onceward::admin::Event| match &event.message {
        Some(message) => format!("{}: {}", message.queue, event.kind),
        None => event.kind.to_string(),
    };
    timeline.events.iter().map(line).collect()
}

fn attempts(timeline: &Timeline) -> Vec<&AttemptInfo> {
    let kinds = timeline.events.iter().map(|event| &event.kind);
    kinds
        .filter_map(|kind| if let EventKind::Attempt(it) = kind { Some(&**it) } else { None })
        .collect()
}

fn busy() -> Attempt {
    let answer = Response::new(503).with_body("secret");
    Err(DeliveryError::retry(Failure::unknown("busy").with_detail("secret").with_result(answer)))
}

async fn a_timeline_runs_from_the_request_to_the_answer(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, request) = (context.store.admin(), request("order")?);
    accept(&context, &request).await?;
    for _ in 0..2 {
        run_due(&context, queue(2).history(HOUR), busy()).await?;
    }
    let row = context.only_message().await?.row;
    admin.clone().acting_as("on-call").because("the bank is back").redrive(&[row]).await?;
    let pay = async |_: Delivery, settlement: Settlement<AnyBackend>| {
        let mut transaction = settlement.begin().await?;
        transaction.enqueue(Message::new("emails", "receipt")?.with_id("email")?);
        transaction.enqueue(Message::new("ledger", "entry")?);
        Ok(transaction.complete(response("paid")).await?)
    };
    let builder = worker(&context.store).handle_with_settlement(queue(2).history(HOUR), pay);
    let email = Journal::default().recording(|_| Ok(()));
    builder.handle(Queue::new("emails").history(HOUR), email).build()?.run_due().await?;

    let timeline = timeline(&context, &request).await?;
    let expected = [
        "The key was claimed",
        "work: Enqueued",
        "work: Attempt 1 failed as busy (may have taken effect), status 503",
        "work: Died at attempt 2 as busy (may have taken effect), status 503",
        "work: on-call ran redrive: the bank is back",
        "work: Attempt 3 delivered it, status 201",
        "Completed with 201",
        "emails: Enqueued",
        "ledger: Enqueued",
        "emails: Attempt 1 delivered it",
    ];
    expect!("the timeline", told(&timeline), expected);
    expect_match!("the stored messages", timeline.messages[..], [one] if one.queue == "ledger");
    for text in ["order", "acme-order", "email"] {
        expect!(
            &format!("what {text} finds"),
            admin.find(text).await?.subjects,
            [subject(&request)]
        );
    }
    expect_match!("what other text finds", admin.find("Order").await?, found if found.is_empty());
    Ok(())
}

async fn a_timeline_shows_new_keys_and_puts_causes_first(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, request) = (context.store.admin(), request("order")?);
    let message = message("first")?.with_compensation("refunds", Compensate::Always)?;
    won(context.store.accept(&request, message).await?)?;
    let declined = Err(DeliveryError::give_up(Failure::rejected("no")));
    run_due(&context, queue(1).history(HOUR), declined).await?;
    let row = admin.deciding_message(&subject(&request)).await?.context("expected a message")?.row;
    expect!(
        "what its row id finds",
        admin.find(&*row.to_string()).await?.subjects,
        [subject(&request)]
    );
    admin.redrive_with(&[row], Redrive::default().new_key()).await?;
    let renewed = context.only_message().await?.envelope.id;
    let _ = admin.cancel(&subject(&request)).await?;

    let timeline = timeline(&context, &request).await?;
    let expected = [
        "The key was claimed",
        "work: Enqueued",
        "work: Died at attempt 1 as no (no effect)",
        "work: An operator ran redrive (under a new key)",
        "work: Given a new provider key",
        "work: An operator ran cancel",
        "Failed as cancelled (no effect)",
        "refunds: Enqueued",
    ];
    expect!("the timeline", told(&timeline), expected);
    expect!("the new key", timeline.events[4].message.as_ref().map(|it| &it.id), Some(&renewed));
    Ok(())
}

async fn a_queue_without_history_records_nothing(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, request) = (context.store.admin(), request("order")?);
    context.store.enqueue([message("plain")?]).await?;
    run_due(&context, queue(1), Ok(())).await?;
    expect_match!("a delivered message", admin.find("plain").await?, found if found.is_empty());

    accept(&context, &request).await?;
    reject_due_messages(&context).await?;
    let expected = [
        "The key was claimed",
        "work: Enqueued",
        "work: Died as declined (no effect)",
        "Failed as declined (no effect)",
    ];
    expect!("the timeline", told(&timeline(&context, &request).await?), expected);
    Ok(())
}

async fn content_is_kept_only_if_asked_and_until_it_is_redacted(
    context: TestContext,
) -> Result<()> {
    context.needs_revision(2)?;
    let content = |timeline: &Timeline| {
        let of = |it: &&AttemptInfo| {
            let detail = it
                .failure
                .as_ref()
                .is_some_and(|it| it.detail() == "secret" && it.result().is_some());
            (detail, it.payload.is_some())
        };
        Vec::from_iter(attempts(timeline).iter().map(of))
    };
    let (plain, whole) = (request("plain")?, request("whole")?);
    for (request, queue) in
        [(&plain, queue(2).history(HOUR)), (&whole, queue(2).history_with_payloads(HOUR))]
    {
        accept(&context, request).await?;
        run_due(&context, queue.clone(), busy()).await?;
        run_due(&context, queue, Ok(())).await?;
    }
    expect!(
        "the content by default",
        content(&timeline(&context, &plain).await?),
        [(false, false); 2]
    );
    expect!(
        "the content if asked",
        content(&timeline(&context, &whole).await?),
        [(true, false), (false, true)]
    );
    expect!(
        "the redaction",
        context.store.admin().redact(&subject(&whole)).await?,
        Intervention::Applied
    );
    expect!(
        "the content after it",
        content(&timeline(&context, &whole).await?),
        [(false, false); 2]
    );

    let (admin, released) = (context.store.admin(), request("released")?);
    accept(&context, &released).await?;
    run_due(&context, queue(1).history_with_payloads(HOUR), busy()).await?;
    let _ = admin.release(&subject(&released)).await?;
    expect!(
        "a redaction after a release",
        admin.redact(&subject(&released)).await?,
        Intervention::Applied
    );
    expect!("the content then", content(&timeline(&context, &released).await?), [(false, false)]);
    expect!(
        "a redaction of nothing",
        admin.redact(&subject(&request("x")?)).await?,
        Intervention::NotFound
    );
    Ok(())
}

/// Stores entries, and then reports an error.
struct RefusesEntries;

#[async_trait]
impl Decorator for RefusesEntries {
    async fn record(
        &self,
        inner: &Inner,
        connection: &mut Connection,
        entries: &[NewEntry],
    ) -> onceward::Result<()> {
        inner.record(connection, entries).await?;
        Err(Error::Database(Cause::new("the disk is full")))
    }
}

async fn nothing_commits_without_its_entry(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (refusing, request) =
        (Store::new(context.backend.decorated(Arc::new(RefusesEntries))), request("a")?);
    accept(&context, &request).await?;
    let handler = Journal::default().recording(|_| Ok(()));
    worker(&refusing).handle(queue(1).history(HOUR), handler).build()?.run_due().await?;
    expect!("the message", context.only_message().await?.state, MessageState::Leased);

    context.backend.advance_time(HOUR / 2).await?;
    run_due(&context, queue(1).history(HOUR), busy()).await?;
    let row = context.only_message().await?.row;
    expect_match!("the redrive", refusing.admin().redrive(&[row]).await, Err(_));
    expect_match!(
        "the resolve",
        refusing.admin().resolve(&subject(&request), response("x")).await,
        Err(_)
    );
    expect!("the message then", context.only_message().await?.state, MessageState::Dead);
    let timeline = timeline(&context, &request).await?;
    expect_match!("the attempts", attempts(&timeline)[..], [one] if one.number == 2 && one.after_lapse);
    expect_match!(
        "the acts",
        context.store.admin().acts(&ActFilter::default()).await?.items[..],
        []
    );
    Ok(())
}

async fn every_act_is_recorded_with_who_and_why(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let admin = context.store.admin().acting_as("o'\"🦀").because("a\0b");
    let [a, b, c, d] = [request("a")?, request("b")?, request("c")?, request("d")?];
    let tenant = Tenant::new(TENANT)?;
    for request in [&a, &b, &c] {
        accept(&context, request).await?;
    }
    let later = DeliveryError::retry_after(Failure::rejected("busy"), HOUR);
    run_due(&context, queue(2), Err(later)).await?;
    admin.retry_now(QUEUE, None).await?;
    run_due(&context, queue(2), busy()).await?;
    let rows = Vec::from_iter(context.stored().await?.iter().map(|it| it.row));
    admin.force_redrive(&rows[..2]).await?;
    admin.discard(&rows).await?;
    let _ = admin.resolve(&subject(&a), response("paid")).await?;
    let _ = admin.fail(&subject(&b), Failure::rejected("declined")).await?;
    let _ = admin.release(&subject(&b)).await?;
    let _ = admin.redact(&subject(&c)).await?;
    accept(&context, &d).await?;
    expect!("the cancellation", admin.cancel(&subject(&d)).await?, Cancellation::Prevented);
    admin.pause(QUEUE, Pause::default().tenant(&tenant).lasting(HOUR)).await?;
    admin.resume(QUEUE, Some(&tenant)).await?;
    admin.set_limit(QUEUE, Limit::each_tenant().concurrency(2)).await?;
    admin.clear_limit(QUEUE, &LimitScope::EachTenant).await?;
    // None of these changes anything.
    admin.resume(QUEUE, None).await?;
    admin.redrive(&rows).await?;
    let _ = (admin.release(&subject(&a)).await?, admin.cancel(&subject(&a)).await?);
    let long_winded = admin.clone().because("x".repeat(501));
    expect_match!(
        "a long reason",
        long_winded.release(&subject(&d)).await,
        Err(Error::TooLarge { .. })
    );

    let (mut acts, mut next) = (Vec::new(), Some(ActFilter::default().limit(5)));
    while let Some(filter) = next.filter(|_| acts.len() < 100) {
        let page = admin.acts(&filter).await?;
        acts.extend(page.items);
        next = page.next;
    }
    let told = Vec::from_iter(
        acts.iter().rev().map(|it| format!("{} {} {}", it.action, it.messages, it.detail)),
    );
    let expected = [
        "retry-now 3 ",
        "redrive 2 by force",
        "discard 1 ",
        "resolve 0 with 201",
        "fail 0 as declined",
        "release 0 ",
        "redact 0 ",
        "cancel 0 ",
        "pause 0 for 3600 s",
        "resume 0 ",
        "limit 0 concurrency 2, for each tenant",
        "clear-limit 0 for each tenant",
    ];
    expect!("the acts", told, expected);
    for act in &acts {
        expect!(
            "who and why",
            (act.by.as_deref(), act.reason.as_deref()),
            (Some("o'\"🦀"), Some("a\0b"))
        );
    }
    let released = timeline(&context, &b).await?;
    expect_match!("what a release leaves", released.events.last().map(|it| &it.kind), Some(EventKind::Act(act)) if act.action == "release");
    Ok(())
}

async fn erasing_a_tenant_takes_its_messages_and_history(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, tenant) = (context.store.admin(), Tenant::new(TENANT)?);
    let (own, other) = (request("k")?, request_of("acme ", "k", "body")?);
    accept(&context, &own).await?;
    accept(&context, &other).await?;
    context.store.enqueue([message("dead")?.with_tenant(&tenant), message("nobody's")?]).await?;
    run_due(&context, queue(1).history_with_payloads(HOUR), busy()).await?;
    accept(&context, &request("unfinished")?).await?;

    let erased = admin.redact_tenant(&tenant).await?;
    expect!("what was erased", (erased.redacted, erased.messages, erased.history), (1, 1, 2));
    expect!("what was left", (erased.unfinished, erased.undelivered), (1, 1));
    expect!(
        "the messages",
        context.stored_ids().await?,
        ["acme -k", "nobody's", "acme-unfinished"]
    );
    expect!(
        "its last event",
        told(&timeline(&context, &own).await?).pop(),
        Some("An operator ran erase".into())
    );
    expect!("its attempts", attempts(&timeline(&context, &own).await?).len(), 0);
    expect_match!("its dead message", admin.find("dead").await?, found if found.is_empty());
    expect_match!("another tenant's attempts", attempts(&timeline(&context, &other).await?)[..], [one] if one.payload.is_some());
    expect_match!("the acts", admin.acts(&ActFilter::default()).await?.items[..], [one] if one.action == "erase");
    Ok(())
}

async fn history_outlasts_its_operation_and_then_expires(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, request) = (context.store.admin(), request("order")?.with_retention(HOUR));
    accept(&context, &request).await?;
    context.store.enqueue([message("alone")?]).await?;
    run_due(&context, queue(1).history(3 * HOUR), Ok(())).await?;
    let pass = async || {
        context.backend.advance_time(2 * HOUR).await?;
        while admin.purge().await? > 0 {}
        anyhow::Ok((admin.find("order").await?, admin.find("alone").await?.messages))
    };
    let (found, alone) = pass().await?;
    expect!("what the key finds", found.subjects, [subject(&request)]);
    expect!(
        "the timeline",
        told(&timeline(&context, &request).await?),
        ["work: Enqueued", "work: Attempt 1 delivered it"]
    );
    let alone = alone.first().context("expected to find the message that has no operation")?;
    let its_own = admin.message_timeline(alone.row, &alone.id).await?;
    expect!("its events", its_own.map(|it| it.events.len()), Some(2));

    let (found, alone) = pass().await?;
    expect!("what is found later", (found.subjects.len(), alone.len()), (0, 0));
    Ok(())
}

async fn a_worker_samples_a_busy_queue(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, tenant) = (context.store.admin(), Tenant::new(TENANT)?);
    admin.pause(QUEUE, Pause::default().tenant(&tenant)).await?;
    context.put(&[numbered(3), batch_of(TENANT, 2)].concat()).await?;
    let handler =
        Journal::default().recording(|it| if it.provider_key() == "0" { busy() } else { Ok(()) });
    let running =
        RunningWorker::start(worker(&context.store).handle(queue(1).history(HOUR), handler))?;
    let sampled = || async {
        let samples = admin.samples(QUEUE).await?;
        let counts =
            samples.iter().fold((0, 0), |sum, it| (sum.0 + it.delivered, sum.1 + it.failed));
        Ok(counts == (2, 1)
            && samples.last().is_some_and(|it| it.due == 2 && !it.oldest_due.is_zero()))
    };
    context.until("samples of two deliveries, a failure and a backlog", sampled).await?;
    expect!("another queue's samples", admin.samples("other").await?, []);
    expect!("the sampled queues", Vec::from_iter(admin.sampled_queues().await?), [QUEUE]);
    running.stop().await
}

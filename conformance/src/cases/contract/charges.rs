//! Pauses and limits are stored, and leases under limits are counted exactly.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use onceward::contract::{
    Action, Administration, Charge, ControlChange, LeaseRequest, Outbox, Spend, Timestamp,
    Transaction, Usage,
};

use crate::cases::support::samples::*;
use crate::fixture::context::TestContext;

cases![
    a_control_is_stored_replaced_and_deleted_and_expires,
    a_charge_spends_what_the_lease_took,
    of_leases_on_one_version_only_one_takes_anything,
    a_message_counts_as_running_while_its_lease_is_live,
];

const SECOND: Duration = Duration::from_secs(1);

async fn set(
    context: &TestContext,
    (queue, name): (&str, &str),
    value: Option<&str>,
    lasts: Option<Duration>,
) -> Result<()> {
    let mut change = ControlChange::default();
    (change.queue, change.name) = (queue.to_owned(), name.to_owned());
    (change.value, change.lasts) = (value.map(str::to_owned), lasts);
    Ok(context.backend.set_control(&change).await?)
}

async fn controls(context: &TestContext, queue: Option<&str>) -> Result<Vec<String>> {
    let rows = context.backend.controls(queue).await?;
    let mut rows: Vec<_> =
        rows.iter().map(|it| format!("{}|{}|{}", it.queue, it.name, it.value)).collect();
    rows.sort();
    Ok(rows)
}

/// With its lists sorted.
async fn usage(context: &TestContext) -> Result<Usage> {
    let mut usage = context.backend.usage(QUEUE, &["a".to_owned(), "a ".to_owned()]).await?;
    usage.spent_until.sort();
    usage.running.sort();
    Ok(usage)
}

/// Charges `request` on the present version, at a second a message from `from` for each of `spenders`.
async fn charged(
    context: &TestContext,
    mut request: LeaseRequest,
    spenders: &[&str],
    from: Timestamp,
) -> Result<LeaseRequest> {
    let mut charge = Charge::default();
    charge.version = usage(context).await?.version;
    for tenant in spenders {
        let mut spend = Spend::default();
        (spend.tenant, spend.from, spend.each) = ((*tenant).to_owned(), from, SECOND);
        charge.spends.push(spend);
    }
    request.charge = Some(charge);
    Ok(request)
}

async fn a_control_is_stored_replaced_and_deleted_and_expires(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    for name in LOOKALIKES {
        set(&context, (name, "n"), Some("old"), Some(HOUR)).await?;
        set(&context, ("q", name), Some(""), None).await?;
    }
    expect!("the number of controls", controls(&context, None).await?.len(), 12);
    let (name, value) = ("🦀".repeat(100), "'é".repeat(166));
    set(&context, ("resume", "n"), Some("new "), None).await?;
    set(&context, ("resume", &name), Some(&value), Some(CENTURY)).await?;
    let expected = ["resume|n|new ".to_owned(), format!("resume|{name}|{value}")];
    expect!("one queue's controls", controls(&context, Some("resume")).await?, expected);
    let row = context.backend.controls(Some("Resume")).await?.pop().unwrap_or_default();
    expect_match!("the end of a control", row.expires_at, Some(end) if about(row.set_at, HOUR, *end));

    set(&context, ("q", "resume"), None, None).await?;
    set(&context, ("q", "absent"), None, None).await?;
    expect!("the controls after a deletion", controls(&context, Some("q")).await?.len(), 5);
    context.backend.advance_time(HOUR * 2).await?;
    expect!("the controls that have not expired", controls(&context, None).await?.len(), 7);
    context.backend.purge(1000).await?;
    expect!("the controls after a purge", controls(&context, None).await?.len(), 7);
    Ok(())
}

async fn a_charge_spends_what_the_lease_took(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    context.put(&[batch_of("a", 3), batch_of("a ", 1), numbered(1)].concat()).await?;
    let (created, now) = (context.stored().await?[0].created_at, usage(&context).await?.read_at);
    expect_match!("the time of a reading", now, now if about(created, INSTANT, *now));
    let request = shared_request(&[("a", 2), ("a ", 5), ("", 5)]);
    let request = charged(&context, request, &["", "a", "a "], now).await?;
    expect!("the messages taken", context.backend.lease(&request).await?.messages.len(), 4);
    let spent = |tenant: &str, count| (tenant.to_owned(), after(now, SECOND * count));
    let read = usage(&context).await?;
    expect!("the version", read.version, Some(request.token));
    expect!("what was spent", read.spent_until, [spent("", 4), spent("a", 2), spent("a ", 1)]);
    expect!("another queue's version", context.backend.usage("other", &[]).await?.version, None);

    context.backend.purge(1000).await?;
    expect!("what a purge leaves", usage(&context).await?.spent_until, read.spent_until);
    context.backend.advance_time(Usage::KEPT_FOR + HOUR).await?;
    context.backend.purge(1000).await?;
    let old = usage(&context).await?;
    expect!(
        "what a purge leaves of old usage",
        (old.version, old.spent_until.len()),
        (read.version, 1)
    );
    Ok(())
}

async fn of_leases_on_one_version_only_one_takes_anything(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    context.put(&numbered(20)).await?;
    // In the first round the queue has no version yet.
    for round in 1..=3 {
        let mut requests = Vec::new();
        for _ in 0..4 {
            requests
                .push(charged(&context, lease_request(1, HOUR), &[], Timestamp::default()).await?);
        }
        let backend = &context.backend;
        let lease = |request| context.retry_conflicts(move || backend.lease(request));
        let answers = try_join_all(requests.iter().map(lease)).await?;
        let refused = answers.iter().filter(|it| it.messages.is_empty() && it.more).count();
        expect!("the leases that found their version outdated", refused, 3);
        expect!("the messages running", usage(&context).await?.running, [(String::new(), round)]);
    }
    Ok(())
}

async fn a_message_counts_as_running_while_its_lease_is_live(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    context.put(&batch_of("a", 5)).await?;
    let expect_running = async |when: &str, count: usize| {
        expect!(
            &format!("the messages running {when}"),
            usage(&context).await?.running,
            [("a".to_owned(), count)]
        );
        Ok(())
    };
    let request = charged(&context, lease_request(5, HOUR), &[], Timestamp::default()).await?;
    let (rows, fence) = (context.backend.lease(&request).await?.messages, Some(request.token));
    expect!("the messages taken", rows.len(), 5);
    context.settle_one(disposition(&rows[0], fence, Action::Remove)).await?;
    let mut retry = disposition(&rows[1], fence, Action::Reschedule);
    retry.delay = HOUR;
    context.settle_one(retry).await?;
    context.backend.extend(&[(rows[2].row, request.token)], HOUR).await?;
    expect_running("after a removal, a retry and a renewal", 3).await?;
    context.backend.extend(&[(rows[3].row, request.token)], INSTANT).await?;
    expect_running("after a lapse", 2).await?;

    let mut holder = context.begin().await?;
    context.backend.settle(&mut holder, &[disposition(&rows[4], fence, Action::Hold)]).await?;
    context.contend(true, expect_running("while one is locked", 2), holder.rollback()).await?;
    context
        .backend
        .lease(&charged(&context, lease_request(5, HOUR), &[], Timestamp::default()).await?)
        .await?;
    expect_running("once the lapsed one is taken again", 3).await
}

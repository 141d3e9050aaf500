//! The commands that read history, that count a long outbox, and that serve the dashboard.

use std::time::Duration;

use anyhow::{Context, Result};
use onceward::{
    Backend, Delivery, DeliveryError, Failure, Message, Queue, Response, Store, Worker,
};
use serde_json::json;

use crate::context::TestContext;
use crate::run::{column, command_on, dashboard, exits, json, text};
use crate::seed::{self, HOSTILE};

/// Leaves the operation `order` processing after one failed attempt, and its message `pay-1` due.
async fn one_failed_attempt<B: Backend>(store: &Store<B>) -> Result<()> {
    store.migrate().await?;
    let _ = store
        .accept(&seed::request("order")?, Message::new("payments", "")?.with_id("pay-1")?)
        .await?;
    let failure = Failure::rejected(HOSTILE).with_result(Response::new(503));
    attempt(store, Err(DeliveryError::retry_after(failure, Duration::ZERO))).await
}

async fn attempt<B: Backend>(store: &Store<B>, result: Result<(), DeliveryError>) -> Result<()> {
    let queue = Queue::new("payments").history(Duration::from_secs(3600));
    let handler = move |_: Delivery| std::future::ready(result.clone());
    Ok(Worker::builder(store.clone()).handle(queue, handler).build()?.run_due().await.map(drop)?)
}

pub(crate) async fn a_payment_is_followed_from_its_request_to_its_answer(
    context: &impl TestContext,
) -> Result<()> {
    let store = context.store();
    one_failed_attempt(&store).await?;
    let message = &json(context, 0, "operations show acme order").await?["message"];
    assert_eq!((&message["attempts"], &message["provider_key"]), (&json!(1), &json!("pay-1")));
    attempt(&store, Err(DeliveryError::give_up(Failure::rejected("declined")))).await?;
    text(context, 0, &format!("dead redrive {} --by ops --reason mended", message["id"])).await?;
    attempt(&store, Ok(())).await?;

    let shown = json(context, 0, "operations show acme order --timeline").await?;
    let events = shown["timeline"]["events"].as_array().context("no events")?;
    let kinds = Vec::from_iter(events.iter().filter_map(|event| event["kind"].as_str()));
    assert_eq!(
        kinds,
        ["requested", "enqueued", "attempt", "attempt", "act", "attempt", "finished"]
    );
    assert_eq!(
        (&events[2]["attempt"]["status"], &events[4]["act"]["by"]),
        (&json!(503), &json!("ops"))
    );
    for typed in ["order", "pay-1", "\"pay-1\"", "order\r", "order --tenant acme"] {
        assert_eq!(
            json(context, 0, &format!("find {typed}")).await?["found"],
            json!([shown]),
            "{typed}"
        );
    }
    let printed = text(context, 0, "find order").await?.out;
    assert!(printed.contains("ops ran redrive: mended") && !printed.contains('\x1b'), "{printed}");
    text(context, 3, "find ORDER").await?;
    text(context, 3, "find order --tenant other").await?;
    text(context, 3, "operations show acme other --timeline").await?;

    let erased = json(context, 0, "operations redact acme --all --yes").await?;
    assert_eq!((&erased["redacted"], &erased["history"]), (&json!(1), &json!(4)));
    text(context, 3, "find pay-1").await?;
    let acts = &json(context, 0, "acts").await?["acts"];
    assert_eq!(column(acts, "action"), ["erase", "redrive"]);
    assert!(acts[0]["by"].is_string());
    assert_eq!(
        column(&json(context, 0, "acts --by ops --tenant acme").await?["acts"], "action"),
        ["redrive"]
    );
    assert_eq!(json(context, 0, "acts --tenant other").await?["acts"], json!([]));
    Ok(())
}

pub(crate) async fn lists_choose_by_time_and_a_cancellation_says_what_it_stopped(
    context: &impl TestContext,
) -> Result<()> {
    one_failed_attempt(&context.store()).await?;
    text(context, 0, "queues pause payments").await?;
    for (list, member) in
        [("messages list", "messages"), ("operations list", "operations"), ("acts", "acts")]
    {
        for (period, expected) in [
            ("--since 1H", 1),
            ("--until 1h", 0),
            ("--since 2001-02-03 --until 2999-01-01t00:00+02:00", 1),
            ("--since '2999-01-01T00:00Z'", 0),
        ] {
            let listed = json(context, 0, &format!("{list} {period}")).await?;
            assert_eq!(listed[member].as_array().map(Vec::len), Some(expected), "{list} {period}");
        }
        text(context, 2, &format!("{list} --since 03/04/2026")).await?;
    }
    text(context, 5, "operations cancel acme order").await?;
    assert_eq!(
        json(context, 0, "operations cancel acme order --yes").await?["outcome"],
        "rejected"
    );
    text(context, 4, "operations cancel acme order --yes").await.map(drop)
}

pub(crate) async fn status_marks_what_it_did_not_count(context: &impl TestContext) -> Result<()> {
    let store = context.store();
    store.migrate().await?;
    store.enqueue(vec![Message::new("payments", "")?; 23_456]).await?;
    let printed = text(context, 0, "status").await?;
    assert!(printed.out.contains("~23000") && printed.err.contains("--exact"), "{printed:?}");
    assert_eq!(json(context, 0, "status").await?["queues"][0]["inexact"]["due"], "estimated");
    let exact = &json(context, 0, "status --exact").await?["queues"][0];
    assert_eq!((&exact["due"], exact.get("inexact")), (&json!(23_456), None));
    Ok(())
}

pub(crate) async fn doctor_knows_a_long_outbox_by_counts_that_were_cut_short(
    context: &impl TestContext,
) -> Result<()> {
    let store = context.store();
    store.migrate().await?;
    store.enqueue(vec![Message::new("ordered", "")?.with_ordering_key("k")?; 2]).await?;
    let spread = (0..22_500).map(|number| Message::new(format!("queue-{}", number % 150), ""));
    store.enqueue(spread.collect::<onceward::Result<Vec<_>>>()?).await?;
    let queues = store.admin().quick_overview().await?.queues;
    assert!(queues.iter().map(|queue| queue.due).sum::<u64>() < 20_000, "{queues:?}");
    let printed = text(context, 0, "doctor").await?;
    assert!(printed.out.contains("the outbox is long"), "{printed:?}");
    Ok(())
}

pub(crate) async fn the_dashboard_always_demands_a_token(context: &impl TestContext) -> Result<()> {
    one_failed_attempt(&context.store()).await?;
    let line = "dashboard --listen 0 --read-only";
    let refused = exits(2, command_on(context, line).env("ONCEWARD_DASHBOARD_TOKEN", "")).await?;
    assert!(refused.err.contains("ONCEWARD_DASHBOARD_TOKEN"), "{refused:?}");

    let (_server, url, token) = &dashboard(&mut command_on(context, line)).await?;
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    let client = reqwest::Client::builder().no_proxy().build()?;
    assert_eq!(client.get(url).send().await?.status(), 401);
    let page = client.get(format!("{url}?page=search&q=order")).bearer_auth(token).send().await?;
    assert!(page.text().await?.contains("Attempt 1 failed"));
    let act = client
        .post(url)
        .bearer_auth(token)
        .header("sec-fetch-site", "same-origin")
        .body("act=pause");
    assert_eq!(act.send().await?.status(), 403);
    Ok(())
}

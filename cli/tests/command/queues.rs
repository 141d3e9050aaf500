//! The commands that pause, limit and retry, and that choose messages by tenant.

use std::time::Duration;

use anyhow::Result;
use onceward::testing::run_due;
use onceward::{Backend, Delivery, DeliveryError, Failure, Message, Store, Tenant, Worker};
use serde_json::json;

use crate::context::TestContext;
use crate::run::{column, command_on, exits, json, text};

/// Enqueues one message on `payments` for each of the tenants `acme` and `zeta`.
async fn two_tenants<B: Backend>(store: &Store<B>) -> Result<()> {
    store.migrate().await?;
    let message = |name| Ok(Message::new("payments", "")?.with_tenant(&Tenant::new(name)?));
    Ok(store
        .enqueue(["acme", "zeta"].into_iter().map(message).collect::<Result<Vec<_>>>()?)
        .await?)
}

/// Ends an attempt at each due message with `error`, and returns how many there were.
async fn fail_due<B: Backend>(store: &Store<B>, error: DeliveryError) -> Result<usize> {
    let handler = move |_: Delivery| std::future::ready(Err::<(), _>(error.clone()));
    Ok(run_due(&Worker::builder(store.clone()).handle("payments", handler).build()?).await?.len())
}

fn down() -> DeliveryError {
    DeliveryError::retry_after(Failure::unknown("down"), Duration::from_secs(3600))
}

pub(crate) async fn a_pause_is_shown_and_obeyed_until_it_is_resumed(
    context: &impl TestContext,
) -> Result<()> {
    let store = context.store();
    two_tenants(&store).await?;
    let paused =
        json(context, 0, "queues pause payments --tenant acme --for 10M --reason a\x1b[2Jb")
            .await?;
    assert_eq!(
        (&paused["pauses"][0]["by"], paused["pauses"][0]["until"].is_string()),
        (&json!("operator"), true)
    );
    assert!(json(context, 0, "queues pause refunds").await?["note"].is_string());
    for line in ["status", "queues list"] {
        let shown = text(context, 0, line).await?.out;
        assert!(
            shown.contains("acme") && shown.contains("refunds") && !shown.contains('\x1b'),
            "{shown}"
        );
    }
    let queues = &json(context, 0, "status").await?["queues"];
    assert_eq!([&queues[0]["paused"], &queues[1]["paused"]], [false, true]);
    assert_eq!(fail_due(&store, down()).await?, 1);

    let again = json(context, 0, "queues pause payments --tenant acme").await?;
    assert_eq!(
        (&again["replaced"], &again["pauses"][0]["reason"]),
        (&paused["pauses"][0], &paused["pauses"][0]["reason"])
    );
    assert_eq!(json(context, 0, "queues resume payments").await?["resumed"], false);
    assert_eq!(json(context, 0, "queues resume payments --tenant acme").await?["resumed"], true);
    assert_eq!(fail_due(&store, down()).await?, 1);
    Ok(())
}

pub(crate) async fn limits_are_set_apart_and_cleared(context: &impl TestContext) -> Result<()> {
    two_tenants(&context.store()).await?;
    text(context, 0, "queues limit payments --rate 10/s").await?;
    text(context, 0, "queues limit payments --concurrency 4").await?;
    text(context, 0, "queues limit payments --each-tenant --rate 30/min").await?;
    text(context, 0, "queues limit payments --tenant acme --concurrency 1").await?;
    let limits = &json(context, 0, "queues list").await?["queues"][0]["limits"];
    let whole = json!({"scope": "queue", "tenant": null, "rate": "10/s", "burst": 7, "concurrency": 4, "by": "operator"});
    assert_eq!(
        (&limits[0], &limits[1]["rate"], &limits[2]["tenant"]),
        (&whole, &json!("30/min"), &json!("acme"))
    );
    let cleared = json(context, 0, "queues limit payments --each-tenant --clear").await?;
    assert_eq!(
        (&cleared["cleared"], column(&cleared["limits"], "scope")),
        (&json!(true), vec!["queue", "tenant"])
    );
    Ok(())
}

pub(crate) async fn bulk_commands_choose_by_tenant(context: &impl TestContext) -> Result<()> {
    let store = context.store();
    two_tenants(&store).await?;
    fail_due(&store, down()).await?;
    assert_eq!(
        json(context, 0, "messages retry-now --queue payments --tenant zeta").await?,
        json!({"retried": 1})
    );
    assert_eq!(
        column(&json(context, 0, "messages list --state due").await?["messages"], "tenant"),
        ["zeta"]
    );
    assert_eq!(json(context, 0, "messages retry-now --queue payments").await?["retried"], 1);
    fail_due(&store, DeliveryError::give_up(Failure::rejected("no"))).await?;
    assert_eq!(
        column(&json(context, 0, "dead list --tenant acme").await?["messages"], "tenant"),
        ["acme"]
    );
    assert_eq!(
        json(context, 0, "dead redrive --queue payments --tenant acme -y").await?["redriven"],
        1
    );
    assert_eq!(json(context, 0, "dead discard --tenant zeta -y").await?["discarded"], 1);
    assert_eq!(column(&json(context, 0, "messages list").await?["messages"], "tenant"), ["acme"]);
    Ok(())
}

pub(crate) async fn a_slip_pauses_and_limits_nothing(context: &impl TestContext) -> Result<()> {
    two_tenants(&context.store()).await?;
    for slip in ["Payments", "“payments”", "payments --tenant ACME", "'refunds'"] {
        text(context, 5, &format!("queues pause {slip}")).await?;
    }
    for bad in [
        "--rate 10",
        "--rate 0/s",
        "--rate 0.5/s",
        "--rate 1/2d",
        "--concurrency 0",
        "--clear --rate 1/s",
    ] {
        text(context, 2, &format!("queues limit payments {bad}")).await?;
    }
    text(context, 2, "queues pause payments --for 0s").await?;
    text(context, 3, "messages retry-now --queue payments --tenant Acme").await?;
    assert!(context.store().admin().controls().await?.is_empty());

    for typed in ["120/min", "120 / M", "120 per minute", "\"120/1m\"\r", "120/60s"] {
        let set = exits(0, command_on(context, "queues limit payments --rate").arg(typed)).await?;
        assert!(set.out.contains("120/min"), "{typed}: {}", set.out);
    }
    assert!(text(context, 3, "queues limit Payments --clear").await?.err.contains("did you mean"));
    Ok(())
}

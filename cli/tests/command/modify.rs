//! The commands that write.

use anyhow::{Result, bail};
use onceward::{Begin, Replay, Response, Store};
use serde_json::json;

use crate::context::TestContext;
use crate::run::{column, command_on, exits, json, text};
use crate::seed;

pub(crate) async fn other_commands_are_refused_until_migrate_has_run(
    context: &impl TestContext,
) -> Result<()> {
    assert!(text(context, 1, "status").await?.err.contains("onceward migrate"));
    let printed = text(context, 0, "migrate --print").await?.out;
    assert_eq!(printed.trim_end(), context.store().admin().migration_script().trim_end());
    let code = context.store().admin().schema_version().await?.code;
    assert_eq!(json(context, 0, "migrate").await?, json!({ "from": 0, "to": code }));
    assert_eq!(json(context, 0, "migrate").await?, json!({ "from": code, "to": code }));
    text(context, 0, "status").await.map(drop)
}

pub(crate) async fn nothing_is_destroyed_unconfirmed(context: &impl TestContext) -> Result<()> {
    seed::every_state(&context.store()).await?;
    let (before, id) =
        (context.dump_rows().await?, seed::first_of(&context.store(), "forgotten").await?);
    for line in [
        "dead redrive --all",
        "dead redrive --queue declined",
        &format!("dead redrive {id} --force"),
        &format!("dead discard {id}"),
        "operations resolve acme failed",
        &format!("dead redrive {id} --new-key"),
        "operations fail acme failed",
        "operations release acme failed",
        "operations revoke acme running",
        "operations redact acme completed",
        "operations redact acme --all",
        "inbox release ledger failed",
        "inbox redact ledger completed",
        "purge",
    ] {
        // A pipe that stays open: reading an answer from it would hang.
        let (input, _open) = std::io::pipe()?;
        assert!(exits(5, command_on(context, line).stdin(input)).await?.err.contains("--yes"));
    }
    for line in ["dead discard --yes", "dead discard 1 --all --yes", "operations redact acme --yes"]
    {
        text(context, 2, line).await?;
    }
    assert_eq!(context.dump_rows().await?, before);
    Ok(())
}

pub(crate) async fn redrive_skips_a_forgotten_key_unless_forced(
    context: &impl TestContext,
) -> Result<()> {
    let store = context.store();
    seed::every_state(&store).await?;
    let declined = seed::first_of(&store, "declined").await?;
    let forgotten = seed::first_of(&store, "forgotten").await?;
    let one = json!({ "redriven": 1, "skipped": [] });
    assert_eq!(json(context, 0, &format!("dead redrive {declined}")).await?, one);
    assert!(matches!(
        store.begin(&seed::request("failed")?).await?,
        Begin::Replay(Replay::Processing)
    ));
    assert_eq!(
        json(context, 4, &format!("dead redrive {declined}")).await?["skipped"][0]["reason"],
        "not_dead"
    );
    assert_eq!(json(context, 3, "dead redrive 999999").await?["skipped"][0]["reason"], "not_found");

    let skipped = json!([{ "id": forgotten, "reason": "key_may_have_expired" }]);
    assert_eq!(
        json(context, 4, "dead redrive --all -y").await?,
        json!({ "redriven": 2, "skipped": skipped })
    );
    assert_eq!(json(context, 0, "dead redrive --all --force --yes").await?, one);
    assert_eq!(
        json(context, 0, "dead redrive --all").await?,
        json!({ "redriven": 0, "skipped": [] })
    );
    Ok(())
}

pub(crate) async fn a_whole_queue_is_discarded_across_batches(
    context: &impl TestContext,
) -> Result<()> {
    let store = context.store();
    seed::every_state(&store).await?;
    seed::many_dead(&store, 1100).await?;

    let discarded = json(context, 0, "dead discard --queue many --yes").await?;
    assert_eq!(discarded, json!({ "discarded": 1100, "skipped": [] }));
    let (head, live) =
        (seed::first_of(&store, "ordered").await?, seed::first_of(&store, "due").await?);
    let discarded = json(context, 4, &format!("dead discard {head},{head} {live} --yes")).await?;
    assert_eq!(
        discarded,
        json!({ "discarded": 1, "skipped": [{ "id": live, "reason": "not_dead" }] })
    );
    let freed = json(context, 0, "messages list --queue ordered").await?;
    assert_eq!(column(&freed["messages"], "state"), ["blocked", "due"]);
    let others = json(context, 0, "dead list").await?;
    assert_eq!(column(&others["messages"], "queue"), ["declined", "forgotten", "parked"]);
    Ok(())
}

pub(crate) async fn operations_and_receipts_are_resolved_and_released(
    context: &impl TestContext,
) -> Result<()> {
    let store = context.store();
    seed::every_state(&store).await?;
    let resolve =
        "operations resolve acme failed --status 201 --header Location:/orders/7 --body [7] --yes";
    assert_eq!(json(context, 0, resolve).await?, json!({ "resolved": 1 }));
    let expected = Response::new(201)
        .with_header("location", "/orders/7")
        .with_header("content-type", "application/json")
        .with_body("[7]");
    let replay = store.begin(&seed::request("failed")?).await?;
    assert!(
        matches!(&replay, Begin::Replay(Replay::Completed(it)) if *it == expected),
        "{replay:?}"
    );
    assert!(text(context, 4, resolve).await?.err.contains("it is completed"));

    text(context, 4, "operations release acme running --yes").await?;
    assert_eq!(
        json(context, 0, "operations release acme lapsed --yes").await?,
        json!({ "released": 1 })
    );
    text(context, 3, "operations release acme lapsed --yes").await?;
    text(context, 0, "inbox release ledger failed --yes").await?;
    assert!(seed::inbox(&store)?.receipt("failed").await?.is_none());
    let dead = json(context, 0, "dead list").await?;
    assert_eq!(column(&dead["messages"], "queue"), ["forgotten", "ordered"]);
    Ok(())
}

pub(crate) async fn what_has_hung_is_revoked_and_can_then_be_released(
    context: &impl TestContext,
) -> Result<()> {
    seed::every_state(&context.store()).await?;
    for (group, owner) in [("operations", "acme"), ("inbox", "ledger")] {
        let line = |verb: &str, key: &str| format!("{group} {verb} {owner} {key} --yes");
        text(context, 4, &line("revoke", "completed")).await?;
        assert!(text(context, 4, &line("release", "running")).await?.err.contains("revoke it"));
        assert_eq!(json(context, 0, &line("revoke", "running")).await?, json!({ "revoked": 1 }));
        let failure = json(context, 0, &line("show", "running")).await?["failure"].take();
        assert_eq!([&failure["class"], &failure["outcome"]], ["revoked", "unknown"]);
        text(context, 0, &line("release", "running")).await?;
    }
    Ok(())
}

pub(crate) async fn a_standalone_holders_provider_key_is_printed(
    context: &impl TestContext,
) -> Result<()> {
    let store = Store::builder(context.store().backend().clone()).name("billing").build();
    store.migrate().await?;
    let Begin::New(holder) = store.begin_standalone(&seed::request("hung")?).await? else {
        bail!("the key is taken")
    };
    let (line, sent) = ("operations standalone-key acme hung", holder.provider_key());
    assert_eq!(text(context, 0, &format!("{line} --store-name billing")).await?.out.trim(), sent);
    assert_ne!(json(context, 0, line).await?["provider_key"], sent);
    text(context, 3, "operations standalone-key acme other").await.map(drop)
}

pub(crate) async fn redaction_and_purge_take_only_what_is_finished(
    context: &impl TestContext,
) -> Result<()> {
    seed::every_state(&context.store()).await?;
    text(context, 4, "operations redact acme processing --yes").await?;
    text(context, 0, "inbox redact ledger completed --yes").await?;
    assert!(json(context, 0, "inbox show ledger completed").await?["payload"].is_null());
    let counts = json(context, 4, "operations redact acme --all --yes").await?;
    assert_eq!(
        counts,
        json!({ "redacted": 6, "unfinished": 2, "messages": 0, "undelivered": 2, "history": 1 })
    );
    let response = json!({ "status": 201, "headers": [], "body": null });
    assert_eq!(json(context, 0, "operations show acme completed").await?["response"], response);

    assert_eq!(json(context, 0, "purge --yes").await?, json!({ "purged": 1 }));
    text(context, 3, "operations show acme expired").await.map(drop)
}

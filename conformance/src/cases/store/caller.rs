//! `Store::on`: Onceward inside the application's own transaction.

use anyhow::Result;
use onceward::contract::{Action, Transaction, Transactions};
use onceward::{
    CancellationToken, DeliveryError, Error, Failure, Intervention, Isolation, Outcome, Replay,
    Status,
};

use crate::cases::support::expect::{needs, replayed, won};
use crate::cases::support::samples::*;
use crate::cases::support::workers::{
    Journal, RunningWorker, queue, reject_due_messages, run_due, worker,
};
use crate::fixture::context::TestContext;

cases![
    the_callers_commit_or_rollback_decides,
    a_replay_leaves_the_callers_transaction_usable,
    an_open_twin_is_in_flight_at_once,
    a_claim_committed_unfinished_reads_as_failed,
    a_webhook_that_beats_the_workers_settlement_wins,
    a_webhook_and_an_open_settlement_give_one_answer,
    a_webhook_resolves_a_failed_operation_and_no_completed_one,
    resolving_a_blocked_message_keeps_its_keys_order,
    resolving_from_an_old_snapshot_strands_nothing,
    a_repeatable_read_makes_no_other_key_wait,
];

async fn the_callers_commit_or_rollback_decides(context: TestContext) -> Result<()> {
    for commit in [false, true] {
        let mut open = context.begin().await?;
        context.app_table.insert(&mut open, "order").await?;
        let mut onceward = context.store.on(&mut open);
        let mut claim = won(onceward.claim(&request("a")?).await?)?;
        onceward.enqueue([message("1")?]).await?;
        onceward.enqueue_for(&mut claim, [message("2")?]).await?;
        onceward.complete(claim, response("done")).await?;
        if commit { open.commit() } else { open.rollback() }.await?;
        expect!(
            "the status",
            context.status_of(&request("a")?).await?,
            commit.then(|| Status::Completed(response("done")))
        );
        let stored = (context.app_table.count().await?, context.stored().await?.len());
        expect!("the business rows and messages", stored, if commit { (1, 2) } else { (0, 0) });
    }
    Ok(())
}

async fn a_replay_leaves_the_callers_transaction_usable(context: TestContext) -> Result<()> {
    won(context.store.begin(&request("a")?).await?)?.complete(response("done")).await?;
    let mut open = context.begin().await?;
    context.app_table.insert(&mut open, "before").await?;
    expect!(
        "the replay",
        replayed(context.store.on(&mut open).claim(&request("a")?).await?)?,
        completed("done")
    );
    context.app_table.insert(&mut open, "after").await?;
    open.commit().await?;
    expect!("the business rows", context.app_table.count().await?, 2);
    Ok(())
}

async fn an_open_twin_is_in_flight_at_once(context: TestContext) -> Result<()> {
    needs(context.concurrent_writers(), "concurrent writers")?;
    let request = request("a")?.with_in_flight_wait(HOUR);
    let (first, mut open) = (won(context.store.begin(&request).await?)?, context.begin().await?);
    let twin = async { replayed(context.store.on(&mut open).claim(&request).await?) };
    expect!(
        "the twin",
        context.contend(true, twin, first.complete(response("done"))).await?,
        Replay::InFlight
    );
    Ok(())
}

async fn a_claim_committed_unfinished_reads_as_failed(context: TestContext) -> Result<()> {
    let mut open = context.begin().await?;
    drop(won(context.store.on(&mut open).claim(&request("a")?).await?)?);
    open.commit().await?;
    let replay = context.replay_of(&request("a")?).await?;
    expect_match!(
        "the replay",
        replay,
        Replay::Failed(failure) if failure.outcome() == Outcome::Unknown
    );
    Ok(())
}

/// Resolves the operation `key` in a transaction of the application's, as its webhook would.
async fn webhook(context: &TestContext, key: &str) -> Result<Intervention> {
    let (request, mut open) = (request(key)?, context.begin_elsewhere().await?);
    let resolved = context
        .store
        .on(&mut open)
        .resolve(request.tenant(), request.key(), response("webhook"))
        .await?;
    open.commit().await?;
    Ok(resolved)
}

async fn a_webhook_that_beats_the_workers_settlement_wins(context: TestContext) -> Result<()> {
    let declined = Err(DeliveryError::give_up(Failure::rejected("declined")));
    for (key, ending) in [("delivered", Ok(response("worker"))), ("declined", declined)] {
        won(context.store.accept(&request(key)?, message(key)?).await?)?;
        let (entered, gate) = (CancellationToken::new(), CancellationToken::new());
        let handler = {
            let (entered, gate) = (entered.clone(), gate.clone());
            move |_| {
                entered.cancel();
                let (gate, ending) = (gate.clone(), ending.clone());
                async move {
                    gate.cancelled().await;
                    ending
                }
            }
        };
        let running = RunningWorker::start(
            worker(&context.store).handle(queue(1).on_death("notices"), handler),
        )?;
        context.with_timeout("the delivery", entered.cancelled()).await?;
        expect!("the webhook", webhook(&context, key).await?, Intervention::Applied);
        gate.cancel();
        running.stop().await?;
        expect!("the replay", context.replay_of(&request(key)?).await?, completed("webhook"));
        expect!("the messages and notices", context.stored_ids().await?, [""; 0]);
    }
    Ok(())
}

async fn a_webhook_and_an_open_settlement_give_one_answer(context: TestContext) -> Result<()> {
    for hand_over in [false, true] {
        let key = hand_over.to_string();
        won(context.store.accept(&request(&key)?, message("charge")?).await?)?;
        let (entered, gate) = (Journal::default(), CancellationToken::new());
        let handler = {
            let (entered, gate) = (entered.clone(), gate.clone());
            move |_, settlement: onceward::Settlement<_>| {
                let (entered, gate) = (entered.clone(), gate.clone());
                async move {
                    let transaction = settlement.begin().await?;
                    entered.record(());
                    gate.cancelled().await;
                    Ok(match hand_over {
                        true => {
                            transaction.hand_over(onceward::Message::new("captures", "")?).await?
                        }
                        false => transaction.complete(response("worker")).await?,
                    })
                }
            }
        };
        let running =
            RunningWorker::start(worker(&context.store).handle_with_settlement(QUEUE, handler))?;
        entered.wait_for_len(&context, 1, "the settlement to begin").await?;
        let commit = async {
            gate.cancel();
            Ok(())
        };
        let resolved = context.contend(false, webhook(&context, &key), commit).await?;
        running.stop().await?;
        let too_late = Intervention::Refused(Status::Completed(response("worker")));
        expect!("the webhook", resolved, if hand_over { Intervention::Applied } else { too_late });
        let winner = if hand_over { "webhook" } else { "worker" };
        expect!("the replay", context.replay_of(&request(&key)?).await?, completed(winner));
        expect!("the messages", context.stored_ids().await?, [""; 0]);
    }
    Ok(())
}

async fn a_webhook_resolves_a_failed_operation_and_no_completed_one(
    context: TestContext,
) -> Result<()> {
    expect!("an unknown key", webhook(&context, "a").await?, Intervention::NotFound);
    won(context.store.accept(&request("a")?, message("charge")?).await?)?;
    reject_due_messages(&context).await?;
    expect!("a failed operation", webhook(&context, "a").await?, Intervention::Applied);
    expect!("the messages", context.stored_ids().await?, [""; 0]);
    let again = Intervention::Refused(Status::Completed(response("webhook")));
    expect!("a repeated webhook", webhook(&context, "a").await?, again);
    Ok(())
}

async fn resolving_a_blocked_message_keeps_its_keys_order(context: TestContext) -> Result<()> {
    for key in ["1", "2", "3"] {
        won(context.store.accept(&request(key)?, message(key)?.with_ordering_key("k")?).await?)?;
    }
    let [head] = context.lease_exactly(["1"]).await?;
    expect!("the webhook", webhook(&context, "2").await?, Intervention::Applied);
    context.lease_exactly([]).await?;
    context.settle_one(head.to(Action::Remove)).await?;
    context.lease_exactly(["3"]).await.map(drop)
}

async fn resolving_from_an_old_snapshot_strands_nothing(context: TestContext) -> Result<()> {
    needs(context.concurrent_writers(), "concurrent writers")?;
    let (first, other) = (request("1")?, request("other")?);
    won(context.store.accept(&first, message("1")?.with_ordering_key("k")?).await?)?;
    context.lease_exactly(["1"]).await?;
    let mut old = context.backend.begin(Isolation::RepeatableRead).await?;
    drop(context.store.on(&mut old).claim(&other).await?);
    context.with_timeout("an enqueue", context.put(&[ordered("2", "k")])).await??;
    context.lease_exactly([]).await?;
    match context.store.on(&mut old).resolve(first.tenant(), first.key(), response("webhook")).await
    {
        Err(Error::Conflict(_)) => {
            old.rollback().await?;
            expect!("the retried webhook", webhook(&context, "1").await?, Intervention::Applied);
        }
        resolved => {
            expect!("the webhook", resolved?, Intervention::Applied);
            old.commit().await?;
        }
    }
    expect!("the deliveries of its successor", run_due(&context, queue(1), Ok(())).await?.len(), 1);
    Ok(())
}

/// Finds a backend that locks the gap in which it looked for an absent row.
async fn a_repeatable_read_makes_no_other_key_wait(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    needs(context.concurrent_writers(), "concurrent writers")?;
    let (paid, absent) = (request("paid")?, request("absent")?);
    won(context.store.accept(&paid, message("paid")?.with_ordering_key("k")?).await?)?;
    let twin = won(context.store.begin(&request("twin")?).await?)?;
    let mut open = context.backend.begin(Isolation::RepeatableRead).await?;
    let mut onceward = context.store.on(&mut open);
    let mut claim = won(onceward.claim(&request("new")?).await?)?;
    onceward.enqueue_for(&mut claim, [message("own")?.with_ordering_key("own")?]).await?;
    onceward.complete(claim, response("done")).await?;
    expect!("a twin", replayed(onceward.claim(&request("twin")?).await?)?, Replay::InFlight);
    for (request, expected) in [(absent, Intervention::NotFound), (paid, Intervention::Applied)] {
        let resolved =
            onceward.resolve(request.tenant(), request.key(), response("webhook")).await?;
        expect!("a webhook", resolved, expected);
    }
    let others = async {
        // They are rolled back, so that each meets the few wide gaps that the first one did.
        for key in numbers(20) {
            let mut other = context.begin().await?;
            let mut onceward = context.store.on(&mut other);
            let claim = won(onceward.claim(&request(&key)?).await?)?;
            onceward.accept(claim, message(&key)?.with_ordering_key(&key)?).await?;
            other.rollback().await?;
        }
        Ok(())
    };
    context.contend(true, others, open.commit()).await?;
    Ok(twin.complete(response("done")).await?)
}

//! What the receiver promises, on every broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use onceward::admin::MessageState;
use onceward::{
    CancellationToken, Consumer, Delivery, Failure, Inbox, Message, RetryPolicy, Status, Store,
    Stores,
};
use onceward_conformance::Suite;
use onceward_postgres::{Postgres, sqlx};
use onceward_transports::{Arrival, ReceiveError, Receiver, Work};

use crate::brokers::address::Kind;
use crate::brokers::{Broker, proxied};
use crate::inbox::{Ledger, PARKED, apply, postgres_url, unique_name};
use crate::outbox::{Outbox, QUEUE, class, message, messages};
use crate::register::cases;
use crate::wait::{logged, until};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

pub(crate) fn add(suite: &mut Suite, kind: Kind) {
    cases!(
        suite,
        kind.name(),
        kind.available(),
        [
            a_deferred_message_reaches_the_worker_once_and_whole,
            a_message_too_large_to_store_is_held
        ]
    );
    cases!(
        suite,
        kind.name(),
        kind.with_postgres(),
        [
            a_key_keeps_its_order_through_retries,
            a_failing_message_is_parked_and_can_be_redriven,
            a_message_with_no_id_is_parked,
            a_message_in_flight_elsewhere_is_not_acknowledged,
            a_database_outage_parks_nothing,
            a_shutdown_finishes_what_runs_and_gives_back_the_rest,
        ]
    );
}

/// Adds the cases that do not depend on the broker, and so run on only one.
pub(crate) fn add_for_one_broker(suite: &mut Suite) {
    cases!(
        suite,
        "receiver",
        Kind::Nats.with_postgres(),
        [
            a_lost_database_connection_costs_no_attempt,
            each_message_takes_effect_in_its_tenants_store,
            a_panic_in_a_dropped_handler_is_a_failed_attempt,
            the_messages_held_are_bounded_in_bytes,
            json_of_an_unknown_shape_is_retried_and_the_log_says_why,
        ]
    );
}

fn attempts(count: u32) -> RetryPolicy {
    RetryPolicy::default().max_attempts(count).first_delay(Duration::from_millis(10))
}

/// A receiver whose handler can share `state` with the test.
fn receiver<S, F>(
    ledger: &Ledger,
    state: &Arc<S>,
    handler: impl Fn(Arc<S>, Arrival, Work<Postgres>) -> F + Send + Sync + 'static,
) -> Receiver<Postgres>
where
    S: Send + Sync + 'static,
    F: Future<Output = Result<Work<Postgres>, ReceiveError>> + Send + 'static,
{
    let state = state.clone();
    let handler = move |arrival, work| handler(state.clone(), arrival, work);
    Receiver::transactional(ledger.inbox.clone(), PARKED, handler)
}

async fn a_deferred_message_reaches_the_worker_once_and_whole(kind: Kind) -> Result<()> {
    let (broker, local) = (Broker::new(kind).await?, Outbox::new().await?);
    let sent = Message::new(QUEUE, &b"\0\xff\r\n"[..])?
        .with_id("größe 1")?
        .with_type("order.placed")?
        .with_content_type("application/octet-stream")?
        .with_ordering_key("order: 7")?
        .with_header("traceparent", TRACE)?
        .with_header("arrival-id", "forged")?;
    broker.send([sent.clone(), sent]).await?;
    let inbox = Inbox::new(local.store.clone(), Consumer::new("billing")?);
    broker.drain(|| Receiver::deferred(inbox.clone(), QUEUE)).await?;

    let stored = messages(&local.store).await?;
    let names: Vec<_> = stored[0].headers.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["arrival-id", "arrival-route", "arrival-ordering-key", "traceparent"]);
    assert_eq!((stored.len(), stored[0].ordering_key.as_deref()), (1, Some("order: 7")));

    let (sender, arrivals) = std::sync::mpsc::channel();
    let handler = move |delivery: Delivery| {
        std::future::ready(sender.send(Arrival::from(&delivery)).map_err(Into::into))
    };
    assert!(local.attempt(handler).await?.is_empty());
    let arrival = arrivals.try_recv()?;
    assert_eq!((arrival.id(), arrival.route()), (Some("größe 1"), &*broker.address.name));
    assert_eq!(arrival.message_type(), Some("order.placed"));
    assert_eq!(arrival.content_type(), Some("application/octet-stream"));
    assert_eq!(arrival.ordering_key(), Some(&b"order: 7"[..]));
    assert_eq!(arrival.headers().collect::<Vec<_>>(), [("traceparent", TRACE.as_bytes())]);
    assert_eq!(arrival.payload(), &b"\0\xff\r\n"[..]);

    local.store.enqueue([arrival.pass_trace(message("follows")?)?]).await?;
    assert_eq!(messages(&local.store).await?[0].headers, [("traceparent".into(), TRACE.into())]);
    Ok(())
}

async fn a_message_too_large_to_store_is_held(kind: Kind) -> Result<()> {
    let (broker, local, name) = (Broker::new(kind).await?, Outbox::new().await?, unique_name());
    broker.send([message("longer than ten bytes")?, message("short")?]).await?;
    let store = Store::builder(local.store.backend().clone()).max_payload(10).build();
    let inbox = Inbox::new(store, Consumer::new(&name)?);
    let running = broker.receive(Receiver::deferred(inbox, QUEUE)).await?;
    logged("cannot be stored", &name).await?;
    until("the other is stored", async || Ok(messages(&local.store).await?.len() == 1)).await?;
    running.stop().await?;

    let inbox = Inbox::new(local.store.clone(), Consumer::new(&name)?);
    broker.drain(|| Receiver::deferred(inbox.clone(), QUEUE)).await?;
    assert_eq!(messages(&local.store).await?.len(), 2);
    Ok(())
}

async fn a_key_keeps_its_order_through_retries(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    let names: Vec<_> = (0..60).map(|number| format!("{}-{number:02}", number % 3)).collect();
    let keyed = names.iter().map(|name| Ok(message(name)?.with_ordering_key(&name[..1])?));
    broker.send(keyed.collect::<Result<Vec<_>>>()?).await?;
    let flaky = receiver(&ledger, &Arc::new(AtomicU32::new(0)), async |calls, arrival, work| {
        let work = apply(arrival, work).await?;
        if calls.fetch_add(1, SeqCst) % 7 == 0 { Err("a passing fault".into()) } else { Ok(work) }
    });
    let running = broker.receive(flaky.with_retry(attempts(100))).await?;
    ledger.reaches(60).await?;
    running.stop().await?;
    let effects = ledger.effects().await?;
    for key in ["0", "1", "2"] {
        assert!(effects.iter().filter(|name| name.starts_with(key)).is_sorted(), "{effects:?}");
    }
    ledger.ends_with(&names).await
}

async fn misbehave(
    fixed: Arc<AtomicBool>,
    arrival: Arrival,
    work: Work<Postgres>,
) -> Result<Work<Postgres>, ReceiveError> {
    let mut work = apply(arrival.clone(), work).await?;
    work.enqueue(Message::new("follow-ups", "")?);
    match arrival.id().filter(|_| !fixed.load(SeqCst)) {
        Some("fails") => return Err("a lasting fault".into()),
        Some("gives-up") => return Err(ReceiveError::give_up(Failure::rejected("no_account"))),
        Some("is-not-json") => arrival.json()?,
        Some("panics") => std::panic::resume_unwind(Box::new("on purpose")),
        Some("hangs") => std::future::pending().await,
        Some("swallows") => drop(sqlx::query("select 1 / 0").execute(work.connection()).await),
        _ => {}
    }
    Ok(work)
}

async fn a_failing_message_is_parked_and_can_be_redriven(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    let ids = ["fails", "gives-up", "is-not-json", "panics", "hangs", "swallows", "works"];
    let keyed = ids.map(|id| Ok(message(id)?.with_ordering_key("one key")?));
    broker.send(keyed.into_iter().collect::<Result<Vec<_>>>()?).await?;
    let (fixed, store) = (Arc::default(), ledger.inbox.store());
    let misbehaving = receiver(&ledger, &fixed, misbehave).with_timeout(Duration::from_secs(5));
    let running = broker.receive(misbehaving.with_retry(attempts(2))).await?;
    ledger.reaches(1).await?;
    assert_eq!(ledger.effects().await?, ["works"]);

    let mut parked = messages(store).await?;
    parked.retain(|one| one.queue == PARKED && one.state == MessageState::Dead);
    let classes = ["error", "no_account", "invalid_payload", "panic", "timeout", "error"];
    assert_eq!(parked.iter().map(class).collect::<Vec<_>>(), classes);
    assert!(parked.iter().zip(ids).all(|(one, id)| one.payload == Some(id.into())));

    fixed.store(true, SeqCst);
    store.admin().redrive(&parked.iter().map(|one| one.row).collect::<Vec<_>>()).await?;
    ledger.reaches(7).await?;
    running.stop().await?;
    let receipt = ledger.inbox.receipt("fails").await?.context("no receipt")?;
    assert!(matches!(receipt.status, Status::Completed(_)));
    let queues: Vec<_> = messages(store).await?.into_iter().map(|one| one.queue).collect();
    assert_eq!(queues, ["follow-ups"; 7]);
    ledger.ends_with(&ids).await
}

async fn a_message_with_no_id_is_parked(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    for payload in ["alike", "alike", "id:", "id:1", "id:1"] {
        broker.send_raw(payload).await?;
    }
    let in_payload = |arrival: &Arrival| {
        Some(str::from_utf8(arrival.payload()).ok()?.strip_prefix("id:")?.into())
    };
    // One at a time, so that none is redelivered, and parked again, for a late acknowledgement.
    let running = broker.receive(ledger.receiver().with_id(in_payload).with_prefetch(1)).await?;
    ledger.reaches(1).await?;
    running.stop().await?;
    let parked = messages(ledger.inbox.store()).await?;
    let mut classes: Vec<_> = parked.iter().map(class).collect();
    assert!(classes.iter().filter(|class| **class == "missing_id").count() >= 2, "{classes:?}");
    classes.sort_unstable();
    classes.dedup();
    assert_eq!(classes, ["invalid_id", "missing_id"]);
    assert_eq!(parked[0].payload, Some("alike".into()));
    broker.drain(|| ledger.receiver().with_id(in_payload)).await?;
    ledger.ends_with(&["id:1"]).await
}

async fn a_message_in_flight_elsewhere_is_not_acknowledged(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    broker.send_raw("held").await?;
    broker.send_raw("free").await?;
    let by_payload = || {
        let receiver = ledger.receiver().with_concurrency(1).with_retry(attempts(1));
        receiver.with_id(|arrival| String::from_utf8(arrival.payload().to_vec()).ok())
    };
    let held = ledger.hold("held").await?;
    let running = broker.receive(by_payload()).await?;
    ledger.reaches(1).await?;
    running.stop().await?;
    until("the broker still has it", async || Ok(broker.backlog().await? > 0)).await?;
    held.rollback().await;
    broker.drain(by_payload).await?;
    ledger.ends_with(&["free", "held"]).await
}

async fn a_database_outage_parks_nothing(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    let (proxy, url) = proxied(&postgres_url()?, 5432).await?;
    broker.send([message("one")?]).await?;
    let state = Arc::new((proxy, AtomicBool::new(false)));
    let behind_proxy = Ledger::open(&url, &ledger.name)?;
    let cut_off = receiver(&behind_proxy, &state, async |state, arrival, work| {
        if !state.1.swap(true, SeqCst) {
            state.0.refuse();
        }
        apply(arrival, work).await
    });
    let running = broker.receive(cut_off.with_retry(attempts(1))).await?;
    logged("cannot reach the inbox", &ledger.name).await?;
    state.0.restore();
    ledger.reaches(1).await?;
    running.stop().await?;
    assert!(messages(ledger.inbox.store()).await?.is_empty());
    ledger.ends_with(&["one"]).await
}

async fn a_shutdown_finishes_what_runs_and_gives_back_the_rest(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    let ids = ["first", "second", "third"];
    let keyed = ids.map(|id| Ok(message(id)?.with_ordering_key("one key")?));
    broker.send(keyed.into_iter().collect::<Result<Vec<_>>>()?).await?;
    let steps = Arc::new([CancellationToken::new(), CancellationToken::new()]);
    let slow = receiver(&ledger, &steps, async |steps, arrival, work| {
        steps[0].cancel();
        steps[1].cancelled().await;
        apply(arrival, work).await
    });
    let running = broker.receive(slow).await?;
    steps[0].cancelled().await;
    running.ask_to_stop();
    steps[1].cancel();
    running.stop().await?;
    assert_eq!(ledger.effects().await?, ["first"]);
    until("the broker has the rest", async || Ok(broker.backlog().await? >= 2)).await?;
    broker.drain(|| ledger.receiver()).await?;
    ledger.ends_with(&ids).await
}

async fn a_lost_database_connection_costs_no_attempt(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    broker.send([message("one")?]).await?;
    let cut_off =
        receiver(&ledger, &Arc::new(AtomicBool::new(false)), async |cut, arrival, mut work| {
            if !cut.swap(true, SeqCst) {
                let end = sqlx::query("select pg_terminate_backend(pg_backend_pid())");
                end.execute(work.connection()).await?;
            }
            apply(arrival, work).await
        });
    let running = broker.receive(cut_off.with_retry(attempts(1))).await?;
    until("it is acknowledged", async || Ok(broker.backlog().await? == 0)).await?;
    running.stop().await?;
    ledger.ends_with(&["one"]).await
}

async fn a_panic_in_a_dropped_handler_is_a_failed_attempt(kind: Kind) -> Result<()> {
    struct PanicsWhenDropped;
    impl Drop for PanicsWhenDropped {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
    }
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    broker.send([message("one")?]).await?;
    let hanging = receiver(&ledger, &Arc::new(()), async |_, _, work| {
        let _guard = PanicsWhenDropped;
        std::future::pending::<()>().await;
        Ok(work)
    });
    let hanging = hanging.with_timeout(Duration::from_millis(100)).with_retry(attempts(1));
    let running = broker.receive(hanging).await?;
    until("it is acknowledged", async || Ok(broker.backlog().await? == 0)).await?;
    running.stop().await?;
    let parked = messages(ledger.inbox.store()).await?;
    assert_eq!(parked.iter().map(class).collect::<Vec<_>>(), ["panic"]);
    ledger.ends_with(&[""; 0]).await
}

async fn json_of_an_unknown_shape_is_retried_and_the_log_says_why(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    broker.send([message("[7]")?]).await?;
    let upgrading =
        receiver(&ledger, &Arc::new(AtomicBool::new(false)), async |new, arrival, work| {
            if !new.swap(true, SeqCst) {
                arrival.json::<u32>()?;
            }
            apply(arrival, work).await
        });
    let running = broker.receive(upgrading).await?;
    until("it is acknowledged", async || Ok(broker.backlog().await? == 0)).await?;
    running.stop().await?;
    assert_eq!(ledger.effects().await?, ["[7]"]);
    logged("invalid_payload", &ledger.name).await?;
    ledger.ends_with(&["[7]"]).await
}

async fn the_messages_held_are_bounded_in_bytes(kind: Kind) -> Result<()> {
    let (broker, ledger) = (Broker::new(kind).await?, Ledger::create().await?);
    let names: Vec<_> = (0..20).map(|number| format!("{number:50000}")).collect();
    let large = names.iter().map(|name| Ok(Message::new(QUEUE, name.clone())?));
    broker.send(large.collect::<Result<Vec<_>>>()?).await?;
    // How many messages are held now, and the most that have been.
    let held = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let counting = receiver(&ledger, &held, async |held, arrival, work| {
        let work = apply(arrival, work).await;
        held[0].fetch_sub(1, SeqCst);
        work
    });
    let taken = held.clone();
    let counting =
        counting.with_prefetch_bytes(125_000).with_concurrency(1).with_id(move |arrival| {
            taken[1].fetch_max(taken[0].fetch_add(1, SeqCst) + 1, SeqCst);
            arrival.id().map(str::to_owned)
        });
    let running = broker.receive(counting).await?;
    ledger.reaches(names.len()).await?;
    running.stop().await?;
    assert!(held[1].load(SeqCst) <= 3, "{held:?}");
    ledger.ends_with(&names).await
}

async fn each_message_takes_effect_in_its_tenants_store(kind: Kind) -> Result<()> {
    let broker = Broker::new(kind).await?;
    let (home, one, late) =
        (Ledger::create().await?, Ledger::create().await?, Ledger::create().await?);
    let stores =
        Stores::new(async |tenant| Ok(Some(tenant.to_string()).filter(|it| it != "nobody")));
    stores.insert("one", one.inbox.store().clone())?;
    let names = ["late-1", "one-1", "nobody-1", "nameless", "one-2"];
    broker.send(names.into_iter().map(message).collect::<Result<Vec<_>>>()?).await?;
    let refuses = Arc::new(AtomicBool::new(true));
    let receiver = receiver(&home, &refuses, async |refuses, arrival, work| {
        if arrival.id() == Some("one-2") && refuses.load(SeqCst) {
            return Err(ReceiveError::give_up(Failure::rejected("not_yet")));
        }
        apply(arrival, work).await
    });
    let tenant = |arrival: &Arrival| arrival.id()?.split_once('-')?.0.parse().ok();
    let running =
        broker.receive(receiver.with_concurrency(1).across(stores.clone(), tenant)).await?;

    // The first message waits for its store, and keeps no other waiting.
    one.reaches(1).await?;
    let parked = async |ledger: &Ledger| messages(ledger.inbox.store()).await;
    until("three are parked", async || {
        Ok((parked(&home).await?.len(), parked(&one).await?.len()) == (2, 1))
    })
    .await?;
    assert!(parked(&home).await?.iter().all(|it| class(it) == "unknown_tenant"));
    refuses.store(false, SeqCst);
    let _ = one.inbox.store().admin().redrive(&[parked(&one).await?[0].row]).await?;
    one.reaches(2).await?;
    stores.insert("late", late.inbox.store().clone())?;
    late.reaches(1).await?;
    running.stop().await?;
    one.ends_with(&["one-1", "one-2"]).await?;
    late.ends_with(&["late-1"]).await?;
    home.ends_with(&[""; 0]).await
}

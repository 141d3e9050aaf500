//! One worker on many stores.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use onceward::admin::Pause;
use onceward::contract::{
    Administration, Outbox, Placement, SchemaName, Transactions, WorkQuery, async_trait,
};
use onceward::{
    CancellationToken, Delivery, Error, Queue, Settlement, Store, Stores, Worker, WorkerBuilder,
};

use crate::cases::support::expect::needs;
use crate::cases::support::samples::*;
use crate::cases::support::workers::*;
use crate::fixture::any_backend::{AnyBackend, Decorator, Inner};
use crate::fixture::context::TestContext;

cases![
    work_is_found_whenever_a_worker_has_any,
    a_listener_hears_which_schema_was_woken,
    stores_come_and_go_while_the_worker_runs,
    a_backend_with_no_placement_is_polled,
    stores_share_a_queues_slots,
    an_unmigrated_store_delays_no_other,
    a_store_that_is_down_gives_up_its_slots,
    a_pause_holds_only_its_own_store,
];

fn stores(members: &[(&str, &Store<AnyBackend>)]) -> Result<Stores<AnyBackend>> {
    let stores = Stores::new(async |tenant| Ok(Some(tenant.to_string())));
    members.iter().try_for_each(|(name, store)| stores.insert(name, (*store).clone()))?;
    Ok(stores)
}

fn across(stores: &Stores<AnyBackend>) -> WorkerBuilder<AnyBackend> {
    Worker::across(stores.clone()).poll_interval(Duration::from_millis(50)).purge_interval(None)
}

/// How many of the attempts were in `store`.
fn count_in(journal: &Journal<Delivery>, store: &str) -> usize {
    journal.entries().iter().filter(|it| it.store() == Some(store)).count()
}

fn schema(context: &TestContext) -> Result<SchemaName> {
    let placement = context.backend.placement();
    needs(placement.is_some(), "a placement")?;
    Ok(placement.context("no placement")?.schema)
}

async fn work_is_found_whenever_a_worker_has_any(context: TestContext) -> Result<()> {
    let (own, mut query) = (schema(&context)?, WorkQuery::default());
    query.schemas = vec![own.clone()];
    query.queues =
        ["due", "Due", "later", "leased", "ordered", "overdue", "paused"].map(String::from).into();
    query.pauses = vec!["code-pause".into(), "pause".into()];
    let found = async |query: &WorkQuery| {
        let mut found = context.backend.find_work(query).await?;
        found.sort();
        anyhow::ensure!(
            found.iter().all(|it| it.schema == own.as_str()),
            "expected the schema's name"
        );
        Ok(Vec::from_iter(found.into_iter().map(|it| it.queue)))
    };
    expect!("the work in an empty schema", found(&query).await?, [""; 0]);

    let on = |queue| on_queue(unordered(queue), queue);
    let mut overdue = delayed(on("overdue"), HOUR);
    overdue.envelope.deadline = Some(Default::default());
    let ordered = on_queue(ordered("1", "key"), "ordered");
    let later = delayed(on("later"), HOUR);
    context
        .put(&[on("due"), on("leased"), on("paused"), on("unasked"), later, ordered, overdue])
        .await?;
    let mut lease = lease_request(1, HOUR);
    lease.queue = "leased".into();
    expect!("what was leased", context.backend.lease(&lease).await?.messages.len(), 1);
    for queue in ["paused", "overdue"] {
        context.store.admin().pause(queue, Pause::default().lasting(HOUR)).await?;
    }
    expect!("the queues with work", found(&query).await?, ["due", "ordered", "overdue"]);

    context.backend.advance_time(HOUR * 2).await?;
    let all = ["due", "later", "leased", "ordered", "overdue", "paused"];
    expect!("the queues with work later on", found(&query).await?, all);
    (query.schemas, query.queues) = (vec![own.clone(); 2], vec!["due".into()]);
    expect!("the work of two schemas", found(&query).await?, ["due"; 2]);
    Ok(())
}

async fn a_listener_hears_which_schema_was_woken(context: TestContext) -> Result<()> {
    needs(context.capabilities().notifications, "notifications")?;
    let (schemas, heard) = ([SchemaName::new("elsewhere")?, schema(&context)?], Journal::default());
    let record = heard.clone();
    let wake = move |schema: &str, queue: Option<&str>| {
        record.record((schema.to_owned(), queue.map(String::from)))
    };
    let (other, expected) =
        (context.connect(1).await?, (schemas[1].as_str().to_owned(), Some(QUEUE.to_owned())));
    let notified = context.until("a wake-up that names its schema", || async {
        other.notify(&[QUEUE.into()]).await?;
        Ok(heard.entries().contains(&expected))
    });
    tokio::select! {
        ended = context.backend.listen_in(&schemas, &wake) => anyhow::bail!("listening ended: {ended:?}"),
        notified = notified => notified,
    }
}

async fn stores_come_and_go_while_the_worker_runs(one: TestContext) -> Result<()> {
    TestContext::run(&one.target.clone(), async move |two| {
        let (stores, journal) = (stores(&[("one", &one.store)])?, Journal::default());
        let running =
            RunningWorker::start(across(&stores).handle(QUEUE, journal.recording(|_| Ok(()))))?;
        // Nobody is told of these, so the worker must find them.
        one.put(&numbered(2)).await?;
        two.put(&numbered(3)).await?;
        one.until_drained().await?;
        expect!("what a store outside the set holds", two.stored().await?.len(), 3);

        stores.insert("two", two.store.clone())?;
        two.until_drained().await?;
        expect!("the attempts", (count_in(&journal, "one"), count_in(&journal, "two")), (2, 3));

        stores.remove("one");
        for round in 0..2 {
            // By the second round, the worker has seen the change.
            if round == 1 {
                one.store.enqueue([message("left")?]).await?;
            }
            two.put(&numbered(1)).await?;
            two.until_drained().await?;
        }
        running.stop().await?;
        expect!("what the store that left holds", one.stored_ids().await?, ["left"]);
        Ok(())
    })
    .await
}

async fn a_backend_with_no_placement_is_polled(context: TestContext) -> Result<()> {
    struct Unplaced;
    #[async_trait]
    impl Decorator for Unplaced {
        fn placement(&self, _: &Inner) -> Option<Placement> {
            None
        }
    }
    let store = Store::new(context.backend.decorated(Arc::new(Unplaced)));
    let builder = across(&stores(&[("old", &store)])?).handle(QUEUE, async |_| Attempt::Ok(()));
    let running = RunningWorker::start(builder)?;
    for _ in 0..2 {
        context.put(&numbered(1)).await?;
        context.until_drained().await?;
    }
    running.stop().await
}

async fn stores_share_a_queues_slots(one: TestContext) -> Result<()> {
    TestContext::run(&one.target.clone(), async move |two| {
        let stores = stores(&[("one", &one.store), ("two", &two.store)])?;
        let (journal, gate) = (Journal::default(), Arc::new(tokio::sync::Semaphore::new(0)));
        let (record, door) = (journal.clone(), gate.clone());
        let handler = move |delivery: Delivery| {
            record.record(delivery);
            let door = door.clone();
            async move {
                door.acquire().await.into_iter().for_each(|permit| permit.forget());
                Attempt::Ok(())
            }
        };
        let queue = Queue::new(QUEUE).concurrency(4).timeout(HOUR);
        let running = RunningWorker::start(across(&stores).handle(queue, handler))?;
        one.put(&numbered(200)).await?;
        journal.wait_for_len(&one, 3, "a store to fill all slots but one").await?;
        two.put(&numbered(200)).await?;
        journal.wait_for_len(&one, 4, "the other store to take the last slot").await?;
        for ended in 1..=40 {
            gate.add_permits(1);
            journal.wait_for_len(&one, 4 + ended, "a free slot to be taken").await?;
            expect!("how many have started", journal.len(), 4 + ended);
        }
        let least = count_in(&journal, "one").min(count_in(&journal, "two"));
        anyhow::ensure!(
            least >= 11,
            "expected both stores to have turns, but one had {least} of 44"
        );
        gate.close();
        running.stop().await
    })
    .await
}

async fn an_unmigrated_store_delays_no_other(one: TestContext) -> Result<()> {
    TestContext::run_unmigrated(&one.target.clone(), async move |bare| {
        let stores = stores(&[("bare", &bare.store), ("one", &one.store)])?;
        let running = RunningWorker::start(across(&stores).handle(QUEUE, async |_| Attempt::Ok(())))?;
        let health = &running.health;
        let reported = || async { Ok(matches!(health.failing_stores().get("bare"), Some(Error::Setup(_)))) };
        one.until("the store to be reported as not set up", reported).await?;
        one.put(&numbered(1)).await?;
        one.until_drained().await?;
        one.until("the worker to be healthy", || async { Ok(health.is_healthy()) }).await?;

        let mut seen = Vec::new();
        let failed = stores.admin().migrate(|it| seen.push((it.store.clone(), it.versions.clone().ok()))).await;
        seen.sort();
        expect_match!("the migrations", (&seen[..], &failed[..]), ([(_, Some((0, new))), (_, Some((old, _)))], []) if new == old);
        bare.put(&numbered(1)).await?;
        bare.until_drained().await?;
        one.until("no store to be failing", || async { Ok(health.failing_stores().is_empty()) }).await?;
        running.stop().await
    })
    .await
}

async fn a_store_that_is_down_gives_up_its_slots(one: TestContext) -> Result<()> {
    schema(&one)?;
    let (backend, proxy) = one.connect_by_proxy(4).await?;
    TestContext::run(&one.target.clone(), async move |two| {
        let stores = stores(&[("down", &Store::new(backend)), ("two", &two.store)])?;
        let (journal, gate) = (Journal::default(), CancellationToken::new());
        let (record, door) = (journal.clone(), gate.clone());
        let handler = move |delivery: Delivery, settlement: Settlement<AnyBackend>| {
            record.record(delivery);
            let door = door.clone();
            async move {
                door.cancelled().await;
                Ok(settlement.begin().await?.complete(()).await?)
            }
        };
        let queue = queue(100).concurrency(4).timeout(HOUR);
        let running = RunningWorker::start(
            across(&stores).lease(HOUR).handle_with_settlement(queue, handler),
        )?;
        one.put(&numbered(3)).await?;
        journal.wait_for_len(&one, 3, "a store to fill all slots but one").await?;
        proxy.refuse();
        two.put(&numbered(3)).await?;
        journal.wait_for_len(&one, 6, "the other store to get those slots").await?;
        expect!(
            "the failing stores",
            Vec::from_iter(running.health.failing_stores().into_keys()),
            ["down"]
        );

        proxy.restore();
        gate.cancel();
        two.until_drained().await?;
        one.until_drained().await?;
        running.stop().await
    })
    .await
}

async fn a_pause_holds_only_its_own_store(one: TestContext) -> Result<()> {
    one.needs_revision(2)?;
    TestContext::run(&one.target.clone(), async move |two| {
        let stores = stores(&[("one", &one.store), ("two", &two.store)])?;
        let paused =
            stores.admin().each(async |admin| admin.pause(QUEUE, Pause::default()).await).await;
        expect!("the stores that were paused", paused.values().flatten().count(), 2);
        one.put(&numbered(1)).await?;
        two.put(&numbered(1)).await?;
        let running =
            RunningWorker::start(across(&stores).handle(QUEUE, async |_| Attempt::Ok(())))?;
        stores.of(&"two".parse()?).await?.admin().resume(QUEUE, None).await?;
        two.until_drained().await?;
        expect!("the paused store's attempts", one.only_message().await?.tally.attempts, 0);
        one.store.admin().resume(QUEUE, None).await?;
        one.until_drained().await?;
        running.stop().await
    })
    .await
}

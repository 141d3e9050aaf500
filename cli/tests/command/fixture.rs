//! Opens databases that released schema versions wrote. `tests/fixtures/README.md` says how to add one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use onceward::admin::{Disposal, MessageFilter, MessageState, Pause};
use onceward::{
    Backend, Begin, Delivery, DeliveryError, Duplicate, Error, Fingerprint, Incoming, Message,
    Outcome, Received, Replay, Request, Response, Status, Store, Worker,
};
use onceward_conformance::Suite;
use tokio::sync::Mutex;

use crate::context::TestContext;
use crate::seed::{self, BINARY, HOSTILE};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

pub(crate) fn add_cases<S: TestContext>(suite: &mut Suite) {
    let mut add = |name: &str, case: Case| {
        suite.case_with(
            format!("{}::fixture::{name}", S::NAME),
            S::server(),
            move |server| async move {
                let context = S::create(server).await?;
                let result = match case {
                    Case::Write => write(&context).await,
                    Case::Open(file) => open(&context, &file).await,
                    Case::Later => later_schema(&context).await,
                };
                result.and(context.remove().await)
            },
        );
    };
    if std::env::var_os("ONCEWARD_WRITE_FIXTURES").is_some() {
        return add("write", Case::Write);
    }
    // Version 1 is opened whether or not it is there, so that losing it fails.
    for version in (1..).take_while(|version| *version == 1 || file::<S>(*version).exists()) {
        add(&format!("version_{version}_is_read_and_worked_on"), Case::Open(file::<S>(version)));
    }
    add("this_code_works_on_a_later_compatible_schema", Case::Later);
}

enum Case {
    Write,
    Open(PathBuf),
    Later,
}

fn file<S: TestContext>(version: u32) -> PathBuf {
    Path::new(FOLDER).join(format!("{}-{version}.sql", S::FIXTURES))
}

async fn write<S: TestContext>(context: &S) -> Result<()> {
    let store = context.store();
    seed::every_state(&store).await?;
    let (script, rows) = (store.admin().migration_script(), context.dump_rows().await?.join("\n"));
    let dump = format!("-- Generated and frozen: see README.md.\n\n{script}\n{rows}\n");
    let version = store.admin().schema_version().await?.installed;
    Ok(std::fs::write(file::<S>(version), dump.replace(&context.database().schema, "{schema}"))?)
}

async fn open(context: &impl TestContext, file: &Path) -> Result<()> {
    let dump = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
    context.execute(dump.replace("{schema}", &context.database().schema)).await?;
    check(&context.store()).await
}

/// As in a rolling deploy, where newer code has migrated first.
async fn later_schema(context: &impl TestContext) -> Result<()> {
    seed::every_state(&context.store()).await?;
    let migrations = context.table("migrations");
    let record = |version, oldest_code| {
        context.execute(format!(
            "INSERT INTO {migrations} (version, oldest_code, applied_at)
             SELECT {version}, {oldest_code}, applied_at FROM {migrations} WHERE version = 1"
        ))
    };
    for table in ["operations", "messages"].map(|name| context.table(name)) {
        context.execute(format!("ALTER TABLE {table} ADD added_later integer")).await?;
    }
    record(900, 1).await?;
    check(&context.store()).await?;

    record(901, 901).await?;
    let refusal = context.store().migrate().await;
    assert!(
        matches!(&refusal, Err(Error::Setup(why)) if why.to_string().contains("upgrade")),
        "{refusal:?}"
    );
    Ok(())
}

async fn check<B: Backend>(store: &Store<B>) -> Result<()> {
    store.migrate().await?;
    store.admin().schema_version().await?.check()?;
    operations_replay(store).await?;
    receipts_are_duplicates(store).await?;
    messages_read_back(store).await?;
    messages_have_their_operations_tenant(store).await?;
    the_work_goes_on(store).await
}

async fn messages_have_their_operations_tenant<B: Backend>(store: &Store<B>) -> Result<()> {
    let (admin, tenant) = (store.admin(), seed::request("processing")?.tenant().clone());
    admin.pause("deciding", Pause::default().tenant(&tenant)).await?;
    let worker = Worker::builder(store.clone()).handle("deciding", async |_: Delivery| Ok(()));
    assert_eq!(worker.build()?.run_due().await?, 0);
    admin.resume("deciding", Some(&tenant)).await?;
    // From here on the message can be leased only by its tenant.
    Ok(admin.pause("deciding", Pause::default().tenant(&"another".parse()?)).await?)
}

async fn replay<B: Backend>(store: &Store<B>, key: &str) -> Result<Replay> {
    match store.begin(&seed::request(key)?).await? {
        Begin::Replay(replay) => Ok(replay),
        Begin::New(_) => bail!("{key} would run again"),
    }
}

async fn operations_replay<B: Backend>(store: &Store<B>) -> Result<()> {
    for (key, expected) in [
        ("completed", Replay::Completed(seed::created())),
        ("expired", Replay::Completed(seed::created())),
        ("redacted", Replay::Completed(Response::new(201).without_body())),
        ("delivered", Replay::Completed(Response::new(204))),
        ("processing", Replay::Processing),
        ("running", Replay::InFlight),
    ] {
        assert_eq!(replay(store, key).await?, expected, "{key}");
    }
    let Replay::Failed(failed) = replay(store, "failed").await? else { bail!("not failed") };
    assert_eq!(
        (failed.class(), failed.outcome(), failed.attempts()),
        ("declined", Outcome::Rejected, 1)
    );
    assert_eq!((failed.detail(), failed.result()), (HOSTILE, seed::declined().result()));
    let lapsed = replay(store, "lapsed").await?;
    assert!(matches!(lapsed, Replay::Failed(failure) if failure.outcome() == Outcome::Unknown));

    let first = seed::request("completed")?;
    let other = Request::new(first.tenant().clone(), first.key().clone(), Fingerprint::of("other"));
    assert!(matches!(store.begin(&other).await?, Begin::Replay(Replay::Mismatch)));
    Ok(())
}

async fn receipts_are_duplicates<B: Backend>(store: &Store<B>) -> Result<()> {
    let inbox = seed::inbox(store)?;
    let duplicate = async |id: &str| match inbox.begin(&Incoming::new(id)?).await? {
        Received::Duplicate(duplicate) => Ok(duplicate),
        Received::New(_) => bail!("{id} would run again"),
    };
    assert_eq!(duplicate("completed").await?, Duplicate::Done);
    assert_eq!(duplicate("processing").await?, Duplicate::Done);
    assert_eq!(duplicate("running").await?, Duplicate::InFlight);
    assert_eq!(duplicate("failed").await?, Duplicate::Failed(seed::declined()));
    assert!(
        matches!(duplicate("lapsed").await?, Duplicate::Failed(it) if it.outcome() == Outcome::Unknown)
    );

    let receipt = inbox.receipt("completed").await?.context("no receipt")?;
    assert_eq!(receipt.message_type.as_deref(), Some("paid"));
    assert_eq!(
        (receipt.occurred_at, receipt.payload.as_deref()),
        (Some(seed::long_ago()), Some(BINARY))
    );
    Ok(())
}

async fn messages_read_back<B: Backend>(store: &Store<B>) -> Result<()> {
    use MessageState::{Blocked, Dead, Due, Leased, Scheduled};
    let mut all = store.admin().messages(&MessageFilter::default().with_payloads()).await?.items;
    all.sort_by(|one, other| one.queue.cmp(&other.queue));
    let states: Vec<_> = all.iter().map(|it| (it.queue.as_str(), it.state, it.attempts)).collect();
    let expected = [
        ("deciding", Due, 0),
        ("declined", Dead, 1),
        ("due", Due, 0),
        ("forgotten", Dead, 1),
        ("lapsed", Due, 1),
        ("leased", Leased, 1),
        ("notices", Due, 0),
        ("ordered", Dead, 1),
        ("ordered", Blocked, 0),
        ("ordered", Blocked, 0),
        ("parked", Dead, 0),
        ("redriven", Due, 0),
        ("retrying", Scheduled, 1),
        ("scheduled", Scheduled, 0),
    ];
    assert_eq!(states, expected);

    let of = |queue| all.iter().find(|message| message.queue == queue).context(queue);
    let due = of("due")?;
    assert_eq!((due.id.as_str(), due.payload.as_deref()), ("own-id", Some(BINARY)));
    assert_eq!(due.headers, [("trace".to_owned(), BINARY.into())]);
    assert_eq!(due.message_type.as_deref(), Some("receipt.sent"));
    assert_eq!(due.content_type.as_deref(), Some("application/octet-stream"));
    assert_eq!(
        (due.deadline, of("scheduled")?.visible_at),
        (Some(seed::far_ahead()), seed::far_ahead())
    );
    assert_eq!(of("deciding")?.subject, Some(seed::operation("processing")?));
    assert_eq!(of("ordered")?.ordering_key.as_deref(), Some(HOSTILE));
    assert_eq!(of("retrying")?.failure.as_ref().map(|failure| failure.class()), Some("timeout"));
    assert_eq!(of("forgotten")?.first_attempt_at, Some(seed::long_ago()));
    Ok(())
}

async fn the_work_goes_on<B: Backend>(store: &Store<B>) -> Result<()> {
    let admin = store.admin();
    let provider_key =
        admin.message(seed::first_of(store, "declined").await?).await?.context("gone")?.id;
    store.enqueue([Message::new("ordered", "fourth")?.with_ordering_key(HOSTILE)?]).await?;
    for (queue, expected) in [
        ("declined", Disposal::Applied),
        ("ordered", Disposal::Applied),
        ("parked", Disposal::Applied),
        ("forgotten", Disposal::KeyMayHaveExpired),
    ] {
        assert_eq!(
            admin.redrive(&[seed::first_of(store, queue).await?]).await?,
            [expected],
            "{queue}"
        );
    }

    let (seen, mut worker) = (Arc::new(Mutex::new(Vec::new())), Worker::builder(store.clone()));
    for queue in admin.overview().await?.queues {
        let seen = seen.clone();
        worker = worker.handle(queue.name.as_str(), move |delivery: Delivery| {
            let seen = seen.clone();
            async move {
                seen.lock().await.push(delivery);
                Ok::<_, DeliveryError>(Response::new(200))
            }
        });
    }
    assert_eq!(worker.build()?.run_due().await?, 11);
    let seen = seen.lock().await;
    let of = |queue: &'static str| seen.iter().filter(move |delivery| delivery.queue() == queue);
    let ordered: Vec<_> = of("ordered").map(|delivery| delivery.payload().clone()).collect();
    assert_eq!(ordered, ["first", "second", "third", "fourth"]);
    assert_eq!(of("declined").map(Delivery::provider_key).collect::<Vec<_>>(), [provider_key]);
    assert!(of("lapsed").next().is_some_and(Delivery::may_have_taken_effect));
    assert!(of("notices").next().and_then(Delivery::notice).is_some());

    for name in ["processing", "failed"] {
        assert_eq!(replay(store, name).await?, Replay::Completed(Response::new(200)));
        let receipt = seed::inbox(store)?.receipt(name).await?.context("no receipt")?;
        assert!(matches!(receipt.status, Status::Completed(_)));
    }
    admin.resume("deciding", Some(&"another".parse()?)).await?;
    let left: Vec<_> = admin.overview().await?.queues.into_iter().map(|queue| queue.name).collect();
    assert_eq!(left, ["forgotten", "leased", "retrying", "scheduled"]);
    assert_eq!(admin.purge().await?, 1);
    assert!(matches!(store.begin(&seed::request("expired")?).await?, Begin::New(_)));
    Ok(())
}

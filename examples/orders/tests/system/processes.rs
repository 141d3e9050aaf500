//! Starting, stopping and dying.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;
use onceward::Key;
use onceward::admin::{MessageFilter, MessageState};
use orders::demo::{Answer, Conduct, Provider, Server};
use sqlx::{Connection, PgConnection, raw_sql};
use tokio::process::Command;

use crate::context::{PROGRAM, TENANT, TestContext, eventually, order, outcome, place, signal};

pub(crate) async fn demo_passes_twice_on_one_database(context: &TestContext) -> Result<()> {
    let given = ["demo", "--database-url", &context.url];
    let bare = context.is_sqlite().then_some(&given[..1]);
    for arguments in [&given[..], &given].into_iter().chain(bare) {
        let output = Command::new(PROGRAM).args(arguments).kill_on_drop(true).output().await?;
        assert!(output.status.success(), "{output:?}");
        assert!(output.stdout.ends_with(b"One order, one charge.\n"), "{output:?}");
    }
    assert_eq!(context.counts().await?, [2, 2, 0]);
    Ok(())
}

pub(crate) async fn many_processes_migrate_at_once(context: &TestContext) -> Result<()> {
    for server in try_join_all((0..8).map(|_| context.without_worker())).await? {
        place(&server, "BK-42").await?;
    }
    assert_eq!(context.counts().await?, [8, 8, 8]);
    Ok(())
}

pub(crate) async fn bad_flags_are_named(context: &TestContext) -> Result<()> {
    let provider = Provider::start(|_, _| Conduct::CHARGE).await?;
    let (database, provider) = (&*context.url, provider.url());
    let refused: [(_, _, &[_], _); 7] = [
        ("oracle://user:secret@db.invalid/shop", provider, &[], "sqlite://"),
        ("sqlite::memory:", provider, &[], "in-memory"),
        (database, "provider.invalid:80", &[], "http://"),
        (database, provider, &["--lease", "30"], "unit"),
        (database, provider, &["--lease", "1ms"], "lease"),
        (database, provider, &["--provider-timeout", "0s"], "above zero"),
        (database, provider, &["--max-attempts", "0"], "--max-attempts"),
    ];
    for (database, provider, flags, cause) in refused {
        let mut command = Server::command(PROGRAM, database, provider);
        let output = command.args(flags).kill_on_drop(true).output().await?;
        let printed = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && printed.contains(cause), "{flags:?}: {printed}");
        assert!(!printed.contains("secret"));
    }
    Ok(())
}

/// Holds a request up in its last statement, after its handler has written the order.
enum Stall {
    Lock(PgConnection),
    Trigger,
}

impl Stall {
    /// More than SQLite's cache, so that the open transaction spills into the log on disk.
    const BALLAST: u64 = 8 << 20;

    async fn set(context: &TestContext) -> Result<Self> {
        if context.is_sqlite() {
            let trigger = format!(
                "CREATE TABLE ballast (bytes BLOB);
                 CREATE TRIGGER stall AFTER INSERT ON onceward.messages BEGIN
                     INSERT INTO ballast VALUES (zeroblob({}));
                     SELECT count(*) FROM
                         (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n LIMIT 2e9)
                          SELECT i FROM n);
                 END",
                Self::BALLAST
            );
            return context.sql(&trigger).await.map(|_| Self::Trigger);
        }
        let mut holder = PgConnection::connect(&context.url).await?;
        raw_sql("BEGIN; LOCK onceward.messages IN SHARE MODE").execute(&mut holder).await?;
        Ok(Self::Lock(holder))
    }

    async fn until_reached(&self, context: &TestContext) -> Result<()> {
        let waiting = "pg_locks wrote JOIN pg_locks waits USING (pid, database)
            WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND wrote.relation = 'orders'::regclass AND NOT waits.granted";
        let log = context.folder().join("orders.db-wal");
        let reached = async || match self {
            Self::Lock(_) => Ok(context.count(waiting).await? > 0),
            Self::Trigger => Ok(log.metadata().is_ok_and(|log| log.len() > Self::BALLAST / 2)),
        };
        eventually("the request has written its order", reached).await
    }

    async fn lift(self, context: &TestContext) -> Result<()> {
        match self {
            Self::Lock(holder) => Ok(holder.close().await?),
            Self::Trigger => context.sql("DROP TRIGGER stall").await.map(drop),
        }
    }
}

pub(crate) async fn request_killed_before_its_commit_leaves_nothing(
    context: &TestContext,
) -> Result<()> {
    let (mut doomed, survivor) =
        tokio::try_join!(context.without_worker(), context.without_worker())?;
    let (stall, key) = (Stall::set(context).await?, Key::random());
    let first = tokio::spawn(Answer::to(order(&doomed, &key, "BK-42")));
    stall.until_reached(context).await?;
    doomed.process.kill().await?;
    assert!(first.await?.is_err());
    stall.lift(context).await?;
    assert_eq!(context.counts().await?, [0, 0, 0]);

    let retry = Answer::to(order(&survivor, &key, "BK-42")).await?;
    assert!(retry.status == 202 && !retry.is_replay(), "{retry:?}");
    assert_eq!(context.counts().await?, [1, 1, 1]);
    Ok(())
}

pub(crate) async fn killed_workers_messages_are_back_within_one_lease(
    context: &TestContext,
) -> Result<()> {
    const ORDERS: usize = 10;
    let lease = Duration::from_secs(6);
    let (silent, willing) = tokio::try_join!(
        Provider::start(|_, _| Conduct::CHARGE_SILENTLY),
        Provider::start(|_, _| Conduct::CHARGE),
    )?;
    let mut doomed = context.with_worker(&silent, &["--lease=6s", "--provider-timeout=1h"]).await?;
    let admin = context.admin().await?;
    let locations = try_join_all((0..ORDERS).map(|_| place(&doomed, "BK-42"))).await?;
    let keys = |calls: &[orders::demo::Call]| {
        calls.iter().map(|call| call.key.clone()).collect::<std::collections::BTreeSet<_>>()
    };
    silent.wait_until(|calls| keys(calls).len() == ORDERS).await?;
    doomed.process.kill().await?;

    // A renewal that was already on its way may still land, so the lease is counted from this look.
    let held = admin.messages(&MessageFilter::default()).await?.items;
    let limit = SystemTime::now() + lease;
    assert_eq!(held.len(), ORDERS);
    for message in held {
        assert!(message.visible_at <= limit && message.state != MessageState::Dead, "{message:?}");
    }

    let successor = context.with_worker(&willing, &[]).await?;
    for location in locations {
        assert_eq!(outcome(&successor, &location).await?.0, 200);
    }
    assert_eq!(keys(&willing.calls()), keys(&silent.calls()));
    assert_eq!(context.counts().await?, [ORDERS, ORDERS, 0]);
    Ok(())
}

pub(crate) async fn signals_let_running_payments_finish(context: &TestContext) -> Result<()> {
    let provider =
        Provider::start(|_, _| Conduct { delay: Duration::from_secs(2), ..Conduct::CHARGE })
            .await?;
    for (paid, name) in (1..).zip(["TERM", "INT"]) {
        let mut server = context.with_worker(&provider, &[]).await?;
        place(&server, name).await?;
        provider.wait_until(|calls| calls.len() == paid).await?;
        signal(&server.process, name).await?;
        assert_eq!(server.process.wait().await?.code(), Some(0));
        assert_eq!(context.count("orders WHERE status = 'paid'").await?, paid);
        assert_eq!(context.count("onceward.messages").await?, 0);
    }
    Ok(())
}

pub(crate) async fn sigterm_lets_a_running_request_finish(context: &TestContext) -> Result<()> {
    let mut server = context.without_worker().await?;
    let stall = Stall::set(context).await?;
    let running = tokio::spawn(Answer::to(order(&server, &Key::random(), "BK-42")));
    stall.until_reached(context).await?;
    signal(&server.process, "TERM").await?;
    let closed = async || Ok(Answer::to(server.get(TENANT, "/")).await.is_err());
    eventually("new requests are refused", closed).await?;
    stall.lift(context).await?;
    assert_eq!(running.await??.status, 202);
    assert_eq!(server.process.wait().await?.code(), Some(0));
    assert_eq!(context.counts().await?, [1, 1, 1]);
    Ok(())
}

//! `orders demo` and `orders dashboard`, and the provider and child processes that they share with the tests.

mod provider;
mod server;
mod shop;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use onceward::admin::MessageFilter;
use onceward::{Key, Store, Subject, Tenant};
use onceward_mssql::Mssql;
use onceward_mysql::MySql;
use onceward_postgres::Postgres;
use onceward_sqlite::Sqlite;
pub use provider::{Call, Conduct, Provider};
pub use server::{Answer, Server};
pub use shop::dashboard;
use tokio::time::{sleep, timeout};

use crate::database::{self, Kind};
use crate::repository::Repository;
use crate::signal::stop_signal;

const ORDER: &str = r#"{"sku":"BK-42","quantity":1}"#;
const LEASE: &str = "2s";
/// The demo takes seconds. This ends it if something hangs.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Runs the demo, and fails unless it ends with one order and one charge. If dropped, it kills its
/// processes.
pub async fn run(database_url: Option<String>) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let url = database_url
        .unwrap_or_else(|| format!("sqlite://{}", folder.path().join("orders.db").display()));
    let demo = async {
        match Kind::of(&url)? {
            Kind::Sqlite => run_on::<Sqlite>(&url, "SQLite").await,
            Kind::Postgres => run_on::<Postgres>(&url, "Postgres").await,
            Kind::MySql => run_on::<MySql>(&url, "the MySQL backend").await,
            Kind::Mssql => run_on::<Mssql>(&url, "the SQL Server backend").await,
        }
    };
    tokio::select! {
        result = timeout(TIME_LIMIT, demo) => result.context("the demo is stuck")?,
        () = stop_signal()? => bail!("the demo was interrupted"),
    }
}

async fn run_on<B: Repository>(url: &str, database: &str) -> anyhow::Result<()> {
    let store = Store::new(database::open::<B>(url, TIME_LIMIT).await?);
    // A tenant of its own lets the demo run again on the same database.
    let key = Key::random();
    let tenant = &format!("demo-{key}");
    let subject = Subject::Operation(Tenant::new(tenant)?, key.clone());

    let provider =
        Provider::start(
            |_, call| if call == 1 { Conduct::CHARGE_SILENTLY } else { Conduct::CHARGE },
        )
        .await?;
    let program = std::env::current_exe()?;
    let start = async |flags: &[&str]| {
        Server::start(Server::command(&program, url, provider.url()).args(flags)).await
    };
    let servers: [_; 2] =
        tokio::try_join!(start(&["--no-worker"]), start(&["--no-worker"]))?.into();
    println!("Two servers are running on {database}, beside a provider that charges once per key.");

    let answers =
        Answer::to_storm(&servers, |server| server.post(tenant, "/orders", key.as_str(), ORDER))
            .await?;
    let accepted = answers.iter().filter(|answer| answer.status == 202).count();
    let replays = answers.iter().filter(|answer| answer.is_replay()).count();
    println!("\n1. A client sends one order {} times, 50 at a time.", answers.len());
    println!("   Answered 202: {accepted}. Replays among them: {replays}.");
    let orders = store.backend().orders(tenant).await?.len();
    let messages = count_messages(&store, &subject).await?;
    println!("   Orders in the database: {orders}. Messages in its outbox: {messages}.");
    ensure!(accepted == answers.len(), "every copy should have been answered 202");

    let mut worker = start(&["--lease", LEASE]).await?;
    provider.wait_until(|calls| calls.iter().any(|call| call.order.tenant == *tenant)).await?;
    worker.process.kill().await?;
    println!(
        "\n2. A worker calls the provider, which charges. The worker is killed before it settles."
    );
    for order in store.backend().orders(tenant).await? {
        println!("   The order is {}.", order.status);
    }

    let _successor = start(&["--lease", LEASE]).await?;
    let location = answers.first().context("nothing was sent")?.location()?;
    let outcome = loop {
        match Answer::to(servers[0].get(tenant, location)).await? {
            Answer { status: 202, .. } => sleep(Duration::from_millis(100)).await,
            answer => break answer,
        }
    };
    println!("\n3. The {LEASE} lease lapses, and another worker calls the provider again.");
    println!("   The client polls, and gets {} {}", outcome.status, str::from_utf8(&outcome.body)?);

    let orders = store.backend().orders(tenant).await?;
    let paid = orders.iter().filter(|order| order.status == "paid").count();
    let messages = count_messages(&store, &subject).await?;
    let mut calls = provider.calls();
    calls.retain(|call| call.order.tenant == *tenant);
    let keys = calls.iter().map(|call| &call.key).collect::<HashSet<_>>().len();
    let charges = calls.iter().filter(|call| call.charged).count();
    println!("\nDatabase: orders {}, paid {paid}, messages left {messages}.", orders.len());
    println!("Provider: calls {}, keys {keys}, charges {charges}.", calls.len());
    ensure!(
        (orders.len(), paid, charges, outcome.status) == (1, 1, 1, 200),
        "there should be one paid order and one charge"
    );
    println!("One order, one charge.");
    Ok(())
}

async fn count_messages<B: Repository>(store: &Store<B>, of: &Subject) -> onceward::Result<usize> {
    let (mut count, mut next) = (0, Some(MessageFilter::default()));
    while let Some(filter) = next {
        let page = store.admin().messages(&filter).await?;
        count += page.items.iter().filter(|message| message.subject.as_ref() == Some(of)).count();
        next = page.next;
    }
    Ok(count)
}

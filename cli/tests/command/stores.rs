//! The command on many stores, and with a replay cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward::Store;
use onceward_conformance::{Proxy, wait};
use onceward_sqlite::Sqlite;
use serde_json::Value;
use tokio::time::timeout;
use url::{Position, Url};

use crate::context::TestContext;
use crate::context::sqlite::SqliteContext;
use crate::run::{Printed, bare_command, dashboard, exits};
use crate::seed;

async fn on(file: &Path, code: i32, line: &str) -> Result<Printed> {
    exits(code, bare_command().arg("--stores").arg(file).args(line.split(' '))).await
}

fn list(folder: &Path, text: impl AsRef<[u8]>) -> Result<PathBuf> {
    let file = folder.join("stores.txt");
    std::fs::write(&file, text)?;
    Ok(file)
}

/// `main` is the test's own schema, and `own` a SQLite file.
pub(crate) async fn each_store_has_its_own_result(context: &impl TestContext) -> Result<()> {
    let (folder, database) = (tempfile::tempdir()?, context.database());
    let (own, away) = (folder.path().join("own.db"), folder.path().join("away").join("away.db"));
    let lines = format!(
        "main schema={} {}\nown {}\naway {}\n",
        database.schema,
        database.url,
        own.display(),
        away.display()
    );
    let file = list(folder.path(), lines)?;
    let run =
        async |code, line: &str| on(&file, code, &format!("{line} --connect-timeout 2m")).await;

    let first = run(1, "migrate --create").await?;
    // Stores that have the same result share it, and backends may be at different versions.
    let is_shared = context.store().admin().schema_version().await?.code == 2;
    let last = if is_shared { "== main, own" } else { "== own" };
    ensure!(
        first.out.contains(&format!("{last}\nMigrated")) && first.err.contains("[3/3] "),
        "{first:#?}"
    );
    std::fs::create_dir(folder.path().join("away"))?;
    let second = run(0, "migrate --create").await?;
    ensure!(
        second.out.contains("== away\nMigrated")
            && second.out.contains(&format!("{last}\nThe schema is up to date")),
        "{second:#?}"
    );

    seed::every_state(&context.store()).await?;
    let found: Value =
        serde_json::from_str(&run(0, "operations show acme failed --json").await?.out)?;
    ensure!(found["stores"].as_array().is_some_and(|it| it.len() == 1), "{found}");
    ensure!(
        found["stores"][0]["store"] == "main" && found["stores"][0]["result"]["status"] == "failed"
    );
    run(3, "operations show acme nothing").await?;

    let row = seed::first_of(&context.store(), "ordered").await?;
    ensure!(run(2, &format!("dead discard {row} --yes")).await?.err.contains("--store"));
    let shown: Value =
        serde_json::from_str(&run(0, &format!("dead show {row} --store main --json")).await?.out)?;
    ensure!(shown["id"] == row, "{shown}");
    ensure!(run(3, "status --store Main").await?.err.contains("\"main\""));

    std::fs::remove_dir_all(folder.path().join("away"))?;
    let paused = run(1, "queues pause everywhere").await?;
    ensure!(paused.err.contains("1 of 3 stores"), "{paused:#?}");
    for key in ["failed", "nothing"] {
        let shown = run(1, &format!("operations show acme {key}")).await?;
        ensure!(shown.err.contains("1 of 3 stores"), "{shown:#?}");
    }
    ensure!(run(2, "migrate --print").await?.err.contains("--store"));
    ensure!(run(0, "migrate --print --store main").await?.out.contains(&database.schema));
    for admin in [context.store().admin(), Store::new(Sqlite::open(own).await?).admin()] {
        ensure!(admin.controls().await?["everywhere"].is_paused());
    }
    Ok(())
}

pub(crate) async fn the_dashboard_opens_a_database_that_was_down_at_its_start(
    context: &impl TestContext,
) -> Result<()> {
    seed::every_state(&context.store()).await?;
    let (folder, database) = (tempfile::tempdir()?, context.database());
    let mut url = Url::parse(&database.url)?;
    let proxy = Proxy::start(&url[Position::BeforeHost..Position::AfterPort]).await?;
    url.set_host(Some("127.0.0.1"))?;
    ensure!(url.set_port(Some(proxy.address().port())).is_ok());
    proxy.refuse();

    let file = list(folder.path(), format!("away schema={} {url}", database.schema))?;
    let mut command = bare_command();
    command.arg("--stores").arg(file).args(["dashboard", "--listen", "0"]);
    let (_server, url, token) = dashboard(&mut command).await?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let page = || client.get(format!("{url}?store=away")).bearer_auth(&token).send();
    ensure!(page().await?.status() == 503);

    proxy.restore();
    let is_shown = || async { Ok(page().await?.text().await?.contains("ordered")) };
    let shown = timeout(Duration::from_secs(60), wait::until(Duration::from_millis(100), is_shown));
    shown.await.context("the store's queues were never shown")?
}

pub(crate) async fn the_list_is_read_as_people_save_it(context: &SqliteContext) -> Result<()> {
    let (folder, url) = (context.folder.path(), &context.database().url);
    let text =
        format!("\u{feff}# ours\r\n\r\n  \"one\"  \r\ntwo\tSchema=Other\r\nthree \"{url}\"\r\n");
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let file = list(folder, bytes)?;
        let printed = exits(
            0,
            bare_command().env("DATABASE_URL", url).env("ONCEWARD_STORES", &file).arg("migrate"),
        )
        .await?;
        ensure!(printed.out.starts_with("== one, three, two\n"), "{printed:#?}");
    }
    for schema in ["one", "other", "onceward"] {
        Store::new(context.database().backend.clone().with_schema(schema)?)
            .admin()
            .schema_version()
            .await?
            .check()?;
    }
    for (text, expected) in [
        ("", "lists no store"),
        ("a a.db\na b.db", "line 2: the name"),
        ("a a.db\n\nb a.db", "line 3: it is the same store as line 1"),
        ("postgres://user:secret@host/db", "line 1: start it with a name"),
        ("a,b.db", "line 1: start it with a name"),
        ("a schema=no-good a.db", "line 1: invalid schema name"),
        ("a", "line 1: pass --database-url"),
    ] {
        let printed = on(&list(folder, text)?, 2, "status").await?;
        ensure!(printed.err.contains(expected) && !printed.err.contains("secret"), "{printed:#?}");
    }
    Ok(())
}

/// A listener of the test's own stands in for Redis, to show which keys the command removes.
pub(crate) async fn a_redaction_is_sent_to_the_replay_cache(context: &SqliteContext) -> Result<()> {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    seed::every_state(&context.store()).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let line = format!(
        "operations redact acme failed --yes --replay-cache redis://{}",
        listener.local_addr()?
    );
    let serve = async {
        let (reader, mut writer) = listener.accept().await?.0.into_split();
        let (mut lines, mut heard) = (BufReader::new(reader).lines(), Vec::new());
        while let Some(line) = lines.next_line().await? {
            if line.starts_with('*') {
                writer.write_all(b"+OK\r\n").await?;
            }
            heard.push(line);
        }
        anyhow::Ok(heard.join(" "))
    };
    let (heard, _) = tokio::try_join!(serve, crate::run::text(context, 0, &line))?;
    ensure!(heard.contains("DEL $73 onceward:"), "{heard}");

    drop(listener);
    let printed = exits(0, &mut crate::run::command_on(context, &line)).await?;
    ensure!(printed.err.contains("the replay cache is out of reach"), "{printed:#?}");
    Ok(())
}

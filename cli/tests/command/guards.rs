//! The checks that protect an operator from mistakes. Every server here is a socket of the test's
//! own.

use std::net::TcpListener;
use std::process::Stdio;

use anyhow::{Context, Result};
use onceward_conformance::Ignored;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::context::TestContext;
use crate::context::sqlite::SqliteContext;
use crate::run::{PROGRAM, bare_command, command_on, exits, json, read_only_commands, text};
use crate::seed;

pub(crate) async fn a_mistyped_path_makes_no_database(context: &SqliteContext) -> Result<()> {
    let file = context.folder.path().join("mistyped.db");
    let path = file.display().to_string();
    for url in [path.clone(), format!("sqlite://{path}"), format!("sqlite://{path}?mode=rwc")] {
        for command in ["status", "doctor", "migrate"] {
            let error = exits(1, bare_command().args([command, "--database-url", &url])).await?.err;
            assert!(error.contains("mistyped.db") && error.contains("no such file"), "{error}");
        }
    }
    assert!(!file.exists());
    exits(0, bare_command().args(["migrate", "--create", "--database-url", &path])).await?;
    exits(0, bare_command().args(["doctor", "--database-url", &path])).await?;

    let notes = context.folder.path().join("notes.txt");
    std::fs::write(&notes, "These lines are somebody's notes.\n".repeat(9))?;
    let error = exits(1, bare_command().args(["migrate", "--database-url"]).arg(&notes)).await?.err;
    assert!(error.contains("not a database"), "{error}");
    Ok(())
}

pub(crate) async fn an_address_is_read_as_people_type_it(context: &SqliteContext) -> Result<()> {
    context.store().migrate().await?;
    let schema = context.database().schema.to_uppercase();
    for url in
        ["my shop.db", "SQLite://my%20shop.db", "sqlite:./my shop.db\r\n", " \"my shop.db\" "]
    {
        let mut command = bare_command();
        command.current_dir(context.folder.path()).env("DATABASE_URL", url);
        exits(0, command.args(["status", "--schema", &schema])).await?;
    }
    assert!(exits(2, bare_command().arg("status")).await?.err.contains("DATABASE_URL"));
    exits(
        2,
        bare_command().args([
            "status",
            "--database-url",
            &context.database().url,
            "--schema",
            "a;b",
        ]),
    )
    .await
    .map(drop)
}

pub(crate) async fn a_closed_pipe_is_no_failure(context: &SqliteContext) -> Result<()> {
    seed::every_state(&context.store()).await?;
    for (line, code) in
        [("dead list --limit 1", 0), ("completions bash", 0), ("--help", 0), ("dead show 999", 3)]
    {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let status =
            command_on(context, line).stdout(writer.try_clone()?).stderr(writer).status().await?;
        assert_eq!(status.code(), Some(code), "{line}");
    }
    Ok(())
}

pub(crate) async fn a_terminal_is_asked_first(context: &SqliteContext) -> Result<()> {
    let version = Command::new("script").arg("--version").output().await;
    if !version.is_ok_and(|version| version.status.success()) {
        return Err(Ignored::because("util-linux's `script` is needed to make a terminal").into());
    }
    seed::every_state(&context.store()).await?;
    let database = context.database();
    for (answer, code, dead) in [("\n", 5, 4), ("no\n", 5, 4), (" Yes\n", 0, 0)] {
        let mut terminal = Command::new("script")
            .args(["-qec", r#""$PROGRAM" dead discard --all --schema "$SCHEMA""#, "/dev/null"])
            .envs([
                ("PROGRAM", PROGRAM),
                ("SCHEMA", &database.schema),
                ("DATABASE_URL", &database.url),
            ])
            .env("SHELL", "/bin/sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut keyboard = terminal.stdin.take().context("no input")?;
        keyboard.write_all(answer.as_bytes()).await?;
        let output = terminal.wait_with_output().await?;
        assert!(String::from_utf8(output.stdout)?.contains("delete 4 dead messages"));
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(
            json(context, 0, "dead list").await?["messages"].as_array().map(Vec::len),
            Some(dead)
        );
    }
    Ok(())
}

/// A port that refuses connections for as long as the socket is kept.
fn refusing() -> Result<(TcpSocket, u16)> {
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let port = socket.local_addr()?.port();
    Ok((socket, port))
}

pub(crate) async fn passwords_are_never_shown(_: &SqliteContext) -> Result<()> {
    let (_socket, port) = refusing()?;
    for (code, url) in [
        (6, format!("postgres://me:hunter2@127.0.0.1:{port}/shop")),
        (6, format!("postgresql://127.0.0.1:{port}/shop?password=hunter2")),
        (2, format!("postgres://me:x/hunter2@127.0.0.1:{port}/shop")),
        (2, format!("postgres://127.0.0.1:{port}/hunter2@127.0.0.1:{port}/shop")),
        (6, format!("mssql://me:hunter2@127.0.0.1:{port}/shop")),
        (6, format!("Server=127.0.0.1,{port};User Id=me;Password=hunter2")),
        (6, format!("jdbc:sqlserver://127.0.0.1:{port};user=me;password=hunter2")),
        (2, format!("Server=127.0.0.1,{port};User Id=me;Password=x;hunter2")),
        (6, format!("mysql://me:hunter2@127.0.0.1:{port}/shop")),
        (2, format!("mariadb://me:x/hunter2@127.0.0.1:{port}/shop")),
        (2, format!("oracle://me:hunter2@127.0.0.1:{port}/shop")),
        (2, format!("host=127.0.0.1 port={port} password=hunter2")),
    ] {
        let flag = format!("--url={url}");
        for (code, arguments) in [
            (code, &["status"][..]),
            (code, &["status", "--json"]),
            (0, &["--help"]),
            (2, &["status", &url]),
            (2, &[&url]),
            (2, &["status", &flag]),
        ] {
            let printed =
                exits(code, bare_command().env("DATABASE_URL", &url).args(arguments)).await?;
            assert!(!format!("{printed:?}").contains("hunter2"), "{printed:?}");
        }
    }
    Ok(())
}

pub(crate) async fn an_unreachable_server_is_named_with_the_cause(_: &SqliteContext) -> Result<()> {
    let ((_socket, closed), listener) = (refusing()?, TcpListener::bind("127.0.0.1:0")?);
    let silent = listener.local_addr()?.port();
    for scheme in ["postgres", "mssql"] {
        for (port, limit, cause) in
            [(closed, "1m", "refused"), (silent, "200ms", "no answer within 200ms")]
        {
            let url = format!("{scheme}://me:secret@127.0.0.1:{port}/shop");
            let arguments = ["status", "--database-url", &url, "--connect-timeout", limit];
            let error = exits(6, bare_command().args(arguments)).await?.err;
            assert!(
                error.contains(&format!("127.0.0.1:{port}")) && error.contains(cause),
                "{error}"
            );
        }
    }
    Ok(())
}

pub(crate) async fn scripts_are_printed_without_a_database(_: &SqliteContext) -> Result<()> {
    let (_socket, port) = refusing()?;
    for dialect in ["sqlite", "postgres", "mssql"] {
        let print = ["migrate", "--print", "--schema", "billing"];
        let sql = exits(0, bare_command().args(print).args(["--dialect", dialect])).await?.out;
        assert!(
            sql.contains("CREATE TABLE") && sql.contains("billing") && !sql.contains("{schema}")
        );
        let url = format!("{dialect}://127.0.0.1:{port}/shop");
        assert_eq!(exits(0, bare_command().args(print).env("DATABASE_URL", url)).await?.out, sql);
    }
    for shell in ["bash", "zsh", "fish", "PowerShell"] {
        assert!(
            exits(0, bare_command().args(["completions", shell])).await?.out.contains("redrive")
        );
    }
    Ok(())
}

pub(crate) async fn a_script_can_start_from_any_version(context: &SqliteContext) -> Result<()> {
    let newest = context.store().admin().schema_version().await?.code;
    for dialect in ["sqlite", "postgres", "mssql"] {
        let print = async |code, from: u32| {
            text(context, code, &format!("migrate --print --dialect {dialect} --from {from}")).await
        };
        let whole = text(context, 0, &format!("migrate --print --dialect {dialect}")).await?.out;
        assert_eq!(print(0, 0).await?.out, whole);
        assert!(print(0, 1).await?.out.len() < whole.len());
        assert!(!print(0, newest).await?.out.contains("CREATE TABLE"));
        assert!(print(2, newest + 1).await?.err.contains("version"));
    }
    assert!(text(context, 2, "migrate --from 1").await?.err.contains("--print"));
    Ok(())
}

pub(crate) async fn a_cause_is_said_once(context: &SqliteContext) -> Result<()> {
    let ((_socket, port), notes) = (refusing()?, context.folder.path().join("notes.txt"));
    std::fs::write(&notes, "These lines are somebody's notes.\n".repeat(9))?;
    for (code, url, cause) in [
        (6, format!("postgres://127.0.0.1:{port}/shop"), "refused"),
        (6, format!("mssql://127.0.0.1:{port}/shop"), "refused"),
        (1, format!("postgres://127.0.0.1:{port}/shop?sslcrl=list"), "revocation"),
        (1, notes.display().to_string(), "not a database"),
    ] {
        for arguments in [&["status"][..], &["status", "--json"]] {
            let mut command = bare_command();
            command.env("DATABASE_URL", &url).arg("--connect-timeout=2m").args(arguments);
            let printed = exits(code, &mut command).await?.err;
            assert_eq!(printed.matches(cause).count(), 1, "{printed}");
        }
    }
    Ok(())
}

pub(crate) async fn reading_leaves_the_file_as_it_was(context: &SqliteContext) -> Result<()> {
    seed::every_state(&context.store()).await?;
    // A copy is not in WAL mode, as a backup may not be.
    let copy = context.folder.path().join("copy.db");
    context.execute(format!("VACUUM INTO '{}'", copy.display())).await?;
    let before = std::fs::read(&copy)?;
    for line in read_only_commands(context).await? {
        assert!(
            !command_on(context, &line)
                .env("DATABASE_URL", &copy)
                .output()
                .await?
                .stdout
                .is_empty()
        );
    }
    assert!(std::fs::read(&copy)? == before);
    assert!(!context.folder.path().join("copy.db-wal").exists());
    Ok(())
}

pub(crate) async fn a_mistake_in_a_response_resolves_nothing(
    context: &SqliteContext,
) -> Result<()> {
    seed::every_state(&context.store()).await?;
    std::fs::write(context.folder.path().join("large"), vec![b'1'; (2 << 20) + 1])?;
    std::fs::write(context.folder.path().join("page"), seed::BINARY)?;
    let resolve = async |code, options: &str| {
        let mut command =
            command_on(context, &format!("operations resolve acme failed --yes {options}"));
        exits(code, command.current_dir(context.folder.path())).await
    };
    for (options, cause) in [
        ("--body {paid:true}", "not JSON"),
        ("--status 20", "200..600"),
        ("--header Location", "Name: value"),
        ("--body-file missing", "cannot read missing"),
        ("--body-file large", "over the limit"),
    ] {
        assert!(resolve(2, options).await?.err.contains(cause), "{options}");
    }
    resolve(0, "--body-file page --header Content-Type:image/png").await?;
    assert!(
        text(context, 0, "operations show acme failed")
            .await?
            .out
            .contains("content-type: image/png")
    );
    Ok(())
}

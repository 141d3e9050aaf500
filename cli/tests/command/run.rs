//! Starts the binary, with no terminal and no database URL from the environment.

use std::process::{Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::context::TestContext;
use crate::seed;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_onceward");

#[derive(Debug)]
pub(crate) struct Printed {
    pub(crate) out: String,
    pub(crate) err: String,
}

pub(crate) fn bare_command() -> Command {
    let mut command = Command::new(PROGRAM);
    command.env_remove("DATABASE_URL").stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The command for the test's database, with `line` split at spaces as its arguments.
pub(crate) fn command_on(context: &impl TestContext, line: &str) -> Command {
    let (mut command, database) = (bare_command(), context.database());
    command
        .env("DATABASE_URL", &database.url)
        .args(["--schema", &database.schema, "--connect-timeout", "2m"])
        .args(line.split(' '));
    command
}

pub(crate) async fn exits(code: i32, command: &mut Command) -> Result<Printed> {
    let Output { status, stdout, stderr } = command.output().await?;
    let printed = Printed { out: String::from_utf8(stdout)?, err: String::from_utf8(stderr)? };
    let arguments: Vec<_> = command.as_std().get_args().collect();
    ensure!(status.code() == Some(code), "{arguments:?} gave {status}, not {code}: {printed:#?}");
    Ok(printed)
}

pub(crate) async fn text(context: &impl TestContext, code: i32, line: &str) -> Result<Printed> {
    exits(code, &mut command_on(context, line)).await
}

pub(crate) async fn json(context: &impl TestContext, code: i32, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(&exits(code, command_on(context, line).arg("--json")).await?.out)?)
}

/// Starts `dashboard`, and gives the process, its address and its token.
pub(crate) async fn dashboard(command: &mut Command) -> Result<(Child, String, String)> {
    let mut server = command.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(server.stdout.as_mut().context("no output")?).lines();
    let address = lines.next_line().await?.context("it did not start")?;
    let (url, token) = address.split_once("?token=").context("it printed no token")?;
    Ok((server, url.to_owned(), token.to_owned()))
}

/// The member `name` of each element of an array, sorted.
pub(crate) fn column<'a>(items: &'a Value, name: &str) -> Vec<&'a str> {
    let mut values: Vec<_> =
        items.as_array().into_iter().flatten().filter_map(|item| item[name].as_str()).collect();
    values.sort_unstable();
    values
}

/// Every command that only reads, in a seeded store.
pub(crate) async fn read_only_commands(context: &impl TestContext) -> Result<Vec<String>> {
    let mut lines = Vec::from(
        [
            "status",
            "queues list",
            "blocked",
            "doctor",
            "dead list",
            "messages list",
            "operations list",
            "operations show acme failed",
            "operations show acme failed --timeline",
            "find failed",
            "acts",
            "inbox list",
            "inbox show ledger failed",
            "migrate --print",
        ]
        .map(String::from),
    );
    lines.push(format!("dead show {}", seed::first_of(&context.store(), "ordered").await?));
    lines.push(format!("messages show {}", seed::first_of(&context.store(), "leased").await?));
    Ok(lines)
}

//! The operator's command for Onceward: a thin shell over `onceward::admin::Admin`.

mod address;
mod args;
mod commands;
mod console;
mod database;
mod exit;
mod parse;
mod render;
mod report;
mod server;
mod stores;
mod to_json;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use serde_json::json;

use crate::args::Cli;
use crate::exit::Exit;
use crate::report::Report;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse().or_else(|_| Cli::try_parse_from(arguments_without_line_ends()))
    {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            console::print_to_stderr(without_secrets(error.to_string()).trim_end());
            return Exit::Usage.into();
        }
        Err(help) => help.exit(),
    };
    let json = cli.options.json;
    let outcome = commands::run(cli).await.and_then(|report| print(&report, json));
    outcome.unwrap_or_else(|error| print_error(&error, json)).into()
}

/// The arguments without trailing line breaks, which scripts saved on Windows add. They are tried
/// only if the originals do not parse, because a message id may really end in one.
fn arguments_without_line_ends() -> impl Iterator<Item = OsString> {
    std::env::args_os().filter_map(|argument| match argument.to_str() {
        Some(text) if text.ends_with(['\r', '\n']) => {
            Some(parse::without_line_end(text)).filter(|text| !text.is_empty()).map(Into::into)
        }
        _ => Some(argument),
    })
}

fn print(report: &Report, json: bool) -> anyhow::Result<Exit> {
    let text = if json { render::json(&report.json) } else { report.text.clone() };
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        // A reader that has seen enough, such as `head`, changes nothing about the result.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write the result")?,
    }
    if let Some(hint) = report.hint.as_ref().filter(|_| !json) {
        console::print_to_stderr(hint);
    }
    Ok(report.exit)
}

fn print_error(error: &anyhow::Error, json: bool) -> Exit {
    let (exit, message) = (Exit::of(error), exit::explain(error));
    console::print_to_stderr(&if json {
        render::json(&json!({ "error": { "kind": exit.kind(), "message": message } }))
    } else {
        format!("error: {}", render::sanitize(&message))
    });
    exit
}

/// A usage error quotes the argument at fault, which may be a URL in the wrong place.
fn without_secrets(message: String) -> String {
    let arguments =
        arguments_without_line_ends().map(|argument| argument.to_string_lossy().into_owned());
    let values = arguments.map(|argument| match argument.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => value.to_owned(),
        _ => argument,
    });
    values
        .filter(|value| address::may_hold_password(value))
        .fold(message, |message, value| message.replace(&value, "<hidden>"))
}

//! Runs a command on one store.

use anyhow::Result;
use clap::CommandFactory;
use futures_util::stream;
use onceward::admin::MessageState;
use onceward::contract::SchemaName;
use serde_json::json;
use tokio::time::Instant;

use super::{dashboard, dead, health, history, messages, migrate, operations, purge, queues};
use crate::args::{Cli, Command, Dead, Messages, Options, TableCommand};
use crate::console;
use crate::database::Database;
use crate::report::Report;
use crate::server::{IfMissing, Server};

pub(super) fn if_missing(command: &Command) -> IfMissing {
    match command {
        Command::Migrate(migrate) if migrate.create => IfMissing::Create,
        _ => IfMissing::Refuse,
    }
}

pub(super) async fn run_on_one(
    command: Command,
    name: Option<&str>,
    url: Option<&str>,
    schema: SchemaName,
    options: &Options,
) -> Result<Report> {
    let (progress, started) = (console::progress("Connecting"), Instant::now());
    let server = Server::open(url, options, if_missing(&command)).await?;
    let database = Database::open(&server, name, schema, options, started).await?;
    drop(progress);
    let report = run_on(&database, command, options).await;
    server.close().await;
    report
}

pub(super) async fn run_on(
    database: &Database,
    command: Command,
    options: &Options,
) -> Result<Report> {
    match command {
        Command::Completions { shell } => completions(shell),
        Command::Migrate(_) => migrate::apply(database).await,
        Command::Doctor => health::doctor(database).await,
        Command::TableCommand(command) => run_on_tables(database, command, options).await,
    }
}

async fn run_on_tables(
    database: &Database,
    command: TableCommand,
    options: &Options,
) -> Result<Report> {
    database.check_schema()?;
    match command {
        TableCommand::Status { exact } => health::status(database, exact).await,
        TableCommand::Find { text, tenant } => history::find(database, &text, tenant).await,
        TableCommand::Acts { tenant, period, limit } => {
            history::acts(database, options.by.as_deref(), tenant, period, limit).await
        }
        TableCommand::Dashboard(dashboard) => {
            let (store, operator) = (database.admin.clone().into(), &database.operator);
            dashboard::serve(store, stream::empty(), operator, dashboard, options.json).await
        }
        TableCommand::Queues(command) => queues::run(database, command).await,
        TableCommand::Blocked { limit } => health::blocked(database, limit.rows.into()).await,
        TableCommand::Dead(Dead::List(list)) => {
            messages::list(database, Some(MessageState::Dead), list).await
        }
        TableCommand::Messages(Messages::List { state, list }) => {
            messages::list(database, state.map(Into::into), list).await
        }
        TableCommand::Dead(Dead::Show(message))
        | TableCommand::Messages(Messages::Show(message)) => {
            messages::show(database, message.id).await
        }
        TableCommand::Messages(Messages::RetryNow { queue, tenant }) => {
            messages::retry_now(database, &queue, tenant.as_ref()).await
        }
        TableCommand::Dead(Dead::Redrive { selection, force, new_key }) => {
            dead::redrive(database, selection, force, new_key).await
        }
        TableCommand::Dead(Dead::Discard(selection)) => dead::discard(database, selection).await,
        TableCommand::Operations(command) => operations::on_operations(database, command).await,
        TableCommand::Inbox(command) => operations::on_receipts(database, command).await,
        TableCommand::Purge => purge::run(database).await,
    }
}

pub(super) fn completions(shell: clap_complete::Shell) -> Result<Report> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "onceward", &mut script);
    let script = String::from_utf8(script)?;
    Ok(Report::new(json!({ "script": script }), script))
}

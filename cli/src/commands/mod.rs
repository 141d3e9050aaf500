//! Each command asks `Admin`, and returns a report.

mod dashboard;
mod dead;
mod health;
mod history;
mod messages;
mod migrate;
mod operations;
mod purge;
mod queues;
mod response;
mod suggestions;

use anyhow::Result;
use clap::CommandFactory;
use onceward::admin::MessageState;
use serde_json::json;

use crate::args::{Cli, Command, Dead, Messages, Options, TableCommand};
use crate::database::{Database, IfMissing};
use crate::report::Report;

pub(crate) async fn run(Cli { command, options }: Cli) -> Result<Report> {
    match command {
        Command::Completions { shell } => completions(shell),
        Command::Migrate(migrate) if migrate.print => migrate::print(&migrate, &options),
        Command::Migrate(migrate) => {
            let missing = if migrate.create { IfMissing::Create } else { IfMissing::Refuse };
            connected(&options, missing, migrate::apply).await
        }
        Command::Doctor => connected(&options, IfMissing::Refuse, health::doctor).await,
        Command::TableCommand(command) => {
            connected(&options, IfMissing::Refuse, async |database| {
                run_on_tables(database, command, &options).await
            })
            .await
        }
    }
}

async fn connected(
    options: &Options,
    missing: IfMissing,
    command: impl AsyncFnOnce(&Database) -> Result<Report>,
) -> Result<Report> {
    let database = Database::open(options, missing).await?;
    let report = command(&database).await;
    database.close().await;
    report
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
            dashboard::serve(database, dashboard, options.json).await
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

fn completions(shell: clap_complete::Shell) -> Result<Report> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "onceward", &mut script);
    let script = String::from_utf8(script)?;
    Ok(Report::new(json!({ "script": script }), script))
}

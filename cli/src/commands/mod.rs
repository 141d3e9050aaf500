//! Each command asks `Admin`, and returns a report.

mod across;
mod dashboard;
mod dashboard_across;
mod dead;
mod health;
mod history;
mod messages;
mod migrate;
mod one;
mod operations;
mod purge;
mod queues;
mod response;
mod suggestions;

use anyhow::Result;
use onceward::contract::SchemaName;

use self::one::{completions, run_on_one};
use crate::args::{Cli, Command, TableCommand};
use crate::exit::Exit;
use crate::report::Report;
use crate::stores;

pub(crate) async fn run(Cli { command, options }: Cli) -> Result<Report> {
    if let Command::Completions { shell } = &command {
        return completions(*shell);
    }
    let stores = stores::chosen(&options)?;
    if let Command::Migrate(migrate) = &command
        && migrate.print
    {
        return match stores.as_ref().map(|stores| Vec::from_iter(stores.values())).as_deref() {
            None => migrate::print(migrate, options.database_url.as_deref(), &options.schema),
            Some([place]) => migrate::print(migrate, Some(&place.url), place.schema.as_str()),
            Some(_) => {
                Err(Exit::Usage
                    .because("each store has its own script; say which with --store NAME"))
            }
        };
    }
    let Some(stores) = stores else {
        let schema = SchemaName::new(&options.schema)?;
        return run_on_one(command, None, options.database_url.as_deref(), schema, &options).await;
    };
    match stores.first_key_value() {
        Some((name, place)) if options.store.len() == 1 => {
            run_on_one(command, Some(name), Some(&place.url), place.schema.clone(), &options).await
        }
        _ if command.names_rows() => {
            Err(Exit::Usage
                .because("each store numbers its own messages; say which with --store NAME"))
        }
        _ => match command {
            Command::TableCommand(TableCommand::Dashboard(dashboard)) => {
                dashboard_across::serve(&stores, dashboard, &options).await
            }
            command => across::run(command, &stores, &options).await,
        },
    }
}

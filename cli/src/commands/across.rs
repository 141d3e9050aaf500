//! Runs a command on each of many stores, and reports on them together.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::one::{if_missing, run_on};
use crate::args::{Command, Options};
use crate::database::Database;
use crate::exit::{self, Exit};
use crate::report::Report;
use crate::server::Server;
use crate::stores::{DATABASES_AT_ONCE, Place, by_url};
use crate::{console, render};

const STORES_AT_ONCE: usize = 4;
/// The first of these that any store ends with is the command's.
const WORST_FIRST: [Exit; 8] = {
    use Exit::{Critical, Failed, NotConfirmed, NotFound, Refused, Unavailable, Usage, Warnings};
    [Critical, Failed, Unavailable, Usage, NotConfirmed, Refused, Warnings, NotFound]
};

/// A store's report, or its exit code and error.
type Outcome = Result<Report, (Exit, String)>;

pub(super) async fn run(
    command: Command,
    stores: &BTreeMap<String, Place>,
    options: &Options,
) -> Result<Report> {
    console::hide_spinners();
    // A question blocks the process, so that stores whose work was under way would time out.
    let may_ask = command.may_ask() && !options.yes && std::io::stdin().is_terminal();
    let (databases_at_once, stores_at_once) =
        if may_ask { (1, 1) } else { (DATABASES_AT_ONCE, STORES_AT_ONCE) };
    let outcomes = Mutex::new(BTreeMap::new());
    let command = &command;
    let on_database = async |(url, places): (&str, Vec<(&str, &Place)>)| {
        let server = Server::open(Some(url), options, if_missing(command)).await.map_err(failure);
        let on_store = async |(name, place): (&str, &Place)| {
            let outcome = match &server {
                Ok(server) => run_in(server, name, place, command, options).await.map_err(failure),
                Err(failure) => Err(failure.clone()),
            };
            let mut outcomes = outcomes.lock().await;
            if matches!(command, Command::Migrate(_)) {
                console::print_to_stderr(&format!(
                    "[{}/{}] {name}: {}",
                    outcomes.len() + 1,
                    stores.len(),
                    text(&outcome)
                ));
            }
            outcomes.insert(name.to_owned(), outcome);
        };
        stream::iter(places).for_each_concurrent(stores_at_once, on_store).await;
        join_all(server.iter().map(Server::close)).await;
    };
    stream::iter(by_url(stores)).for_each_concurrent(databases_at_once, on_database).await;
    Ok(together(outcomes.into_inner()))
}

async fn run_in(
    server: &Server,
    name: &str,
    place: &Place,
    command: &Command,
    options: &Options,
) -> Result<Report> {
    let database =
        Database::open(server, Some(name), place.schema.clone(), options, Instant::now()).await?;
    run_on(&database, command.clone(), options).await
}

fn failure(error: anyhow::Error) -> (Exit, String) {
    (Exit::of(&error), exit::explain(&error))
}

fn text(outcome: &Outcome) -> String {
    match outcome {
        Ok(report) => [Some(&report.text), report.hint.as_ref()]
            .into_iter()
            .flatten()
            .map(|it| it.trim_end())
            .collect::<Vec<_>>()
            .join("\n"),
        Err((_, message)) => format!("error: {}", render::sanitize(message)),
    }
}

fn together(mut outcomes: BTreeMap<String, Outcome>) -> Report {
    let total = outcomes.len() as u64;
    // A tenant or a key is in one store, so the others' not having it is no news.
    if outcomes.values().any(Result::is_ok) {
        outcomes.retain(|_, outcome| !matches!(outcome, Err((Exit::NotFound, _))));
    }
    let exit_of =
        |outcome: &Outcome| outcome.as_ref().map_or_else(|failure| failure.0, |it| it.exit);
    let exit =
        WORST_FIRST.into_iter().find(|exit| outcomes.values().any(|it| exit_of(it) == *exit));
    let (mut items, mut alike) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (name, outcome) in &outcomes {
        alike.entry(text(outcome)).or_default().push(name.as_str());
        items.push(match outcome {
            Ok(report) => json!({ "store": name, "result": report.json }),
            Err((exit, message)) => {
                json!({ "store": name, "error": { "kind": exit.kind(), "message": message } })
            }
        });
    }
    let mut sections = Vec::from_iter(alike);
    sections.sort_by(|one, other| one.1.cmp(&other.1));
    let sections =
        sections.iter().map(|(text, names)| format!("== {}\n{text}", render::some_of(names)));
    let text = Vec::from_iter(sections).join("\n\n");
    let failed = outcomes
        .values()
        .filter(|it| matches!(it, Err((exit, _)) if *exit != Exit::NotFound))
        .count();
    let hint = (failed > 0).then(|| {
        format!(
            "{} of {} gave an error. To go on, run it again, or on those alone with --store.",
            failed,
            render::count(total, "store")
        )
    });
    Report {
        hint,
        exit: exit.unwrap_or(Exit::Done),
        ..Report::new(json!({ "stores": Value::from(items) }), text)
    }
}

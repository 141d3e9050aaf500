//! `dashboard` on many stores.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use onceward::admin::{Admin, Admins};
use onceward_dashboard::Source;
use tokio::time::sleep;

use super::dashboard;
use crate::address::Dialect;
use crate::args::{self, Options};
use crate::exit::{self, Exit};
use crate::report::Report;
use crate::server::{IfMissing, Server};
use crate::stores::{ByUrl, DATABASES_AT_ONCE, Place, by_url};
use crate::{console, database, render};

const REOPEN_AFTER: Duration = Duration::from_secs(3);

pub(super) async fn serve(
    stores: &BTreeMap<String, Place>,
    dashboard: args::Dashboard,
    options: &Options,
) -> Result<Report> {
    // A closed pool fails each call, so the pages and every act still name the stores that are not open.
    let closed = Server::imagined(Dialect::Mysql)?;
    closed.close().await;
    let mut stores = Shown { admins: BTreeMap::new(), unopened: by_url(stores) };
    for (name, place) in stores.unopened.values().flatten() {
        stores.admins.insert((*name).to_owned(), closed.admin(place.schema.as_str())?);
    }
    let first = stores.open(options, true).await?;
    let later = stream::unfold(stores, async |mut stores| {
        if stores.unopened.is_empty() {
            return None;
        }
        sleep(REOPEN_AFTER).await;
        Some((stores.open(options, false).await, stores))
    });
    dashboard::serve(first, later, &database::operator(options), dashboard, options.json).await
}

/// The stores of a dashboard, which is most needed when some of their databases are down.
struct Shown<'a> {
    admins: BTreeMap<String, Admin>,
    unopened: ByUrl<'a>,
}

impl Shown<'_> {
    /// Tries each unopened database once. A refusal is final, since repeated logins can lock an account.
    async fn open(&mut self, options: &Options, is_first: bool) -> Result<Source> {
        let open = async |(url, places)| {
            (Server::open(Some(url), options, IfMissing::Refuse).await, url, places)
        };
        let unopened = stream::iter(std::mem::take(&mut self.unopened));
        let tried: Vec<_> = unopened.map(open).buffered(DATABASES_AT_ONCE).collect().await;
        for (server, url, places) in tried {
            let warn = |how_long, error| {
                let names = render::some_of(&Vec::from_iter(places.iter().map(|place| place.0)));
                console::print_to_stderr(&format!(
                    "warning: {how_long}, the dashboard cannot reach {names}: {}",
                    exit::explain(&error)
                ));
            };
            match server {
                Ok(server) => {
                    for (name, place) in places {
                        self.admins.insert(name.to_owned(), server.admin(place.schema.as_str())?);
                    }
                }
                Err(error) if Exit::of(&error) == Exit::Unavailable => {
                    if is_first {
                        warn("for now", error);
                    }
                    self.unopened.insert(url, places);
                }
                Err(error) => warn("until it is restarted", error),
            }
        }
        Ok(Admins::from_iter(self.admins.clone()).into())
    }
}

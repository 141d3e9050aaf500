//! The named cases. Each name is the promise that the case holds a backend to.
//!
//! A case's full name starts with the name of its file, but not of its folder. Users filter by
//! these names, so a file may move but must keep its name.

// It comes first so that the modules below can use its macros.
#[macro_use]
mod support;

mod admin;
mod contract;
mod store;
mod worker;

use crate::check::Check;

pub(crate) fn checks() -> impl Iterator<Item = Check> {
    let modules = [
        contract::schema::CASES,
        contract::transactions::CASES,
        contract::claims::CASES,
        contract::rows::CASES,
        contract::leases::CASES,
        contract::fences::CASES,
        contract::ordering::CASES,
        contract::ordering_races::CASES,
        admin::listing::CASES,
        admin::retention::CASES,
        store::operations::CASES,
        store::sabotage::CASES,
        store::batching::CASES,
        store::caller::CASES,
        store::standalone::CASES,
        worker::delivery::CASES,
        worker::flow::CASES,
        worker::survival::CASES,
        worker::wakeups::CASES,
        worker::settlements::CASES,
        admin::repair::CASES,
        store::inbox::CASES,
        store::doubt::CASES,
        worker::deadlines::CASES,
        admin::aftermath::CASES,
        worker::mishaps::CASES,
        worker::outages::CASES,
        worker::results::CASES,
        contract::tenants::CASES,
        contract::charges::CASES,
        worker::pauses::CASES,
        worker::limits::CASES,
        worker::fairness::CASES,
        contract::entries::CASES,
        admin::counts::CASES,
        admin::history::CASES,
        worker::stores::CASES,
    ];
    modules
        .into_iter()
        .flatten()
        .map(|case| Check::new(case.name(), move |target| async move { case.run(&target).await }))
}

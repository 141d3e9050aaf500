//! The crash campaign: `docs/operate/crash-campaign.md` is its manual.

mod audit;
mod clients;
mod counts;
mod crashes;
mod database;
mod node;
mod outage_kind;
mod outages;
mod plan;
mod provider;
mod random;
mod record;
mod recovery;
mod run;
mod server;
pub(crate) mod short_runs;
mod split;
mod state;

use std::process::ExitCode;

use anyhow::bail;
use clap::Parser;

use self::plan::Plan;
use self::run::run;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn command() -> ExitCode {
    let plan = Plan::parse();
    let interruptible = async {
        tokio::select! {
            report = run(&plan) => report,
            () = orders::stop_signal()? => bail!("interrupted"),
        }
    };
    let report = match interruptible.await {
        Ok(report) => report,
        Err(error) => {
            eprintln!("The campaign could not finish: {error:#}");
            return ExitCode::from(2);
        }
    };
    println!("{report}Seed {}: {} violations.", plan.seed, report.violations.len());
    u8::from(!report.violations.is_empty()).into()
}

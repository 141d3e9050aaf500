//! Runs a campaign's stages, and then its audit.

use std::fmt::{self, Display};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use super::audit::Evidence;
use super::counts::Counts;
use super::database::Database;
use super::outage_kind::Outage;
use super::plan::Plan;
use super::recovery::Recovery;
use super::split::Split;
use super::state::Campaign;
use super::{crashes, outages, provider};
use crate::context::{TestContext, proxy_to};

pub(super) struct Report {
    pub(super) faults: Counts,
    pub(super) answers: Counts,
    pub(super) recoveries: Vec<Recovery>,
    pub(super) evidence: Evidence,
    pub(super) violations: Vec<String>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Faults: {}\nAnswers: {}\n{}", self.faults, self.answers, self.evidence)?;
        self.recoveries.iter().try_for_each(|recovery| writeln!(f, "{recovery}"))?;
        self.violations.iter().take(50).try_for_each(|found| writeln!(f, "VIOLATION: {found}"))
    }
}

pub(super) async fn run(plan: &Plan) -> Result<Report> {
    let (mut database, engine) = Database::open(plan).await?;
    let outages = outages_to_stage(plan, &database)?;
    let can_split = database.is_throwaway_postgres() && outages.is_empty();
    ensure!(can_split || !plan.split, "--split needs --database=postgres and --rounds=0");
    let mut context = TestContext::create(&engine).await?;
    let mut split =
        if plan.split { Some(Split::set_up(&mut context, &engine).await?) } else { None };
    let report =
        Box::pin(run_stages(plan, &context, &mut database, split.as_mut(), &outages)).await;
    let clean = report.as_ref().is_ok_and(|report| report.violations.is_empty());
    if clean || plan.forget_keys || plan.freeze_after_outage.is_some() {
        context.remove().await?;
    } else {
        eprintln!("The processes' logs are kept in {}", context.keep().display());
    }
    report
}

async fn run_stages(
    plan: &Plan,
    context: &TestContext,
    database: &mut Database,
    split: Option<&mut Split>,
    outages: &[Outage],
) -> Result<Report> {
    let provider = provider::start(plan.seed).await?;
    let (to_provider, provider_url) = proxy_to(provider.url(), 80).await?;
    let (record, faults) = Default::default();
    let campaign = Campaign { plan, context, provider, to_provider, provider_url, record, faults };

    if !plan.duration.is_zero() {
        Box::pin(crashes::run(&campaign, database, split)).await?;
    }
    let mut recoveries = Vec::new();
    if !outages.is_empty() {
        recoveries = Box::pin(outages::run(&campaign, database, outages)).await?;
    }

    let Campaign { provider, record, faults, .. } = campaign;
    let evidence = Evidence::gather(context, &record, provider.calls()).await?;
    let mut violations: Vec<_> = recoveries.iter().flat_map(Recovery::violations).collect();
    violations.extend(evidence.violations());
    if plan.split {
        violations.extend(Split::check_places(context).await.err().map(|error| error.to_string()));
    }
    Ok(Report { faults, answers: record.answers, recoveries, evidence, violations })
}

/// The outages to run, in order.
fn outages_to_stage(plan: &Plan, database: &Database) -> Result<Vec<Outage>> {
    let mut round = plan.outages.clone();
    if let Some(unfit) = round.iter().find(|outage| !database.supports(**outage)) {
        bail!("the outage {unfit} cannot be staged on this database");
    }
    if round.is_empty() {
        round.extend(Outage::value_variants().iter().filter(|outage| database.supports(**outage)));
    }
    ensure!(plan.rounds > 0 || !plan.duration.is_zero(), "give a --duration or --rounds");
    Ok(round.repeat(plan.rounds.into()))
}

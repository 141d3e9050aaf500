//! Measures Onceward beside its baselines and peers. `docs/operate/performance.md` has the method.

mod baselines;
mod plan;
mod progress;
mod report;
mod scenarios;
mod service;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::plan::Plan;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Measurement, Target};
use crate::scenarios::shapes::{self, Driver};
use crate::scenarios::sqlite::{self, Work};
use crate::scenarios::{drain, flow, latency, lease_designs, looking, mysql, requests};

/// Measures Onceward beside its baselines and peers.
#[derive(Debug, Parser)]
struct Arguments {
    #[command(flatten)]
    plan: Plan,
    /// Prints one JSON line for each scenario, in place of the table.
    #[arg(long)]
    json: bool,
    /// Also draws the ratios in this SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Also counts the round trips and bytes of one request, as a run of every scenario does.
    #[arg(long)]
    costs: bool,
    /// Runs as one of the processes of `rate-limit`, on this schema.
    #[arg(long, hide = true)]
    limited_worker: Option<String>,
    /// What to measure; by default, every scenario that has a target.
    #[arg(value_name = "SCENARIO", ignore_case = true)]
    scenarios: Vec<Scenario>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    Request,
    RequestPipelined,
    RequestRemote,
    RequestRemoteSqlx,
    Accept,
    Replay,
    Drain,
    DrainSnapshot,
    DrainOrdered,
    DrainDeciding,
    DrainFair,
    DrainHistory,
    BlockedKey,
    Latency,
    FairLatency,
    RateLimit,
    UnusedFlowRequest,
    UnusedFlowAccept,
    Storm,
    Scale,
    Looking,
    SqliteLooking,
    MysqlRequest,
    MysqlRequestNoLinger,
    MysqlRequestRemote,
    MysqlDrain,
    SqliteRequest,
    SqliteAccept,
    SqliteReplay,
    SqliteDrain,
    LeaseIndex,
    RangeLease,
}

impl Scenario {
    fn target(self) -> Option<Target> {
        Some(match self {
            Self::Request => AtLeast(1.1),
            Self::RequestPipelined => AtLeast(1.3),
            Self::RequestRemote => AtLeast(0.9),
            Self::RequestRemoteSqlx => AtLeast(0.75),
            Self::Accept => AtLeast(4.0),
            Self::Replay => AtLeast(2.0),
            Self::Drain => AtLeast(2.0),
            Self::DrainSnapshot => AtLeast(0.8),
            Self::DrainOrdered => AtLeast(2.0),
            Self::DrainDeciding => AtLeast(0.4),
            Self::DrainFair => AtLeast(0.7),
            Self::DrainHistory => AtLeast(0.6),
            Self::Looking | Self::SqliteLooking => AtMost(1.0),
            Self::BlockedKey | Self::RateLimit => AtLeast(0.9),
            Self::Latency | Self::FairLatency => AtMost(1.0),
            Self::UnusedFlowRequest | Self::UnusedFlowAccept => AtLeast(0.95),
            Self::MysqlRequest => AtLeast(1.0),
            Self::MysqlDrain => AtLeast(10.0),
            Self::Storm => AtLeast(0.7),
            Self::Scale => AtLeast(0.85),
            _ => return None,
        })
    }

    fn unit(self) -> &'static str {
        match self {
            Self::Latency | Self::FairLatency | Self::Looking | Self::SqliteLooking => "ms",
            Self::LeaseIndex => "buffers",
            _ => "per second",
        }
    }

    async fn measure(self, plan: &Plan) -> Result<(f64, f64)> {
        match self {
            Self::Request => shapes::on_loopback(plan, Driver::Sqlx).await,
            Self::RequestPipelined => shapes::on_loopback(plan, Driver::TokioPostgres).await,
            Self::RequestRemote => shapes::remote(plan, Driver::TokioPostgres).await,
            Self::RequestRemoteSqlx => shapes::remote(plan, Driver::Sqlx).await,
            Self::Accept => requests::accept(plan).await,
            Self::Replay => requests::replay(plan).await,
            Self::Drain => drain::drain(plan).await,
            Self::DrainSnapshot => drain::snapshot(plan).await,
            Self::DrainOrdered => drain::ordered(plan).await,
            Self::DrainDeciding => drain::deciding(plan).await,
            Self::BlockedKey => drain::blocked_key(plan).await,
            Self::Latency => latency::latency(plan).await,
            Self::DrainFair => drain::fair(plan).await,
            Self::DrainHistory => drain::history(plan).await,
            Self::Looking => looking::on_postgres(plan).await,
            Self::SqliteLooking => looking::on_sqlite(plan).await,
            Self::FairLatency => flow::fair_latency(plan).await,
            Self::RateLimit => flow::rate_limit(plan).await,
            Self::UnusedFlowRequest => requests::unused_flow_request(plan).await,
            Self::UnusedFlowAccept => requests::unused_flow_accept(plan).await,
            Self::Storm => requests::storm(plan).await,
            Self::Scale => requests::scale(plan).await,
            Self::SqliteRequest => sqlite::compare(plan, Work::Request).await,
            Self::SqliteAccept => sqlite::compare(plan, Work::Accept).await,
            Self::SqliteReplay => sqlite::compare(plan, Work::Replay).await,
            Self::SqliteDrain => sqlite::compare(plan, Work::Drain).await,
            Self::MysqlRequest => mysql::request(plan, mysql::LINGER).await,
            Self::MysqlRequestNoLinger => mysql::request(plan, Duration::ZERO).await,
            Self::MysqlRequestRemote => mysql::remote(plan).await,
            Self::MysqlDrain => mysql::drain(plan).await,
            Self::LeaseIndex => lease_designs::index(plan).await,
            Self::RangeLease => lease_designs::range(plan).await,
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { plan, json, chart, costs, limited_worker, mut scenarios } = Arguments::parse();
    if let Some(schema) = limited_worker {
        return flow::limited_worker(&plan.environment, &schema).await;
    }
    let with_costs = costs || scenarios.is_empty();
    if scenarios.is_empty() {
        scenarios.extend(
            Scenario::value_variants().iter().filter(|scenario| scenario.target().is_some()),
        );
    }
    let on_mysql = |it: &Scenario| {
        it.to_possible_value().is_some_and(|it| it.get_name().starts_with("mysql-"))
    };
    if scenarios.iter().any(on_mysql) {
        plan.environment.check_mysql()?;
    }
    if with_costs || !scenarios.iter().all(on_mysql) {
        plan.environment.check().await?;
    }
    let mut measurements = Vec::new();
    for scenario in scenarios {
        let name =
            scenario.to_possible_value().context("a scenario has no name")?.get_name().to_owned();
        eprintln!("{name}");
        let (ours, baseline) =
            scenario.measure(&plan).await.with_context(|| format!("in the scenario {name}"))?;
        let measurement = Measurement {
            scenario: name,
            ours,
            baseline,
            unit: scenario.unit(),
            target: scenario.target(),
        };
        if json {
            println!("{}", measurement.json());
        }
        measurements.push(measurement);
    }
    if !json {
        println!("{}", report::table(&measurements));
    }
    if with_costs {
        eprintln!("costs");
        let costs = shapes::costs(&plan).await.context("while counting costs")?;
        if json {
            costs.iter().for_each(|cost| println!("{}", serde_json::json!(cost)));
        } else {
            println!("\n{}", report::cost_table(&costs));
        }
    }
    if let Some(path) = chart {
        std::fs::write(&path, report::chart(&measurements)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

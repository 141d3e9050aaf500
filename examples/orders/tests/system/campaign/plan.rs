//! A campaign's command line. Doc comments here are the help text.

use std::time::Duration;

use clap::Parser;
use humantime::parse_duration;

use super::outage_kind::Outage;

/// Runs orders processes under retrying clients, a flaky provider and faults, then audits the result.
#[derive(Parser)]
#[command(bin_name = "cargo test -p orders --test system --")]
pub(super) struct Plan {
    /// Decides the requests, the provider's conduct and the faults
    #[arg(long = "campaign", value_name = "SEED")]
    pub(super) seed: u64,
    /// `sqlite`; `postgres`, `mysql` or `mariadb` for a throwaway server; or a server's URL
    #[arg(long, default_value = "sqlite")]
    pub(super) database: String,
    /// Gives each of the three tenants a database, and kills one's server; needs `postgres` and no rounds
    #[arg(long)]
    pub(super) split: bool,
    /// How long crashes go on, or longer if some kind has not had its turn; 0s for none
    #[arg(long, default_value = "1m", value_parser = parse_duration)]
    pub(super) duration: Duration,
    /// The outages that follow the crashes [default: all that the database allows]
    #[arg(long, value_delimiter = ',')]
    pub(super) outages: Vec<Outage>,
    /// How often each outage is staged; 0 for none
    #[arg(long, default_value_t = 1)]
    pub(super) rounds: u8,
    /// A shell command that crashes the server at the URL
    #[arg(long, requires = "start_command")]
    pub(super) crash_command: Option<String>,
    /// A shell command that starts it again
    #[arg(long, requires = "crash_command")]
    pub(super) start_command: Option<String>,
    /// How many `orders serve` processes run during the crashes
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) processes: u8,
    /// How many clients send requests
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) clients: u8,
    /// A client's mean pause between requests
    #[arg(long, default_value = "500ms", value_parser = parse_duration)]
    pub(super) request_pause: Duration,
    /// A process's mean pause between faults
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    pub(super) fault_pause: Duration,
    /// Sabotage: deletes completed keys, as a cache might, so that the audit must fail
    #[arg(long)]
    pub(super) forget_keys: bool,
    /// Sabotage: freezes the process as each outage ends, so that it must recover late
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) freeze_after_outage: Option<Duration>,
}

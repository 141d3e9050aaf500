//! The `orders` command.

use std::io::IsTerminal;

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// A service that accepts each order once and charges it once.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Send one order 100 times, kill a worker half-way, and count the charges
    Demo {
        /// A database with no real orders in it [default: a temporary SQLite file]
        #[arg(long, value_name = "URL")]
        database_url: Option<String>,
    },
    /// Open the dashboard on a stream of made-up orders, some of which fail, until Ctrl-C
    Dashboard,
    /// Run the service until SIGTERM or Ctrl-C
    Serve(Box<orders::Options>),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let command = Command::parse();
    // tiberius logs every error of the server, the expected ones too, with the values in it.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,tiberius=off".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    match command {
        Command::Demo { database_url } => orders::demo::run(database_url).await,
        Command::Dashboard => orders::demo::dashboard().await,
        Command::Serve(options) => orders::serve(*options).await,
    }
}

//! `orders dashboard`: a busy shop with an unreliable provider, to look at and to mend.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use onceward::Store;
use onceward_dashboard::{Dashboard, Token, User};
use onceward_sqlite::Sqlite;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::provider::{Conduct, Provider};
use super::server::{Answer, Server};
use crate::provider::Charge;
use crate::signal::stop_signal;

const TENANTS: [&str; 5] = ["books", "coffee", "records", "plants", "bicycles"];
const FLAGS: [&str; 6] =
    ["--max-attempts", "3", "--retry-delay", "500ms", "--poll-interval", "100ms"];
/// The provider remembers every call, so the orders end after about an hour.
const MAX_ORDERS: u32 = 50_000;
/// These come at once, so that there is something to see.
const FIRST_ORDERS: u32 = 120;

/// Runs until Ctrl-C, on a temporary database. If dropped, it kills its process.
pub async fn dashboard() -> anyhow::Result<()> {
    let (folder, stop) = (tempfile::tempdir()?, stop_signal()?);
    let (file, started) = (folder.path().join("orders.db"), Instant::now());
    let provider =
        Provider::start(move |order, call| conduct(order, call, started.elapsed())).await?;
    let url = format!("sqlite://{}", file.display());
    let server =
        Server::start(Server::command(std::env::current_exe()?, &url, provider.url()).args(FLAGS))
            .await?;

    let (admin, token) = (Store::new(Sqlite::open(file).await?).admin(), Token::random());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = format!("http://{}/?token={}", listener.local_addr()?, token.as_str());
    let dashboard =
        Dashboard::with_token(admin, token, User::new("you").may_act().may_see_payloads());
    println!(
        "{address}\nOrders are coming in. Search for {}, which fails, and redrive it by force. Ctrl-C ends this.",
        key(7)
    );
    if std::io::stdout().is_terminal() && open::that_detached(&address).is_err() {
        println!("Open that address in a browser.");
    }
    tokio::select! {
        served = axum::serve(listener, axum::Router::new().route_service("/", dashboard)) => Ok(served?),
        Err(error) = place_orders(&server) => Err(error),
        () = stop => Ok(()),
    }
}

fn key(number: u32) -> String {
    format!("order-{number:010}")
}

async fn place_orders(server: &Server) -> anyhow::Result<()> {
    for number in 1..=MAX_ORDERS {
        let tenant = TENANTS[(number * 7 / 3) as usize % TENANTS.len()];
        let order = json!({ "sku": format!("SKU-{number}"), "quantity": 1 + number % 3 });
        Answer::to(server.post(tenant, "/orders", &key(number), &order.to_string())).await?;
        if number > FIRST_ORDERS {
            let per_second = 14.0 + 6.0 * (f64::from(number) / 45.0).sin();
            sleep(Duration::from_secs_f64(1.0 / per_second)).await;
        }
    }
    Ok(())
}

/// Some calls fail and a few orders do, but each succeeds once it is redriven. For a quarter of the time
/// the provider is slow, so that a backlog builds.
fn conduct(order: &Charge, call: u32, running_for: Duration) -> Conduct {
    let number: u64 = order.sku.trim_start_matches("SKU-").parse().unwrap_or_default();
    let is_slow = (12..22).contains(&(running_for.as_secs() % 40));
    let delay = Duration::from_millis(if is_slow { 2500 } else { 60 } + number * 37 % 200);
    let conduct = match call {
        1..=3 if number % 170 == 7 => Conduct::refuse(500),
        1 if number % 110 == 31 => Conduct::refuse(402),
        1 if number % 9 == 4 => Conduct::refuse(503),
        _ => Conduct::CHARGE,
    };
    Conduct { delay, ..conduct }
}

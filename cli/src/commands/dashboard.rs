//! `dashboard`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use onceward_dashboard::{Dashboard, Token, User};
use serde_json::json;
use tokio::net::TcpListener;

use crate::report::Report;
use crate::{args, console, parse, render};

/// It is not a flag, since every user of a machine can read a process's arguments.
const TOKEN: &str = "ONCEWARD_DASHBOARD_TOKEN";

pub(super) async fn serve(
    open: impl FnOnce(Token, User) -> Dashboard,
    operator: &str,
    options: args::Dashboard,
    json: bool,
) -> Result<Report> {
    let chosen = std::env::var_os(TOKEN).map(|it| Token::new(parse::bare(&it.to_string_lossy())));
    let chosen = chosen.transpose().with_context(|| format!("cannot use {TOKEN}"))?;
    let token = chosen.clone().unwrap_or_else(Token::random);
    let user = User::new(operator);
    let user = if options.read_only { user } else { user.may_act() };
    let user = if options.show_payloads { user.may_see_payloads() } else { user };

    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = listener.local_addr()?;
    let local = SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()));
    let shown = if address.ip().is_unspecified() { local } else { address };
    let mut dashboard = open(token.clone(), user);
    for host in options.host.iter().chain([&shown.to_string()]) {
        dashboard = dashboard.allow_host(host)?;
    }

    // A token that the operator chose may last, so it stays out of logs.
    let query = if chosen.is_some() { String::new() } else { format!("?token={}", token.as_str()) };
    let url = format!("http://{shown}/{query}");
    let stop = tokio::signal::ctrl_c();
    println!("{}", if json { render::json(&json!({ "url": url })) } else { url });
    if !address.ip().is_loopback() {
        console::print_to_stderr(
            "warning: this is plain HTTP, so the token crosses the network in the clear; put TLS in front of it",
        );
    }
    let app = axum::Router::new().route_service("/", dashboard);
    tokio::select! {
        served = axum::serve(listener, app) => served.context("the dashboard failed")?,
        stopped = stop => stopped.context("cannot wait for Ctrl-C")?,
    }
    Ok(Report::new(json!({ "stopped": true }), "Stopped."))
}

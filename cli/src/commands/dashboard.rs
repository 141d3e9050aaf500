//! `dashboard`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use axum::extract::Request;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use onceward_dashboard::{Dashboard, Source, Token, User};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tower::{ServiceExt, service_fn};

use crate::report::Report;
use crate::{args, console, parse, render};

/// It is not a flag, since every user of a machine can read a process's arguments.
const TOKEN: &str = "ONCEWARD_DASHBOARD_TOKEN";

/// Shows `first`, and then each of `later` in its place.
pub(super) async fn serve(
    first: Source,
    later: impl Stream<Item = Result<Source>>,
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
    let hosts = [options.host, vec![shown.to_string()]].concat();
    let open = |source: Source| {
        let dashboard = Dashboard::with_token(source, token.clone(), user.clone());
        hosts.iter().try_fold(dashboard, |dashboard, host| dashboard.allow_host(host))
    };
    let (newest, current) = watch::channel(open(first)?);
    let follow = later.chain(stream::pending()).try_for_each(async |source| {
        newest.send_replace(open(source)?);
        Ok(())
    });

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
    let answer = service_fn(move |request: Request| current.borrow().clone().oneshot(request));
    let app = axum::Router::new().route_service("/", answer);
    tokio::select! {
        served = axum::serve(listener, app) => served.context("the dashboard failed")?,
        followed = follow => followed?,
        stopped = stop => stopped.context("cannot wait for Ctrl-C")?,
    }
    Ok(Report::new(json!({ "stopped": true }), "Stopped."))
}

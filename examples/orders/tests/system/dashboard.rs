//! The dashboard in a browser, as an operator uses it.

use std::net::Ipv4Addr;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use axum::Router;
use onceward_dashboard::{Dashboard, Token, User};
use orders::demo::{Answer, Conduct, Provider};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::JoinSet;

use crate::browser::Browser;
use crate::context::{PROGRAM, TENANT, TestContext, eventually, outcome, signal};

pub(crate) const ENTER: &str = "\u{e007}";

/// Serves `app` on loopback until the set is dropped, and returns its port.
pub(crate) async fn serve(app: Router, tasks: &mut JoinSet<std::io::Result<()>>) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tasks.spawn(axum::serve(listener, app).into_future());
    Ok(port)
}

pub(crate) async fn a_failed_payment_is_found_redriven_and_paid(
    browser: &Browser,
    context: &TestContext,
) -> Result<()> {
    const KEY: &str = "order-0123456789";
    let provider =
        Provider::start(|_, call| if call <= 2 { Conduct::refuse(503) } else { Conduct::CHARGE })
            .await?;
    let server =
        context.with_worker(&provider, &["--max-attempts", "2", "--retry-delay", "50ms"]).await?;
    let placed =
        Answer::to(server.post(TENANT, "/orders", KEY, r#"{"sku":"BK-42","quantity":1}"#)).await?;
    let (token, mut tasks) = (Token::random(), JoinSet::new());
    let dashboard = Dashboard::with_token(
        context.admin().await?,
        token.clone(),
        User::new("on-call").may_act(),
    );
    let port = serve(Router::new().route_service("/ops", dashboard), &mut tasks).await?;

    browser.go(&format!("http://127.0.0.1:{port}/ops?token={}", token.as_str())).await?;
    ensure!(
        browser.evaluate("location.search + document.cookie").await? == "",
        "the token is within a script's reach"
    );
    browser.mentions(".concerns", "dead in payments").await?;
    browser.press(&format!("/ {KEY} {ENTER}")).await?;
    browser.shows("#status", "failed").await?;
    browser
        .mentions(
            ".timeline",
            "Attempt 1 failed as provider_503 (may have taken effect), status 503",
        )
        .await?;
    browser.mentions(".timeline", "Died at attempt 2").await?;
    browser.mentions(".timeline", "failed-payments Attempt 1 delivered it").await?;
    browser.screenshot("dashboard-failed").await?;

    // The order has been marked as failed, so only force redrives it.
    for (force, result) in [(false, "its compensation may have run"), (true, "1 message redriven")]
    {
        browser.press("/").await?;
        browser.evaluate("document.querySelector('#acts [value=redrive]').focus()").await?;
        browser.press(ENTER).await?;
        browser.mentions("#risk", "This could pay twice").await?;
        browser.fill("#reason", "the provider has no such charge").await?;
        browser.click("[name=understood]").await?;
        if force {
            browser.click("[name=force]").await?;
            browser.screenshot("dashboard-confirm").await?;
        }
        browser.click("#confirm").await?;
        browser.mentions("#results", result).await?;
        browser.click("#back").await?;
        browser.mentions("h1", KEY).await?;
    }
    // Nothing is pressed now, so only the page's own refresh can show the payment.
    browser.shows("#status", "completed").await?;
    browser
        .mentions(".timeline", "on-call ran redrive (by force): the provider has no such charge")
        .await?;
    browser.mentions(".timeline li:last-child", "Completed with 200").await?;
    browser.screenshot("dashboard-paid").await?;
    ensure!(outcome(&server, placed.location()?).await?.1["status"] == "paid");
    ensure!(provider.calls().iter().filter(|call| call.charged).count() == 1);

    let provider_key = &provider.calls()[0].key;
    browser.go(&format!("http://127.0.0.1:{port}/ops?page=acts")).await?;
    browser.mentions("tbody", "the provider has no such charge").await?;
    browser.press(&format!("/{provider_key}{ENTER}")).await?;
    browser.mentions("h1", KEY).await
}

pub(crate) async fn the_demo_is_lively_and_fits_a_phone(
    browser: &Browser,
    _: &TestContext,
) -> Result<()> {
    let mut demo =
        Command::new(PROGRAM).arg("dashboard").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(demo.stdout.take().context("no output")?).lines();
    let result =
        look_around(browser, &lines.next_line().await?.context("the demo did not start")?).await;
    // A kill would leave its own child running.
    signal(&demo, "INT").await?;
    ensure!(demo.wait().await?.success(), "the demo failed");
    result
}

async fn look_around(browser: &Browser, address: &str) -> Result<()> {
    browser.go(address).await?;
    browser.mentions(".concerns", "dead in payments").await?;
    browser.mentions(".charts", "Throughput").await?;
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background().await?;
    browser.click("#theme").await?;
    browser.send("/refresh", json!({})).await?;
    eventually("the other theme is kept", async || Ok(background().await? != light)).await?;

    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true });
    browser
        .send(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone }),
        )
        .await?;
    let base = address.split('?').next().unwrap_or_default();
    for page in [
        "queues",
        "queue&name=payments",
        "dead",
        "operations",
        "search&q=order-0000000007",
        "acts",
        "doctor",
    ] {
        browser.go(&format!("{base}?page={page}")).await?;
        let fits = browser.evaluate("document.documentElement.scrollWidth <= 360 && !document.querySelector('#refusal')").await?;
        browser
            .screenshot(&format!("phone-{}", page.split('&').next().unwrap_or_default()))
            .await?;
        ensure!(fits == true, "{page} does not fit a phone");
    }
    Ok(())
}

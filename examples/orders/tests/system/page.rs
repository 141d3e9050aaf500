//! The page, in headless Chromium.

use anyhow::{Result, ensure};
use orders::demo::{Conduct, Provider};
use serde_json::json;

use crate::browser::Browser;
use crate::context::TestContext;

/// Markup, to show that it stays text.
const SKU: &str = "<b>BK-42</b>";

pub(crate) async fn page_places_one_order_through_presses_and_a_reload(
    browser: &Browser,
    context: &TestContext,
) -> Result<()> {
    let server = context.without_worker().await?;
    browser.go(&server.url).await?;
    browser.fill("#sku", SKU).await?;
    for _ in 0..10 {
        browser.click("#place").await?;
    }
    browser.shows("#state", "processing").await?;
    browser.shows("#presses", "10").await?;
    browser.shows("#orders td:last-child", "pending").await?;
    browser.screenshot("processing").await?;
    let key = browser.text("#key").await?;

    browser.send("/refresh", json!({})).await?;
    browser.shows("#key", &key).await?;
    browser.shows("#state", "processing").await?;
    // Nothing is pressed now, so only the resumed polling can see the payment.
    let provider = Provider::start(|order, _| match &*order.sku {
        SKU => Conduct::CHARGE,
        _ => Conduct::refuse(402),
    })
    .await?;
    let _worker = context.with_worker(&provider, &[]).await?;
    browser.shows("#state", "paid").await?;
    browser.click("#place").await?;
    browser.shows("#presses", "11").await?;
    browser.shows("#orders td:last-child", "paid").await?;
    browser.shows("#orders td:nth-child(2)", SKU).await?;
    browser.screenshot("paid").await?;
    ensure!(context.counts().await? == [1, 1, 0] && provider.calls().len() == 1);

    browser.click("#another").await?;
    browser.fill("#sku", "declined").await?;
    browser.click("#place").await?;
    browser.shows("#state", "failed").await?;
    browser.shows("#orders td:last-child", "failed").await?;
    browser.screenshot("failed").await?;
    ensure!(browser.text("#key").await? != key && context.count("orders").await? == 2);
    Ok(())
}

//! Headless Chromium. It leaves screenshots in `target/tmp`.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use reqwest::Client;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::context::{Engine, TestContext, eventually, fetch};

/// Runs `case` with a browser and a database of its own. Only deleting the session closes Chromium, so a
/// case returns errors and never panics.
pub(crate) async fn run(
    driver: String,
    case: impl AsyncFnOnce(&Browser, &TestContext) -> Result<()>,
) -> Result<()> {
    let mut driver =
        Command::new(driver).arg("--port=0").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
    let port = loop {
        let line = lines.next_line().await?.context("chromedriver did not start")?;
        if let Some((_, port)) = line.split_once("started successfully on port ") {
            break port.trim_end_matches('.').to_owned();
        }
    };
    let context = TestContext::create(&Engine::Sqlite).await?;
    let browser = Browser::open(&port, context.folder()).await?;
    let result = case(&browser, &context).await;
    fetch(browser.client.delete(&browser.session)).await?;
    result
}

/// The few WebDriver commands that the tests need.
pub(crate) struct Browser {
    client: Client,
    session: String,
}

impl Browser {
    async fn open(port: &str, folder: &Path) -> Result<Self> {
        let client = Client::builder().no_proxy().build()?;
        let mut browser = Self { client, session: format!("http://127.0.0.1:{port}/session") };
        let args = [
            "--headless",
            // Chromium has no sandbox for root, and visits only our own pages.
            "--no-sandbox",
            "--no-proxy-server",
            "--host-resolver-rules=MAP foreign.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            &format!("--user-data-dir={}", folder.join("chromium").display()),
        ];
        let capabilities = json!({ "alwaysMatch": { "goog:chromeOptions": { "args": args } } });
        let opened = browser.send("", json!({ "capabilities": capabilities })).await?;
        browser.session += &format!("/{}", opened["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    pub(crate) async fn send(&self, path: &str, body: Value) -> Result<Value> {
        let request = self.client.post(format!("{}{path}", self.session)).json(&body);
        let (status, mut reply) = fetch(request).await?;
        ensure!(status == 200, "{path}: {reply}");
        Ok(reply["value"].take())
    }

    async fn act(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        let query = json!({ "using": "css selector", "value": selector });
        let found = self.send("/element", query).await?;
        let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str().context("no element")?;
        self.send(&format!("/element/{id}/{action}"), body).await.map(drop)
    }

    pub(crate) async fn click(&self, selector: &str) -> Result<()> {
        self.act(selector, "click", json!({})).await
    }

    pub(crate) async fn fill(&self, selector: &str, text: &str) -> Result<()> {
        self.act(selector, "clear", json!({})).await?;
        self.act(selector, "value", json!({ "text": text })).await
    }

    pub(crate) async fn go(&self, url: &str) -> Result<()> {
        self.send("/url", json!({ "url": url })).await.map(drop)
    }

    /// Presses keys, wherever the focus is.
    pub(crate) async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.send("/actions", json!({ "actions": [keyboard] })).await.map(drop)
    }

    /// The value of an expression of JavaScript.
    pub(crate) async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.send("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
    }

    /// Waits until an element's text has `text` in it.
    pub(crate) async fn mentions(&self, selector: &str, text: &str) -> Result<()> {
        let found =
            eventually(selector, async || Ok(self.text(selector).await?.contains(text))).await;
        let page = self.text("body").await?;
        found.with_context(|| format!("expected {text:?} in {selector}, on this page:\n{page}"))
    }

    pub(crate) async fn text(&self, selector: &str) -> Result<String> {
        let script = "const found = document.querySelector(arguments[0]);
                      return found?.checkVisibility() ? found.innerText : ''";
        let text = self.send("/execute/sync", json!({ "script": script, "args": [selector] }));
        Ok(serde_json::from_value(text.await?)?)
    }

    pub(crate) async fn shows(&self, selector: &str, text: &str) -> Result<()> {
        let what = format!("{selector} shows {text}");
        eventually(&what, async || Ok(self.text(selector).await? == text)).await
    }

    pub(crate) async fn screenshot(&self, name: &str) -> Result<()> {
        let (_, reply) = fetch(self.client.get(format!("{}/screenshot", self.session))).await?;
        let png = BASE64_STANDARD.decode(reply["value"].as_str().context("no screenshot")?)?;
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        std::fs::create_dir_all(folder)?;
        Ok(std::fs::write(folder.join(format!("orders-{name}.png")), png)?)
    }
}

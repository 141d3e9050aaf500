//! The dashboard in a browser, against hostile text and visitors who must be refused.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::response::Html;
use axum::routing::get;
use onceward::admin::{Admin, MessageFilter, MessageState, Pause};
use onceward::{
    Delivery, DeliveryError, Failure, Fingerprint, KeyPolicy, Limit, Message, Queue, Request,
    Response, Store, Subject, Tenant, Worker,
};
use onceward_dashboard::{Dashboard, Token, User};
use onceward_sqlite::Sqlite;
use tokio::task::JoinSet;

use crate::browser::Browser;
use crate::context::TestContext;
use crate::dashboard::{ENTER, serve};

/// It ends an attribute and each kind of element whose text is special, and makes an element of its own.
fn markup(field: &str) -> String {
    format!("'\"></title></pre><x-y id=pwn>&amp;{field}")
}

/// Stores a dead payment and a completed one, with markup in every field that can hold it.
async fn hostile_store(context: &TestContext) -> Result<Admin> {
    let store = Store::new(Sqlite::open(context.folder().join("hostile.db")).await?);
    store.migrate().await?;
    let (queue, tenant) = (markup("queue"), Tenant::new(markup("tenant"))?);
    for key in ["key", "paid"] {
        let request =
            Request::new(tenant.clone(), KeyPolicy::WIDE.parse(&markup(key))?, Fingerprint::of(""));
        let message =
            Message::new(&queue, markup("payload"))?.with_id(markup(&format!("id of {key}")))?;
        let _ = store.accept(&request, message.with_ordering_key(markup("ordering"))?).await?;
    }
    store.enqueue([Message::new(&queue, markup("payload"))?.with_id(markup("alone"))?]).await?;
    let answer = Response::new(402).with_body(markup("answer"));
    let failure =
        Failure::unknown(&markup("class")).with_detail(markup("detail")).with_result(answer);
    let handler = move |_: Delivery| {
        std::future::ready(Err::<(), _>(DeliveryError::give_up(failure.clone())))
    };
    let kept = Queue::new(&queue).history_with_payloads(Duration::from_secs(3600));
    Worker::builder(store.clone()).handle(kept, handler).build()?.run_due().await?;
    store.enqueue([Message::new(&queue, "")?.with_ordering_key(markup("ordering"))?]).await?;

    let admin = store.admin().acting_as(markup("operator")).because(markup("reason"));
    let paid = Subject::Operation(tenant.clone(), KeyPolicy::WIDE.parse(&markup("paid"))?);
    let _ = admin.resolve(&paid, Response::new(200).with_body(markup("response"))).await?;
    admin.pause(&queue, Pause::default().tenant(&tenant).reason(markup("pause"))).await?;
    admin.set_limit(&queue, Limit::tenant(&tenant).concurrency(1)).await?;
    Ok(store.admin())
}

fn open_to(admin: &Admin, user: Option<User>) -> Dashboard {
    Dashboard::new(admin.clone(), move |_| std::future::ready(user.clone()))
}

pub(crate) async fn stored_markup_stays_text(
    browser: &Browser,
    context: &TestContext,
) -> Result<()> {
    let (admin, mut tasks) = (hostile_store(context).await?, JoinSet::new());
    let dashboard = open_to(&admin, Some(User::new(markup("user")).may_act().may_see_payloads()));
    let port = serve(Router::new().route_service("/", dashboard), &mut tasks).await?;
    let mut seen = String::new();
    let mut read = async || {
        let planted = browser
            .evaluate("document.querySelector('x-y, #pwn, #refusal')?.outerHTML ?? ''")
            .await?;
        ensure!(planted == "", "{} has {planted}", browser.evaluate("location.href").await?);
        seen += browser
            .evaluate("document.documentElement.textContent")
            .await?
            .as_str()
            .unwrap_or_default();
        let links =
            browser.evaluate("[...document.links].map((link) => link.href.split('#')[0])").await?;
        anyhow::Ok(serde_json::from_value::<Vec<String>>(links)?)
    };

    let home = format!("http://127.0.0.1:{port}/");
    let (mut visited, mut waiting) = (BTreeSet::new(), vec![home.clone()]);
    while let Some(address) = waiting.pop().filter(|_| visited.len() < 50) {
        if visited.insert(address.clone()) {
            browser.go(&address).await?;
            waiting.extend(read().await?);
        }
    }
    browser.press(&format!("/{}{ENTER}", markup("search"))).await?;
    browser.mentions("#nothing", &markup("search")).await?;
    read().await?;
    for (page, act, done) in [
        ("operations", "resolve", "resolved"),
        ("dead", "discard", "discarded"),
        ("queues", "pause", "paused"),
    ] {
        browser.go(&format!("{home}?page={page}")).await?;
        browser.click("[type=checkbox]").await?;
        browser.click(&format!("[name=act][value={act}]")).await?;
        browser.mentions(".named", "x-y").await?;
        read().await?;
        browser.fill("#reason", &markup("typed")).await?;
        browser.click("#confirm").await?;
        browser.mentions("#results", done).await?;
        read().await?;
    }
    let fields = "queue tenant key paid alone payload ordering answer class detail operator reason response pause user";
    for field in fields.split(' ').chain(["id of key"]) {
        // The doctor quotes names, and so escapes their quotes.
        ensure!(seen.contains(&markup(field)[2..]), "no page showed the {field}");
    }

    let inline = "(() => { const script = document.createElement('script'); script.text = 'window.ran = 1'; \
                  document.head.append(script); return window.ran ?? 0 })()";
    ensure!(browser.evaluate(inline).await? == 0, "the page's policy let a script in");
    Ok(())
}

pub(crate) async fn each_refusal_holds(browser: &Browser, context: &TestContext) -> Result<()> {
    let (admin, token, mut tasks) =
        (hostile_store(context).await?, Token::random(), JoinSet::new());
    let operator = || User::new("operator").may_act();
    let app = Router::new()
        .route_service("/token", Dashboard::with_token(admin.clone(), token.clone(), operator()))
        .route_service("/stranger", open_to(&admin, None))
        .route_service("/viewer", open_to(&admin, Some(User::new("viewer"))))
        .route_service(
            "/other",
            open_to(&admin, Some(operator().only_tenants([Tenant::new("other")?]))),
        );
    let port = serve(app, &mut tasks).await?;
    let (base, dead) =
        (format!("http://127.0.0.1:{port}"), MessageFilter::default().state(MessageState::Dead));
    let row = admin.messages(&dead).await?.items.first().context("nothing is dead")?.row;
    let form = |action: &str| {
        let fields = [
            ("act", "discard"),
            ("target", &format!("row={row}")),
            ("reason", "r"),
            ("confirmed", "1"),
        ];
        let fields =
            fields.map(|(name, value)| format!("<input name={name} value='{value}'>")).concat();
        format!("<form method=post action='{action}'>{fields}<button id=send>Send</button></form>")
    };
    let send_from_own_page = async |path: &str| {
        browser.go(&format!("{base}{path}")).await?;
        browser
            .evaluate(&format!("document.body.insertAdjacentHTML('beforeend', {:?})", form(path)))
            .await?;
        browser.click("#send").await
    };

    browser.go(&format!("{base}/token?page=dead")).await?;
    browser.mentions("#refusal", "needs its token").await?;
    browser.press(&format!("{}{ENTER}", Token::random().as_str())).await?;
    browser.mentions("#refusal", "not the token").await?;
    browser.press(&format!("{}{ENTER}", token.as_str())).await?;
    browser.mentions("h1", "Dead messages").await?;

    // Another port of the same host gets the cookie sent along, so only the check of the origin stops it.
    let forged = format!("{}<iframe src='{base}/token'></iframe>", form(&format!("{base}/token")));
    let other_site = serve(Router::new().route("/", get(Html(forged))), &mut tasks).await?;
    browser.go(&format!("http://127.0.0.1:{other_site}/")).await?;
    browser.send("/frame", serde_json::json!({ "id": 0 })).await?;
    ensure!(!browser.text("body").await?.contains("Onceward"), "another site framed the dashboard");
    browser.send("/frame/parent", serde_json::json!({})).await?;
    browser.click("#send").await?;
    browser.mentions("#refusal", "not sent from the dashboard's own page").await?;

    browser.go(&format!("http://foreign.test:{port}/viewer")).await?;
    browser.mentions("#refusal", "does not answer under this host name").await?;
    browser.go(&format!("{base}/stranger")).await?;
    browser.mentions("#refusal", "may not use").await?;

    browser.go(&format!("{base}/viewer?page=timeline&row={row}")).await?;
    browser.mentions(".timeline", "Died").await?;
    let shown = browser.evaluate("document.querySelector('main').textContent").await?.to_string();
    ensure!(
        ["payload", "detail", "answer", "Redrive"].iter().all(|hidden| !shown.contains(hidden)),
        "{shown}"
    );
    send_from_own_page("/viewer").await?;
    browser.mentions("#refusal", "look, but not act").await?;

    browser.go(&format!("{base}/other?page=timeline&row={row}")).await?;
    browser.mentions("#refusal", "Nothing that you may see").await?;
    browser.go(&format!("{base}/other?page=queues")).await?;
    browser.mentions("#refusal", "every tenant").await?;
    send_from_own_page("/other").await?;
    browser.mentions("#refusal", "Nothing that you may see").await?;

    ensure!(admin.message(row).await?.is_some(), "a refused form discarded the message");
    send_from_own_page("/token").await?;
    browser.mentions("#results", "1 message discarded").await
}

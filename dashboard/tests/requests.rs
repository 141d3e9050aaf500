//! What the dashboard answers to requests, without a browser. The `orders` example drives it in one.

#![allow(clippy::unwrap_used)]

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use onceward::admin::{ActFilter, Admin, Pause};
use onceward::{
    Delivery, DeliveryError, Failure, Fingerprint, KeyPolicy, Message, Queue, Rate, Status, Store,
    Stores, Subject, Tenant, Worker,
};
use onceward_dashboard::{Dashboard, Token, User};
use onceward_sqlite::Sqlite;
use tower::ServiceExt;

/// The tenants `a` and `b` each have a payment `dead` of unknown outcome, in rows 1 and 2, and one `waiting`.
async fn store() -> Result<(Admin, tempfile::TempDir)> {
    seeded().await.map(|(store, folder)| (store.admin(), folder))
}

async fn seeded() -> Result<(Store<Sqlite>, tempfile::TempDir)> {
    let folder = tempfile::tempdir()?;
    let store = Store::new(Sqlite::open(folder.path().join("test.db")).await?);
    store.migrate().await?;
    let failure = Failure::unknown("timeout").with_detail("secret detail");
    let handler = move |_: Delivery| {
        std::future::ready(Err::<(), _>(DeliveryError::give_up(failure.clone())))
    };
    let queue = Queue::new("payments").history_with_payloads(Duration::from_secs(3600));
    let worker = Worker::builder(store.clone()).handle(queue, handler).build()?;
    for key in ["dead", "waiting"] {
        worker.run_due().await?;
        for tenant in ["a", "b"] {
            let request = onceward::Request::new(
                tenant.parse()?,
                KeyPolicy::WIDE.parse(key)?,
                Fingerprint::of(""),
            );
            let message = Message::new("payments", "secret payload")?
                .with_id(format!("{key}-of-{tenant}"))?;
            let _ = store.accept(&request, message).await?;
        }
    }
    Ok((store, folder))
}

fn open_to(admin: &Admin, user: User) -> Dashboard {
    Dashboard::new(admin.clone(), move |_| std::future::ready(Some(user.clone())))
}

async fn send(
    dashboard: &Dashboard,
    request: http::request::Builder,
    body: &str,
) -> http::Response<String> {
    let request = request.body(Full::new(Bytes::from(body.to_owned()))).unwrap();
    let (head, body) = dashboard.clone().oneshot(request).await.unwrap().into_parts();
    http::Response::from_parts(
        head,
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
    )
}

async fn get(dashboard: &Dashboard, query: &str) -> (u16, String) {
    let reply =
        send(dashboard, Request::get(format!("/?{query}")).header("host", "localhost"), "").await;
    (reply.status().as_u16(), reply.into_body())
}

async fn post(dashboard: &Dashboard, form: &str) -> (u16, String) {
    post_at(dashboard, "", form).await
}

async fn post_at(dashboard: &Dashboard, query: &str, form: &str) -> (u16, String) {
    let request = Request::post(format!("/?{query}"))
        .header("host", "localhost")
        .header("sec-fetch-site", "same-origin");
    let reply = send(dashboard, request, form).await;
    (reply.status().as_u16(), reply.into_body())
}

async fn status(admin: &Admin, tenant: &str, key: &str) -> Option<Status> {
    let subject = Subject::Operation(tenant.parse().unwrap(), KeyPolicy::WIDE.parse(key).unwrap());
    admin.operation(&subject).await.unwrap().map(|operation| operation.status)
}

const PAGES: [&str; 9] = [
    "",
    "page=queue&name=payments",
    "page=dead",
    "page=operations",
    "page=search&q=dead",
    "page=timeline&tenant=b&key=dead",
    "page=timeline&row=2",
    "page=acts",
    "page=doctor",
];

#[tokio::test]
async fn only_allowed_hosts_are_answered() -> Result<()> {
    let (admin, _folder) = store().await?;
    let dashboard = open_to(&admin, User::new("u")).allow_host(" Ops.Example.com:8443")?;
    for (hosts, expected) in [
        (&["ops.example.com"][..], 200),
        (&["LOCALHOST:1"], 200),
        (&["[::1]:80"], 200),
        (&["localhost.example.com"], 421),
        (&["x@localhost"], 421),
        (&["localhost", "other"], 421),
        (&[], 421),
    ] {
        let request =
            hosts.iter().fold(Request::get("/"), |request, host| request.header("host", *host));
        let reply = send(&dashboard, request, "").await;
        assert_eq!(reply.status(), expected, "{hosts:?}");
        assert!(
            reply.headers()["content-security-policy"].to_str()?.starts_with("default-src 'none'")
        );
    }
    assert_eq!(send(&dashboard, Request::get("http://localhost/"), "").await.status(), 200);
    for host in ["*", "", "https://ops.example.com/"] {
        assert!(dashboard.clone().allow_host(host).is_err(), "{host}");
    }
    Ok(())
}

#[tokio::test]
async fn a_form_must_come_from_the_same_origin_and_be_small() -> Result<()> {
    let (admin, _folder) = store().await?;
    let (dashboard, form) =
        (open_to(&admin, User::new("u").may_act()), "act=discard&target=row%3D1");
    for (headers, expected) in [
        (&[("origin", "http://localhost:1")][..], 200),
        (&[("origin", "http://localhost:2")], 403),
        (&[("origin", "null")], 403),
        (&[("origin", "http://localhost:1"), ("sec-fetch-site", "same-site")], 403),
        (&[], 403),
    ] {
        let request = Request::post("/").header("host", "localhost:1");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        assert_eq!(send(&dashboard, request, form).await.status(), expected, "{headers:?}");
    }
    assert_eq!(post(&dashboard, &"x".repeat(2 << 20)).await.0, 413);
    assert_eq!(
        send(&dashboard, Request::delete("/").header("host", "localhost"), "").await.status(),
        405
    );
    get(&dashboard, &format!("{form}&confirmed=1&reason=r")).await;
    assert!(admin.message(1).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_token_opens_every_page_and_nothing_else_does() -> Result<()> {
    let (admin, _folder) = store().await?;
    let token = Token::new("0123456789abcdef+/=01234567")?;
    let dashboard = Dashboard::with_token(admin, token.clone(), User::new("u").may_act());
    let signed_in = send(
        &dashboard,
        Request::get(format!("/?page=dead&token={}", token.as_str())).header("host", "localhost"),
        "",
    )
    .await;
    assert_eq!(
        (signed_in.status(), signed_in.headers()["location"].to_str()?),
        (StatusCode::SEE_OTHER, "?page=dead")
    );
    let cookie = signed_in.headers()["set-cookie"].to_str()?.split(';').next().unwrap();
    let bearer = format!("bearer {}", token.as_str());
    for page in PAGES {
        assert_eq!(get(&dashboard, page).await.0, 401);
        for (name, value, expected) in [
            ("cookie", cookie, 200),
            ("authorization", &bearer, 200),
            ("cookie", &cookie[..cookie.len() - 1], 401),
            ("authorization", "Bearer ", 401),
        ] {
            let request =
                Request::get(format!("/?{page}")).header("host", "localhost").header(name, value);
            assert_eq!(
                send(&dashboard, request, "").await.status(),
                expected,
                "{page} with {value}"
            );
        }
    }
    assert_eq!(post(&dashboard, "act=discard&target=row%3D1&confirmed=1&reason=r").await.0, 401);
    assert!(
        Token::new("short").is_err() && !format!("{token:?}{dashboard:?}").contains(token.as_str())
    );
    Ok(())
}

#[tokio::test]
async fn content_and_other_tenants_are_on_no_page() -> Result<()> {
    let (admin, _folder) = store().await?;
    let of_a = open_to(
        &admin,
        User::new("u").may_act().may_see_payloads().only_tenants([Tenant::new("a")?]),
    );
    let (mut statuses, viewer) = (Vec::new(), open_to(&admin, User::new("u")));
    for page in
        PAGES.into_iter().chain(["page=search&q=dead&tenant=b", "page=operations&kind=receipts"])
    {
        let (status, body) = get(&viewer, page).await;
        assert!(
            status == 200 && !body.contains("secret") && !body.contains("method=\"post\" class"),
            "{page}"
        );
        let (status, body) = get(&of_a, page).await;
        assert!(!body.contains("of-b") && !body.contains("tenant=b"), "{page}");
        statuses.push(status);
    }
    assert_eq!(statuses, [200, 200, 200, 200, 200, 404, 404, 403, 403, 200, 403]);
    let own = get(&of_a, "page=search&q=%20%22dead-of-a%22").await.1;
    assert!(own.contains("secret payload") && own.contains("secret detail"));

    for (form, expected) in [
        ("act=redrive&target=row%3D2", 404),
        ("act=release&target=tenant%3Db%26key%3Ddead", 404),
        ("act=pause&target=queue%3Dpayments", 403),
        ("act=pause&target=queue%3Dpayments%26tenant%3Db&tenant=a", 403),
        ("act=limit&target=queue%3Dpayments&each=1&rate=1", 403),
        ("act=pause&target=queue%3Dpayments&tenant=a", 200),
        ("act=discard&target=row%3D1%26row%3D2", 200),
    ] {
        assert_eq!(
            post(&of_a, &format!("{form}&confirmed=1&reason=r&understood=1")).await.0,
            expected,
            "{form}"
        );
    }
    let probe = post(&of_a, "act=pause&target=queue%3Dpayments%26tenant%3Da&tenant=absent").await.1;
    assert!(!probe.contains("Check the spelling"), "it tells which tenants exist");
    let acts = admin.acts(&ActFilter::default()).await?.items;
    assert!(acts.len() == 2 && acts.iter().all(|act| act.tenant == Tenant::new("a").ok()));
    Ok(())
}

#[tokio::test]
async fn an_act_that_could_pay_twice_needs_a_reason_and_a_tick() -> Result<()> {
    let (admin, _folder) = store().await?;
    let dashboard = open_to(&admin, User::new("on-call").may_act());
    for form in [
        "act=release&target=tenant%3Db%26key%3Ddead",
        "act=redrive&target=row%3D1",
        "act=cancel&target=tenant%3Da%26key%3Ddead",
    ] {
        assert!(post(&dashboard, form).await.1.contains("This could pay twice."), "{form}");
        let before = admin.acts(&ActFilter::default()).await?.items.len();
        for rest in ["reason=r", "understood=1&reason=+"] {
            assert_eq!(
                post(&dashboard, &format!("{form}&confirmed=1&{rest}")).await.0,
                400,
                "{form}"
            );
        }
        assert_eq!(
            post(&dashboard, &format!("{form}&confirmed=1&reason=why&understood=1")).await.0,
            200
        );
        let acts = admin.acts(&ActFilter::default()).await?.items;
        assert_eq!(
            (acts.len(), acts[0].by.as_deref(), acts[0].reason.as_deref()),
            (before + 1, Some("on-call"), Some("why"))
        );
    }
    assert!(
        matches!(status(&admin, "a", "dead").await, Some(Status::Failed(it)) if it.class() == "cancelled")
    );
    assert_eq!(status(&admin, "b", "dead").await, None);
    Ok(())
}

#[tokio::test]
async fn typed_values_are_read_as_meant_or_come_back_with_the_problem() -> Result<()> {
    let (admin, _folder) = store().await?;
    let dashboard = open_to(&admin, User::new("u").may_act());
    let act =
        async |form: &str| post(&dashboard, &format!("{form}&confirmed=1&reason=my+reason")).await;
    let both = "act=resolve&target=tenant%3Da%26key%3Ddead&target=tenant%3Db%26key%3Dwaiting";
    let queue = "target=queue%3Dpayments";
    for form in [
        format!("{both}&body=%7B"),
        format!("{both}&status=20"),
        format!("act=pause&{queue}&for=10"),
        format!("act=limit&{queue}"),
        format!("act=limit&{queue}&rate=1,000"),
    ] {
        let (status, page) = act(&form).await;
        assert!(
            status == 400 && page.contains("id=\"problem\"") && page.contains("my reason"),
            "{form}"
        );
    }
    assert_eq!(
        (act("act=redrive").await.0, admin.acts(&ActFilter::default()).await?.items.len()),
        (400, 0)
    );

    assert_eq!(act(&format!("{both}&status=+201+&body=%7B%0D%0A%7D")).await.0, 200);
    for (tenant, key) in [("a", "dead"), ("b", "waiting")] {
        let resolved = status(&admin, tenant, key).await;
        assert!(
            matches!(resolved, Some(Status::Completed(it)) if it.status() == 201 && it.body().unwrap() == "{\n}")
        );
    }
    act(&format!("act=limit&{queue}&rate=+5&per=1M&each=on")).await;
    act(&format!("act=pause&{queue}&for=%2210M%22&tenant=+a+")).await;
    let controls = admin.controls().await?.remove("payments").unwrap();
    assert_eq!(controls.limits[0].rate, Some(Rate::per_minute(5)));
    let pause = &controls.pauses[0];
    assert_eq!(
        (&pause.tenant, pause.until),
        (&Tenant::new("a").ok(), Some(pause.since + Duration::from_secs(600)))
    );
    act(&format!("act=resume&{queue}%26tenant%3Da")).await;
    act(&format!("act=clear-limit&{queue}%26each%3D1")).await;
    assert!(admin.controls().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_question_warns_of_what_matters_and_of_nothing_else() -> Result<()> {
    let (admin, _folder) = store().await?;
    let dashboard = open_to(&admin, User::new("u").may_act());
    admin
        .pause("payments", Pause::default().tenant(&Tenant::new("a")?).reason("fraud check"))
        .await?;
    for (form, warning) in [
        ("act=pause&target=queue%3Dpayments&tenant=a", Some("fraud check")),
        ("act=pause&target=queue%3Dpayments&tenant=A", Some("Check the spelling")),
        ("act=pause&target=queue%3Dpayments&tenant=b", None),
        ("act=discard&target=row%3D1", Some("will never run")),
        ("act=cancel&target=tenant%3Da%26key%3Dwaiting", None),
    ] {
        let page = post(&dashboard, form).await.1;
        assert_eq!(page.contains("notice warn"), warning.is_some(), "{form}");
        assert!(page.contains(warning.unwrap_or_default()), "{form}");
    }
    Ok(())
}

/// The stores `a` and `b&<b>` have the same rows, and `bare` has no tables. The tenant `a` lives in `a`.
async fn many_stores() -> Result<(Stores<Sqlite>, [tempfile::TempDir; 2])> {
    let ((one, first), (two, second)) = (seeded().await?, seeded().await?);
    let stores = Stores::new(async |tenant| Ok(Some(tenant.to_string())));
    stores.insert("bare", Store::new(one.backend().clone().with_schema("bare")?))?;
    stores.insert("a", one)?;
    stores.insert("b&<b>", two)?;
    Ok((stores, [first, second]))
}

const IN_B: &str = "store=b%26%3Cb%3E";

#[tokio::test]
async fn many_stores_are_shown_together_and_each_link_stays_in_its_store() -> Result<()> {
    let (stores, _folders) = many_stores().await?;
    let dashboard = Dashboard::new(stores.admin(), async |_| Some(User::new("u").may_act()));
    let (code, page) = get(&dashboard, "").await;
    assert_eq!(code, 200);
    assert!(page.contains("not migrated") && !page.contains("b&<b>"), "{page}");
    assert!(page.contains(r#"<dt>dead</dt><dd class="bad">4</dd>"#), "{page}");
    let found = get(&dashboard, "page=search&q=dead-of-b").await.1;
    assert!(
        found.contains("store=a") && found.contains(IN_B) && found.contains("did not answer"),
        "{found}"
    );

    for query in PAGES {
        let (code, page) = get(&dashboard, &format!("{query}&{IN_B}")).await;
        assert_eq!(code, 200, "{query}");
        let links = page.split(['"']).filter(|text| text.starts_with("?page="));
        assert!(
            links.inspect(|link| assert_eq!(link.matches(IN_B).count(), 1, "{link}")).count() > 0
        );
    }
    stores.remove("a");
    assert_eq!(get(&dashboard, "store=a").await.0, 404);
    Ok(())
}

#[tokio::test]
async fn an_act_on_rows_needs_a_store_and_one_on_queues_reaches_all() -> Result<()> {
    let (stores, _folders) = many_stores().await?;
    let (admins, user) = (stores.admin(), User::new("u").may_act());
    let dashboard = Dashboard::new(admins.clone(), move |_| std::future::ready(Some(user.clone())));
    let discard = "act=discard&target=row%3D1&confirmed=1&understood=1&reason=r";
    assert_eq!(post(&dashboard, discard).await.0, 400);
    assert_eq!(post_at(&dashboard, IN_B, discard).await.0, 200);
    let has_row = admins.each(|admin| async move { admin.message(1).await }).await;
    assert_eq!(Vec::from_iter(has_row.values().flatten().map(Option::is_some)), [true, false]);

    let (code, page) =
        post(&dashboard, "act=pause&target=queue%3Dpayments&confirmed=1&reason=r").await;
    assert!(code == 200 && page.contains("Try again. Stores: bare."), "{page}");
    assert!(get(&dashboard, "").await.1.contains("paused in 2 of 3"));
    Ok(())
}

#[tokio::test]
async fn a_tenants_user_learns_of_no_other_store() -> Result<()> {
    let (stores, _folders) = many_stores().await?;
    let user = User::new("u").may_act().only_tenants(["a".parse()?]);
    let dashboard = Dashboard::new(stores.admin(), move |_| std::future::ready(Some(user.clone())));
    for query in ["", "page=search&q=dead"] {
        let page = get(&dashboard, query).await.1;
        assert!(
            page.contains("store=a") && !page.contains(IN_B) && !page.contains("bare"),
            "{page}"
        );
    }
    assert_eq!(get(&dashboard, &format!("page=dead&{IN_B}")).await.0, 404);
    assert_eq!(
        post(&dashboard, "act=pause&target=queue%3Dpayments&confirmed=1&reason=r").await.0,
        403
    );
    Ok(())
}

//! A tenant, or its store, that has to be looked up.

use std::time::Duration;

use anyhow::Result;
use onceward::{Stores, Tenant};
use onceward_http::{IdempotencyLayer, ProblemKind};

use crate::database::Database;
use crate::test_app::TestApp;
use crate::test_request::{OPERATION, call, post};

/// The `X-Token` header says what the look-up does. One that succeeds queries on the pool.
fn looking_up<B: Database>(app: &TestApp<B>) -> IdempotencyLayer<B> {
    let backend = app.store.backend().clone();
    IdempotencyLayer::new_async(app.store.clone(), async move |head| match head.headers["x-token"]
        .to_str()?
    {
        "unknown" => Ok(None),
        "broken" => Err("a secret cause".into()),
        "hung" => std::future::pending().await,
        name => {
            backend.orders().await?;
            Ok(Some(Tenant::new(name)?))
        }
    })
}

pub(crate) async fn a_tenant_that_is_looked_up_scopes_the_key<B: Database>(
    app: TestApp<B>,
) -> Result<()> {
    let router = app.router(looking_up(&app));
    let send = |token| post("/orders").header("x-token", token).to(&router);
    send("acme").await.is_fresh(201).has_body("run 1");
    send("other").await.is_fresh(201).has_body("run 2");
    send("acme").await.is_replay(201).has_body("run 1");
    send("unknown").await.is_problem(403, ProblemKind::NoTenant);

    let look_up = |token| call("GET", OPERATION).header("x-token", token).to(&router);
    look_up("acme").await.is_fresh(200).has_body("run 1");
    look_up("other").await.is_problem(404, ProblemKind::NotFound);
    Ok(())
}

pub(crate) async fn a_failed_or_late_look_up_asks_for_a_retry<B: Database>(
    app: TestApp<B>,
) -> Result<()> {
    let brief = looking_up(&app).tenant_timeout(Duration::from_millis(50));
    for router in [app.router(brief.clone()), app.router(brief.standalone())] {
        for token in ["broken", "hung"] {
            for request in [post("/plain"), call("GET", OPERATION)] {
                let answer = request.header("x-token", token).to(&router).await;
                answer.is_problem(503, ProblemKind::TenantUnavailable);
                assert_eq!(answer.header("retry-after"), Some("1"));
                assert!(!format!("{answer:?}").contains("secret"));
            }
        }
    }
    let patient = app.router(looking_up(&app).tenant_timeout(Duration::MAX));
    post("/plain").header("x-token", "acme").to(&patient).await.is_fresh(201).has_body("run 1");
    Ok(())
}

pub(crate) async fn each_tenant_is_served_from_its_own_store<B: Database>(
    app: TestApp<B>,
) -> Result<()> {
    TestApp::<B>::run_case(app.door, app.server.clone(), async |other| {
        let stores = Stores::new(async |tenant| match tenant.as_str() {
            "unknown" => Ok(None),
            "broken" => Err("a secret cause".into()),
            name => Ok(Some(name.to_owned())),
        });
        stores.insert("acme", app.store.clone())?;
        let tenant =
            |head: &http::request::Parts| head.headers.get("x-tenant")?.to_str().ok()?.parse().ok();
        let router = app.router(IdempotencyLayer::across(stores.clone(), tenant));
        let send = |tenant| post("/orders").header("x-tenant", tenant).to(&router);
        let look_up = |tenant| call("GET", OPERATION).header("x-tenant", tenant).to(&router);
        send("acme").await.is_fresh(201).has_body("run 1");
        send("unknown").await.is_problem(403, ProblemKind::NoTenant);
        for tenant in ["broken", "late"] {
            let answer = send(tenant).await;
            answer.is_problem(503, ProblemKind::TenantUnavailable);
            assert!(!format!("{answer:?}").contains("secret"));
        }

        stores.insert("late", other.store.clone())?;
        send("late").await.is_fresh(201).has_body("run 2");
        send("late").await.is_replay(201).has_body("run 2");
        look_up("acme").await.is_fresh(200).has_body("run 1");
        assert_eq!(
            (app.store.backend().orders().await?, other.store.backend().orders().await?),
            (1, 1)
        );
        stores.remove("acme");
        look_up("acme").await.is_problem(503, ProblemKind::TenantUnavailable);
        Ok(())
    })
    .await
}

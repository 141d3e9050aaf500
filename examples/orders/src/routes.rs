//! The requests. No handler deals with keys or retries: the layer runs each one once.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use onceward::{Cancellation, Cause, Error, Key, Stores, Tenant};
use onceward_http::{IdempotencyLayer, Problem, Transaction, Verdict};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use uuid::Uuid;

use crate::input::{self, ApiError, Item};
use crate::provider::Provider;
use crate::repository::{Order, Repository};
use crate::{charge_events, payments, sales, transfers};

/// A query on a connection that has fallen silent would wait for ever, and so would its caller.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn idempotency<B: Repository>(
    stores: Stores<B>,
    lease: Duration,
) -> IdempotencyLayer<B> {
    IdempotencyLayer::across(stores, |head| head.extensions.get::<Tenant>().cloned()).lease(lease)
}

pub(crate) fn router<B: Repository>(
    stores: Stores<B>,
    idempotency: &IdempotencyLayer<B>,
    provider: Provider,
) -> Router {
    // A retry may take over a sale whose process died, because the provider charges once per key.
    let standalone = idempotency.clone().standalone().takeover(true);
    Router::new()
        .route("/orders", get(list_orders::<B>).post(place_order::<B>))
        .route("/cancellations", post(cancel_order::<B>))
        .route("/deposits", post(deposit::<B>))
        .route_layer(idempotency.clone())
        .route("/sales", post(sales::sell).route_layer(standalone).with_state(provider))
        .route("/transfers", post(transfers::receive::<B>))
        .route("/charge-events", post(charge_events::receive::<B>))
        .route("/accounts/{account}", get(read_account::<B>))
        .merge(idempotency.routes())
        // Outside the idempotency layer, so that a replay is authenticated too.
        .route_layer(middleware::from_fn(input::identify))
        .route_layer(middleware::from_fn(limit_time))
        .route("/", get(Html(include_str!("page.html"))))
        .with_state(stores)
}

/// A transaction that is cut short rolls back, and a sale runs on to its end.
async fn limit_time(request: Request, next: Next) -> Result<Response, ApiError> {
    let answer = timeout(REQUEST_TIMEOUT, next.run(request)).await;
    answer.map_err(|elapsed| Error::Unavailable(Cause::new(elapsed)).into())
}

/// Work that finishes later. The key, the order and the message that charges it commit together,
/// and the layer adds the `Location` at which the client follows it.
async fn place_order<B: Repository>(
    mut transaction: Transaction<B>,
    body: Bytes,
) -> Result<StatusCode, ApiError> {
    let Item { sku, quantity } = input::item(&body)?;
    let tenant = transaction.tenant().to_string();
    let order = Order { id: Uuid::now_v7().to_string(), sku, quantity, status: "pending".into() };
    B::insert_order(transaction.connection(), &tenant, &order).await?;
    transaction.accept(payments::message(tenant, order)?);
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
struct Cancel {
    /// The idempotency key under which the order was placed.
    key: String,
}

/// A refusal undoes the cancellation, so an order that may have been charged runs its course.
async fn cancel_order<B: Repository>(
    State(stores): State<Stores<B>>,
    mut transaction: Transaction<B>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let key = Key::new(input::parse::<Cancel>(&body)?.key);
    let key = key.map_err(|error| ApiError::Invalid(error.to_string()))?;
    let tenant = transaction.tenant().clone();
    let store = stores.of(&tenant).await?;
    Ok(match store.on(transaction.connection()).cancel(&tenant, &key).await? {
        Cancellation::Prevented => StatusCode::NO_CONTENT.into_response(),
        Cancellation::NotFound => {
            Problem::refused(StatusCode::NOT_FOUND, "No order has this key.").into_response()
        }
        _ => (Verdict::Final, Problem::refused(StatusCode::CONFLICT, "It is too late to cancel."))
            .into_response(),
    })
}

#[derive(Deserialize)]
struct Deposit {
    account: String,
    amount: i64,
}

#[derive(Serialize)]
struct Account {
    account: String,
    balance: i64,
}

/// Work that finishes now. The key, the increment and this response commit together.
async fn deposit<B: Repository>(
    mut transaction: Transaction<B>,
    body: Bytes,
) -> Result<(StatusCode, Json<Account>), ApiError> {
    let Deposit { account, amount } = input::parse(&body)?;
    input::check_name("account", &account)?;
    input::check_positive("amount", amount)?;

    let tenant = transaction.tenant().to_string();
    let balance = B::deposit(transaction.connection(), &tenant, &account, amount).await?;
    let balance = balance.ok_or(ApiError::Overflow)?;
    Ok((StatusCode::CREATED, Json(Account { account, balance })))
}

async fn list_orders<B: Repository>(
    State(stores): State<Stores<B>>,
    Extension(tenant): Extension<Tenant>,
) -> Result<Json<Vec<Order>>, ApiError> {
    Ok(Json(stores.of(&tenant).await?.backend().orders(tenant.as_str()).await?))
}

async fn read_account<B: Repository>(
    State(stores): State<Stores<B>>,
    Extension(tenant): Extension<Tenant>,
    Path(account): Path<String>,
) -> Result<Json<Account>, ApiError> {
    input::check_name("account", &account)?;
    let balance =
        stores.of(&tenant).await?.backend().balance(tenant.as_str(), &account).await?.unwrap_or(0);
    Ok(Json(Account { account, balance }))
}

//! The bank's webhook. A bank sends no idempotency key, and repeats a notice until it gets a 2xx, so
//! the inbox keeps a receipt for each transfer's id.

use axum::body::Bytes;
use axum::extract::State;
use axum::{Extension, Json};
use onceward::{Cause, Consumer, Error, Inbox, Incoming, Received, Stores, Tenant};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::input::{self, ApiError};
use crate::repository::Repository;

#[derive(Deserialize)]
struct Transfer {
    id: String,
    account: String,
    amount: i64,
}

/// The receipt and the credit commit together.
pub(crate) async fn receive<B: Repository>(
    State(stores): State<Stores<B>>,
    Extension(tenant): Extension<Tenant>,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let Transfer { id, account, amount } = input::parse(&body)?;
    let incoming = Incoming::new(id).map_err(|error| ApiError::Invalid(error.to_string()))?;
    input::check_name("account", &account)?;
    input::check_positive("amount", amount)?;

    // Two tenants' banks may use the same id, so each tenant has receipts of its own.
    let inbox = Inbox::new(stores.of(&tenant).await?, Consumer::new(tenant.as_str())?);
    let credited = match inbox.begin(&incoming).await? {
        Received::New(mut receipt) => {
            let balance = B::deposit(receipt.connection(), tenant.as_str(), &account, amount);
            balance.await?.ok_or(ApiError::Overflow)?;
            receipt.commit().await?;
            true
        }
        Received::Duplicate(duplicate) if duplicate.may_ack() => false,
        // The other delivery may yet roll back, so the bank must be told to come again.
        Received::Duplicate(_) => {
            return Err(Error::Conflict(Cause::new("the transfer is in flight")).into());
        }
    };
    Ok(Json(json!({ "credited": credited })))
}

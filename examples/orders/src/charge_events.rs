//! The provider's webhook, which brings the result of a charge that it had answered with 202.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use onceward::{Cause, Error, Failure, Inbox, Incoming, Intervention, Received, Stores, Tenant};
use serde::Deserialize;

use crate::input::{self, ApiError};
use crate::payments;
use crate::provider::Charge;
use crate::repository::Repository;

#[derive(Deserialize)]
struct Event {
    id: String,
    /// The `Idempotency-Key` of the charge.
    key: String,
    charge: Charge,
    paid: bool,
}

/// The receipt, the operation and the order change together. The event may arrive while the worker is
/// still waiting for its 202, and that worker's settlement is then refused.
pub(crate) async fn receive<B: Repository>(
    State(stores): State<Stores<B>>,
    body: Bytes,
) -> Result<StatusCode, ApiError> {
    let Event { id, key: provider_key, charge, paid } = input::parse(&body)?;
    let incoming = Incoming::new(id).map_err(|error| ApiError::Invalid(error.to_string()))?;
    let tenant =
        Tenant::new(&charge.tenant).map_err(|error| ApiError::Invalid(error.to_string()))?;
    let store = stores.of(&tenant).await?;
    let mut receipt =
        match Inbox::new(store.clone(), "charge events".parse()?).begin(&incoming).await? {
            Received::New(receipt) => receipt,
            Received::Duplicate(duplicate) if duplicate.may_ack() => return Ok(StatusCode::OK),
            Received::Duplicate(_) => {
                return Err(Error::Conflict(Cause::new("the event is in flight")).into());
            }
        };
    let mut onceward = store.on(receipt.connection());
    if let Some((tenant, key)) = onceward.find_by_provider_key(&provider_key).await? {
        let result = match paid {
            true => onceward.resolve(&tenant, &key, payments::paid(&charge)?).await?,
            false => onceward.fail(&tenant, &key, Failure::rejected("returned")).await?,
        };
        if result == Intervention::Compensated {
            tracing::error!(%tenant, %key, "a failed order was charged, and needs an operator");
        } else if paid && result == Intervention::Applied {
            B::set_status(receipt.connection(), tenant.as_str(), &charge.id, "paid").await?;
        }
    }
    receipt.commit().await?;
    Ok(StatusCode::OK)
}

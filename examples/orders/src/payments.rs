//! The worker: charges each order under one provider key, and records how that ended.

use std::time::Duration;

use onceward::{
    Compensate, Delivery, DeliveryError, Message, Queue, Response, RetryPolicy, Settled,
    Settlement, Worker, WorkerBuilder,
};

use crate::options::Options;
use crate::provider::{Charge, ChargeError, Charged, Provider};
use crate::repository::{Order, Repository};

const PAYMENTS: &str = "payments";
const FAILED_PAYMENTS: &str = "failed-payments";
/// What a handler may spend on the database, beyond its wait for the provider.
const SETTLING_TIME: Duration = Duration::from_secs(20);
/// How long the provider's webhook may take.
const RESULT_TIMEOUT: Duration = Duration::from_secs(3 * 24 * 3600);
/// How long each attempt stays on record.
const HISTORY: Duration = Duration::from_secs(30 * 24 * 3600);

/// The message that charges an order. Its delivery or death finishes the order's operation.
pub(crate) fn message(tenant: String, order: Order) -> onceward::Result<Message> {
    let Order { id, sku, quantity, .. } = order;
    Message::json(PAYMENTS, &Charge { id, tenant, sku, quantity })?
        .with_compensation(FAILED_PAYMENTS, Compensate::Always)
}

pub(crate) fn worker<B: Repository>(
    worker: WorkerBuilder<B>,
    provider: Provider,
    options: &Options,
) -> onceward::Result<Worker<B>> {
    let mut retry = RetryPolicy::default().first_delay(options.retry_delay);
    if let Some(attempts) = options.max_attempts {
        retry = retry.max_attempts(attempts.get());
    }
    let payments = Queue::new(PAYMENTS)
        .fair()
        .history(HISTORY)
        .timeout(options.provider_timeout.saturating_add(SETTLING_TIME))
        .retry(retry);

    worker
        .lease(options.lease)
        .poll_interval(options.poll_interval)
        .with_state(provider)
        .handle_with_state(payments, pay::<B>)
        .handle_with_settlement(Queue::new(FAILED_PAYMENTS).history(HISTORY), record_failure)
        .build()
}

/// A crash after the charge runs this again. The provider then sees the same key, and charges no more.
async fn pay<B: Repository>(
    provider: Provider,
    delivery: Delivery,
    settlement: Settlement<B>,
) -> Result<Settled, DeliveryError> {
    let charge: Charge = delivery.json()?;
    let charged =
        provider.charge(delivery.provider_key(), &charge).await.map_err(|charge_error| {
            match charge_error {
                ChargeError::Declined(failure) => DeliveryError::give_up(failure),
                ChargeError::Transient(failure) => DeliveryError::retry(failure),
            }
        })?;

    // Only now does a transaction open. The order, the message and the operation change together.
    let mut transaction = settlement.begin().await?;
    if charged == Charged::Pending {
        return Ok(transaction.await_result(RESULT_TIMEOUT).await?);
    }
    B::set_status(transaction.connection(), &charge.tenant, &charge.id, "paid").await?;
    Ok(transaction.complete(paid(&charge)?).await?)
}

/// What the client is told once its order is paid.
pub(crate) fn paid(charge: &Charge) -> onceward::Result<Response> {
    let Charge { id, sku, quantity, .. } = charge.clone();
    Response::json(200, &Order { id, sku, quantity, status: "paid".into() })
}

/// The compensation, which has the dead message's payload. A redrive withdraws it, so it never
/// overwrites a later success.
async fn record_failure<B: Repository>(
    delivery: Delivery,
    settlement: Settlement<B>,
) -> Result<Settled, DeliveryError> {
    let charge: Charge = delivery.json()?;
    let is_cancelled =
        delivery.notice().is_some_and(|notice| notice.failure.class() == "cancelled");
    let status = if is_cancelled { "cancelled" } else { "failed" };
    let mut transaction = settlement.begin().await?;
    B::set_status(transaction.connection(), &charge.tenant, &charge.id, status).await?;
    Ok(transaction.complete(()).await?)
}

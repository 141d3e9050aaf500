//! A failover from a server that has frozen. The MySQL backend's tests run it too.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward::{
    CancellationToken, Delivery, Error, Message, Queue, RetryPolicy, Settlement, Store, Worker,
};
use onceward_conformance::{Harness, Proxy};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

pub(crate) async fn a_silent_settlement_ends_when_its_transaction_does<H: Harness>(
    harness: &H,
) -> Result<()> {
    // With two proxies, the server can lose a connection of which the client hears nothing.
    let far = Proxy::start(harness.address().context("the server has no TCP address")?).await?;
    let near = Arc::new(Proxy::start(far.address().to_string()).await?);
    let store = Store::new(harness.connect(4, Some(near.address())).await?);
    store.enqueue([Message::new("payments", "")?]).await?;

    let (sender, mut commits) = unbounded_channel();
    let silent = CancellationToken::new();
    let state = (near, silent.clone(), sender);
    let handler = move |delivery: Delivery, settlement: Settlement<H::Backend>| {
        let (near, silent, sender) = state.clone();
        async move {
            let transaction = settlement.begin().await?;
            if delivery.attempt() == 1 {
                near.silence();
                silent.cancel();
            }
            let settled = transaction.complete(()).await;
            sender.send(settled.as_ref().err().cloned())?;
            Ok(settled?)
        }
    };
    let (hour, once) = (Duration::from_secs(3600), RetryPolicy::default().max_attempts(1));
    let queue = Queue::new("payments").timeout(hour).retry(once);
    let worker =
        Worker::builder(store).lease(hour).handle_with_settlement(queue, handler).build()?;

    let stop = CancellationToken::new();
    let fail_over = async {
        let _stop = stop.drop_guard_ref();
        silent.cancelled().await;
        let early = timeout(Duration::from_secs(8), commits.recv()).await;
        ensure!(early.is_err(), "it gave up on a transaction that was still open: {early:?}");
        far.cut();
        // The backend's own deadline would end it too, but a minute later and for another reason.
        let first = commits.recv().await.flatten();
        let is_noticed = |error: &Error| format!("{error:#}").contains("no longer has");
        ensure!(first.as_ref().is_some_and(is_noticed), "the first commit gave {first:?}");
        let second = commits.recv().await;
        ensure!(matches!(second, Some(None)), "the second commit gave {second:?}");
        Ok(())
    };
    let (ran, checked) = tokio::join!(worker.run(stop.cancelled()), fail_over);
    checked.and(Ok(ran?))
}

//! The steps of real workers, each of which waits inside its handler until the schedule lets it go
//! on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use onceward::{Delivery, DeliveryError, Failure, Queue, RetryPolicy, Settlement, Store, Worker};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::state::{Attempt, Handle, HandlerCall, Lock, Reply, Simulation};
use crate::fixture::any_backend::AnyBackend;
use crate::fixture::one_lease::OneLease;
use crate::race::model::Change;
use crate::race::names::{LONG, response, tag_of};
use crate::race::schedule::{Decision, Pick};

async fn enter(
    calls: mpsc::UnboundedSender<HandlerCall>,
    delivery: Delivery,
    settlement: Option<Settlement<AnyBackend>>,
) -> Reply {
    let (reply, replied) = oneshot::channel();
    drop(calls.send(HandlerCall { delivery, settlement, reply }));
    match replied.await {
        Ok(reply) => reply,
        // The simulation has dropped this worker, so hang rather than settle before the abort
        // arrives.
        Err(_) => std::future::pending().await,
    }
}

impl Simulation<'_> {
    pub(super) async fn deliver(&mut self, settling: bool) -> Result<()> {
        if !self.may_lease() {
            return Ok(());
        }
        let lease = self.tag();
        self.log_step(format_args!("w{lease} starts a delivery"));
        let (taken, (calls, mut entered)) =
            (Arc::new(OneLease::default()), mpsc::unbounded_channel());
        let retries = RetryPolicy::default().max_attempts(u32::MAX);
        let queue = Queue::new(&self.names.scope).timeout(LONG).retry(retries);
        let queue =
            if self.names.has_tenants && lease.is_multiple_of(2) { queue.fair() } else { queue };
        let worker = Worker::builder(Store::new(self.context.backend.decorated(taken.clone())));
        let worker = match settling {
            true => worker.handle_with_settlement(queue, move |delivery, settlement| {
                let reply = enter(calls.clone(), delivery, Some(settlement));
                async { Ok(reply.await?.ok_or("the handler did not settle")?) }
            }),
            false => worker.handle(queue, move |delivery| {
                let reply = enter(calls.clone(), delivery, None);
                async move { reply.await.map(|_| response(lease)) }
            }),
        };
        let worker = worker.lease(LONG).build()?;
        let worker = AbortOnDropHandle::new(tokio::spawn(async move { worker.run_due().await }));
        let call = entered.recv().await;
        let (token, rows) = taken.0.get().cloned().unwrap_or_default();
        let ran = call.is_some();
        match call {
            Some(call) => {
                let message = tag_of(call.delivery.payload())?;
                self.attempts.push(Attempt { lease, message, call: Box::new(call), worker });
            }
            None => drop(worker.await??),
        }
        let taken = rows.first().map(|row| tag_of(&row.envelope.payload)).transpose()?;
        self.granted(lease, token, rows)?;
        if let Some(message) = taken.and_then(|tag| self.model.message(tag)) {
            // A message whose wait is over dies without a handler.
            ensure!(ran == message.wait.is_none(), "expected a handler: {}, but got {ran}", !ran);
            if !ran {
                self.model.commit([Change::TimeOut(message.tag)]);
            }
        }
        Ok(())
    }

    pub(super) async fn leave_handler(&mut self, pick: Pick, decision: Decision) -> Result<()> {
        let Some(index) = pick.among(self.attempts.len()) else { return Ok(()) };
        let Attempt { lease, message, .. } = self.attempts[index];
        if !self.may_write(&Self::removal_locks(self.model.message(message))) {
            return Ok(());
        }
        let (attempt, valid) = (self.attempts.remove(index), self.model.is_leased(message, lease));
        let failure = Failure::rejected("refused");
        let (words, reply, change) = match (decision, &attempt.call.settlement) {
            (Decision::Complete | Decision::Defer, Some(_)) => {
                return self.open_settlement(attempt).await;
            }
            (Decision::Complete, None) => {
                ("delivers", Ok(None), Change::Deliver(message, Some(lease)))
            }
            (Decision::Defer, None) => {
                let retry = DeliveryError::retry_after(failure, Duration::ZERO);
                ("retries", Err(retry), Change::Retry(message))
            }
            (Decision::Refuse, _) => {
                ("gives up", Err(DeliveryError::give_up(failure)), Change::Bury(message))
            }
        };
        self.log_step(format_args!("w{lease} {words} m{message}"));
        self.log_detail(if valid { "" } else { ", with a stale lease" });
        attempt.finish(reply).await?;
        self.model.commit(valid.then_some(change));
        Ok(())
    }

    async fn open_settlement(&mut self, attempt: Attempt) -> Result<()> {
        let Attempt { lease, message, .. } = attempt;
        self.log_step(format_args!("w{lease} begins to settle m{message}"));
        let begun = attempt.call.settlement.as_ref().context("no settlement")?.begin().await;
        if let Some(mut transaction) = self.fenced(self.model.is_leased(message, lease), begun)? {
            let (tag, locks) = (self.tag(), vec![Lock::Message(message)]);
            self.write(transaction.connection(), tag).await?;
            self.leave_open(
                tag,
                Handle::Settlement(transaction, attempt),
                locks,
                vec![Change::Effect],
            );
        }
        Ok(())
    }

    pub(super) async fn crash(&mut self, pick: Pick) -> Result<()> {
        let Some(index) = pick.among(self.attempts.len()) else { return Ok(()) };
        let Attempt { lease, worker, .. } = self.attempts.remove(index);
        self.log_step(format_args!("w{lease} dies"));
        worker.abort();
        match worker.await {
            Err(stopped) if stopped.is_cancelled() => Ok(()),
            other => Err(anyhow!("the worker had already ended with {other:?}")),
        }
    }
}

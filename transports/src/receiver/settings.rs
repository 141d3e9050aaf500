//! A receiver's settings. The methods of `Receiver` that set them say what each one means.

use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward::{Backend, Error, Inbox, Result, RetryPolicy, Stores, Tenant};

use super::arrival::Arrival;
use super::error::ReceiveError;
use super::source::Prefetch;
use super::work::Work;

pub(super) type HandlerFn<B> =
    dyn Fn(Arrival, Work<B>) -> BoxFuture<'static, Result<Work<B>, ReceiveError>> + Send + Sync;
type FindId = dyn Fn(&Arrival) -> Option<String> + Send + Sync;
type FindTenant = dyn Fn(&Arrival) -> Option<Tenant> + Send + Sync;

pub(super) struct Settings<B: Backend> {
    pub(super) inbox: Inbox<B>,
    /// If set, `inbox` takes only the messages that have no store among these.
    pub(super) stores: Option<(Stores<B>, Box<FindTenant>)>,
    pub(super) queue: String,
    /// `None` in deferred mode.
    pub(super) handler: Option<Box<HandlerFn<B>>>,
    pub(super) find_id: Box<FindId>,
    pub(super) retry: RetryPolicy,
    pub(super) concurrency: u16,
    pub(super) prefetch: Prefetch,
    pub(super) timeout: Duration,
    pub(super) shutdown_grace: Duration,
}

impl<B: Backend> Settings<B> {
    /// The defaults, for deferred mode.
    pub(super) fn new(inbox: Inbox<B>, queue: String) -> Self {
        Self {
            inbox,
            stores: None,
            queue,
            handler: None,
            find_id: Box::new(|arrival| arrival.id.clone()),
            retry: RetryPolicy::default().max_attempts(6).first_delay(Duration::from_millis(250)),
            concurrency: 4,
            prefetch: Prefetch { messages: 128, bytes: 64 << 20 },
            timeout: Duration::from_secs(20),
            shutdown_grace: Duration::from_secs(20),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        onceward::Message::new(&self.queue, "").map(drop)?;
        let Prefetch { messages, bytes } = self.prefetch;
        if self.concurrency == 0 || messages == 0 || bytes == 0 || self.timeout.is_zero() {
            let reason = "the concurrency, the prefetch and the timeout must be above zero";
            return Err(Error::invalid("receiver settings", reason));
        }
        Ok(())
    }
}

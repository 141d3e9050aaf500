//! The consuming side, written once for every broker.

pub(crate) mod arrival;
mod attempt;
pub(crate) mod error;
mod fetcher;
mod probe;
mod processor;
mod settings;
pub(crate) mod source;
pub(crate) mod work;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use onceward::{
    Backend, CancellationToken, Inbox, Queue, Result, RetryPolicy, Stores, Tenant, Worker,
    WorkerBuilder,
};

use self::arrival::Arrival;
use self::error::ReceiveError;
use self::processor::Processor;
use self::settings::{HandlerFn, Settings};
use self::source::Source;
use self::work::Work;

/// Takes messages from a broker through an [`Inbox`], so that each takes effect once.
///
/// It acknowledges a message only once the database has recorded what became of it. A message that
/// keeps failing, or has no message id, is parked as a dead message. Messages with the same
/// ordering key run in turn.
///
/// ```no_run
/// use onceward::{Consumer, Inbox, Store};
/// use onceward_postgres::{Postgres, sqlx};
/// use onceward_transports::{Arrival, ReceiveError, Receiver, Source, Work};
///
/// async fn bill(arrival: Arrival, mut work: Work<Postgres>) -> Result<Work<Postgres>, ReceiveError> {
///     let order: i64 = arrival.json()?;
///     let insert = sqlx::query("insert into invoices (order_id) values ($1)");
///     insert.bind(order).execute(work.connection()).await?;
///     Ok(work)
/// }
///
/// async fn consume(store: Store<Postgres>, source: Source) -> onceward::Result<()> {
///     let inbox = Inbox::new(store, Consumer::new("billing")?);
///     let receiver = Receiver::transactional(inbox, "billing-parked", bill);
///     receiver.run(source, tokio::signal::ctrl_c()).await
/// }
/// ```
#[must_use]
pub struct Receiver<B: Backend> {
    settings: Settings<B>,
}

impl<B: Backend> Receiver<B> {
    /// Runs `handler` in the receipt's transaction, for effects in this database.
    ///
    /// Messages are parked on `parking_queue`, and one that an operator redrives comes back to
    /// `handler`. A message that the broker may soon drop is stored on that queue too, and handled
    /// from there. Use the queue for nothing else.
    pub fn transactional<F, Fut>(
        inbox: Inbox<B>,
        parking_queue: impl Into<String>,
        handler: F,
    ) -> Self
    where
        F: Fn(Arrival, Work<B>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Work<B>, ReceiveError>> + Send + 'static,
    {
        let handler: Box<HandlerFn<B>> =
            Box::new(move |arrival, work| handler(arrival, work).boxed());
        let mut receiver = Self::deferred(inbox, parking_queue);
        receiver.settings.handler = Some(handler);
        receiver
    }

    /// Stores each message on the local `queue`, with its receipt, for a [`Worker`] of yours. That
    /// suits effects that are slow, or outside this database.
    ///
    /// The worker's handler gets the message back with `Arrival::from(&delivery)`.
    pub fn deferred(inbox: Inbox<B>, queue: impl Into<String>) -> Self {
        Self { settings: Settings::new(inbox, queue.into()) }
    }

    /// Puts each message's receipt and work in the store of the tenant that `find` names, which must
    /// be the same on every redelivery.
    ///
    /// A message with no tenant, or whose tenant has no store, is parked as `unknown_tenant` in the
    /// store of the receiver's own inbox. Publish it again once it can be placed, since a redrive
    /// cannot move it. Messages for a store that is down wait, and count against the prefetch.
    pub fn across(
        mut self,
        stores: Stores<B>,
        find: impl Fn(&Arrival) -> Option<Tenant> + Send + Sync + 'static,
    ) -> Self {
        self.settings.stores = Some((stores, Box::new(find)));
        self
    }

    /// Says how to find the message id, if it is not in the broker's usual place. It must be 1 to
    /// 255 bytes with no NUL, and the same on every redelivery.
    pub fn with_id(
        mut self,
        find: impl Fn(&Arrival) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.settings.find_id = Box::new(find);
        self
    }

    /// How often the handler is tried before a message is parked. The default is 6 attempts, with
    /// pauses that double from 250 ms. The message stays unacknowledged meanwhile.
    pub fn with_retry(mut self, retry: RetryPolicy) -> Self {
        self.settings.retry = retry;
        self
    }

    /// How many messages are in the database at once, each on a connection; 4 by default.
    pub fn with_concurrency(mut self, concurrency: u16) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// How many unacknowledged messages are held, running or waiting; 128 by default.
    pub fn with_prefetch(mut self, prefetch: u16) -> Self {
        self.settings.prefetch.messages = prefetch;
        self
    }

    /// Takes no further message while those held come to this many bytes; 64 MiB by default.
    ///
    /// RabbitMQ sends by count alone, so there only [`with_prefetch`](Self::with_prefetch) applies.
    pub fn with_prefetch_bytes(mut self, bytes: usize) -> Self {
        self.settings.prefetch.bytes = bytes;
        self
    }

    /// Drops the handler after this long, as a failed attempt; 20 seconds by default.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long running handlers get to finish after a shutdown; 20 seconds by default.
    pub fn with_shutdown_grace(mut self, shutdown_grace: Duration) -> Self {
        self.settings.shutdown_grace = shutdown_grace;
        self
    }

    /// Consumes until `shutdown` resolves. It then lets running handlers finish, and leaves the
    /// other messages to the broker. Meanwhile it also purges expired receipts.
    ///
    /// It rides out outages of the broker and the database; its errors are wrong settings and, when
    /// it starts, a refused certificate or a database that is not set up. If dropped, open
    /// transactions roll back and the broker redelivers.
    pub async fn run(self, source: Source, shutdown: impl Future) -> Result<()> {
        self.settings.check()?;
        let stop = CancellationToken::new();
        let processor = Arc::new(Processor::new(self.settings, stop.clone()));
        let worker = worker(&processor).build()?;
        // Whichever part ends first stops the others.
        let (_, worked, fetched) = tokio::join!(
            stop.run_until_cancelled(shutdown).map(|_| stop.cancel()),
            worker.run(stop.cancelled()).inspect(|_| stop.cancel()),
            fetcher::run(&processor, &*source.0).inspect(|_| stop.cancel()),
        );
        worked.and(fetched)
    }
}

/// The worker that purges expired receipts and, in transactional mode, runs the handler on stored
/// messages.
fn worker<B: Backend>(processor: &Arc<Processor<B>>) -> WorkerBuilder<B> {
    let settings = &processor.settings;
    let builder = match &settings.stores {
        Some((stores, _)) => Worker::across(stores.clone()),
        None => Worker::builder(settings.inbox.store().clone()),
    };
    let builder = builder.shutdown_grace(settings.shutdown_grace);
    if settings.handler.is_none() {
        return builder;
    }
    let queue =
        Queue::new(&settings.queue).concurrency(1).retry(settings.retry).timeout(settings.timeout);
    let processor = processor.clone();
    builder.handle_with_settlement(queue, move |delivery, settlement| {
        processor.clone().handle_stored(delivery, settlement)
    })
}

impl<B: Backend> std::fmt::Debug for Receiver<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Receiver")
            .field("inbox", &self.settings.inbox)
            .field("queue", &self.settings.queue)
            .finish_non_exhaustive()
    }
}

//! What every framework's adapter does with a request: admit it, and run the handler in
//! transactional or standalone mode.

use std::panic::AssertUnwindSafe;

use axum_core::body::Body;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body as _;
use onceward::{Backend, Store};
use tokio::task::JoinHandle;
use tokio::time::timeout_at;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::header::ONCEWARD_REDIRECT;
use crate::modes::exchange::{Exchange, HandlerOutcome};
use crate::modes::{standalone, transactional};
use crate::problem::Problem;
use crate::request::admission::{Admission, admit};
use crate::response::location::OperationsBase;
use crate::response::verdict::Verdict;
use crate::state::LayerState;
use crate::telemetry::{self, OutcomeRecorder};

type Answer<E> = Result<Response<Body>, E>;

/// Marks a request that a layer has admitted, so that a second layer can refuse it. Otherwise the
/// second would wait for the key that the first holds.
#[derive(Clone, Copy)]
struct Admitted;

/// Serves a protected request, for a handler that may move between threads.
pub(crate) fn serve<B: Backend, E: Send + 'static, F>(
    layer: LayerState<B>,
    request: Request<Body>,
    handler: impl FnOnce(Request<Body>) -> F + Send + 'static,
) -> impl Future<Output = Answer<E>> + Send
where
    F: Future<Output = Answer<E>> + Send + 'static,
{
    serve_with(layer, request, handler, |running, work| running.spawn(work.run().in_current_span()))
}

/// Serves a protected request. `spawn` runs a standalone one in a task of its own.
pub(crate) fn serve_with<B: Backend, E, H, F>(
    layer: LayerState<B>,
    request: Request<Body>,
    handler: H,
    spawn: impl FnOnce(TaskTracker, Work<B, H>) -> JoinHandle<Answer<E>>,
) -> impl Future<Output = Answer<E>>
where
    H: FnOnce(Request<Body>) -> F,
    F: Future<Output = Answer<E>>,
{
    let LayerState { source, options } = layer;
    let mode = if options.standalone { "standalone" } else { "transactional" };
    let span = telemetry::span(mode, request.headers());
    let recorder = OutcomeRecorder::new(mode, &span, &options);
    let answer = async move {
        let (mut head, body) = request.into_parts();
        if head.extensions.insert(Admitted).is_some() {
            let problem = Problem::internal("two idempotency layers cover this route");
            let mut response = recorder.problem(problem, &options);
            response.extensions_mut().insert(Verdict::Release);
            return Ok(response);
        }
        let Admission { request, keyed, read } = match admit(&options, &head, body).await {
            Ok(admission) => admission,
            Err(problem) => return Ok(recorder.problem(problem, &options)),
        };
        recorder.record_tenant_and_key(&request);
        let (options, store) = match source.store_of(request.tenant()).await {
            Ok(store) => (options.within(&store), store),
            Err(problem) => return Ok(recorder.problem(problem, &options)),
        };
        let exchange = Exchange {
            base: OperationsBase::new(options.operations_at.as_ref(), &head),
            uploading: read.bytes.is_none() && !read.body.is_end_stream(),
            reports_redirect: head.headers.get(ONCEWARD_REDIRECT).is_some_and(|it| it == "report"),
            options,
            request,
            keyed,
            recorder,
        };
        let work = Work { store, exchange, request: Request::from_parts(head, read.body), handler };
        if !work.exchange.options.standalone {
            return work.run().await;
        }
        // The key is claimed inside the task too. Otherwise a hang-up between the claim and the
        // handler would leave the operation failed.
        spawn(work.exchange.options.running.clone(), work)
            .await
            .unwrap_or_else(|_| Ok(Problem::internal("a standalone request was cut short").into()))
    };
    answer.instrument(span)
}

/// An admitted request whose key is yet to be claimed, and its handler.
pub(crate) struct Work<B, H> {
    store: Store<B>,
    exchange: Exchange,
    request: Request<Body>,
    handler: H,
}

impl<B: Backend, H> Work<B, H> {
    pub(crate) async fn run<E, F>(self) -> Answer<E>
    where
        H: FnOnce(Request<Body>) -> F,
        F: Future<Output = Answer<E>>,
    {
        let Self { store, exchange, request, handler } = self;
        let guarded = move |request, until| {
            let run = async move { timeout_at(until, handler(request)).await };
            AssertUnwindSafe(run).catch_unwind().map(|result| match result {
                Ok(Ok(Ok(response))) => HandlerOutcome::Answered(response),
                Ok(Ok(Err(error))) => HandlerOutcome::Failed(error),
                Ok(Err(_)) => HandlerOutcome::TimedOut,
                Err(_) => HandlerOutcome::Panicked,
            })
        };
        if exchange.options.standalone {
            standalone::run(store, exchange, request, guarded).await
        } else {
            transactional::run(store, exchange, request, guarded).await
        }
    }
}

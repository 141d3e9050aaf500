//! The route at which a client follows an operation.

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum_core::body::Body;
use futures_util::future::BoxFuture;
use http::header::{ALLOW, CACHE_CONTROL, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use onceward::{Backend, Status};
use tracing::Instrument;

use crate::database::timeout;
use crate::problem::{Problem, ProblemKind};
use crate::response::status::{processing, report_status};
use crate::response::{location, stored};
use crate::state::LayerState;
use crate::telemetry::{self, OutcomeRecorder};

/// Answers `GET …/{tenant}/{key}` with where that operation stands.
///
/// That is 202 while it runs, 200 with the stored response once it has completed, 409 once it has
/// failed, and 404 if it is unknown or another tenant's. It only reads.
/// [`IdempotencyLayer::stock_pollers`](crate::IdempotencyLayer::stock_pollers) gives a stored error
/// its own status.
///
/// ```
/// use axum::Router;
/// use onceward::Backend;
/// use onceward_http::IdempotencyLayer;
///
/// fn routes<B: Backend>(layer: &IdempotencyLayer<B>) -> Router {
///     Router::new().route_service("/operations/{tenant}/{key}", layer.operations())
/// }
/// ```
pub struct Operations<B>(pub(crate) LayerState<B>);

impl<B: Backend, In> tower::Service<Request<In>> for Operations<B> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (layer, head) = (self.0.clone(), request.into_parts().0);
        let span = telemetry::span("lookup", &head.headers);
        let recorder = OutcomeRecorder::new("lookup", &span, &layer.options);
        let answer = async move {
            let mut response = match look_up(&layer, &head).await {
                Ok((outcome, response)) => recorder.end(outcome, response),
                Err(problem) => recorder.problem(problem, &layer.options),
            };
            if response.status() == StatusCode::METHOD_NOT_ALLOWED {
                response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            }
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            Ok(response)
        };
        Box::pin(answer.instrument(span))
    }
}

async fn look_up<B: Backend>(
    layer: &LayerState<B>,
    head: &Parts,
) -> Result<(&'static str, Response<Body>), Problem> {
    if !matches!(head.method, Method::GET | Method::HEAD) {
        return Err(Problem::new(ProblemKind::MethodNotAllowed));
    }
    let caller = layer.options.tenant(head).await?;
    let not_found = || Problem::new(ProblemKind::NotFound);
    let name = location::parse(head.uri.path()).filter(|(tenant, _)| *tenant == caller);
    let (tenant, key) = name.ok_or_else(not_found)?;
    let (options, store) = (&layer.options, layer.source.store_of(&tenant).await?);
    let found = timeout::call(options.database_timeout, store.operation(&tenant, &key));
    let operation = found.await?.ok_or_else(not_found)?;
    match operation.status {
        Status::Running | Status::Processing => {
            let interim = operation.interim.as_ref().map(stored::restore).transpose()?;
            let mut response = processing(interim.unwrap_or_default(), options);
            // A poller would leave for it, and might not come back for the result.
            response.headers_mut().remove(LOCATION);
            Ok(("processing", response))
        }
        Status::Completed(result) => {
            let mut response = stored::restore(&result)?;
            let shown = options.stock_pollers && result.status() >= 400;
            let status = if shown { response.status() } else { StatusCode::OK };
            report_status(&mut response, status);
            Ok(("completed", response))
        }
        Status::Failed(failure) => Err(Problem::failed(&failure, options.shows_failure_result)),
        _ => Err(Problem::internal("this version cannot answer the operation's status")),
    }
}

impl<B> Clone for Operations<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> std::fmt::Debug for Operations<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Operations").field(&self.0).finish()
    }
}

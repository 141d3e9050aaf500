//! Runs the handler inside the transaction that holds its key.

use axum_core::body::Body;
use http::{Request, Response};
use onceward::{Backend, Begin, Operation, Store};
use tokio::time::Instant;

use super::exchange::{Accepted, Exchange, HandlerOutcome};
use super::transaction::{OpenTransaction, SharedTransaction};
use crate::database::capacity::Capacity;
use crate::database::{conflict, timeout};
use crate::problem::{self, Problem, ProblemKind};
use crate::response::stored::{self, Captured};
use crate::response::verdict::{Verdict, took_effect};

const SAFE_TO_RETRY: &str = "It is safe to send it again with the same key.";

pub(crate) async fn run<B: Backend, E, F: Future<Output = HandlerOutcome<E>>>(
    store: Store<B>,
    exchange: Exchange,
    mut request: Request<Body>,
    handler: impl FnOnce(Request<Body>, Instant) -> F,
) -> Result<Response<Body>, E> {
    let options = &exchange.options;
    let capacity = options.capacity.clone().unwrap_or_else(|| Capacity::of(&store));
    let begin = capacity.begin(&store, &exchange.request, exchange.uploading);
    let shared = match timeout::call(options.claim_timeout(&store), begin).await {
        Ok(Begin::New((operation, permit))) => {
            let shared = SharedTransaction::new(operation, Some(permit), &exchange.request);
            shared.lend_to(request.extensions_mut());
            shared
        }
        Ok(Begin::Replay(replay)) => return Ok(exchange.replay(replay)),
        Err(error) => return Ok(exchange.problem(error)),
    };
    let until = Instant::now() + options.time_limit;
    let handled = conflict::with_store(store, handler(request, until)).await;
    let open = match shared.try_take_back() {
        Ok(open) => open,
        Err(shared) => {
            tracing::error!("a handler kept its transaction past its return");
            // The response's body may hold the transaction, in which case dropping it lets go.
            drop(handled);
            if let Ok(open) = shared.try_take_back() {
                timeout::rollback(options.database_timeout, open.operation).await;
            }
            return Ok(exchange.problem(Problem::new(ProblemKind::TransactionKept)));
        }
    };
    let problem = match handled {
        HandlerOutcome::Answered(response) => {
            return Ok(finish(open, response, exchange, until).await);
        }
        HandlerOutcome::Failed(error) => {
            timeout::rollback(options.database_timeout, open.operation).await;
            return exchange.recorder.end("released", Err(error));
        }
        HandlerOutcome::Panicked => Problem::internal("the handler panicked"),
        HandlerOutcome::TimedOut => Problem::timeout(options.time_limit),
    };
    Ok(give_up(open.operation, problem, exchange).await)
}

async fn finish<B: Backend>(
    OpenTransaction { operation, deciding, permit: _held_to_the_end, .. }: OpenTransaction<B>,
    mut response: Response<Body>,
    exchange: Exchange,
    until: Instant,
) -> Response<Body> {
    let (status, limit) = (response.status(), exchange.options.database_timeout);
    let verdict = response.extensions_mut().remove::<Verdict>();
    if !verdict.map_or(took_effect(status), |verdict| matches!(verdict, Verdict::Final)) {
        timeout::rollback(limit, operation).await;
        problem::amend(&mut response, rolled_back);
        return exchange.recorder.end("released", response);
    }
    let succeeded = status.is_success() || status.is_redirection();
    let mut deciding = deciding.filter(|_| succeeded);
    if let Some(deciding) = deciding.take_if(|_| !exchange.options.stores_interim) {
        return match timeout::commit(limit, operation.accept(deciding)).await {
            Ok(()) => exchange.end_accepted(response, Accepted::First),
            Err(error) => not_committed(error, exchange),
        };
    }
    problem::amend(&mut response, |problem| problem.without_retry(problem::ANSWER_IS_STORED));
    let captured = stored::capture(response, &exchange.options, exchange.keyed, until).await;
    let (response, stored) = match captured {
        Ok(Captured { response, stored, truncated: false }) => (response, stored),
        Ok(_) => {
            let limit = exchange.options.max_response;
            tracing::error!(limit, "a response is too large to store, so its request is undone");
            return give_up(operation, Problem::new(ProblemKind::ResponseTooLarge), exchange).await;
        }
        Err(_) => {
            let problem = Problem::internal("the response's body broke off, or came too slowly");
            return give_up(operation, problem, exchange).await;
        }
    };
    if let Some(deciding) = deciding {
        return match timeout::commit(limit, operation.accept_with(deciding, stored)).await {
            Ok(()) => exchange.end_accepted(response, Accepted::Stored),
            Err(error) => not_committed(error, exchange),
        };
    }
    let (outcome, result) = if succeeded {
        ("completed", timeout::commit(limit, operation.complete(stored)).await.map(Begin::New))
    } else {
        ("rejected", timeout::commit(limit, operation.reject(stored)).await)
    };
    match result {
        Ok(Begin::New(())) => exchange.recorder.end(outcome, response),
        Ok(Begin::Replay(replay)) => exchange.replay(replay),
        Err(error) => not_committed(error, exchange),
    }
}

/// Rolls back and then answers, so that an immediate retry finds the key free.
async fn give_up<B: Backend>(
    operation: Operation<B>,
    problem: Problem,
    exchange: Exchange,
) -> Response<Body> {
    timeout::rollback(exchange.options.database_timeout, operation).await;
    exchange.problem(rolled_back(problem))
}

fn not_committed(error: onceward::Error, exchange: Exchange) -> Response<Body> {
    let problem = match Problem::from(error) {
        doubt if doubt.kind() == ProblemKind::CommitUnknown && !exchange.keyed => doubt
            .without_retry("The request had no key, so sending it again may repeat its effect."),
        problem => rolled_back(problem),
    };
    exchange.problem(problem)
}

/// Tells the client that an internal error is safe to retry, which is known only once the
/// transaction has rolled back.
fn rolled_back(problem: Problem) -> Problem {
    match problem.kind() {
        ProblemKind::Internal => problem.with_detail(SAFE_TO_RETRY),
        _ => problem,
    }
}

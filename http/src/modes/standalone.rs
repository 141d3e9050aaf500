//! Runs the handler under a committed key, with no transaction open.

use axum_core::body::Body;
use http::{Request, Response, StatusCode};
use onceward::{Backend, Begin, Failure, Outcome, Standalone, Store};
use tokio::time::Instant;

use super::claim::{Held, Holder};
use super::exchange::{Accepted, Exchange, HandlerOutcome};
use super::transaction::OpenTransaction;
use crate::database::timeout;
use crate::options::Options;
use crate::problem::{self, Problem, ProblemKind};
use crate::response::stored;
use crate::response::verdict::{Verdict, sends_elsewhere, took_effect, unknown_outcome};

// Once a key cannot be used again, one of these replaces a problem's advice to retry.
const MAY_HAVE_HAPPENED: &str = "It may have taken effect, and will not run again under this key.";
const DID_NOT_HAPPEN: &str = "It did not take effect, and will not run again under this key.";
const NOT_RECORDED: &str =
    "It may have taken effect. Send it again with the same key, never a new one.";

pub(crate) async fn run<B: Backend, E, F: Future<Output = HandlerOutcome<E>>>(
    store: Store<B>,
    exchange: Exchange,
    mut request: Request<Body>,
    handler: impl FnOnce(Request<Body>, Instant) -> F,
) -> Result<Response<Body>, E> {
    let options = &exchange.options;
    let begin = store.begin_standalone(&exchange.request);
    let holder = match timeout::call(options.claim_timeout(&store), begin).await {
        Ok(Begin::New(holder)) => holder,
        Ok(Begin::Replay(replay)) => return Ok(exchange.replay(replay)),
        Err(error) => return Ok(exchange.problem(error)),
    };
    let (until, cancellation) = (Instant::now() + options.time_limit, holder.cancellation());
    let (shared, claim) = Holder::new(
        holder,
        exchange.request.clone(),
        cancellation.clone(),
        options.database_timeout,
    );
    request.extensions_mut().insert(claim);
    let handled = handler(request, until).await;
    let Some(Held { standalone: holder, transaction }) = shared.take().await else {
        return Ok(exchange.problem(Problem::internal("the claim was taken twice")));
    };
    let Ok(mut open) = transaction.map(|shared| shared.try_take_back()).transpose() else {
        // It holds the operation's row, so nothing can be recorded, and the lease is left to lapse.
        tracing::error!("a handler kept its transaction past its return");
        return Ok(exchange
            .problem(Problem::new(ProblemKind::TransactionKept).without_retry(NOT_RECORDED)));
    };
    if let Some(open) = open.take_if(|_| !commits(&handled)) {
        timeout::rollback(options.database_timeout, open.operation).await;
    }
    let (class, answer) = match handled {
        HandlerOutcome::Answered(response) => {
            return Ok(finish(holder, open, response, exchange, until).await);
        }
        HandlerOutcome::Failed(error) => ("error", Err(error)),
        HandlerOutcome::Panicked => ("panic", Ok(Problem::internal("the handler panicked"))),
        HandlerOutcome::TimedOut => {
            // Tasks that the handler spawned are still running.
            cancellation.cancel();
            ("timeout", Ok(Problem::timeout(options.time_limit)))
        }
    };
    let answer = answer.map(|problem| options.answer(problem.without_retry(MAY_HAVE_HAPPENED)));
    let outcome = record("left-failed", holder.fail(Failure::unknown(class)), options).await;
    exchange.recorder.end(outcome, answer)
}

/// Whether the writes in the handler's transaction are kept, by the same rule as in transactional mode.
fn commits<E>(handled: &HandlerOutcome<E>) -> bool {
    let HandlerOutcome::Answered(response) = handled else { return false };
    let (status, verdict) = (response.status(), response.extensions().get::<Verdict>());
    (status.is_success() || status.is_redirection())
        && verdict.map_or(took_effect(status), |verdict| matches!(verdict, Verdict::Final))
}

/// `open` is the handler's transaction, if it has one that [`commits`].
async fn finish<B: Backend>(
    holder: Standalone<B>,
    open: Option<OpenTransaction<B>>,
    mut response: Response<Body>,
    exchange: Exchange,
    until: Instant,
) -> Response<Body> {
    let (options, took_over) = (&exchange.options, holder.took_over());
    let verdict = response.extensions_mut().remove::<Verdict>();
    let failure = match verdict.unwrap_or_else(|| verdict_of(response.status(), took_over)) {
        Verdict::Release => {
            let outcome = record("released", holder.release(), options).await;
            return exchange.recorder.end(outcome, response);
        }
        Verdict::Final => None,
        Verdict::Fail(failure) => Some(failure),
    };
    let detail = match &failure {
        None => problem::ANSWER_IS_STORED,
        Some(failure) if failure.is_conclusive() => DID_NOT_HAPPEN,
        Some(failure) if failure.outcome() == Outcome::Rejected && !took_over => DID_NOT_HAPPEN,
        Some(_) => MAY_HAVE_HAPPENED,
    };
    problem::amend(&mut response, |problem| problem.without_retry(detail));
    // The effect has happened, so the response is stored even if its body is too large or breaks
    // off. Only the body is left out.
    let (response, stored) = match stored::capture(response, options, exchange.keyed, until).await {
        Ok(captured) => (captured.response, captured.stored),
        Err(stored) => {
            let problem = Problem::internal("the response's body broke off, or came too slowly");
            (options.answer(problem.without_retry(detail)), stored)
        }
    };
    if let Some(open) = open {
        return commit(open, stored, response, exchange).await;
    }
    let outcome = match failure {
        None => record("completed", holder.complete(stored), options).await,
        Some(mut failure) => {
            if failure.result().is_none() {
                failure = failure.with_result(stored);
            }
            record("left-failed", holder.fail(failure), options).await
        }
    };
    exchange.recorder.end(outcome, response)
}

/// Commits the handler's writes with its response.
///
/// If that fails, a success would hide that the writes are missing. So the client gets an error, and
/// the lease is left to lapse, which lets a retry take over where that is allowed.
async fn commit<B: Backend>(
    OpenTransaction { operation, deciding, .. }: OpenTransaction<B>,
    stored: onceward::Response,
    response: Response<Body>,
    exchange: Exchange,
) -> Response<Body> {
    let stores_interim = exchange.options.stores_interim;
    let accepted = deciding.is_some().then_some(if stores_interim {
        Accepted::Stored
    } else {
        Accepted::First
    });
    let commit = async {
        match deciding {
            Some(deciding) if stores_interim => operation.accept_with(deciding, stored).await,
            Some(deciding) => operation.accept(deciding).await,
            None => operation.complete(stored).await,
        }
    };
    match (timeout::commit(exchange.options.database_timeout, commit).await, accepted) {
        (Ok(()), Some(kind)) => exchange.end_accepted(response, kind),
        (Ok(()), None) => exchange.recorder.end("completed", response),
        (Err(error), _) => {
            let error = format!("{error:#}");
            tracing::error!(%error, "a standalone request's transaction could not be committed");
            exchange.problem(Problem::new(ProblemKind::CommitUnknown).with_detail(NOT_RECORDED))
        }
    }
}

fn verdict_of(status: StatusCode, took_over: bool) -> Verdict {
    if took_effect(status) {
        Verdict::Final
    } else if (status.is_client_error() || sends_elsewhere(status)) && !took_over {
        // After a takeover, this run's refusal says nothing of what the earlier run did.
        Verdict::Release
    } else {
        Verdict::Fail(unknown_outcome(status))
    }
}

/// Stores how the request ended, and returns the outcome's label for the metrics.
///
/// The client gets the handler's response even if it could not be stored. An error in its place
/// would invite the client to repeat the effect under a new key.
async fn record(
    intended: &'static str,
    end: impl Future<Output = onceward::Result<()>>,
    options: &Options,
) -> &'static str {
    // During an outage the store keeps trying for the length of one lease.
    let limit = options.database_timeout.saturating_add(options.lease.unwrap_or_default());
    match timeout::commit(limit, end).await {
        Ok(()) => intended,
        Err(error) => {
            let error = format!("{error:#}");
            tracing::error!(%error, intended, "a standalone request's end could not be recorded");
            "unrecorded"
        }
    }
}

//! Plays an application's scenario once for each place at which its process could die.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;

use super::run::{advance_time, run_due};
use crate::contract::{Administration, Backend, MessageQuery, Timestamp};
use crate::model::limits::BATCH;
use crate::model::report::MessageState;
use crate::runtime::calls::panic_text;
use crate::runtime::crash::{CrashPlan, CrashPoint};
use crate::worker::Worker;

/// How many copies of the outside world's requests arrive at once.
const DUPLICATES: usize = 3;
/// Enough for several messages to use up the default retry policy, at two rounds an attempt.
const MAX_ROUNDS: usize = 200;

/// Any error, from a scenario's own code.
pub type TestError = Box<dyn std::error::Error + Send + Sync>;

/// One story, such as a payout that the bank declines, on a database and mocks of its own.
pub trait Scenario {
    /// The backend.
    type Backend: Backend;

    /// The application's worker. Its endpoints must use the same store, or a clone of it.
    fn worker(&self) -> &Worker<Self::Backend>;

    /// Sends all that the outside world has to send by now: the client's requests, always under the
    /// same keys, and the webhooks that the provider has ready.
    ///
    /// It is called several times at once and over and over, and is dropped at a crash.
    fn send(&self) -> impl Future<Output = Result<(), TestError>>;

    /// Checks the invariant once no work is left, with an error or an assertion.
    fn check(&self) -> impl Future<Output = Result<(), TestError>>;

    /// Says that time has been advanced, so that a mock provider can forget its keys.
    fn time_passed(&self, period: Duration) {
        let _ = period;
    }

    /// How long until the outside world has more to [send](Self::send), such as a webhook that comes
    /// after the timeout. Time advances to it, and the check waits until this gives `None`.
    fn next_event(&self) -> Option<Duration> {
        None
    }
}

/// What [`check_crashes`] put a scenario through.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// The point of each crash, in order. A point is here as often as the scenario reaches it.
    pub crashes: Vec<CrashPoint>,
}

/// The first run of a scenario that went wrong.
#[non_exhaustive]
pub struct Violation {
    /// Where the process died, and which time it had got there, from 1. `None` is the run with
    /// duplicates alone.
    pub crash: Option<(CrashPoint, usize)>,
    /// The scenario's error or panic.
    pub error: TestError,
}

/// Checks a scenario's invariant through duplicates, and through a crash at each
/// [point](CrashPoint) that it reaches, each time that it reaches it.
///
/// Every run starts with a scenario fresh from `set_up`. It then sends three copies of the requests
/// at once and runs the worker, over and over, and advances time whenever only waiting is left. A
/// crash drops the requests and the worker where they stand, and lets their leases lapse. What your
/// code keeps in memory survives it. The invariant is checked when the worker's queues hold only
/// dead messages, and no [event](Scenario::next_event) is to come. If dropped, it leaves what the
/// scenario had stored.
///
/// ```
/// use onceward::testing::{Scenario, TestError, check_crashes};
///
/// async fn test<S: Scenario>(set_up: impl AsyncFn() -> Result<S, TestError>) {
///     if let Err(violation) = check_crashes(set_up).await {
///         panic!("{violation}");
///     }
/// }
/// ```
pub async fn check_crashes<S: Scenario>(
    set_up: impl AsyncFn() -> Result<S, TestError>,
) -> Result<Checked, Violation> {
    let reached = play(&set_up, None).await?.reached.lock().clone();
    if reached.is_empty() {
        let error =
            "nothing reached the worker's store; do the endpoints use a clone of it?".into();
        return Err(Violation { crash: None, error });
    }
    let mut crashes = Vec::new();
    for (point, times) in reached {
        for time in 1..=times {
            // Duplicates race, so another run may reach a point less often.
            if play(&set_up, Some((point, time))).await?.crashed.is_cancelled() {
                crashes.push(point);
            }
        }
    }
    Ok(Checked { crashes })
}

async fn play<S: Scenario>(
    set_up: &impl AsyncFn() -> Result<S, TestError>,
    crash: Option<(CrashPoint, usize)>,
) -> Result<Arc<CrashPlan>, Violation> {
    let plan = Arc::new(CrashPlan { target: crash, ..CrashPlan::default() });
    let run = async {
        let scenario = set_up().await?;
        {
            let stores = scenario.worker().stores();
            let arm = |plan: Option<&Arc<CrashPlan>>| {
                stores.iter().for_each(|(_, store)| *store.0.crashes.0.write() = plan.cloned());
            };
            arm(Some(&plan));
            let _disarm = scopeguard::guard((), |()| arm(None));
            let dropped = plan.dropped.drop_guard_ref();
            let ended = plan.crashed.run_until_cancelled(until_idle(&scenario)).await;
            drop(dropped);
            match ended {
                Some(result) => result?,
                None => restart(&scenario).await?,
            }
        }
        scenario.check().await
    };
    let result = AssertUnwindSafe(run).catch_unwind().await;
    let result = result.unwrap_or_else(|panic| Err(panic_text(&*panic).into()));
    result.map(|()| plan).map_err(|error| Violation { crash, error })
}

/// Lets the dead process's leases lapse, and carries on.
async fn restart(scenario: &impl Scenario) -> Result<(), TestError> {
    let mut period = scenario.worker().lease();
    for _ in 0..MAX_ROUNDS {
        advance(scenario, period).await?;
        let mut running = 0;
        for (_, store) in scenario.worker().stores() {
            let overview = store.backend().overview().await?;
            running += overview.operations.running + overview.receipts.running;
        }
        if running == 0 {
            break;
        }
        // A standalone operation may have a longer lease than the worker.
        period = period.saturating_mul(2);
    }
    until_idle(scenario).await
}

async fn until_idle(scenario: &impl Scenario) -> Result<(), TestError> {
    let (mut last, mut was_idle) = (None, false);
    for _ in 0..MAX_ROUNDS {
        try_join_all((0..DUPLICATES).map(|_| scenario.send())).await?;
        let attempt = run_due(scenario.worker()).await?.pop();
        // The outside world gets two turns to react before time moves on, since its own requests
        // may give it more to send.
        let is_idle = attempt.is_none();
        last = attempt.or(last);
        if is_idle && was_idle {
            let waits = [next_due(scenario.worker()).await?, scenario.next_event()];
            let Some(wait) = waits.into_iter().flatten().min() else { return Ok(()) };
            advance(scenario, wait).await?;
        }
        was_idle = is_idle;
    }
    Err(format!("work was left after {MAX_ROUNDS} rounds, and the last attempt was {last:?}")
        .into())
}

/// How long until the worker has something to do, if it ever will.
async fn next_due<B: Backend>(worker: &Worker<B>) -> Result<Option<Duration>, TestError> {
    let mut waits = Vec::new();
    let stores = worker.stores();
    let queues =
        stores.iter().flat_map(|(_, store)| worker.queue_names().map(move |it| (store, it)));
    for (store, queue) in Vec::from_iter(queues) {
        let query =
            MessageQuery { queue: Some(queue.to_owned()), limit: BATCH, ..MessageQuery::default() };
        for message in store.backend().list_messages(&query).await? {
            let until = |time: Timestamp| time.since(message.read_at);
            if message.state != MessageState::Dead {
                waits.extend(message.envelope.deadline.map(until));
                waits.extend(
                    (message.state != MessageState::Blocked).then(|| until(message.visible_at)),
                );
            }
        }
    }
    Ok(waits.into_iter().min())
}

async fn advance(scenario: &impl Scenario, period: Duration) -> Result<(), TestError> {
    for (_, store) in scenario.worker().stores() {
        advance_time(&store, period).await?;
    }
    scenario.time_passed(period);
    Ok(())
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.crash {
            Some((point, time)) => {
                write!(f, "with a crash at {point:?} (time {time} of reaching it)")
            }
            None => write!(f, "with duplicates and no crash"),
        }?;
        write!(f, ": {:#}", self.error)
    }
}

/// The same as `Display`, since a test that returns the error or unwraps it prints this.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Violation {}

//! Every metric. Labels are fixed words and queue names, never tenants, keys or error classes.

use std::collections::HashSet;
use std::time::Duration;

use metrics::{
    Counter, Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};

use crate::model::report::{Accuracy, MessageState, Overview, QueueOverview};
use crate::model::{Begin, Replay, Result, Space};
use crate::rules::attempt::Ending;

/// Registers help texts and units. A recorder may be installed at any time, so this is called often.
pub(crate) fn describe() {
    macro_rules! describe {
        ($describe:ident: $($name:literal $unit:ident $help:literal)*) => {
            $($describe!($name, Unit::$unit, $help);)*
        };
    }
    describe! { describe_counter:
        "onceward_requests_total" Count "Claims on idempotency keys, by what they found."
        "onceward_receipts_total" Count "Claims on incoming messages, by what they found."
        "onceward_deliveries_total" Count "Leases on messages, by how they ended."
        "onceward_leases_lost_total" Count "Leases that were not renewed in time and passed to another worker."
        "onceward_worker_errors_total" Count "Failed calls to the database, and panics, in a worker's own tasks."
        "onceward_purged_total" Count "Expired operations and receipts that were deleted."
        "onceward_replay_cache_reads_total" Count "Reads of the replay cache, by what they found."
    }
    describe! { describe_gauge:
        "onceward_messages" Count "Stored messages, by state."
        "onceward_messages_inexact" Count "Whether that count of messages is capped or estimated: 1 or 0."
        "onceward_unfinished_inexact" Count "Whether the counts of what is unfinished are capped or estimated: 1 or 0."
        "onceward_oldest_due_seconds" Seconds "How long a queue's oldest due message has been due."
        "onceward_paused" Count "Whether a whole queue is paused: 1 or 0."
        "onceward_paused_tenants" Count "How many of a queue's tenants are paused."
        "onceward_unfinished_operations" Count "Operations that are not completed, by state."
        "onceward_unfinished_receipts" Count "Receipts that are not completed, by state."
        "onceward_oldest_running_seconds" Seconds "The age of the oldest operation or receipt under a live lease."
        "onceward_stores" Count "Stores that the other gauges add up, by whether they answered."
        "onceward_operations" Count "The older name of onceward_unfinished_operations."
        "onceward_receipts" Count "The older name of onceward_unfinished_receipts."
    }
    describe_histogram!("onceward_delivery_seconds", Unit::Seconds, "How long handlers ran.");
}

pub(crate) fn claim<T>(space: Space, result: &Result<Begin<T>>) {
    let outcome = match result {
        Ok(Begin::New(_)) => "new",
        Ok(Begin::Replay(Replay::Mismatch)) => "mismatch",
        Ok(Begin::Replay(Replay::InFlight)) => "in_flight",
        Ok(Begin::Replay(Replay::Processing | Replay::Accepted(_))) => "processing",
        Ok(Begin::Replay(Replay::Completed(_))) => "completed",
        Ok(Begin::Replay(Replay::Failed(_))) => "failed",
        Err(_) => "error",
    };
    match space {
        Space::Tenant => counter!("onceward_requests_total", "outcome" => outcome).increment(1),
        Space::Consumer => counter!("onceward_receipts_total", "outcome" => outcome).increment(1),
    }
}

pub(crate) fn cache_read(outcome: &'static str) {
    counter!("onceward_replay_cache_reads_total", "outcome" => outcome).increment(1);
}

pub(crate) fn stores(answering: usize, failing: usize) {
    gauge!("onceward_stores", "state" => "answering").set(answering as f64);
    gauge!("onceward_stores", "state" => "failing").set(failing as f64);
}

pub(crate) fn purged(rows: u64) {
    counter!("onceward_purged_total").increment(rows);
}

pub(crate) fn worker_error() {
    counter!("onceward_worker_errors_total").increment(1);
}

/// `emptied` are the queues that had messages last time and have none now. Their gauges go to zero.
pub(crate) fn overview<'a>(overview: &Overview, emptied: impl Iterator<Item = &'a String>) {
    describe();
    let emptied: Vec<_> =
        emptied.map(|name| QueueOverview { name: name.clone(), ..Default::default() }).collect();
    for queue in overview.queues.iter().chain(&emptied) {
        for state in MessageState::ALL {
            let (count, labels) = (
                queue.count(state),
                [("queue", queue.name.clone()), ("state", state.as_str().into())],
            );
            gauge!("onceward_messages", &labels).set(count.number as f64);
            gauge!("onceward_messages_inexact", &labels).set(is_inexact(count.accuracy));
        }
        gauge!("onceward_oldest_due_seconds", "queue" => queue.name.clone())
            .set(queue.oldest_due.unwrap_or_default());
        let tenants: HashSet<_> = queue.controls.pauses.iter().flat_map(|it| &it.tenant).collect();
        gauge!("onceward_paused", "queue" => queue.name.clone())
            .set(u8::from(queue.controls.is_paused()));
        gauge!("onceward_paused_tenants", "queue" => queue.name.clone()).set(tenants.len() as f64);
    }
    let kinds = [
        ("onceward_unfinished_operations", "operation", overview.operations),
        ("onceward_unfinished_receipts", "receipt", overview.receipts),
    ];
    for (name, kind, unfinished) in kinds {
        gauge!(name, "state" => "running").set(unfinished.running as f64);
        gauge!(name, "state" => "processing").set(unfinished.processing as f64);
        gauge!(name, "state" => "failed").set(unfinished.failed as f64);
        gauge!("onceward_unfinished_inexact", "kind" => kind).set(is_inexact(unfinished.accuracy));
        gauge!("onceward_oldest_running_seconds", "kind" => kind)
            .set(unfinished.oldest_running.unwrap_or_default());
    }
}

fn is_inexact(accuracy: Accuracy) -> u8 {
    (accuracy != Accuracy::Exact).into()
}

pub(crate) fn overview_under_old_names(overview: &Overview) {
    for (name, unfinished) in
        [("onceward_operations", overview.operations), ("onceward_receipts", overview.receipts)]
    {
        gauge!(name, "state" => "processing").set(unfinished.processing as f64);
        gauge!(name, "state" => "failed").set(unfinished.failed as f64);
    }
}

/// One queue's handles, looked up once.
#[derive(Debug)]
pub(crate) struct QueueMetrics {
    endings: [Counter; 6],
    lost: Counter,
    handler: Histogram,
}

impl QueueMetrics {
    pub(crate) fn new(queue: &str) -> Self {
        let ending = |outcome| counter!("onceward_deliveries_total", "queue" => queue.to_owned(), "outcome" => outcome);
        Self {
            endings: ["delivered", "retried", "postponed", "dead", "released", "awaiting"]
                .map(ending),
            lost: counter!("onceward_leases_lost_total", "queue" => queue.to_owned()),
            handler: histogram!("onceward_delivery_seconds", "queue" => queue.to_owned()),
        }
    }

    pub(crate) fn ended(&self, ending: Ending) {
        self.endings[ending as usize].increment(1);
    }

    pub(crate) fn lost(&self) {
        self.lost.increment(1);
    }

    pub(crate) fn handled(&self, took: Duration) {
        self.handler.record(took);
    }
}

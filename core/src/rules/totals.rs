//! Adds up the overviews of many stores.

use std::collections::BTreeMap;

use crate::model::report::{Accuracy, MessageState, Overview, QueueOverview, Unfinished};

/// A sum's counts are totals, its ages are the greatest, and a queue has the pauses and limits that it
/// has in any store.
impl<'a> std::iter::Sum<&'a Overview> for Overview {
    fn sum<I: Iterator<Item = &'a Overview>>(overviews: I) -> Self {
        let (mut total, mut queues) = (Self::default(), BTreeMap::new());
        for overview in overviews {
            add_unfinished(&mut total.operations, &overview.operations);
            add_unfinished(&mut total.receipts, &overview.receipts);
            for queue in &overview.queues {
                let empty = || QueueOverview { name: queue.name.clone(), ..Default::default() };
                add_queue(queues.entry(&queue.name).or_insert_with(empty), queue);
            }
        }
        Self { queues: queues.into_values().collect(), ..total }
    }
}

fn add_queue(total: &mut QueueOverview, queue: &QueueOverview) {
    for state in MessageState::ALL {
        let (sum, part) = (total.count(state), queue.count(state));
        *total.count_mut(state) = sum.number.saturating_add(part.number);
        total.accuracy[state as usize] = worse(sum.accuracy, part.accuracy);
    }
    total.oldest_due = total.oldest_due.max(queue.oldest_due);
    total.controls.fair |= queue.controls.fair;
    total.controls.pauses.extend_from_slice(&queue.controls.pauses);
    total.controls.limits.extend_from_slice(&queue.controls.limits);
}

fn add_unfinished(total: &mut Unfinished, part: &Unfinished) {
    total.processing = total.processing.saturating_add(part.processing);
    total.failed = total.failed.saturating_add(part.failed);
    total.running = total.running.saturating_add(part.running);
    total.oldest_running = total.oldest_running.max(part.oldest_running);
    total.accuracy = worse(total.accuracy, part.accuracy);
}

/// A capped part leaves the sum without an upper bound, whatever else was estimated.
fn worse(one: Accuracy, other: Accuracy) -> Accuracy {
    if one == Accuracy::Capped || other == Accuracy::Exact { one } else { other }
}

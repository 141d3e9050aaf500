//! Counts messages and operations at a cost that does not grow with their number.

use std::collections::{BTreeMap, HashMap};

use crate::contract::{Administration, Count, Find, MessageQuery, MessageRow};
use crate::model::limits::{BATCH, SEARCHED_MESSAGES};
use crate::model::report::{Accuracy, MessageState, Overview, QueueOverview};
use crate::model::{Result, Space};
use crate::rules::estimate;
use crate::runtime::calls::retry_conflicts;

/// A first look reads this many messages of each range, to learn how many ranges are long.
const MIN_CAP: usize = 100;
/// In a long outbox, the second look shares this many between them.
const BUDGET: usize = 10_000;
/// The most unfinished operations to count, without and with a sample to estimate them from.
const UNFINISHED_CAPS: [usize; 2] = [10_000, 2000];

/// Messages that were picked at random, each with how many it stands for.
type Sampled = Vec<(MessageRow, u64)>;

/// One queue's counts.
pub(crate) async fn of_queue(backend: &dyn Administration, queue: &str) -> Result<QueueOverview> {
    Ok(queues(backend, Some(queue)).await?.0.pop().unwrap_or_default())
}

/// Every queue's counts, and those of unfinished operations.
pub(crate) async fn of_all(backend: &dyn Administration) -> Result<Overview> {
    let (queues, sampled) = queues(backend, None).await?;
    let cap = UNFINISHED_CAPS[usize::from(!sampled.is_empty())];
    let mut overview = retry_conflicts(|| backend.count_unfinished(cap + 1)).await?;
    overview.queues = queues;
    let counts = [overview.operations, overview.receipts].map(|it| it.counts());
    if counts.as_flattened().iter().map(|it| it.number).sum::<u64>() <= cap as u64 {
        return Ok(overview);
    }
    // No index tells the failed from the processing, but nearly each has a deciding message that does.
    let query =
        MessageQuery { state: Some(MessageState::Dead), limit: BATCH, ..Default::default() };
    let dead = retry_conflicts(|| backend.list_messages(&query)).await?;
    let spaces =
        [(Space::Tenant, &mut overview.operations), (Space::Consumer, &mut overview.receipts)];
    for (space, unfinished) in spaces {
        let decides = |message: &MessageRow| {
            let of_space = message.envelope.operation.as_ref().is_some_and(|it| it.space == space);
            of_space && message.envelope.decided().is_some()
        };
        let estimate =
            |dead| total(&sampled, |it| decides(it) && (it.state == MessageState::Dead) == dead);
        let seen_dead = dead.iter().filter(|message| decides(message)).count() as u64;
        let (processing, failed) = (estimate(false), estimate(true));
        unfinished.processing = unfinished.processing.max(processing.unwrap_or_default());
        unfinished.failed = unfinished.failed.max(seen_dead).max(failed.unwrap_or_default());
        unfinished.accuracy =
            processing.or(failed).map_or(Accuracy::Capped, |_| Accuracy::Estimated);
    }
    Ok(overview)
}

async fn queues(
    backend: &dyn Administration,
    only: Option<&str>,
) -> Result<(Vec<QueueOverview>, Sampled)> {
    let mut counts = retry_conflicts(|| backend.count_messages(only, MIN_CAP)).await?;
    let long = counts.iter().filter(|count| count.capped).count();
    if let Some(share) = BUDGET.checked_div(long) {
        let rows = retry_conflicts(|| backend.row_range(0, SEARCHED_MESSAGES)).await?;
        let cap = if rows.end < rows.last { share } else { SEARCHED_MESSAGES + 1 };
        if cap > MIN_CAP {
            counts = retry_conflicts(|| backend.count_messages(only, cap)).await?;
        }
    }
    if !counts.iter().any(|count| count.capped) {
        return Ok((add_up(counts), Vec::new()));
    }
    let (mut queues, sampled) = (add_up(counts), sample(backend).await?);
    for queue in &mut queues {
        for state in MessageState::ALL {
            let counted = queue.count(state);
            if counted.accuracy == Accuracy::Capped
                && let Some(estimate) =
                    total(&sampled, |it| it.state == state && it.envelope.queue == queue.name)
            {
                *queue.count_mut(state) = estimate.max(counted.number);
                queue.accuracy[state as usize] = Accuracy::Estimated;
            }
        }
    }
    Ok((queues, sampled))
}

fn add_up(counts: Vec<Count>) -> Vec<QueueOverview> {
    use MessageState::{Due, Leased, Scheduled};
    let mut queues = BTreeMap::<String, QueueOverview>::new();
    for Count { queue, state, count, oldest, capped } in counts {
        let named = |name: &String| QueueOverview { name: name.clone(), ..Default::default() };
        let queue = queues.entry(queue).or_insert_with_key(named);
        *queue.count_mut(state) += count;
        queue.oldest_due = queue.oldest_due.max(oldest.filter(|_| state == Due));
        // Leased messages have no range of their own, so they can hide, or hide behind, the others.
        let hidden: &[_] = match state {
            _ if !capped => &[],
            Due | Leased => &[Due, Leased],
            Scheduled => &[Scheduled, Leased],
            _ => &[state],
        };
        hidden.iter().for_each(|state| queue.accuracy[*state as usize] = Accuracy::Capped);
    }
    queues.into_values().collect()
}

async fn sample(backend: &dyn Administration) -> Result<Sampled> {
    let rows = retry_conflicts(|| backend.row_range(0, 1)).await?;
    let mut sampled = Vec::new();
    for probes in estimate::probes(rows.end, rows.last).chunks(BATCH) {
        let weights: HashMap<_, _> = probes.iter().copied().collect();
        let rows: Vec<_> = probes.iter().rev().map(|probe| probe.0).collect();
        for message in retry_conflicts(|| backend.find_messages(Find::Rows(&rows))).await? {
            let weight = weights.get(&message.row).copied().unwrap_or_default();
            sampled.push((message, weight));
        }
    }
    Ok(sampled)
}

fn total(sampled: &Sampled, wanted: impl Fn(&MessageRow) -> bool) -> Option<u64> {
    estimate::total(sampled.iter().filter(|it| wanted(&it.0)).map(|it| it.1))
}

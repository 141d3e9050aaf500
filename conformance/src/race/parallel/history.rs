//! What happened in a round, and the audit of it. It uses nothing from `onceward`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::race::model::{Name, OrderingKey, Tag};

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// A claim on this name committed.
    Won(Name),
    /// The response with this tag was committed for this name.
    Answered(Name, Tag),
    Replayed(Name, Option<Tag>),
    /// A write to the application's table committed.
    Wrote,
    /// A message committed that must be delivered, at this place in an ordering key if it has one.
    Enqueued(Tag, Option<(OrderingKey, Tag)>),
    /// A deciding message committed. A resolve may take it away undelivered.
    Accepted(Tag),
    /// A handler started on a message.
    Entered(Tag),
    /// A handler is about to end, having delivered it or not.
    Left(Tag, bool),
}

/// Checks the promises that hold even in an unfinished round. A commit is recorded some time after
/// it happens, so only handlers' events are in a reliable order.
pub(super) fn audit_safety(history: &[Event]) -> Result<()> {
    let (mut won, mut answers, mut places) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
    for event in history {
        match *event {
            Event::Won(name) => ensure!(won.insert(name), "name {name} was committed twice"),
            Event::Answered(name, tag) => {
                let other = answers.insert(name, tag);
                ensure!(other.is_none(), "name {name} was answered with {other:?} and {tag}");
            }
            Event::Enqueued(tag, Some(place)) => drop(places.insert(tag, place)),
            _ => {}
        }
    }
    let (mut running, mut delivered) = (BTreeSet::new(), BTreeSet::new());
    for event in history {
        match *event {
            Event::Replayed(name, got) => {
                let first = answers.get(&name);
                let same = first.is_none_or(|first| got == Some(*first));
                ensure!(same, "name {name} was answered with {first:?}, but replayed {got:?}");
            }
            Event::Entered(tag) => {
                ensure!(running.insert(tag), "m{tag} was in two handlers at once");
                ensure!(!delivered.contains(&tag), "m{tag} came back although no lease lapsed");
                let Some((ordering_key, place)) = places.get(&tag) else { continue };
                for (other, _) in
                    places.iter().filter(|(_, it)| it.0 == *ordering_key && it.1 < *place)
                {
                    ensure!(
                        delivered.contains(other),
                        "m{tag} overtook m{other} on key {ordering_key}"
                    );
                }
            }
            Event::Left(tag, done) => {
                running.remove(&tag);
                delivered.extend(done.then_some(tag));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks that no more than `most` messages that decide nothing were ever in handlers at once. Those
/// that do are left out, since a resolve frees a message's share while its handler still runs.
pub(super) fn audit_concurrency(history: &[Event], most: usize) -> Result<()> {
    let is_counted =
        |tag| history.iter().any(|it| matches!(*it, Event::Enqueued(other, _) if other == tag));
    let mut running = BTreeSet::new();
    for event in history {
        match *event {
            Event::Entered(tag) if is_counted(tag) => drop(running.insert(tag)),
            Event::Left(tag, _) => drop(running.remove(&tag)),
            _ => {}
        }
        ensure!(running.len() <= most, "expected {most} at once, but {running:?} ran");
    }
    Ok(())
}

/// Checks that a finished round lost nothing and invented nothing. `writes` is how many entries it
/// added to the application's table.
pub(super) fn audit_totals(history: &[Event], writes: i64) -> Result<()> {
    let any = |wanted: &dyn Fn(Event) -> bool| history.iter().any(|event| wanted(*event));
    for event in history {
        match *event {
            Event::Enqueued(tag, _) => ensure!(
                any(&|it| matches!(it, Event::Left(other, true) if other == tag)),
                "m{tag} was committed, and is lost"
            ),
            Event::Entered(tag) => ensure!(
                any(
                    &|it| matches!(it, Event::Enqueued(other, _) | Event::Accepted(other) if other == tag)
                ),
                "m{tag} was delivered, but never committed"
            ),
            Event::Replayed(name, got) => {
                let won = any(&|it| matches!(it, Event::Won(other) if other == name));
                let answered = any(&|it| matches!(it, Event::Answered(other, _) if other == name));
                ensure!(won && answered == got.is_some(), "name {name} replayed {got:?} unearned");
            }
            _ => {}
        }
    }
    let expected = history.iter().filter(|event| matches!(event, Event::Wrote)).count() as i64;
    ensure!(writes == expected, "expected {expected} committed writes, but found {writes}");
    Ok(())
}

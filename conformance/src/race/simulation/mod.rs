//! Plays a schedule on a backend and on the model together, one step at a time.
//!
//! `state` holds what the steps share, and each of the other files implements one group of steps.

mod claims;
mod endings;
mod holders;
mod leases;
mod operator;
mod payments;
mod state;
mod workers;

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use onceward::Store;

use self::state::Simulation;
use super::model::Model;
use super::names::Names;
use super::schedule::{Ending, Pick, Step, Theme};
use crate::fixture::context::TestContext;

/// The steps that were taken, of which the last went wrong.
pub(super) struct Counterexample {
    transcript: Vec<String>,
    error: anyhow::Error,
}

impl Counterexample {
    pub(super) fn steps(&self) -> usize {
        self.transcript.len()
    }
}

impl Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "the backend and the model disagree after {} steps:", self.steps())?;
        for (number, line) in (1..).zip(&self.transcript) {
            writeln!(f, "{number:>4}. {line}")?;
        }
        write!(f, "{:#}", self.error)
    }
}

/// Plays the schedule, and returns how many steps were taken.
pub(super) async fn play(
    context: &TestContext,
    theme: Theme,
    schedule: &[Step],
) -> Result<usize, Counterexample> {
    let store = |_| Store::builder(context.backend.clone()).in_flight_wait(Duration::ZERO).build();
    let mut simulation = Simulation {
        context,
        theme,
        names: Names::fresh(context),
        stores: std::array::from_fn(store),
        model: Model::default(),
        open: Vec::new(),
        holders: Vec::new(),
        attempts: Vec::new(),
        leases: Vec::new(),
        compensation_leases: Default::default(),
        seen: Default::default(),
        last_tag: 0,
        transcript: Vec::new(),
    };
    match context
        .with_timeout("no step to wait for another", simulation.play(schedule))
        .await
        .flatten()
    {
        Ok(()) => Ok(simulation.transcript.len()),
        Err(error) => Err(Counterexample { transcript: simulation.transcript, error }),
    }
}

impl Simulation<'_> {
    async fn play(&mut self, schedule: &[Step]) -> Result<()> {
        self.model.effects = self.context.app_table.count().await?;
        for step in schedule {
            self.take(*step).await?;
        }
        while !self.open.is_empty() {
            self.end(Pick(0), Ending::Rollback).await?;
        }
        self.audit().await?;
        self.drain().await
    }

    async fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Claim(spec, mode) => self.claim(spec, mode).await,
            Step::Enqueue(ordering_keys, open) => self.enqueue(ordering_keys, open).await,
            Step::End(pick, ending) => self.end(pick, ending).await,
            Step::Act(pick, act) => self.act(pick, act).await,
            Step::Freeze(pick) => self.freeze(pick).await,
            Step::Deliver(settling) => self.deliver(settling).await,
            Step::Return(pick, decision) => self.leave_handler(pick, decision).await,
            Step::Crash(pick) => self.crash(pick).await,
            Step::Prefetch(limit) => self.prefetch(limit).await,
            Step::Settle(pick, delivered) => self.settle(pick, delivered).await,
            Step::Renew(pick, long) => self.renew(pick, long).await,
            Step::Dispose(pick, redrive) => self.dispose(pick, redrive).await,
            Step::Resolve(name, open) => self.resolve(name, open).await,
            Step::Release(name) => self.release(name).await,
            Step::Purge => self.purge().await,
            Step::Audit => self.audit().await,
            Step::Await(pick, long) => self.await_result(pick, long).await,
            Step::Decline(pick) => self.decline(pick).await,
            Step::Reject(name, open) => self.reject(name, open).await,
            Step::Cancel(name, open) => self.cancel(name, open).await,
            Step::Redrive { pick, force, new_key } => self.redrive(pick, force, new_key).await,
            Step::Compensate(leases) => self.compensate(leases).await,
        }
    }
}

//! Searches for interleavings that break a promise.
//!
//! There are two kinds of check. `search` takes one step at a time and compares the backend with `model`
//! after each. `parallel` runs clients and workers at once, and audits what they recorded.

mod model;
mod names;
mod parallel;
mod schedule;
mod search;
mod seeds;
mod simulation;

use self::schedule::Theme;
use crate::check::Check;

pub(crate) fn checks() -> [Check; 4] {
    [
        Check::new("race::schedules_agree_with_the_model", |target| async {
            search::run(target, Theme::General)
        }),
        Check::new("race::payment_schedules_agree_with_the_model", |target| async {
            search::run(target, Theme::Payments)
        }),
        Check::new("race::parallel_rounds_pass_their_audit", |target| parallel::run(target, false)),
        Check::new("race::parallel_rounds_pass_their_audit_under_limits", |target| {
            parallel::run(target, true)
        }),
    ]
}

//! The arithmetic of a rate. Its whole state is one time: how far it has been spent.
//!
//! The burst that [`Rate::burst`] states has three parts. A lease may spend [`CREDIT`] that went
//! unused. Leases happen one after another, so only one can be slow to commit and land on the next,
//! which doubles that. And a message may start [`START_WITHIN`] after its lease.

use std::time::Duration;

use crate::model::flow::BURST_PERIOD;
use crate::model::{Rate, Timestamp};

/// How late a worker may come for its turn and lose none of the rate.
const CREDIT: Duration = Duration::from_millis(125);
/// A message that has not started this long after its lease goes back.
pub(crate) const START_WITHIN: Duration = BURST_PERIOD.saturating_sub(CREDIT.saturating_mul(2));
/// Waiting at least this long lets one lease take several messages.
const MIN_WAIT: Duration = Duration::from_millis(25);

/// What a rate allows at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Allowance {
    pub(crate) messages: usize,
    /// Where spending starts.
    pub(crate) from: Timestamp,
    /// How long until it allows one more than that.
    pub(crate) next_in: Duration,
}

pub(crate) fn allowance(rate: Rate, spent_until: Option<Timestamp>, now: Timestamp) -> Allowance {
    let each = rate.interval();
    // A time that lies ahead means that the clock went back, as it can at a failover.
    let from = spent_until.unwrap_or_default().clamp(now.minus(CREDIT + each), now);
    let (unspent, each_micros) = (now.since(from).as_micros(), each.as_micros());
    let next_in = each - Duration::from_micros((unspent % each_micros) as u64);
    Allowance { messages: (unspent / each_micros) as usize, from, next_in: next_in.max(MIN_WAIT) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Leases for a minute, each `late` after it could, and returns when each message started.
    fn starts(rate: Rate, mut late: impl FnMut() -> [Duration; 3]) -> Vec<Duration> {
        let (mut now, mut spent, mut starts) = (Duration::ZERO, None, Vec::new());
        let time = |at: Duration| Timestamp::from_micros((1 << 50) + at.as_micros() as i64);
        while now < Duration::from_secs(60) {
            let Allowance { messages, from, next_in } = allowance(rate, spent, time(now));
            let cost = (rate.interval() * messages as u32).as_micros() as i64;
            spent = Some(Timestamp::from_micros(from.as_micros() + cost));
            let [commit, start, wake] = late();
            starts.extend(vec![now + commit + start; messages]);
            now += commit.max(next_in) + wake;
        }
        starts.sort_unstable();
        starts
    }

    const RATES: [Rate; 4] =
        [Rate::per_minute(30), Rate::per_second(1), Rate::per_second(10), Rate::per_second(97)];

    #[test]
    fn no_window_exceeds_the_rate_and_its_burst_however_late_workers_are() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut up_to = |most: Duration| most * [0, 0, 0, 1, 2][random.usize(..5)] / 2;
        let most = [Duration::from_secs(1), START_WITHIN, Duration::from_secs(1)];
        for rate in RATES {
            let starts = starts(rate, || most.map(&mut up_to));
            for (first, from) in starts.iter().enumerate() {
                for (more, until) in starts[first..].iter().enumerate() {
                    let allowed = (*until - *from).div_duration_f64(rate.interval());
                    assert!((more + 1) as f64 <= allowed + f64::from(rate.burst()), "{rate}");
                }
            }
        }
    }

    #[test]
    fn a_worker_that_is_a_little_late_loses_none_of_the_rate() {
        for rate in RATES {
            let started = starts(rate, || [Duration::from_millis(40); 3]).len() as f64;
            assert!(started >= 0.99 * 60.0 / rate.interval().as_secs_f64(), "{rate}: {started}");
        }
    }
}

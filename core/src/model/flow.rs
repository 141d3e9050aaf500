//! Pauses and limits on a queue.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::error::{Error, Result};
use super::limits;
use super::names::Tenant;

/// A backend forgets a tenant's last attempt after a longer time than this.
pub(crate) const MAX_RATE_PERIOD: Duration = Duration::from_secs(24 * 3600);
/// The stretch of a rate that may be spent at once. `rules::rate` accounts for it.
pub(crate) const BURST_PERIOD: Duration = Duration::from_millis(500);
const MAX_REASON_BYTES: usize = 500;

/// How many attempts may start in a period. They are spaced evenly, and not sent all at once.
///
/// In any stretch of time, no more start than the rate allows for it, plus the [burst](Self::burst).
///
/// ```
/// let rate = onceward::Rate::per_second(100);
/// assert_eq!((rate.to_string().as_str(), rate.burst()), ("100/s", 52));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// At least 1 attempt, in a period of 1 millisecond to 24 hours. That is checked where it is used.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period }
    }

    /// This many attempts a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// This many attempts a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// The number of attempts.
    pub fn count(self) -> u32 {
        self.count
    }

    /// The period.
    pub fn period(self) -> Duration {
        self.period
    }

    /// How many attempts may start beyond the rate: two, and half a second's worth.
    pub fn burst(self) -> u32 {
        2 + BURST_PERIOD.as_micros().div_ceil(self.interval().as_micros()) as u32
    }

    /// The time between two attempts, rounded up to the database's microseconds.
    pub(crate) fn interval(self) -> Duration {
        let micros = self.period.as_micros().div_ceil(self.count.max(1).into());
        Duration::from_micros(micros.clamp(1, u64::MAX.into()) as u64)
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.count == 0 {
            return Err(Error::invalid("rate", "it must be above zero; to stop work, pause it"));
        }
        if !(Duration::from_millis(1)..=MAX_RATE_PERIOD).contains(&self.period) {
            return Err(Error::invalid("rate", "its period must be 1 millisecond to 24 hours"));
        }
        Ok(())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, micros) = (self.count, self.period.as_micros());
        let units = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];
        let whole = |(unit, millis): (_, u128)| {
            micros.is_multiple_of(millis * 1000).then(|| (micros / (millis * 1000), unit))
        };
        match units.into_iter().find_map(whole).unwrap_or((micros, "us")) {
            (1, unit) => write!(f, "{count}/{unit}"),
            (amount, unit) => write!(f, "{count}/{amount}{unit}"),
        }
    }
}

/// Whose attempts a [`Limit`] counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LimitScope {
    /// All of the queue's, together.
    Queue,
    /// Each tenant's, apart. Messages that have no tenant are not counted.
    EachTenant,
    /// This tenant's. What it sets takes the place of the same setting for each tenant.
    Tenant(Tenant),
}

impl LimitScope {
    /// The tenant, if it is for just one.
    pub fn tenant(&self) -> Option<&Tenant> {
        if let Self::Tenant(tenant) = self { Some(tenant) } else { None }
    }
}

/// A rate, a concurrency or both, which all processes keep to together.
///
/// Set it in code with [`Queue::limit`](crate::Queue::limit), or at run time with
/// [`Admin::set_limit`](crate::admin::Admin::set_limit).
///
/// ```
/// use onceward::{Limit, Queue, Rate};
///
/// let queue = Queue::new("payments")
///     .limit(Limit::queue().rate(Rate::per_second(100)))
///     .limit(Limit::each_tenant().concurrency(4));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(crate) scope: LimitScope,
    pub(crate) rate: Option<Rate>,
    pub(crate) concurrency: Option<u32>,
}

impl Limit {
    /// A limit on `scope`, which still needs a rate or a concurrency.
    pub fn new(scope: LimitScope) -> Self {
        Self { scope, rate: None, concurrency: None }
    }

    /// A limit on [the whole queue](LimitScope::Queue).
    pub fn queue() -> Self {
        Self::new(LimitScope::Queue)
    }

    /// A limit on [each tenant](LimitScope::EachTenant).
    pub fn each_tenant() -> Self {
        Self::new(LimitScope::EachTenant)
    }

    /// A limit on [one tenant](LimitScope::Tenant).
    pub fn tenant(tenant: &Tenant) -> Self {
        Self::new(LimitScope::Tenant(tenant.clone()))
    }

    /// How often attempts may start. Retries count too.
    pub fn rate(self, rate: Rate) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// How many messages may be leased at once: at least 1. A killed worker's share comes back when
    /// its leases lapse.
    pub fn concurrency(self, concurrency: u32) -> Self {
        Self { concurrency: Some(concurrency), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match (self.rate, self.concurrency) {
            (None, None) => Err(Error::invalid("limit", "it needs a rate or a concurrency")),
            (_, Some(0)) => {
                Err(Error::invalid("concurrency", "it must be above zero; to stop work, pause it"))
            }
            (rate, _) => rate.map_or(Ok(()), Rate::check),
        }
    }
}

/// How to [pause](crate::admin::Admin::pause). By default: the whole queue, until it is resumed.
///
/// ```
/// let ten_minutes = std::time::Duration::from_secs(600);
/// let pause = onceward::admin::Pause::default().lasting(ten_minutes).reason("the bank is down");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Pause {
    pub(crate) tenant: Option<Tenant>,
    pub(crate) period: Option<Duration>,
    pub(crate) reason: String,
}

impl Pause {
    /// Pauses only this tenant's messages.
    pub fn tenant(self, tenant: &Tenant) -> Self {
        Self { tenant: Some(tenant.clone()), ..self }
    }

    /// Ends by itself after this long.
    pub fn lasting(self, period: Duration) -> Self {
        Self { period: Some(limits::period(period)), ..self }
    }

    /// Tells other operators why: at most 500 bytes, no NUL.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.period.is_some_and(|period| period.is_zero()) {
            return Err(Error::invalid("pause", "its length must be above zero"));
        }
        if self.reason.contains('\0') {
            return Err(Error::invalid("reason", "it must not hold NUL"));
        }
        Error::check_size("reason", self.reason.len(), MAX_REASON_BYTES)
    }
}

/// The pauses and limits that are in force on a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Controls {
    /// Whether a worker that is running treats it as [fair](crate::Queue::fair).
    pub fair: bool,
    /// Its pauses: the whole queue's first, and then by tenant.
    pub pauses: Vec<PauseInfo>,
    /// Its limits, in the order of their scopes.
    pub limits: Vec<LimitInfo>,
}

impl Controls {
    /// Whether the whole queue is paused.
    pub fn is_paused(&self) -> bool {
        self.pauses.iter().any(|pause| pause.tenant.is_none())
    }
}

/// A pause that is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PauseInfo {
    /// Whose messages it holds; `None` for the whole queue.
    pub tenant: Option<Tenant>,
    /// The operator's reason, which may be empty, or the class of the handler's failure.
    pub reason: String,
    /// Whether a handler asked for it.
    pub by_handler: bool,
    /// When it was set.
    pub since: SystemTime,
    /// When it ends by itself.
    pub until: Option<SystemTime>,
}

/// What is in force for one scope.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitInfo {
    /// Whose attempts it counts.
    pub scope: LimitScope,
    /// Its rate.
    pub rate: Option<Rate>,
    /// Its concurrency.
    pub concurrency: Option<u32>,
    /// Whether it comes from workers' code, and was not set at run time. A scope is listed twice if
    /// its rate comes from one and its concurrency from the other.
    pub in_code: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_shown_in_its_largest_whole_unit() {
        let shown = |millis| Rate::new(7, Duration::from_millis(millis)).to_string();
        let expected = ["7/s", "7/min", "7/90s", "7/2h", "7/d", "7/250ms"];
        assert_eq!([1000, 60_000, 90_000, 7_200_000, 86_400_000, 250].map(shown), expected);
    }

    #[test]
    fn a_limit_that_could_never_start_anything_is_refused() {
        let over_a_day = Rate::new(1, MAX_RATE_PERIOD * 2);
        for rate in [Rate::per_second(0), Rate::new(1, Duration::ZERO), over_a_day] {
            assert!(Limit::queue().rate(rate).check().is_err());
        }
        assert!(Limit::queue().check().is_err() && Limit::queue().concurrency(0).check().is_err());
        assert!(Limit::queue().rate(Rate::per_second(u32::MAX)).check().is_ok());
    }
}

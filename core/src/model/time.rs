use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Microseconds since 1970, UTC, within the years 1970 to 9999.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    const LAST: i64 = 253_402_300_799_000_000;

    /// Moves a time outside the range to its nearer end.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, Self::LAST))
    }

    /// The number to store.
    pub fn as_micros(self) -> i64 {
        self.0
    }

    /// The time that lies `period` before this one.
    pub(crate) fn minus(self, period: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(period.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    /// The time that has passed since `earlier`, or zero if that is in fact later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0).unsigned_abs())
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let micros = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Self::from_micros(micros.try_into().unwrap_or(i64::MAX))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + time.since(Timestamp(0))
    }
}

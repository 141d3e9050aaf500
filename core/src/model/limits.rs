//! Bounds that more than one module keeps.

use std::time::Duration;

/// The most rows that one call to a backend leases, renews, settles, lists or purges. It keeps a
/// statement below SQL Server's lock-escalation threshold of 5,000.
pub(crate) const BATCH: usize = 1000;

/// How long a background call may take. No driver notices a silent connection by itself for minutes.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// After this long without an answer, a call is tried on another connection. It leaves time to be
/// back in service within 10 seconds of a failover.
pub(crate) const FAILOVER_TIMEOUT: Duration = Duration::from_secs(4);

/// Cuts a period to a century, which every database and `Instant` can add to the present.
pub(crate) fn period(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(36_500 * 24 * 3600))
}

/// The most messages that a count, a timeline or a search reads where no index serves it.
pub(crate) const SEARCHED_MESSAGES: usize = 20_000;

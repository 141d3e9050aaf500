//! Hands a connection from one operation straight to the next.
//!
//! A trip through sqlx's pool costs two pings and a rollback, and the session must be restored and set again.
//! That is more than the operation's own round trips.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use sqlx::MySqlPool;
use tokio::time::{Instant, sleep_until};

use crate::checkout::Checkout;
use crate::pools::is_exhausted;

/// A connection that has been out this long goes back, so that the pool can retire it.
const LONGEST_ABSENCE: Duration = Duration::from_secs(1);

/// Its task owns it, so the connection is closed if the runtime ends first.
type Place = Mutex<Option<(Checkout, Instant)>>;

/// Connections that have no transaction, and whose sessions are still set for an operation.
#[derive(Default)]
pub(crate) struct Lingering {
    pub(crate) time: Duration,
    places: Mutex<Vec<Weak<Place>>>,
}

impl Lingering {
    pub(crate) fn new(time: Duration) -> Arc<Self> {
        Arc::new(Self { time: time.min(LONGEST_ABSENCE), ..Self::default() })
    }

    /// None lingers while anybody may be waiting for the pool, whose queue it would bypass.
    pub(crate) fn wants(&self, checkout: &Checkout, pool: &MySqlPool) -> bool {
        !self.time.is_zero() && checkout.taken_at.elapsed() < LONGEST_ABSENCE && !is_exhausted(pool)
    }

    /// Unless it is taken in time, its session is restored and it goes back to its pool.
    pub(crate) fn keep(&self, checkout: Checkout) {
        let end = Instant::now() + self.time;
        let place = Arc::new(Mutex::new(Some((checkout, end))));
        let mut places = self.places();
        places.retain(|place| place.strong_count() > 0);
        places.push(Arc::downgrade(&place));
        tokio::spawn(async move {
            sleep_until(end).await;
            if let Some((checkout, _)) = place.lock().ok().and_then(|mut place| place.take()) {
                drop(checkout.rollback().await);
            }
        });
    }

    /// Takes the one that answered last.
    pub(crate) fn take(&self, pool: &MySqlPool) -> Option<Checkout> {
        let mut places = self.places();
        // After a pause of the process, one that is overdue may be dead.
        let is_usable = |it: &mut (_, Instant)| Instant::now() < it.1 && !pool.is_closed();
        std::iter::from_fn(|| places.pop())
            .find_map(|place| place.upgrade()?.lock().ok()?.take_if(is_usable))
            .map(|(checkout, _)| checkout)
    }

    fn places(&self) -> MutexGuard<'_, Vec<Weak<Place>>> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! A worker's copy of one queue's pauses and limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;
use tokio::time::{Instant, sleep, timeout};

use super::options::Queue;
use crate::contract::{Backend, ControlChange, ControlRow};
use crate::format::control::{Author, Control, Setting};
use crate::model::limits::{self, FAILOVER_TIMEOUT};
use crate::model::{DeliveryError, Envelope, LimitScope, Next, Paused, Result, Tenant};
use crate::rules::controls::{Limits, describe, needs_writing, of_limit};
use crate::rules::lease::settlement_timeout;
use crate::rules::rate::START_WITHIN;
use crate::runtime::calls::with_timeout;
use crate::store::{CONTROLS, Store};

/// Nothing is leased on a copy whose next reading is this late.
const MAX_LATENESS: Duration = Duration::from_secs(1);
/// A worker's own settings stay stored for at least this long after it last wrote them.
const OWN_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(super) struct InForce {
    /// When each pause ends, by tenant. The empty name is the whole queue's.
    pauses: HashMap<String, Instant>,
    pub(super) limits: Arc<Limits>,
    read_at: Option<Instant>,
}

impl InForce {
    /// Whether a pause holds a lane. For the empty one, that can only be the whole queue's.
    pub(super) fn pauses(&self, lane: &str) -> bool {
        let holds = |name| self.pauses.get(name).is_some_and(|end| *end > Instant::now());
        !self.pauses.is_empty() && (holds("") || holds(lane))
    }

    /// Whether a lease must tell tenants apart.
    pub(super) fn binds_tenants(&self) -> bool {
        self.limits.bind_tenants() || self.pauses.keys().any(|tenant| !tenant.is_empty())
    }

    /// How long until the next pause ends.
    pub(super) fn next_end(&self) -> Option<Duration> {
        let now = Instant::now();
        self.pauses.values().filter(|end| **end > now).min().map(|end| *end - now)
    }

    fn pause_until(&mut self, name: &str, end: Instant) {
        let known = self.pauses.entry(name.to_owned()).or_insert(end);
        *known = end.max(*known);
    }
}

pub(super) struct ControlCache<B> {
    store: Store<B>,
    queue: String,
    /// What the worker's own settings say.
    own: Vec<Control>,
    /// `None` in an application's test, which reads pauses once and keeps to no limits.
    poll: Option<Duration>,
    current: RwLock<Arc<InForce>>,
    /// Keeps a reading apart from handlers' pauses, so that it does not undo one that it missed.
    reading: tokio::sync::RwLock<()>,
}

impl<B: Backend> ControlCache<B> {
    pub(super) fn new(store: Store<B>, queue: &Queue, poll: Option<Duration>) -> Self {
        let fair =
            Control { author: Author::Code, scope: LimitScope::Queue, setting: Setting::Fair };
        let limits = queue.limits.iter().flat_map(|limit| of_limit(Author::Code, limit));
        // Of two that have the same name, the later one counts.
        let own: HashMap<_, _> =
            limits.chain(queue.fair.then_some(fair)).map(|it| (it.name(), it)).collect();
        let (queue, own, (current, reading)) =
            (queue.name.clone(), own.into_values().collect(), Default::default());
        Self { store, queue, own, poll, current, reading }
    }

    /// What to lease by. It reads first if the copy is too old.
    pub(super) async fn fresh(&self) -> Result<Arc<InForce>> {
        let is_fresh = |read_at: Instant| {
            self.poll.is_none_or(|poll| read_at.elapsed() <= poll + MAX_LATENESS)
        };
        if !self.current.read().read_at.is_some_and(is_fresh) {
            self.read().await?;
        }
        Ok(self.current.read().clone())
    }

    /// Whether a message that was leased this long ago may still start.
    pub(super) fn allow_start(&self, message: &Envelope, leased_at: Instant) -> bool {
        let (current, lane) = (self.current.read(), message.lane());
        let is_late = || current.limits.has_rate_for(lane) && leased_at.elapsed() > START_WITHIN;
        !current.pauses(lane) && !is_late()
    }

    /// Reads at each poll and after each change, and keeps the worker's own settings stored for
    /// operators and other workers. It never returns.
    pub(super) async fn watch(&self, poll: Duration, mut just_started: bool) {
        let notifier = &self.store.0.notifier;
        let changed = notifier.subscribe(CONTROLS);
        let (mut last, mut last_took) = (Vec::new(), Duration::ZERO);
        loop {
            let started = Instant::now();
            let round = async {
                let rows = self.read().await?;
                let now = Vec::from_iter(rows.iter().map(|row| (row.name.clone(), row.set_at)));
                if std::mem::replace(&mut last, now) != last {
                    notifier.wake_local(Some(&self.queue));
                }
                self.store_own(&rows, OWN_LIFETIME.max(poll * 4), just_started).await
            };
            // If this keeps failing, so do the leases, and they report it.
            match with_timeout(settlement_timeout(last_took), round).await {
                Ok(()) => just_started = false,
                Err(error) => {
                    tracing::debug!("could not read or store pauses and limits: {error:#}")
                }
            }
            last_took = started.elapsed();
            // When handlers pause thousands of tenants, most of the time must go to other work.
            let rest = (last_took * 10).min(poll / 2).min(MAX_LATENESS);
            sleep(rest).await;
            let _ = timeout(poll - rest, changed.notified()).await;
        }
    }

    /// Makes the pause that a handler asks for, if it asks for one. It holds here at once.
    pub(super) async fn pause_for(&self, error: &DeliveryError, message: &Envelope) {
        let (Next::Postpone(period), Some(failure)) = (error.next, error.failure()) else { return };
        let (name, scope) = match (error.pauses, message.tenant()) {
            (Some(Paused::Queue), _) => ("", LimitScope::Queue),
            (Some(Paused::Tenant), Some(name)) => {
                (name, LimitScope::Tenant(Tenant(name.to_owned())))
            }
            _ => return,
        };
        // The other attempts that were under way will ask for much the same.
        let end = Instant::now() + period;
        if self.current.read().pauses.get(name).is_some_and(|known| *known >= end - period / 10) {
            return;
        }
        let hold = || Arc::make_mut(&mut self.current.write()).pause_until(name, end);
        hold();
        let setting = Setting::Pause(failure.class().to_owned());
        let control = Control { author: Author::Code, scope, setting };
        let store = async {
            let _reading = self.reading.read().await;
            hold();
            self.store.0.set_control(&ControlChange::set(&self.queue, &control, Some(period))).await
        };
        let (queue, tenant, class) =
            (&self.queue, (!name.is_empty()).then_some(name), failure.class());
        match with_timeout(FAILOVER_TIMEOUT, store).await {
            Ok(()) => tracing::info!(queue, tenant, class, ?period, "a handler asked for a pause"),
            Err(error) => {
                tracing::warn!(queue, tenant, error = %format_args!("{error:#}"), "a handler's pause was not stored");
            }
        }
    }

    async fn read(&self) -> Result<Vec<ControlRow>> {
        // A reading that is under way may be on a silent connection, so it is not waited for long.
        let _reading = timeout(MAX_LATENESS, self.reading.write()).await;
        let asked = Instant::now();
        let rows = self.store.backend().controls(Some(&self.queue)).await?;
        let (controls, now) = (describe(&rows, &self.own)?, Instant::now());
        let limits =
            Arc::new(Limits::new(if self.poll.is_some() { &controls.limits } else { &[] }));
        let mut in_force = InForce { limits, read_at: Some(asked), ..InForce::default() };
        let read_at = rows.first().map_or(SystemTime::UNIX_EPOCH, |row| row.read_at.into());
        for pause in controls.pauses {
            let left = pause.until.map(|end| end.duration_since(read_at).unwrap_or_default());
            let name = pause.tenant.as_ref().map_or("", Tenant::as_str);
            in_force.pause_until(name, now + limits::period(left.unwrap_or(Duration::MAX)));
        }
        let mut current = self.current.write();
        if current.read_at <= in_force.read_at {
            *current = Arc::new(in_force);
        }
        Ok(rows)
    }

    async fn store_own(
        &self,
        rows: &[ControlRow],
        lifetime: Duration,
        just_started: bool,
    ) -> Result<()> {
        let stored: HashMap<_, _> = rows.iter().map(|row| (row.name.as_str(), row)).collect();
        for own in &self.own {
            if needs_writing(own, stored.get(&*own.name()).copied(), lifetime, just_started) {
                let change = ControlChange::set(&self.queue, own, Some(limits::period(lifetime)));
                self.store.0.set_control(&change).await?;
            }
        }
        Ok(())
    }
}

//! Wakes workers, in this process and in others, when a queue has work. Workers also poll, so a
//! notification may be lost.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::contract::{Backend, NewMessage};

/// The first notification goes to other processes at once, and later ones at most this often.
const THROTTLE: Duration = Duration::from_millis(10);
/// Slow notifications mean that the database and the workers are busy, so they thin out to this.
const MAX_THROTTLE: Duration = Duration::from_millis(100);
/// A notification this late is no better than a poll.
pub(super) const SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// Past this many queues, one notification wakes them all.
const MAX_NAMED_QUEUES: usize = 16;
/// Sent in place of a queue's name when a pause or a limit changes. No queue can have it.
pub(crate) const CONTROLS: &str = "\u{1}controls";

pub(crate) struct Notifier<B> {
    backend: Arc<B>,
    local: Mutex<Vec<(String, Weak<Notify>)>>,
    remote: Mutex<Unsent>,
}

#[derive(Default)]
struct Unsent {
    queues: BTreeSet<String>,
    all: bool,
    /// Alive while a task is sending.
    sender: Weak<()>,
}

impl<B> Notifier<B> {
    pub(super) fn new(backend: Arc<B>) -> Self {
        Self { backend, local: Mutex::default(), remote: Mutex::default() }
    }

    pub(crate) fn subscribe(&self, queue: &str) -> Arc<Notify> {
        let signal = Arc::new(Notify::new());
        let mut local = self.local.lock();
        local.retain(|(_, signal)| signal.strong_count() > 0);
        local.push((queue.to_owned(), Arc::downgrade(&signal)));
        signal
    }

    /// Wakes this process's workers of one queue, or of all.
    pub(crate) fn wake_local(&self, queue: Option<&str>) {
        let local = self.local.lock();
        let wanted =
            local.iter().filter(|(name, _)| queue.map_or(name != CONTROLS, |it| it == name));
        wanted.filter_map(|(_, signal)| signal.upgrade()).for_each(|signal| signal.notify_one());
    }
}

impl<B: Backend> Notifier<B> {
    /// Wakes the workers of these messages. Call it after the commit that stored them.
    pub(crate) fn announce<'a>(
        self: &Arc<Self>,
        messages: impl IntoIterator<Item = &'a NewMessage>,
    ) {
        let mut last = None;
        for queue in messages.into_iter().map(|message| message.envelope.queue.as_str()) {
            if last.replace(queue) != Some(queue) {
                self.wake_everywhere(Some(queue));
            }
        }
    }

    /// Wakes every process's workers of one queue, or of all.
    pub(crate) fn wake_everywhere(self: &Arc<Self>, queue: Option<&str>) {
        self.wake_local(queue);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if !self.backend.capabilities().notifications {
            return;
        }
        let mut unsent = self.remote.lock();
        match queue {
            Some(queue) if unsent.queues.contains(queue) => {}
            Some(queue) if unsent.queues.len() < MAX_NAMED_QUEUES => {
                unsent.queues.extend([queue.to_owned()])
            }
            _ => unsent.all = true,
        }
        if unsent.sender.strong_count() == 0 {
            let alive = Arc::new(());
            unsent.sender = Arc::downgrade(&alive);
            runtime.spawn(self.clone().send_unsent(alive));
        }
    }

    async fn send_unsent(self: Arc<Self>, _alive: Arc<()>) {
        while let Some(queues) = self.take_unsent() {
            let started = tokio::time::Instant::now();
            if let Ok(Err(error)) =
                tokio::time::timeout(SEND_TIMEOUT, self.backend.notify(&queues)).await
            {
                tracing::debug!("could not wake other processes: {error:#}");
            }
            tokio::time::sleep((started.elapsed() * 10).clamp(THROTTLE, MAX_THROTTLE)).await;
        }
    }

    fn take_unsent(&self) -> Option<Vec<String>> {
        let mut unsent = self.remote.lock();
        let queues = std::mem::take(&mut unsent.queues);
        if std::mem::take(&mut unsent.all) {
            return Some(Vec::new());
        }
        if queues.is_empty() {
            unsent.sender = Weak::new();
            return None;
        }
        Some(queues.into_iter().collect())
    }
}

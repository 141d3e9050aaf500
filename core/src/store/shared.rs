use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use super::batcher::Batcher;
use super::cache::Cache;
use super::key_guard::KeyGuards;
use super::notifier::Notifier;
use crate::model::Settings;
use crate::runtime::crash::Crashes;

/// What the clones of a store, and the operations begun on them, have in common.
pub(crate) struct Shared<B> {
    pub(crate) backend: Arc<B>,
    pub(crate) settings: Settings,
    pub(crate) notifier: Arc<Notifier<B>>,
    /// Keeps apart the messages, of any queue, that are suspected of crashing the process.
    pub(crate) suspects_turn: tokio::sync::Mutex<()>,
    pub(crate) crashes: Crashes,
    pub(crate) cache: Option<Arc<Cache>>,
    pub(super) batcher: Arc<Batcher<B>>,
    pub(super) guards: KeyGuards,
    /// Rises with each replay and falls with each new key.
    pub(super) replay_bias: AtomicU8,
}

impl<B> Shared<B> {
    pub(super) fn new(backend: B, settings: Settings, cache: Option<Arc<Cache>>) -> Self {
        let backend = Arc::new(backend);
        let notifier = Arc::new(Notifier::new(backend.clone()));
        let batcher = Arc::new(Batcher::new(backend.clone(), notifier.clone()));
        let (suspects_turn, crashes, guards, replay_bias) = Default::default();
        Self {
            backend,
            settings,
            notifier,
            suspects_turn,
            crashes,
            cache,
            batcher,
            guards,
            replay_bias,
        }
    }
}

//! Stores pauses and limits, for operators and for workers.

use std::time::Duration;

use super::notifier::{CONTROLS, SEND_TIMEOUT};
use super::shared::Shared;
use crate::contract::{Backend, ControlChange};
use crate::format::control::Control;
use crate::model::Result;
use crate::runtime::calls::{retry_conflicts, with_timeout};

impl ControlChange {
    pub(crate) fn set(queue: &str, control: &Control, lasts: Option<Duration>) -> Self {
        Self { value: Some(control.value()), lasts, ..Self::delete(queue, control.name()) }
    }

    pub(crate) fn delete(queue: &str, name: String) -> Self {
        Self { queue: queue.to_owned(), name, ..Self::default() }
    }
}

impl<B: Backend> Shared<B> {
    /// Commits a change, and tells every worker to read it before its next poll.
    pub(crate) async fn set_control(&self, change: &ControlChange) -> Result<()> {
        retry_conflicts(|| self.backend.set_control(change)).await?;
        self.notifier.wake_everywhere(Some(CONTROLS));
        Ok(())
    }

    /// The same for an operator, one change after another.
    pub(crate) async fn change_controls(&self, changes: &[ControlChange]) -> Result<()> {
        for change in changes {
            retry_conflicts(|| self.backend.set_control(change)).await?;
        }
        self.notifier.wake_local(Some(CONTROLS));
        // It is awaited, since an operator's process may end as soon as this returns.
        if self.backend.capabilities().notifications
            && let Err(error) =
                with_timeout(SEND_TIMEOUT, self.backend.notify(&[CONTROLS.into()])).await
        {
            tracing::debug!("could not wake other processes: {error:#}");
        }
        Ok(())
    }
}

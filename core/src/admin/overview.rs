//! How much work there is.

use super::api::Admin;
use crate::model::Result;
use crate::model::report::{Overview, QueueOverview};
use crate::runtime::calls::retry_conflicts;
use crate::store::counts;

impl Admin {
    /// Counts messages by queue, in the order of their names and with their pauses and limits, and
    /// unfinished operations. It only reads, but it reads every message.
    pub async fn overview(&self) -> Result<Overview> {
        self.with_controls(retry_conflicts(|| self.backend().overview()).await?).await
    }

    /// Like [`overview`](Self::overview), at a cost that does not grow with the backlog. It only reads.
    ///
    /// Up to 20,000 messages are counted exactly. In a longer outbox, counting stops at 10,000 for all
    /// large counts together, and those are estimated from a sample where that is possible. Each count
    /// [says which it is](QueueOverview::count). A backend of the first revision counts everything.
    pub async fn quick_overview(&self) -> Result<Overview> {
        if self.settings.revision < 2 {
            return self.overview().await;
        }
        self.with_controls(counts::of_all(self.backend()).await?).await
    }

    /// Sets the gauges of queue depth, age and pauses, and of unfinished operations, from a
    /// [`quick_overview`](Self::quick_overview). Call it when you are scraped, on one `Admin` that you keep. It
    /// only reads.
    pub async fn record_gauges(&self) -> Result<()> {
        self.quick_overview().await.map(|overview| self.gauges.record(&overview))
    }

    /// Makes [`record_gauges`](Self::record_gauges) leave out `onceward_operations` and
    /// `onceward_receipts`. The `onceward_unfinished_` gauges say the same, and strict parsers take
    /// `onceward_receipts` for a second definition of the counter `onceward_receipts_total`.
    #[must_use]
    pub fn without_old_gauge_names(mut self) -> Self {
        self.gauges.omit_old_names = true;
        self
    }

    async fn with_controls(&self, mut overview: Overview) -> Result<Overview> {
        let mut controls = self.controls().await?;
        for queue in &mut overview.queues {
            queue.controls = controls.remove(&queue.name).unwrap_or_default();
        }
        let empty = |(name, controls)| QueueOverview { name, controls, ..QueueOverview::default() };
        overview.queues.extend(controls.into_iter().map(empty));
        overview.queues.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(overview)
    }
}

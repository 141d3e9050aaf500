//! Reads history: operators' acts, and samples.

use std::collections::BTreeSet;

use super::api::Admin;
use super::filter::{ActFilter, Page};
use crate::contract::{Entries, EntryRow, HistoryQuery};
use crate::format::history::{Record, queue_hash, queues_hash};
use crate::model::history::{ActInfo, Sample};
use crate::model::limits::BATCH;
use crate::model::{Result, Timestamp};
use crate::rules::history::SAMPLES_KEPT_FOR;
use crate::runtime::calls::retry_conflicts;

impl Admin {
    /// Lists what operators have done in the last 400 days, newest first. It only reads.
    pub async fn acts(&self, filter: &ActFilter) -> Result<Page<ActInfo, ActFilter>> {
        let entries = self.history(&filter.0).await?;
        let next = entries.get(filter.0.limit - 1).map(|(last, _)| {
            ActFilter(HistoryQuery { before: (last.at, last.number), ..filter.0.clone() })
        });
        let items = entries.iter().filter_map(|(row, record)| record.act_info(row.at)).collect();
        Ok(Page { items, next })
    }

    /// The samples of a queue that keeps [history](crate::Queue::history), oldest first: those of the
    /// hour up to the newest, or the newest 1,000. It only reads.
    ///
    /// Each worker stores one after every ten polls, unless the queue was idle.
    pub async fn samples(&self, queue: &str) -> Result<Vec<Sample>> {
        let entries =
            self.history(&HistoryQuery::newest(Entries::OfOwner(queue_hash(queue)), BATCH)).await?;
        let start =
            entries.first().map_or(Timestamp::default(), |it| it.0.at.minus(SAMPLES_KEPT_FOR));
        let recent = entries.iter().rev().filter(|(row, _)| row.at >= start);
        Ok(recent.filter_map(|(row, record)| record.sample_info(row.at)).collect())
    }

    /// The queues that have had [samples](Self::samples) lately, although they may be empty now. It only reads.
    pub async fn sampled_queues(&self) -> Result<BTreeSet<String>> {
        let entries =
            self.history(&HistoryQuery::newest(Entries::OfOwner(queues_hash()), BATCH)).await?;
        Ok(entries.into_iter().filter_map(|(_, record)| record.queue).collect())
    }

    pub(super) async fn history(&self, query: &HistoryQuery) -> Result<Vec<(EntryRow, Record)>> {
        let rows = retry_conflicts(|| self.backend().list_history(query)).await?;
        rows.into_iter().map(|row| Record::decode(&row.data).map(|record| (row, record))).collect()
    }
}

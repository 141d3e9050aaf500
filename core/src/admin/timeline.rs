//! Reads what happened to an operation: its row, its messages and its history.

use std::collections::BTreeSet;

use super::api::{Admin, describe_message};
use super::events::{Entry, assemble};
use crate::contract::{Entries, Find, HistoryQuery, MessageQuery, MessageRow};
use crate::format::history::text_hash;
use crate::model::history::Timeline;
use crate::model::limits::{BATCH, SEARCHED_MESSAGES};
use crate::model::report::MessageInfo;
use crate::model::{OperationName, Result, Subject, Timestamp};
use crate::rules::history::{entries_of, whole_tenant};
use crate::runtime::calls::retry_conflicts;

/// Bounds the content that one timeline holds.
const CONTENT_BUDGET: usize = 64 << 20;
/// How close to a request's first message the search for its row gets. Rows and times rise only roughly
/// together, so it also starts this far ahead.
const SLACK: i64 = 2000;

impl Admin {
    /// What happened to an operation or a receipt: the request, its messages and their follow-ups, each
    /// attempt, operators' acts and the final answer. `None` if nothing is known of it. It only reads.
    ///
    /// Only a queue that keeps [history](crate::Queue::history) shows its attempts, and its messages
    /// once they are delivered.
    ///
    /// ```
    /// # async fn run(admin: onceward::admin::Admin, subject: onceward::Subject) -> onceward::Result<()> {
    /// for event in admin.timeline(&subject).await?.into_iter().flat_map(|it| it.events) {
    ///     println!("{:?}: {}", event.at, event.kind);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn timeline(&self, subject: &Subject) -> Result<Option<Timeline>> {
        self.settings.require_revision_2("a timeline")?;
        let (name, operation) = (subject.name(), self.operation(subject).await?);
        let (mut entries, truncated) = self.entries(entries_of(&name)).await?;
        entries.retain(|(_, record)| record.subject().as_ref() == Some(&name));

        let named = || entries.iter().filter_map(|(_, record)| record.message.as_ref());
        let enqueued = named().map(|message| Timestamp::from_micros(message.enqueued));
        let start = enqueued.chain(operation.as_ref().map(|it| it.created_at.into())).min();
        let (mut messages, partly_searched) = self.messages_after(&name, start).await?;
        if partly_searched {
            let rows = Vec::from_iter(BTreeSet::from_iter(named().map(|message| message.row)));
            messages.extend(self.find_messages(Find::Rows(&rows)).await?);
            messages.extend(self.find_messages(Find::Deciding(&name.id())).await?);
        }
        messages.retain(|message| message.envelope.operation.as_ref() == Some(&name));
        if let (Subject::Operation(tenant, _), Some(start)) = (subject, start) {
            let erasures = HistoryQuery::newest(entries_of(&whole_tenant(tenant)), 1);
            entries.extend(self.history(&HistoryQuery { since: start, ..erasures }).await?);
        }
        let timeline = assemble(operation, messages, entries)?;
        Ok(timeline.map(|timeline| Timeline { truncated, partly_searched, ..timeline }))
    }

    /// The same for one message, by its row id and its message id. Once it is gone, only the two together
    /// find it. It only reads.
    pub async fn message_timeline(&self, row: i64, id: &str) -> Result<Option<Timeline>> {
        self.settings.require_revision_2("a timeline")?;
        let messages = self.find_messages(Find::Rows(&[row])).await?;
        let id = messages.first().map_or(id, |message| &message.envelope.id);
        let (mut entries, truncated) = self.entries(Entries::OfMessage(text_hash(id))).await?;
        entries.retain(|(_, record)| record.message.as_ref().is_some_and(|it| it.row == row));
        Ok(assemble(None, messages, entries)?.map(|timeline| Timeline { truncated, ..timeline }))
    }

    /// Those of these messages that are stored, in the order of their rows and without their payloads. It
    /// only reads.
    pub async fn messages_at(&self, rows: &[i64]) -> Result<Vec<MessageInfo>> {
        let (rows, mut messages) =
            (Vec::from_iter(BTreeSet::from_iter(rows.iter().copied())), Vec::new());
        for batch in rows.chunks(BATCH) {
            messages.extend(self.find_messages(Find::Rows(batch)).await?);
        }
        messages.sort_unstable_by_key(|message| message.row);
        messages.into_iter().map(|message| describe_message(message, false)).collect()
    }

    /// The message that decides an operation, if it is still stored, without its payload. It only reads.
    pub async fn deciding_message(&self, subject: &Subject) -> Result<Option<MessageInfo>> {
        let message = self.find_messages(Find::Deciding(&subject.name().id())).await?.pop();
        message.map(|message| describe_message(message, false)).transpose()
    }

    pub(super) async fn find_messages(&self, find: Find<'_>) -> Result<Vec<MessageRow>> {
        retry_conflicts(|| self.backend().find_messages(find)).await
    }

    /// The newest entries with as much content as the budget allows, and whether there are older ones.
    async fn entries(&self, entries: Entries) -> Result<(Vec<Entry>, bool)> {
        let mut query = HistoryQuery::newest(entries, BATCH);
        let count = self.history(&query).await?.len();
        if count == 0 {
            return Ok(Default::default());
        }
        // There is room for those that have been stored since they were counted.
        query.limit = BATCH.min(count + 8);
        query.max_content = CONTENT_BUDGET / query.limit;
        let entries = self.history(&query).await?;
        let truncated = entries.len() == query.limit;
        Ok((entries, truncated))
    }

    /// Searches the outbox for an operation's messages, and says whether it searched only a part.
    ///
    /// An index would slow every request, so a long outbox is searched only from the time `start` on.
    async fn messages_after(
        &self,
        name: &OperationName,
        start: Option<Timestamp>,
    ) -> Result<(Vec<MessageRow>, bool)> {
        let range =
            |after| retry_conflicts(move || self.backend().row_range(after, SEARCHED_MESSAGES));
        let (mut after, mut rows) = (0, range(0).await?);
        if let Some(start) = start.filter(|_| rows.end < rows.last) {
            after = self.row_before(start, rows.last).await?;
            rows = range(after).await?;
        }
        let (operation_key, until) = (Some(name.key.clone()), Some(rows.end));
        let query =
            MessageQuery { operation_key, after, until, limit: BATCH, ..Default::default() };
        Ok((self.list_messages(&query).await?, after > 0 || rows.end < rows.last))
    }

    /// A row id that lies a little before the first message that was enqueued at `time` or later.
    async fn row_before(&self, time: Timestamp, last: i64) -> Result<i64> {
        let (mut low, mut high) = (0, last);
        while high - low > SLACK {
            let after = low.midpoint(high);
            let next =
                self.list_messages(&MessageQuery { after, limit: 1, ..Default::default() }).await?;
            match next.first().filter(|next| next.created_at < time) {
                Some(next) => low = next.row,
                None => high = after,
            }
        }
        Ok((low - SLACK).max(0))
    }
}

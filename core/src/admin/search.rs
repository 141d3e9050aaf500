//! Finds operations and messages by a key or an id.

use std::collections::{BTreeMap, HashSet};

use super::api::{Admin, describe_message};
use crate::contract::{Entries, Find, HistoryQuery, MessageQuery};
use crate::format::history::text_hash;
use crate::model::history::{Found, MessageName};
use crate::model::limits::{BATCH, SEARCHED_MESSAGES};
use crate::model::report::MessageState;
use crate::model::{OperationId, OperationName, Result, Space, Subject, Tenant, check_id};
use crate::rules::history::entries_of;
use crate::runtime::calls::retry_conflicts;

/// A key is stored under a hash that begins with its tenant, so each tenant takes a look-up of its own.
const SEARCHED_SCOPES: usize = 2000;
/// The walk through the tenants starts at this many places at once, which saves round trips.
const WALKS: u8 = 128;
const MAX_FOUND: usize = 100;

/// What to [find](Admin::find). Bare text converts into one.
///
/// ```
/// # async fn run(admin: onceward::admin::Admin) -> onceward::Result<()> {
/// let found = admin.find(onceward::admin::Search::new("order-0123456789").exhaustive()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    text: String,
    tenant: Option<Tenant>,
    exhaustive: bool,
}

impl Search {
    /// Looks for an idempotency key, a provider key or a message id, byte for byte.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), tenant: None, exhaustive: false }
    }

    /// Finds only this tenant's operations and messages.
    pub fn tenant(self, tenant: &Tenant) -> Self {
        Self { tenant: Some(tenant.clone()), ..self }
    }

    /// Reads every message and looks under every tenant, however long that takes.
    pub fn exhaustive(self) -> Self {
        Self { exhaustive: true, ..self }
    }
}

impl From<&str> for Search {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

/// What has been found so far.
struct Hits<'a> {
    search: &'a Search,
    subjects: BTreeMap<(i16, String, String), Subject>,
    messages: BTreeMap<i64, MessageName>,
    partial: bool,
}

impl Hits<'_> {
    fn add(&mut self, subject: Option<OperationName>, message: Option<MessageName>) {
        let text = &self.search.text;
        // Hashes can collide, so the text itself is compared.
        if subject.as_ref().is_some_and(|it| it.key == *text)
            || message.as_ref().is_some_and(|it| it.id == *text)
        {
            self.insert(subject, message);
        }
    }

    fn insert(&mut self, subject: Option<OperationName>, message: Option<MessageName>) {
        let of_subject =
            subject.as_ref().filter(|it| it.space == Space::Tenant).map(|it| &it.scope);
        let of_message = message.as_ref().and_then(|it| it.tenant.as_ref()).map(|it| &it.0);
        let owner = if subject.is_some() { of_subject } else { of_message };
        if self.search.tenant.as_ref().is_some_and(|tenant| owner != Some(&tenant.0)) {
            return;
        }
        if self.subjects.len() + self.messages.len() >= MAX_FOUND {
            self.partial = true;
        } else if let Some(name) = subject {
            let order = (name.space as i16, name.scope.clone(), name.key.clone());
            self.subjects.insert(order, Subject::from_name(name));
        } else {
            self.messages.extend(message.map(|message| (message.row, message)));
        }
    }
}

impl Admin {
    /// Finds up to 100 operations, receipts and messages by an idempotency key, a provider key or a
    /// message id, when you may not know which it is or whose. A number that is none of those is taken
    /// for a stored message's row id. It only reads.
    ///
    /// Indexes serve it for whatever is in history and for deciding messages. Beyond those it looks under
    /// about 2,000 tenants and consumers, among the oldest 20,000 messages and among the oldest 1,000 dead
    /// ones, unless it is [exhaustive](Search::exhaustive). A standalone holder's provider key is not
    /// stored, and cannot be found.
    pub async fn find(&self, search: impl Into<Search>) -> Result<Found> {
        self.settings.require_revision_2("a search")?;
        let search = &search.into();
        let (subjects, messages, partial) = Default::default();
        let mut hits = Hits { search, subjects, messages, partial };
        // Nothing is stored under such a text, and Postgres would refuse a query that holds NUL.
        if check_id("text", &search.text).is_ok() {
            self.search_history(&mut hits).await?;
            self.search_operations(&mut hits).await?;
            self.search_messages(&mut hits).await?;
        }
        if let (Ok(row), true) =
            (search.text.parse(), hits.subjects.is_empty() && hits.messages.is_empty())
        {
            for message in self.messages_at(&[row]).await? {
                hits.insert(message.subject.as_ref().map(Subject::name), Some(message.name()));
            }
        }
        let (subjects, messages) = (hits.subjects.into_values(), hits.messages.into_values());
        Ok(Found {
            subjects: subjects.collect(),
            messages: messages.collect(),
            partial: hits.partial,
        })
    }

    async fn search_history(&self, hits: &mut Hits<'_>) -> Result<()> {
        let Search { text, tenant, .. } = hits.search;
        let of_tenant = |it: &Tenant| entries_of(&OperationName::new(Space::Tenant, &it.0, text));
        let by_key = tenant.as_ref().map_or(Entries::OfKey(text_hash(text)), of_tenant);
        for entries in [by_key, Entries::OfMessage(text_hash(text))] {
            let entries = self.history(&HistoryQuery::newest(entries, BATCH)).await?;
            hits.partial |= entries.len() == BATCH;
            entries
                .iter()
                .for_each(|(_, record)| hits.add(record.subject(), record.message_name()));
        }
        Ok(())
    }

    /// Each row that a seek meets names a scope. For a new one, the next round seeks the key in that
    /// scope, and the first row of the scope after it.
    async fn search_operations(&self, hits: &mut Hits<'_>) -> Result<()> {
        let Search { text, tenant, exhaustive } = hits.search;
        if let Some(tenant) = tenant {
            let row =
                self.store.find(&OperationName::new(Space::Tenant, &tenant.0, text).id()).await?;
            hits.add(row.map(|row| row.name), None);
            return Ok(());
        }
        let mut seen = HashSet::new();
        let mut starts: Vec<_> = (0..WALKS).map(|walk| scope_at(u64::from(walk) << 57)).collect();
        while !starts.is_empty() {
            let round = starts.split_off(starts.len().saturating_sub(BATCH));
            for name in retry_conflicts(|| self.backend().seek_operations(&round)).await? {
                if seen.len() >= SEARCHED_SCOPES && !exhaustive {
                    hits.partial = true;
                } else if seen.insert((name.space, name.scope.clone())) {
                    let id = OperationName::new(name.space, &name.scope, text).id();
                    let scope = id.0.first_chunk().copied().map_or(0, u64::from_be_bytes);
                    starts.extend([id].into_iter().chain(scope.checked_add(1).map(scope_at)));
                }
                hits.add(Some(name), None);
            }
        }
        Ok(())
    }

    async fn search_messages(&self, hits: &mut Hits<'_>) -> Result<()> {
        let Search { text, exhaustive, .. } = hits.search;
        let mut query = MessageQuery { id: Some(text.clone()), limit: BATCH, ..Default::default() };
        let mut messages = Vec::new();
        if !exhaustive {
            let rows = retry_conflicts(|| self.backend().row_range(0, SEARCHED_MESSAGES)).await?;
            query.until = Some(rows.end);
            if rows.end < rows.last {
                hits.partial = true;
                let state = Some(MessageState::Dead);
                let dead = MessageQuery { state, limit: BATCH, ..MessageQuery::default() };
                messages = self.list_messages(&dead).await?;
                messages.retain(|message| message.envelope.id == *text);
                messages.extend(self.find_messages(Find::DecidingWithId(text)).await?);
            }
        }
        messages.extend(self.list_messages(&query).await?);
        for message in messages {
            let subject = message.envelope.operation.clone();
            hits.add(subject, Some(describe_message(message, false)?.name()));
        }
        Ok(())
    }
}

/// The lowest id whose first 8 bytes are `prefix`.
fn scope_at(prefix: u64) -> OperationId {
    let mut id = [0; 32];
    id[..8].copy_from_slice(&prefix.to_be_bytes());
    OperationId(id)
}

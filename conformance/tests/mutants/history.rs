//! Backends that mishandle history and bounded reads.

use async_trait::async_trait;
use onceward::Isolation;
use onceward::Result;
use onceward::contract::{
    Count, Entries, EntryRow, HistoryQuery, MessageQuery, MessageRow, NewEntry, OperationId,
    OperationName, Transaction,
};
use onceward_conformance::mutation::{Connection, Decorator, Inner};

/// Defines a mutant that overrides one method.
macro_rules! mutants {
    ($($(#[$doc:meta])* $name:ident: fn $method:ident($($argument:tt)*) -> $output:ty $body:block)*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub(crate) struct $name;

        #[async_trait]
        impl Decorator for $name {
            async fn $method(&self, $($argument)*) -> Result<$output> $body
        }
    )*};
}

mutants! {
    EntriesCommitAlone: fn record(inner: &Inner, _: &mut Connection, entries: &[NewEntry]) -> () {
        let mut own = inner.begin(Isolation::ReadCommitted).await?;
        inner.record(&mut own, entries).await?;
        own.commit().await
    }
    HistoryNotRedacted: fn redact_history(_: &Inner, _: &mut Connection, _: Entries) -> () {
        Ok(())
    }
    /// Two tenants that use one key then share a timeline.
    SubjectIgnoresScope: fn list_history(inner: &Inner, query: &HistoryQuery) -> Vec<EntryRow> {
        let mut query = query.clone();
        if let Entries::OfSubject(key, _) = query.entries {
            query.entries = Entries::OfKey(key);
        }
        inner.list_history(&query).await
    }
    OnlyExpiredDeleted: fn delete_history(inner: &Inner, _: Entries, limit: usize) -> u64 {
        inner.delete_history(Entries::Expired, limit).await
    }
    CapUnreported: fn count_messages(inner: &Inner, queue: Option<&str>, cap: usize) -> Vec<Count> {
        let mut counts = inner.count_messages(queue, cap).await?;
        counts.iter_mut().for_each(|count| count.capped = false);
        Ok(counts)
    }
    CapIgnored: fn count_messages(inner: &Inner, queue: Option<&str>, _: usize) -> Vec<Count> {
        inner.count_messages(queue, 1 << 30).await
    }
    LastRowIgnored: fn list_messages(inner: &Inner, query: &MessageQuery) -> Vec<MessageRow> {
        let mut query = query.clone();
        query.until = None;
        inner.list_messages(&query).await
    }
    SeeksOnlyExactIds: fn seek_operations(inner: &Inner, starts: &[OperationId]) -> Vec<OperationName> {
        let mut names = inner.seek_operations(starts).await?;
        names.retain(|name| starts.contains(&name.id()));
        Ok(names)
    }
}

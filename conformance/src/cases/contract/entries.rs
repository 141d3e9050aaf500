//! Entries of history.

use std::time::Duration;

use anyhow::Result;
use onceward::contract::{
    Administration, Entries, EntryRow, HistoryQuery, NewEntry, Outbox, Timestamp, Transaction,
};

use crate::cases::support::samples::*;
use crate::fixture::context::TestContext;

cases![
    entries_commit_and_roll_back_with_their_transaction,
    each_choice_finds_only_its_own_entries,
    entries_are_paged_newest_first,
    redaction_drops_only_the_chosen_content,
    deletion_keeps_to_its_choice_and_its_limit,
];

fn entry(number: i64, owner: i64) -> NewEntry {
    let mut entry = NewEntry::default();
    (entry.number, entry.owner_hash, entry.keep) = (number, owner, HOUR);
    (entry.data, entry.content) = (AWKWARD_BYTES, Some(AWKWARD_BYTES));
    entry
}

fn about(number: i64, key: i64, scope: i64, message: i64) -> NewEntry {
    let mut entry = entry(number, i64::MIN);
    (entry.key_hash, entry.scope_hash, entry.message_hash) =
        (Some(key), Some(scope), Some(message));
    entry
}

fn query(entries: Entries) -> HistoryQuery {
    let mut query = HistoryQuery::default();
    (query.entries, query.limit, query.max_content) = (entries, 1000, 1 << 20);
    query.before = (Timestamp::from_micros(i64::MAX), 0);
    query
}

async fn put(context: &TestContext, entries: &[NewEntry]) -> Result<()> {
    let mut transaction = context.begin().await?;
    context.backend.record(&mut transaction, entries).await?;
    Ok(transaction.commit().await?)
}

async fn numbers_of(context: &TestContext, entries: Entries) -> Result<Vec<i64>> {
    let rows = context.backend.list_history(&query(entries)).await?;
    Ok(rows.iter().map(|row| row.number).collect())
}

async fn entries_commit_and_roll_back_with_their_transaction(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let mut transaction = context.begin().await?;
    context.backend.record(&mut transaction, &[entry(1, 1)]).await?;
    transaction.rollback().await?;
    expect!(
        "the entries after a rollback",
        numbers_of(&context, Entries::OfOwner(1)).await?,
        [0; 0]
    );

    let mut entries = [entry(1, 1), entry(2, 1), entry(3, 1), entry(4, 1)];
    entries[1].content = None;
    entries[2].content = Some(Default::default());
    (entries[3].content, entries[3].keep) = (Some(vec![7; 100_000].into()), CENTURY);
    put(&context, &entries).await?;
    let mut query = query(Entries::OfOwner(1));
    let rows = context.backend.list_history(&query).await?;
    let stored = Vec::from_iter(rows.iter().rev().map(|it| (it.number, &it.data, &it.content)));
    expect!("the entries", stored, entries.each_ref().map(|it| (it.number, &it.data, &it.content)));

    query.max_content = AWKWARD_BYTES.len();
    let rows = context.backend.list_history(&query).await?;
    let has_content = Vec::from_iter(rows.iter().map(|it| it.content.is_some()));
    expect!("which have content that fits", has_content, [false, true, false, true]);
    Ok(())
}

async fn each_choice_finds_only_its_own_entries(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let mut expired = entry(5, 0);
    expired.keep = INSTANT;
    put(
        &context,
        &[about(1, 7, 8, 9), about(2, 7, 9, 7), about(3, 8, 8, i64::MAX), entry(4, 7), expired],
    )
    .await?;
    for (entries, expected) in [
        (Entries::OfOwner(i64::MIN), &[3, 2, 1][..]),
        (Entries::OfOwner(7), &[4]),
        (Entries::OfKey(7), &[2, 1]),
        (Entries::OfKey(0), &[]),
        (Entries::OfSubject(7, 8), &[1]),
        (Entries::OfMessage(7), &[2]),
        (Entries::OfMessage(i64::MAX), &[3]),
        (Entries::Expired, &[5]),
    ] {
        expect!(
            &format!("the entries {entries:?}"),
            numbers_of(&context, entries).await?,
            expected
        );
    }
    Ok(())
}

async fn entries_are_paged_newest_first(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    put(&context, &Vec::from_iter((2000..3100).map(|number| entry(number, 1)))).await?;
    context.backend.advance_time(Duration::from_secs(600)).await?;
    put(&context, &[entry(-2, 1), entry(-1, 1)]).await?;

    let (mut query, mut rows) = (query(Entries::OfOwner(1)), Vec::<EntryRow>::new());
    query.limit = 400;
    for _ in 0..4 {
        rows.extend(context.backend.list_history(&query).await?);
        query.before = rows.last().map_or(query.before, |last| (last.at, last.number));
    }
    let expected = Vec::from_iter([-1, -2].into_iter().chain((2000..3100).rev()));
    expect!("the entries", Vec::from_iter(rows.iter().map(|it| it.number)), expected);

    let mut recent = self::query(Entries::OfOwner(1));
    recent.since = rows[1].at;
    expect!("the recent entries", context.backend.list_history(&recent).await?, rows[..2]);
    Ok(())
}

async fn redaction_drops_only_the_chosen_content(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    put(&context, &[about(1, 7, 8, 1), about(2, 7, 8, 2), about(3, 7, 9, 3)]).await?;
    let mut transaction = context.begin().await?;
    context.backend.redact_history(&mut transaction, Entries::OfSubject(7, 8)).await?;
    transaction.commit().await?;
    let rows = context.backend.list_history(&query(Entries::OfKey(7))).await?;
    let kept =
        Vec::from_iter(rows.iter().map(|it| (it.data == AWKWARD_BYTES, it.content.is_some())));
    expect!("which have data and content", kept, [(true, true), (true, false), (true, false)]);
    Ok(())
}

async fn deletion_keeps_to_its_choice_and_its_limit(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let mut lasting = entry(5, 2);
    lasting.keep = 3 * HOUR;
    put(&context, &[entry(1, 1), entry(2, 1), entry(3, 1), entry(4, 2), lasting]).await?;
    let delete = |entries, limit| context.backend.delete_history(entries, limit);
    expect!("the expired that were deleted", delete(Entries::Expired, 10).await?, 0);
    let owned = [delete(Entries::OfOwner(1), 2).await?, delete(Entries::OfOwner(1), 2).await?];
    expect!("one owner's that were deleted", owned, [2, 1]);
    context.backend.advance_time(2 * HOUR).await?;
    expect!("the expired that were deleted later", delete(Entries::Expired, 10).await?, 1);
    expect!("the entries left", numbers_of(&context, Entries::OfOwner(2)).await?, [5]);
    Ok(())
}

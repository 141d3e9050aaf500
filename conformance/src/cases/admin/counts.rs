//! Reads whose cost does not grow with the tables.

use std::time::SystemTime;

use anyhow::Result;
use onceward::admin::{Accuracy, MessageFilter, MessageState, OperationFilter, Search, Severity};
use onceward::contract::{
    Acceptance, Action, Administration, Find, MessageQuery, NewMessage, OperationId, OperationName,
    Operations, Space, State,
};
use onceward::{Message, Subject, Tenant};

use crate::cases::support::expect::won;
use crate::cases::support::samples::*;
use crate::cases::support::workers::reject_due_messages;
use crate::fixture::context::TestContext;

cases![
    a_quick_overview_of_a_short_outbox_is_exact,
    a_count_stops_at_its_cap_and_hides_no_other_kind,
    a_long_outbox_is_estimated_and_still_searched,
    a_range_of_rows_bounds_a_listing,
    messages_are_found_by_row_operation_and_id,
    a_seek_names_the_next_operation,
    listings_choose_by_time,
];

/// Leaves one message that is leased, one dead, two blocked, three scheduled and four due.
async fn put_every_state(context: &TestContext) -> Result<()> {
    context
        .put(&[ordered("dead", "k"), ordered("b1", "k"), ordered("b2", "k"), unordered("leased")])
        .await?;
    let [dead, _leased] = context.lease_exactly(["dead", "leased"]).await?;
    context.settle_one(dead.to(Action::Bury)).await?;
    context.lease_exactly([]).await?;
    let scheduled = numbered(3).into_iter().map(|it| delayed(it, HOUR));
    context.put(&Vec::from_iter(scheduled.chain(numbered(4)))).await
}

async fn a_quick_overview_of_a_short_outbox_is_exact(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let admin = context.store.admin();
    expect!("an empty overview", admin.quick_overview().await?, Default::default());
    put_every_state(&context).await?;
    context.put(&LOOKALIKES.map(|queue| on_queue(ordered("a", "k"), queue))).await?;
    context.put(&Vec::from_iter(numbered(150).into_iter().map(|it| on_queue(it, "long")))).await?;
    context
        .put_claims(&[&claim("a"), &lapsed_claim("b"), &claim_in("c", State::Processing)])
        .await?;

    let [mut quick, mut whole] = [admin.quick_overview().await?, admin.overview().await?];
    for overview in [&mut quick, &mut whole] {
        let ages = overview.queues.iter_mut().map(|queue| &mut queue.oldest_due);
        ages.chain([&mut overview.operations.oldest_running])
            .flatten()
            .for_each(|age| *age = INSTANT);
    }
    expect!("the quick overview", quick, whole);
    expect!("its queues", quick.queues.len(), 8);
    Ok(())
}

async fn a_count_stops_at_its_cap_and_hides_no_other_kind(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    put_every_state(&context).await?;
    context.put(&numbered(50)).await?;
    context.put(&[on_queue(unordered("a"), "other")]).await?;
    let counts = context.backend.count_messages(Some(QUEUE), 10).await?;
    expect_match!("the queues", counts, counts if counts.iter().all(|it| it.queue == QUEUE));
    let of = |state| {
        let counts = counts.iter().filter(|it| it.state == state);
        counts.fold((0, false), |sum, it| (sum.0 + it.count, sum.1 || it.capped))
    };
    expect_match!("the due", of(MessageState::Due), (9 | 10, true));
    expect!(
        "the blocked and the dead",
        [of(MessageState::Blocked), of(MessageState::Dead)],
        [(2, false), (1, false)]
    );

    let claims = Vec::from_iter(numbers(5).iter().map(|key| claim_in(key, State::Processing)));
    context.put_claims(&Vec::from_iter(&claims)).await?;
    expect!("the unfinished", context.backend.count_unfinished(3).await?.operations.processing, 3);
    Ok(())
}

/// Messages that only make the outbox long.
fn backlog(count: usize) -> Vec<NewMessage> {
    vec![on_queue(unordered("filler"), "backlog"); count]
}

async fn a_long_outbox_is_estimated_and_still_searched(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let (admin, request) = (context.store.admin(), request("order")?);
    put_every_state(&context).await?;
    context.put(&backlog(23_000)).await?;
    let mut operation = won(context.store.begin(&request).await?)?;
    operation.enqueue(Message::new("emails", "receipt")?.with_id("email")?);
    operation.accept(Message::new("payments", "charge")?.with_id("charge")?).await?;

    let queues = admin.quick_overview().await?.queues;
    let due = queues.first().map(|backlog| backlog.count(MessageState::Due));
    expect_match!("the backlog", due, Some(due) if due.accuracy == Accuracy::Estimated && (21_000..=25_000).contains(&due.number));
    let dead = queues.last().map(|work| work.count(MessageState::Dead).to_string());
    expect!("the dead of another queue", dead.as_deref(), Some("1"));
    let findings = admin.diagnose().await?;
    let warns = |it: &&onceward::admin::Finding| {
        it.check == "blocked_keys" && it.severity == Severity::Warning
    };
    expect!("the warnings of blocked keys", findings.iter().filter(warns).count(), 1);

    let timeline = admin.timeline(&subject(&request)).await?;
    let stored = timeline.iter().flat_map(|it| &it.messages).map(|it| it.id.as_str());
    expect!("the operation's messages", Vec::from_iter(stored), ["email", "charge"]);
    expect_match!(
        "a search for the deciding message",
        admin.find("charge").await?.subjects[..],
        [_]
    );
    expect_match!("a search for the other", admin.find("email").await?, found if found.is_empty() && found.partial);
    let found = admin.find(Search::new("email").exhaustive()).await?;
    expect!(
        "an exhaustive search",
        (found.subjects, found.partial),
        (vec![subject(&request)], false)
    );
    Ok(())
}

async fn a_range_of_rows_bounds_a_listing(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    expect!("the range of no rows", context.backend.row_range(0, 5).await?, Default::default());
    let of = |key: &str| {
        let mut message = unordered(key);
        message.envelope.operation = Some(OperationName::new(Space::Tenant, TENANT, key));
        message
    };
    context.put(&[&LOOKALIKES.map(of)[..], &[of("resume")]].concat()).await?;
    let rows = Vec::from_iter(context.stored().await?.iter().map(|it| it.row));
    for (after, limit, end) in
        [(0, 1, rows[0]), (rows[0], 2, rows[2]), (rows[4], 9, rows[6]), (rows[6], 1, 0)]
    {
        let range = context.backend.row_range(after, limit).await?;
        expect!("the range's end and the last row", (range.end, range.last), (end, rows[6]));
    }
    let mut query = MessageQuery::default();
    (query.operation_key, query.until, query.limit) = (Some("resume".into()), Some(rows[5]), 10);
    let listed = context.backend.list_messages(&query).await?;
    expect!("the rows of one key", Vec::from_iter(listed.iter().map(|it| it.row)), rows[..1]);
    Ok(())
}

async fn messages_are_found_by_row_operation_and_id(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let batch: [Acceptance; 6] = LOOKALIKES.map(acceptance);
    context.backend.accept(&batch).await?;
    context.put(&[unordered("resume")]).await?;
    let last = context.stored().await?.last().map_or(0, |it| it.row);
    for (find, expected) in [
        (Find::Rows(&[last, last + 1]), &["resume"][..]),
        (Find::Rows(&[]), &[]),
        (Find::Deciding(&batch[1].claim.id), &["Resume"]),
        (Find::Deciding(&claim("absent").id), &[]),
        (Find::DecidingWithId("resume"), &["resume"]),
    ] {
        expect!(&format!("{find:?}"), ids(&context.backend.find_messages(find).await?), expected);
    }
    Ok(())
}

async fn a_seek_names_the_next_operation(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let named = |n: &String| claim_of(OperationName::new(Space::Tenant, n, "shared"));
    let mut claims = Vec::from_iter(numbers(150).iter().map(named));
    claims.push(claim_of(OperationName::new(Space::Consumer, "7", "receipt")));
    claims.push(claim_of(OperationName::new(Space::Tenant, "7", "own")));
    claims.sort_by_key(|claim| claim.id);
    context.put_claims(&Vec::from_iter(&claims)).await?;

    let (lowest, highest) =
        (OperationId::from_slice(&[0; 32])?, OperationId::from_slice(&[0xff; 32])?);
    let mut names = context.backend.seek_operations(&[lowest, claims[9].id, highest]).await?;
    names.sort_by_key(OperationName::id);
    expect!("the names", names, [claims[0].name.clone(), claims[9].name.clone()]);

    let admin = context.store.admin();
    for claim in claims.iter().filter(|claim| claim.name.key != "shared") {
        let found = admin.find(claim.name.key.as_str()).await?;
        expect!("what a key finds", (found.subjects.len(), found.partial), (1, false));
    }
    let found = admin.find("shared").await?;
    expect!("what a common key finds", (found.subjects.len(), found.partial), (100, true));
    let found = admin.find(Search::new("shared").tenant(&Tenant::new("7")?)).await?.subjects;
    expect_match!("what it finds of one tenant", found[..], [Subject::Operation(tenant, _)] if tenant.as_str() == "7");
    Ok(())
}

async fn listings_choose_by_time(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let admin = context.store.admin();
    won(context.store.accept(&request("old")?, message("old")?).await?)?;
    context.backend.advance_time(HOUR).await?;
    won(context.store.accept(&request("new")?, message("new")?).await?)?;

    let stored = admin.messages(&MessageFilter::default()).await?.items;
    let time = stored.last().map_or(SystemTime::UNIX_EPOCH, |new| new.created_at);
    for (filter, id) in [
        (MessageFilter::default().since(time), "new"),
        (MessageFilter::default().until(time), "old"),
    ] {
        expect_match!("the messages", admin.messages(&filter).await?.items[..], [one] if one.id == id);
    }
    let (all, time) = (OperationFilter::operations, time - HOUR / 2);
    for (filter, key) in [(all().since(time), "new"), (all().until(time), "old")] {
        let listed = admin.operations(&filter).await?.items;
        expect!(
            "the operations",
            Vec::from_iter(listed.into_iter().map(|it| it.subject)),
            [subject(&request(key)?)]
        );
    }
    reject_due_messages(&context).await?;
    let dead = || MessageFilter::default().state(MessageState::Dead);
    expect!("those that died lately", admin.messages(&dead().since(time)).await?.items.len(), 2);
    expect!("those that died before", admin.messages(&dead().until(time)).await?.items.len(), 0);
    Ok(())
}

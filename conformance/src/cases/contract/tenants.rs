//! Messages are found and leased by their tenant.

use anyhow::Result;
use onceward::contract::{
    Action, Administration, LeaseRequest, MessageQuery, NewMessage, OperationName, Outbox, Scan,
    Space, SurveyRequest, Transaction,
};

use crate::cases::support::expect::needs;
use crate::cases::support::samples::*;
use crate::fixture::context::TestContext;

cases![
    a_tenant_is_the_messages_own_or_else_its_operations,
    a_survey_pages_through_tenants_and_says_which_are_due,
    a_share_takes_only_its_tenants_due_messages,
    a_share_passes_over_a_locked_message,
    a_batch_of_ordered_messages_does_not_hide_the_next_tenant,
];

async fn survey_in_order(
    context: &TestContext,
    scan: Scan,
    limit: usize,
) -> Result<Vec<(String, usize)>> {
    let mut request = SurveyRequest::default();
    (request.queue, request.scan, request.limit) = (QUEUE.to_owned(), scan, limit);
    let lanes = context.backend.survey(&request).await?.lanes;
    Ok(lanes.into_iter().map(|lane| (lane.tenant, lane.due)).collect())
}

/// The lanes, sorted by tenant.
async fn survey(context: &TestContext, scan: Scan, limit: usize) -> Result<Vec<(String, usize)>> {
    let mut lanes = survey_in_order(context, scan, limit).await?;
    lanes.sort();
    Ok(lanes)
}

fn lanes(lanes: &[(&str, usize)]) -> Vec<(String, usize)> {
    lanes.iter().map(|(tenant, due)| ((*tenant).to_owned(), *due)).collect()
}

/// The ids that it takes, sorted.
async fn leased(context: &TestContext, request: &LeaseRequest) -> Result<Vec<String>> {
    let mut taken = ids(&context.backend.lease(request).await?.messages);
    taken.sort();
    Ok(taken)
}

fn from(space: Space, scope: &str, id: &str) -> NewMessage {
    let mut message = unordered(id);
    message.envelope.operation = Some(OperationName::new(space, scope, "key"));
    message
}

async fn a_tenant_is_the_messages_own_or_else_its_operations(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let longest = "🦀".repeat(64);
    let names: Vec<_> = LOOKALIKES.into_iter().chain([longest.as_str(), "'\"\\"]).collect();
    let mut messages = vec![unordered("none"), from(Space::Consumer, "resume", "receipt")];
    for name in &names {
        messages.push(from(Space::Tenant, name, "inherited"));
        messages.push(of_tenant(from(Space::Tenant, "other", "own"), name));
    }
    context.put(&messages).await?;
    let mut expected: Vec<_> = names.iter().chain(&[""]).map(|it| ((*it).to_owned(), 2)).collect();
    expected.sort();
    expect!("the oldest messages' tenants", survey(&context, Scan::Oldest, 100).await?, expected);
    for name in names {
        let mut query = MessageQuery::default();
        (query.tenant, query.limit) = (Some(name.to_owned()), 100);
        let listed = context.backend.list_messages(&query).await?;
        expect!(&format!("the listing of {name:?}"), ids(&listed), ["inherited", "own"]);
        let taken = context.backend.lease(&shared_request(&[(name, 9)])).await?.messages;
        for rows in [listed, taken] {
            let own = Vec::from_iter(rows.iter().map(|row| row.envelope.own_tenant.as_deref()));
            expect!("the tenants that were set", own, [None, Some(name)]);
        }
    }
    let rest = leased(&context, &shared_request(&[("other", 9), ("", 9)])).await?;
    expect!("the messages that have no tenant", rest, ["none", "receipt"]);
    Ok(())
}

async fn a_survey_pages_through_tenants_and_says_which_are_due(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let mut dead = of_tenant(unordered("dead"), "dead");
    dead.dead = Some(AWKWARD_BYTES);
    context.put(&batch_of("b", 5)).await?;
    let later = of_tenant(delayed(unordered("later"), HOUR), "a b");
    let elsewhere = of_tenant(on_queue(unordered("elsewhere"), "other"), "c");
    context
        .put(
            &[vec![later, elsewhere, dead], numbered(1), batch_of("a", 1), batch_of("é", 1)]
                .concat(),
        )
        .await?;

    expect!("the 3 oldest", survey(&context, Scan::Oldest, 3).await?, lanes(&[("b", 3)]));
    let (mut found, mut after) = (Vec::new(), None);
    for size in [1, 2, 2, 0] {
        let page = survey_in_order(&context, Scan::TenantsAfter(after), size.max(1)).await?;
        expect!("the size of a page", page.len(), size);
        after = page.last().map(|(tenant, _)| tenant.clone());
        found.extend(page);
    }
    found.sort();
    expect!("the pages", found, lanes(&[("", 1), ("a", 1), ("a b", 0), ("b", 1), ("é", 1)]));

    context.lease_due().await?;
    expect!("the oldest once all are leased", survey(&context, Scan::Oldest, 9).await?, []);
    let due = survey(&context, Scan::TenantsAfter(None), 9).await?;
    expect_match!("the tenants once all are leased", due, due if due.iter().all(|it| it.1 == 0));
    Ok(())
}

async fn a_share_takes_only_its_tenants_due_messages(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    let others = [
        of_tenant(delayed(unordered("later"), HOUR), "b"),
        of_tenant(ordered("head", "key"), "c"),
        of_tenant(ordered("behind", "key"), "b"),
    ];
    context.put(&[batch_of("a", 5), others.to_vec(), batch_of("b", 2)].concat()).await?;
    let mut tight = shared_request(&[("b", 1), ("a", 1)]);
    (tight.max_bytes, tight.lease) = (1, INSTANT);
    let cut = context.backend.lease(&tight).await?;
    expect!(
        "what the first share gets of a small budget",
        (ids(&cut.messages), cut.more),
        (vec!["b0".to_owned()], true)
    );
    let taken = leased(&context, &shared_request(&[("a", 2), ("b", 9), ("nobody", 1)])).await?;
    expect!("the shares, with a lease that lapsed", taken, ["a0", "a1", "b0", "b1"]);
    let head = context.backend.lease(&shared_request(&[("c", 1)])).await?.messages;
    expect!("another tenant's head of the key", ids(&head), ["head"]);
    context.settle_as_operator(&head[0], Action::Remove).await?.commit().await?;
    let next = || async { Ok(leased(&context, &shared_request(&[("b", 9)])).await?.pop()) };
    expect!("the next of the key", context.until_some("the key to move on", next).await?, "behind");
    Ok(())
}

async fn a_share_passes_over_a_locked_message(context: TestContext) -> Result<()> {
    context.needs_revision(2)?;
    needs(context.capabilities().skips_locked_rows, "to skip locked rows")?;
    context.put(&batch_of("a", 2)).await?;
    let locker = context.settle_as_operator(&context.stored().await?[0], Action::Hold).await?;
    let lease = async {
        survey(&context, Scan::TenantsAfter(None), 9).await?;
        leased(&context, &shared_request(&[("a", 1)])).await
    };
    expect!("the share", context.contend(true, lease, locker.rollback()).await?, ["a1"]);
    Ok(())
}

async fn a_batch_of_ordered_messages_does_not_hide_the_next_tenant(
    context: TestContext,
) -> Result<()> {
    context.needs_revision(2)?;
    let keyed = |id: &String| of_tenant(ordered(id, id), "a");
    context.put(&Vec::from_iter(numbers(1200).iter().map(keyed))).await?;
    context.put(&[of_tenant(ordered("next", "next"), "b")]).await?;
    let found = survey(&context, Scan::TenantsAfter(None), 9).await?;
    expect!("the tenants that one survey finds", found, lanes(&[("a", 1), ("b", 1)]));
    Ok(())
}

//! `find`, `claim` and `accept`: who wins a key.

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use onceward::contract::{
    Acceptance, Claim, Claimed, OperationName, Operations, Space, State, Timestamp, Transaction,
    Transactions,
};
use onceward::{Error, Isolation};

use crate::cases::support::expect::needs;
use crate::cases::support::samples::*;
use crate::fixture::any_backend::Connection;
use crate::fixture::context::TestContext;

cases![
    a_claim_is_stored_as_given,
    empty_is_not_absent,
    a_claims_times_follow_from_its_state,
    a_second_claim_finds_the_first_and_writes_nothing,
    an_expired_row_still_counts,
    names_compare_byte_for_byte,
    an_uncommitted_claim_reads_as_none_without_waiting,
    a_row_that_is_being_changed_is_still_found,
    a_twin_of_an_open_claim_is_busy_and_its_transaction_stays_usable,
    a_claim_that_races_a_commit_never_wins,
    a_snapshot_from_before_the_commit_never_wins,
    replays_never_see_each_other_as_busy,
    one_of_many_concurrent_claims_wins,
    accept_stores_the_messages_of_winners_only,
    accept_does_not_wait_for_an_open_twin,
    opposite_batches_store_each_message_once,
];

async fn a_claim_is_stored_as_given(context: TestContext) -> Result<()> {
    let (scope, key) = ("🦀".repeat(64), format!("'\"\\{}", "é".repeat(126)));
    let mut claim = claim_of(OperationName::new(Space::Consumer, scope, key));
    (claim.state, claim.fingerprint) = (State::Completed, vec![0; 64].into());
    claim.answer.verdict = Some(vec![0; 128].into());
    claim.answer.content = Some(AWKWARD_BYTES.repeat(20_000).into());
    claim.receipt.message_type = Some("t".repeat(254) + " ");
    claim.receipt.occurred_at = Some(Timestamp::from_micros(1_700_000_000_123_457));
    claim.receipt.payload = Some(AWKWARD_BYTES);
    context.put_claims(&[&claim]).await?;
    let row = context.row_of(&claim).await?;
    expect!("the name", row.name, claim.name);
    expect!("the fingerprint", row.fingerprint, claim.fingerprint);
    expect!("the state and token", (row.state, row.token), (claim.state, claim.token));
    expect!("the answer", row.answer, claim.answer);
    expect!("the receipt's details", row.receipt, claim.receipt);
    Ok(())
}

async fn empty_is_not_absent(context: TestContext) -> Result<()> {
    for (key, value) in [("absent", None), ("empty", Some(Bytes::new()))] {
        let mut claim = claim_in(key, State::Completed);
        claim.fingerprint = Bytes::new();
        (claim.answer.verdict, claim.answer.content) = (value.clone(), value.clone());
        claim.receipt.payload.clone_from(&value);
        context.put_claims(&[&claim]).await?;
        let row = context.row_of(&claim).await?;
        let found = [row.answer.verdict, row.answer.content, row.receipt.payload];
        expect!("the verdict, content and payload", found[..], vec![value; 3]);
        expect!("the fingerprint", row.fingerprint, "");
    }
    Ok(())
}

async fn a_claims_times_follow_from_its_state(context: TestContext) -> Result<()> {
    for state in [State::Running, State::Processing, State::Completed, State::Failed] {
        let mut claim = claim_in(&format!("{state:?}"), state);
        (claim.retention, claim.lease) =
            (CENTURY, if state == State::Running { CENTURY } else { INSTANT });
        context.put_claims(&[&claim]).await?;
        let row = context.row_of(&claim).await?;
        let finished = matches!(state, State::Completed | State::Failed).then_some(true);
        let expires = (state == State::Completed).then_some(true);
        let from_now =
            |time: Option<_>, period| time.map(|time| about(row.created_at, period, time));
        expect!(&format!("{row:?} finished now"), from_now(row.finished_at, INSTANT), finished);
        expect!(
            &format!("{row:?} expires in a century"),
            from_now(row.expires_at, CENTURY),
            expires
        );
        expect!(&format!("{row:?} has lapsed"), row.lapsed, false);
    }
    let lapsed = lapsed_claim("lapsed");
    context.put_claims(&[&lapsed]).await?;
    expect!("has a lease of zero lapsed", context.row_of(&lapsed).await?.lapsed, true);
    Ok(())
}

async fn a_second_claim_finds_the_first_and_writes_nothing(context: TestContext) -> Result<()> {
    for state in [State::Running, State::Processing, State::Completed, State::Failed] {
        let mut first = claim_in(&format!("{state:?}"), state);
        (first.answer, first.lease) = (answer("first"), INSTANT);
        context.put_claims(&[&first]).await?;
        let (before, mut second) = (context.row_of(&first).await?, claim(&first.name.key));
        second.fingerprint = "other".into();
        expect_match!(
            "a twin",
            context.try_claim(&second).await?,
            Claimed::Found(row) if **row == before
        );
        expect!("the row", context.row_of(&first).await?, before);
    }
    Ok(())
}

async fn an_expired_row_still_counts(context: TestContext) -> Result<()> {
    context.put_claims(&[&expired_claim("a")]).await?;
    context.row_of(&claim("a")).await?;
    expect_match!("a claim", context.try_claim(&claim("a")).await?, Claimed::Found(_));
    expect_match!(
        "accept",
        context.backend.accept(&[acceptance("a")]).await?[..],
        [Claimed::Found(_)]
    );
    Ok(())
}

async fn names_compare_byte_for_byte(context: TestContext) -> Result<()> {
    let mut names = vec![(Space::Tenant, "ab", "c"), (Space::Tenant, "a", "bc")];
    for text in LOOKALIKES {
        names.extend([(Space::Tenant, text, "k"), (Space::Tenant, "t", text)]);
        names.push((Space::Consumer, "t", text));
    }
    for (space, scope, key) in names {
        let claim = claim_of(OperationName::new(space, scope, key));
        context.put_claims(&[&claim]).await?;
        expect!("the stored name", context.row_of(&claim).await?.name, claim.name);
    }
    Ok(())
}

async fn an_uncommitted_claim_reads_as_none_without_waiting(context: TestContext) -> Result<()> {
    let (claim, mut open) = (claim("a"), context.begin().await?);
    context.backend.claim(&mut open, &claim).await?;
    let find = async { Ok(context.backend.find(&claim.id).await?) };
    expect!("the row before its commit", context.contend(true, find, open.commit()).await?, None);
    context.row_of(&claim).await.map(drop)
}

async fn a_row_that_is_being_changed_is_still_found(context: TestContext) -> Result<()> {
    let claim = claim_in("a", State::Processing);
    context.put_claims(&[&claim]).await?;
    for by_claim in [false, true] {
        let mut open = context.begin().await?;
        context.backend.lock(&mut open, &claim.id).await?;
        context.backend.rewrite(&mut open, &[rewrite(&claim, State::Completed)]).await?;
        let read = async {
            match by_claim {
                true => context.try_claim(&claim).await,
                false => Ok(Claimed::Found(context.row_of(&claim).await?.into())),
            }
        };
        let found = context.contend(false, read, open.rollback()).await?;
        expect_match!("the row", found, Claimed::Found(row) if row.state == State::Processing);
    }
    Ok(())
}

async fn a_twin_of_an_open_claim_is_busy_and_its_transaction_stays_usable(
    context: TestContext,
) -> Result<()> {
    needs(context.concurrent_writers(), "concurrent writers")?;
    let (mut first, mut second) = (context.begin().await?, context.begin_elsewhere().await?);
    context.backend.claim(&mut first, &claim("a")).await?;
    let claims = async {
        let twin = context.backend.claim(&mut second, &claim("a")).await?;
        expect_match!("the twin", twin, Claimed::Busy);
        let other = context.backend.claim(&mut second, &claim("b")).await?;
        expect_match!("another key of the same tenant", other, Claimed::Won);
        context.app_table.insert(&mut second, "order").await?;
        Ok(second.commit().await?)
    };
    context.contend(true, claims, first.rollback()).await?;
    expect!("the business rows", context.app_table.count().await?, 1);
    expect_match!(
        "a claim after the rollback",
        context.try_claim(&claim("a")).await?,
        Claimed::Won
    );
    Ok(())
}

/// Claims and commits, and returns whether the claim won. A conflict counts as a loss, and any
/// other loss must leave the transaction usable.
async fn race(context: &TestContext, mut open: Connection, claim: &Claim) -> Result<bool> {
    let claimed = match context.backend.claim(&mut open, claim).await {
        Err(Error::Conflict(_)) => return Ok(false),
        claimed => claimed?,
    };
    context.app_table.balance_on(&mut open, "none").await?;
    match open.commit().await {
        Err(Error::Conflict(_)) => Ok(false),
        committed => Ok(committed.map(|()| matches!(claimed, Claimed::Won))?),
    }
}

const LEVELS: [Isolation; 3] =
    [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];

async fn a_claim_that_races_a_commit_never_wins(context: TestContext) -> Result<()> {
    let other = context.connect(1).await?;
    for level in LEVELS {
        let first = claim_in(&format!("{level:?}"), State::Completed);
        let mut open = context.begin().await?;
        context.harness.claim_unlocked(&mut open, &first).await?;
        let second =
            async { race(&context, other.begin(level).await?, &claim(&first.name.key)).await };
        let won = context.contend(false, second, open.commit()).await?;
        expect!(&format!("did the second claim win at {level:?}"), won, false);
        expect!("the row's token", context.row_of(&first).await?.token, first.token);
    }
    Ok(())
}

async fn a_snapshot_from_before_the_commit_never_wins(context: TestContext) -> Result<()> {
    needs(context.concurrent_writers(), "concurrent writers")?;
    context.put_claims(&[&claim("old")]).await?;
    for level in LEVELS {
        let (first, mut late) = (claim(&format!("{level:?}")), context.backend.begin(level).await?);
        context.backend.claim(&mut late, &claim("old")).await?;
        context.with_timeout("the first claim", context.put_claims(&[&first])).await??;
        let won = race(&context, late, &claim(&first.name.key)).await?;
        expect!(&format!("did the second claim win at {level:?}"), won, false);
        expect!("the row's token", context.row_of(&first).await?.token, first.token);
    }
    Ok(())
}

async fn replays_never_see_each_other_as_busy(context: TestContext) -> Result<()> {
    context.put_claims(&[&claim_in("a", State::Completed)]).await?;
    let (twin, mut open) = (claim("a"), context.begin_elsewhere().await?);
    expect_match!("a replay", context.backend.claim(&mut open, &twin).await?, Claimed::Found(_));
    let must_not_wait = context.concurrent_writers();
    let second = context.contend(must_not_wait, context.try_claim(&twin), open.rollback()).await?;
    expect_match!("a replay beside an open one", second, Claimed::Found(_));
    Ok(())
}

async fn one_of_many_concurrent_claims_wins(context: TestContext) -> Result<()> {
    let (context, backends) = (&context, [context.backend.clone(), context.connect(4).await?]);
    for key in &numbers(10) {
        let rivals = backends.iter().cycle().take(8).map(|backend| async move {
            race(context, backend.begin(Isolation::ReadCommitted).await?, &claim(key)).await
        });
        let winners = try_join_all(rivals).await?.into_iter().filter(|won| *won).count();
        expect!("the winners among 8 claims on one key", winners, 1);
    }
    Ok(())
}

async fn accept_stores_the_messages_of_winners_only(context: TestContext) -> Result<()> {
    context.put_claims(&[&claim("b")]).await?;
    let mut batch = ["c", "b", "a"].map(acceptance);
    batch[2].message.envelope.operation = Some(batch[2].claim.name.clone());
    (batch[2].message.dead, batch[2].message.envelope.headers) =
        (Some(AWKWARD_BYTES), AWKWARD_BYTES);
    (batch[2].claim.state, batch[2].claim.answer) = (State::Failed, answer("parked"));
    batch[2].claim.receipt.payload = Some(AWKWARD_BYTES);
    batch[0].message.delay = HOUR;
    let results = context.backend.accept(&batch).await?;
    expect_match!("the results", results[..], [Claimed::Won, Claimed::Found(_), Claimed::Won]);
    let stored = context.stored().await?;
    expect!("the number of messages", stored.len(), 2);
    for Acceptance { claim, message, .. } in [&batch[0], &batch[2]] {
        let row = context.row_of(claim).await?;
        expect!("the state and token", (row.state, row.token), (claim.state, claim.token));
        expect!("the content", (&row.answer, &row.receipt), (&claim.answer, &claim.receipt));
        let found = stored.iter().find(|row| row.envelope == message.envelope);
        expect_match!("its message", found, Some(row) if row.failure == message.dead);
    }
    context.lease_exactly([]).await.map(drop)
}

async fn accept_does_not_wait_for_an_open_twin(context: TestContext) -> Result<()> {
    needs(context.concurrent_writers(), "concurrent writers")?;
    let mut open = context.begin_elsewhere().await?;
    context.backend.claim(&mut open, &claim("b")).await?;
    let accept = async { Ok(context.backend.accept(&["a", "b", "c"].map(acceptance)).await?) };
    let results = context.contend(true, accept, open.rollback()).await?;
    expect_match!("the results", results[..], [Claimed::Won, Claimed::Busy, Claimed::Won]);
    expect!("the number of messages", context.stored().await?.len(), 2);
    Ok(())
}

async fn opposite_batches_store_each_message_once(context: TestContext) -> Result<()> {
    let other = context.connect(1).await?;
    let batch = || numbers(64).into_iter().map(|key| acceptance(&key));
    let (up, down): (Vec<_>, Vec<_>) = (batch().collect(), batch().rev().collect());
    let (first, second) = tokio::join!(context.backend.accept(&up), other.accept(&down));
    let mut wins = [0; 64];
    let mut count =
        |index: usize, claimed| wins[index] += i32::from(matches!(claimed, Claimed::Won));
    first?.into_iter().enumerate().for_each(|(index, claimed)| count(index, claimed));
    second?.into_iter().rev().enumerate().for_each(|(index, claimed)| count(index, claimed));
    expect!("the wins of each key", wins, [1; 64]);
    expect!("the number of messages", context.stored().await?.len(), 64);
    Ok(())
}

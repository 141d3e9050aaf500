//! InnoDB's own ways of ending a transaction, and of making another wait.

use std::time::Duration;

use anyhow::{Result, ensure};
use onceward::contract::{Transaction, Transactions};
use onceward::{Begin, Error, Message, Outcome, Replay, Response, Store};
use onceward_conformance::Harness;
use sqlx::Connection;
use tokio::time::timeout;

use crate::case::{Case, request, won};
use crate::harness::run;

pub(crate) async fn a_change_to_the_schema_is_not_taken_for_a_commit<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    for (key, commits, messages) in [
        ("table", "CREATE TABLE one (id INT)", 1),
        ("truncate", "TRUNCATE one", 2),
        ("begin", "BEGIN", 1),
        ("begin-more", "BEGIN", 2),
    ] {
        let mut operation = won(case.store.begin(&request(key)?).await?)?;
        run(operation.connection(), commits).await?;
        run(operation.connection(), "INSERT INTO one VALUES (1)").await?;
        for _ in 0..messages {
            operation.enqueue(Message::new("q", "")?);
        }
        let completed = operation.complete(Response::new(200)).await;
        ensure!(matches!(completed, Err(Error::TransactionLost)), "{commits}: {completed:?}");
        assert_eq!(case.harness.as_owner("SELECT COUNT(*) FROM one").await?, Some(0));
        // Whatever came before that statement is committed, so the request must not run again.
        let again = case.store.begin(&request(key)?).await?;
        let is_unknown =
            matches!(&again, Begin::Replay(Replay::Failed(it)) if it.outcome() == Outcome::Unknown);
        ensure!(is_unknown, "{commits}: {again:?}");
    }
    assert_eq!(case.harness.as_owner("SELECT COUNT(*) FROM {schema}_messages").await?, Some(0));
    Ok(())
}

pub(crate) async fn an_early_commit_of_the_callers_finishes_no_claim<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    let mut caller = case.store.backend().pool().begin().await?;
    let claim = won(case.store.on(&mut caller).claim(&request("a")?).await?)?;
    run(&mut caller, "CREATE TABLE one (id INT)").await?;
    let accepted = case.store.on(&mut caller).accept(claim, Message::new("q", "")?).await;
    ensure!(matches!(accepted, Err(Error::TransactionLost)), "{accepted:?}");
    assert_eq!(case.harness.as_owner("SELECT COUNT(*) FROM {schema}_messages").await?, Some(0));
    Ok(())
}

/// sqlx leaves one in the pool if its `begin` is dropped half-way.
pub(crate) async fn a_transaction_left_in_the_pool_is_not_taken_for_a_claim<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    won(case.store.begin(&request("a")?).await?)?.complete(Response::new(200)).await?;
    let backend = case.harness.connect(1, None).await?;
    run(&mut *backend.pool().acquire().await?, "BEGIN").await?;
    let again = Store::new(backend).begin(&request("a")?).await?;
    ensure!(matches!(again, Begin::Replay(Replay::Completed(_))), "{again:?}");
    Ok(())
}

pub(crate) async fn a_nested_begin_is_a_savepoint<const M: bool>(case: &Case<M>) -> Result<()> {
    case.harness.as_owner("CREATE TABLE orders (id INT)").await?;
    let mut operation = won(case.store.begin(&request("a")?).await?)?;
    for (id, keep) in [(1, true), (2, false)] {
        let mut nested = operation.connection().begin().await?;
        run(&mut nested, &format!("INSERT INTO orders VALUES ({id})")).await?;
        if keep { nested.commit().await? } else { nested.rollback().await? }
    }
    assert_eq!(case.harness.as_owner("SELECT COUNT(*) FROM orders").await?, Some(0));
    operation.complete(Response::new(200)).await?;
    assert_eq!(case.harness.as_owner("SELECT SUM(id) FROM orders").await?, Some(1));
    Ok(())
}

pub(crate) async fn a_silent_holder_loses_its_key<const M: bool>(case: &Case<M>) -> Result<()> {
    let hasty = case.store.backend().clone().with_transaction_timeout(Some(Duration::from_secs(1)));
    let silent = won(Store::new(hasty).begin(&request("a")?).await?)?;
    let patient = request("a")?.with_in_flight_wait(Duration::from_secs(30));
    won(case.store.begin(&patient).await?)?.complete(Response::new(200)).await?;
    ensure!(silent.complete(Response::new(201)).await.is_err(), "both completed");
    Ok(())
}

pub(crate) async fn a_silent_settlement_ends_when_its_transaction_does<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    crate::failover::a_silent_settlement_ends_when_its_transaction_does(&case.harness).await
}

pub(crate) async fn a_wait_for_a_row_ends_with_the_transaction_timeout<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    case.harness.as_owner("CREATE TABLE accounts (id INT PRIMARY KEY) SELECT 1 AS id").await?;
    let lock = "SELECT id FROM accounts WHERE id = 1 FOR UPDATE";
    let mut holder = case.store.backend().pool().begin().await?;
    run(&mut holder, lock).await?;

    let hasty = case.store.backend().clone().with_transaction_timeout(Some(Duration::from_secs(3)));
    let waits_briefly = async |connection: &mut sqlx::MySqlConnection| {
        // The server's own limit is 50 seconds.
        let waited = timeout(Duration::from_secs(30), run(connection, lock)).await?;
        ensure!(format!("{waited:?}").contains("Lock wait timeout"), "{waited:?}");
        Ok(())
    };
    let mut operation = won(Store::new(hasty.clone()).begin(&request("a")?).await?)?;
    waits_briefly(operation.connection()).await?;
    waits_briefly(hasty.begin_reserved().await?.connection()).await
}

pub(crate) async fn a_serializable_claim_locks_no_gap<const M: bool>(case: &Case<M>) -> Result<()> {
    let begin = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN";
    let mut caller = case.store.backend().pool().begin_with(begin).await?;
    let twin = won(case.store.begin(&request("twin")?).await?)?;
    let _claim = won(case.store.on(&mut caller).claim(&request("own")?).await?)?;
    let busy = case.store.on(&mut caller).claim(&request("twin")?).await?;
    ensure!(matches!(busy, Begin::Replay(Replay::InFlight)), "{busy:?}");
    for key in 0..30 {
        let other =
            timeout(Duration::from_secs(20), case.store.begin(&request(&key.to_string())?)).await?;
        drop(won(other?)?);
    }
    Ok(twin.complete(Response::new(200)).await?)
}

pub(crate) async fn a_second_claim_in_one_transaction_finds_the_first<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    let mut caller = case.store.backend().pool().begin().await?;
    let claim = won(case.store.on(&mut caller).claim(&request("a")?).await?)?;
    case.store.on(&mut caller).complete(claim, Response::new(201)).await?;
    let again = case.store.on(&mut caller).claim(&request("a")?).await?;
    ensure!(
        matches!(&again, Begin::Replay(Replay::Completed(it)) if *it == Response::new(201)),
        "{again:?}"
    );
    Ok(())
}

/// A parameter's type is guessed from its expression, and a wrong guess would cut or recode it.
pub(crate) async fn the_largest_content_is_stored_whole<const M: bool>(
    case: &Case<M>,
) -> Result<()> {
    let content = onceward::Bytes::from_iter((0..=255).cycle().take(1 << 20));
    let response = Response::new(200).with_body(content.clone());
    for messages in [1, 2] {
        let request = request(&messages.to_string())?;
        let mut operation = won(case.store.begin(&request).await?)?;
        for _ in 0..messages {
            operation.enqueue(Message::new("q", content.repeat(2))?);
        }
        operation.complete(response.clone()).await?;
        let again = case.store.begin(&request).await?;
        ensure!(
            matches!(again, Begin::Replay(Replay::Completed(it)) if it == response),
            "the replay differs"
        );
    }
    let whole = "SELECT COUNT(*) FROM {schema}_messages WHERE payload_size = 2097152 AND RIGHT(payload, 1) = x'ff'";
    assert_eq!(case.harness.as_owner(whole).await?, Some(3));
    Ok(())
}

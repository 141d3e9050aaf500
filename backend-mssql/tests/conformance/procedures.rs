//! `enqueue` and `receive` store what the library would, and refuse what it would.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use onceward::Message;
use onceward::admin::{MessageFilter, MessageState};
use onceward::contract::{Claim, Claimed, OperationName, Operations, Space, State};
use onceward_conformance::Suite;
use onceward_mssql::{Client, PooledClient};

use crate::context::{TestContext, add_cases};

/// Babelfish has no UTF-8 collation and adds binary values as numbers, so there the two one-line
/// functions that need those are replaced.
const FOR_BABELFISH: [&str; 3] = [
    "DROP FUNCTION {s}.utf8; DROP FUNCTION {s}.joined",
    "CREATE FUNCTION {s}.utf8 (@text nvarchar(max)) RETURNS varbinary(max) AS BEGIN \
     RETURN CAST(pg_catalog.convert_to(@text, 'UTF8') AS varbinary(max)) END",
    "CREATE FUNCTION {s}.joined (@a varbinary(max), @b varbinary(max)) RETURNS varbinary(max) AS BEGIN \
     RETURN CAST(pg_catalog.byteacat(CAST(@a AS bytea), CAST(@b AS bytea)) AS varbinary(max)) END",
];

pub(crate) fn add(suite: &mut Suite) {
    add_cases!(suite, "procedures":
        enqueue_stores_what_the_library_reads,
        enqueue_shares_an_ordering_key_with_the_library,
        receive_shares_receipts_and_locks_with_the_library,
        receive_works_in_a_serializable_transaction_and_keeps_its_level,
        bad_input_is_refused_by_name,
    );
}

async fn client(context: &TestContext) -> Result<PooledClient> {
    let mut client = context.client().await?;
    for sql in FOR_BABELFISH.iter().filter(|_| context.schema.server.babelfish) {
        context.run(&mut client, sql).await?;
    }
    Ok(client)
}

async fn enqueue_stores_what_the_library_reads(context: TestContext) -> Result<()> {
    let sql = r#"EXEC {s}.enqueue N'é😀 ', 0x00ff, N'id', N'type', N'a/b', N' {"Name": "é😀"}',
            @send_at = '2100-01-01 02:00:00 +02:00', @deadline = '2100-01-02 00:00:00 +00:00',
            @tenant = N'é ';
        BEGIN TRANSACTION; EXEC {s}.enqueue N'é😀 ', 0x01; ROLLBACK;
        EXEC {s}.enqueue N'é😀', 0x, @delay_ms = 3600000;"#;
    context.run(&mut *client(&context).await?, sql).await?;
    let list = async |queue| {
        let filter = MessageFilter::default().queue(queue).with_payloads();
        let found = context.store.admin().messages(&filter).await?.items;
        <[_; 1]>::try_from(found).ok().context("expected one message")
    };
    let [full] = list("é😀 ").await?;
    let year_2100 = UNIX_EPOCH + Duration::from_secs(4_102_444_800);
    ensure!(full.id == "id" && full.payload.as_deref() == Some(&[0, 255][..]));
    ensure!(full.message_type.as_deref() == Some("type"));
    ensure!(full.content_type.as_deref() == Some("a/b"));
    ensure!(full.headers == [("Name".to_owned(), "é😀".into())], "{:?}", full.headers);
    ensure!(full.visible_at == year_2100 && full.tenant == Some("é ".parse()?));
    ensure!(full.deadline == Some(year_2100 + Duration::from_secs(86_400)));
    let [bare] = list("é😀").await?;
    ensure!(bare.id.len() == 36 && bare.payload_size == 0 && bare.headers.is_empty());
    ensure!(bare.visible_at == bare.created_at + Duration::from_secs(3600));
    Ok(())
}

async fn enqueue_shares_an_ordering_key_with_the_library(context: TestContext) -> Result<()> {
    let (mut holder, mut rival) = (client(&context).await?, context.client().await?);
    context.run(&mut holder, "BEGIN TRANSACTION").await?;
    context
        .store
        .on(&mut holder)
        .enqueue([Message::new("q", "1")?.with_ordering_key("é😀")?])
        .await?;
    let enqueue = "EXEC {s}.enqueue N'q', 0x32, @ordering_key = N'é😀'";
    let hasty = context.run(&mut rival, &format!("SET LOCK_TIMEOUT 50; {enqueue}")).await;
    ensure!(hasty.is_err_and(|error| error.to_string().contains("ordering key")));
    context.run(&mut holder, "COMMIT").await?;
    context.run(&mut holder, &format!("{enqueue}; {}", enqueue.replace("é😀", "É😀"))).await?;
    let messages = context.store.admin().messages(&MessageFilter::default()).await?.items;
    let states: Vec<_> = messages.iter().map(|message| message.state).collect();
    ensure!(states == [MessageState::Due, MessageState::Blocked, MessageState::Due], "{states:?}");
    Ok(())
}

async fn receive(context: &TestContext, client: &mut Client, id: &str) -> Result<String> {
    let sql = format!(
        "DECLARE @answer varchar(16); \
         EXEC {}.[receive] N'bïlling', @P1, @answer OUTPUT, @retention_seconds = 60; SELECT @answer",
        context.schema.name
    );
    let row = client.query(sql, &[&id]).await?.into_row().await?.context("no answer")?;
    Ok(row.get::<&str, _>(0).context("a NULL answer")?.to_owned())
}

async fn receive_shares_receipts_and_locks_with_the_library(context: TestContext) -> Result<()> {
    let (mut sql, mut library) = (client(&context).await?, context.client().await?);
    let backend = context.store.backend();
    let claim = |id: &str| {
        let mut claim = Claim::default();
        claim.name = OperationName::new(Space::Consumer, "bïlling", id);
        claim.id = claim.name.id();
        claim
    };
    context.run(&mut sql, "BEGIN TRANSACTION").await?;
    ensure!(receive(&context, &mut sql, "m😀").await? == "new");
    ensure!(matches!(backend.claim(&mut library, &claim("m😀")).await?, Claimed::Busy));
    context.run(&mut sql, "COMMIT").await?;
    ensure!(receive(&context, &mut sql, "m😀").await? == "done");
    ensure!(receive(&context, &mut sql, "m😀 ").await? == "new");
    let row = backend.find(&claim("m😀").id).await?.context("the ids differ")?;
    ensure!(row.state == State::Completed && row.fingerprint.is_empty());
    ensure!(row.expires_at.unwrap().as_micros() - row.created_at.as_micros() == 60_000_000);

    context.run(&mut library, "BEGIN TRANSACTION").await?;
    backend.claim(&mut library, &claim("unfinished")).await?;
    ensure!(receive(&context, &mut sql, "unfinished").await? == "in_flight");
    context.run(&mut library, "COMMIT").await?;
    ensure!(receive(&context, &mut sql, "unfinished").await? == "failed");
    Ok(())
}

async fn receive_works_in_a_serializable_transaction_and_keeps_its_level(
    context: TestContext,
) -> Result<()> {
    let mut client = client(&context).await?;
    context.run(&mut client, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await?;
    let sql = "DECLARE @first varchar(16), @second varchar(16);
        BEGIN TRANSACTION;
        EXEC {s}.[receive] N'billing', N'm-1', @first OUTPUT;
        EXEC {s}.[receive] N'billing', N'm-1', @second OUTPUT;
        COMMIT;
        SELECT COUNT_BIG(*) FROM sys.dm_exec_sessions
        WHERE session_id = @@SPID AND transaction_isolation_level = 4 AND @first = 'new' AND @second = 'done'";
    ensure!(context.run(&mut client, sql).await? == Some(1));
    Ok(())
}

async fn bad_input_is_refused_by_name(context: TestContext) -> Result<()> {
    let mut client = client(&context).await?;
    let (name, id) = ("😀".repeat(64), "é".repeat(127));
    for (call, refusal) in [
        ("enqueue N'', 0x01", "invalid queue: it must be 1 to 64"),
        ("enqueue NULL, 0x01", "invalid queue: it must be 1 to 64"),
        (&*format!("enqueue N'{name} ', 0x01"), "invalid queue: it must be 1 to 64"),
        ("enqueue N'a\tb', 0x01", "invalid queue: it must not hold control"),
        ("enqueue N'q', NULL", "invalid payload"),
        ("enqueue N'q', 0x0102, @max_payload = 1", "it is 2 bytes, over the limit of 1"),
        (&*format!("enqueue N'q', 0x01, N'{id}é'"), "invalid message id: it must be 1 to 255"),
        ("enqueue N'q', 0x01, @ordering_key = N''", "invalid ordering key"),
        ("enqueue N'q', 0x01, @headers = N'[\"a\"]'", "invalid headers"),
        ("enqueue N'q', 0x01, @headers = N'{\"a\": 1}'", "invalid header value"),
        ("enqueue N'q', 0x01, @headers = N'{\"OnceWard-a\": \"\"}'", "is reserved"),
        ("[receive] N'c', NULL, @answer OUTPUT", "invalid message id"),
        ("[receive] N'c', N'm', @answer OUTPUT, @retention_seconds = -1", "invalid retention"),
    ] {
        let sql = format!("DECLARE @answer varchar(16); EXEC {{s}}.{call}");
        let error = context.run(&mut client, &sql).await.err().with_context(|| call.to_owned())?;
        ensure!(error.to_string().contains(refusal), "{call}: {error}");
    }
    context.run(&mut client, &format!("EXEC {{s}}.enqueue N'{name}', 0x01, N'{id}a'")).await?;
    ensure!(context.count("messages").await? == 1 && context.count("operations").await? == 0);
    Ok(())
}

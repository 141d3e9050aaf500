//! The public SQL functions, called as another driver or a trigger would.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use onceward::admin::{MessageFilter, MessageInfo, MessageState};
use onceward::{Consumer, Delivery, Duplicate, Inbox, Incoming, Message, Received, Store, Worker};
use onceward_conformance::{Suite, server, wait};
use onceward_postgres::Postgres;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

struct TestContext {
    url: String,
    schema: String,
    store: Store<Postgres>,
}

impl TestContext {
    /// A connection that finds the functions without a schema's name.
    async fn client(&self) -> Result<Client> {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(connection);
        client.batch_execute(&format!("SET search_path = {}", self.schema)).await?;
        Ok(client)
    }

    async fn messages(&self) -> Result<Vec<MessageInfo>> {
        Ok(self.store.admin().messages(&MessageFilter::default().with_payloads()).await?.items)
    }

    async fn deliver(&self) -> Result<Vec<String>> {
        let delivered = Arc::new(Mutex::new(Vec::new()));
        let log = delivered.clone();
        let handler = move |delivery: Delivery| {
            log.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(String::from_utf8_lossy(delivery.payload()).into_owned());
            async { Ok(()) }
        };
        Worker::builder(self.store.clone()).handle("é", handler).build()?.run_due().await?;
        Ok(delivered.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

/// Runs `case` on a schema that is set up from the exported script, so that the script is tested
/// too.
async fn run_case(url: String, case: impl AsyncFnOnce(&TestContext) -> Result<()>) -> Result<()> {
    let schema = format!("sql_{}", &uuid::Uuid::new_v4().simple().to_string()[..16]);
    let context = TestContext {
        store: Store::new(Postgres::connect(&url).await?.with_schema(&schema)?),
        url,
        schema,
    };
    let client = context.client().await?;
    client.batch_execute(&context.store.admin().migration_script()).await?;
    context.store.admin().schema_version().await?.check()?;
    let result = case(&context).await;
    client.batch_execute(&format!("DROP SCHEMA {} CASCADE", context.schema)).await?;
    result
}

async fn enqueue_follows_the_callers_transaction(context: &TestContext) -> Result<()> {
    let mut client = context.client().await?;
    let enqueue = r#"SELECT enqueue('é', $1, message_id => 'm-1', message_type => 't', content_type => 'c',
                                    headers => '{"a": "ü"}', delay => '1 hour', deadline => $2,
                                    tenant => 'é ')"#;
    let deadline = SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000);
    for (payload, commit) in [(&b"rolled back"[..], false), (b"\0\xff", true)] {
        let transaction = client.transaction().await?;
        ensure!(
            transaction.query_one(enqueue, &[&payload, &deadline]).await?.get::<_, &str>(0)
                == "m-1"
        );
        if commit { transaction.commit().await? } else { transaction.rollback().await? }
    }
    let [message] = &context.messages().await?[..] else { anyhow::bail!("expected one message") };
    ensure!(
        message.payload.as_deref() == Some(b"\0\xff")
            && message.headers == [("a".into(), "ü".into())]
    );
    ensure!(
        message.message_type.as_deref() == Some("t")
            && message.content_type.as_deref() == Some("c")
    );
    ensure!(message.state == MessageState::Scheduled && message.deadline == Some(deadline));
    ensure!(message.tenant == Some("é ".parse()?));
    Ok(())
}

async fn a_trigger_can_enqueue(context: &TestContext) -> Result<()> {
    let script = "CREATE TABLE orders (sku text);
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM enqueue('é', convert_to(NEW.sku, 'UTF8'), ordering_key => 'orders');
            RETURN NULL;
        END $$;
        CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
        INSERT INTO orders VALUES ('a'), ('b'), ('c')";
    context.client().await?.batch_execute(script).await?;
    ensure!(context.deliver().await? == ["a", "b", "c"]);
    Ok(())
}

async fn sql_and_rust_share_an_ordering_key(context: &TestContext) -> Result<()> {
    let client = context.client().await?;
    client.batch_execute("BEGIN; SELECT enqueue('é', 'first', ordering_key => 'ü')").await?;
    let (store, second) =
        (context.store.clone(), Message::new("é", "second")?.with_ordering_key("ü")?);
    let second = tokio::spawn(async move { store.enqueue([second]).await });
    let waiting = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))";
    wait::until(Duration::from_millis(10), || async {
        let is_waiting: bool = client.query_one(waiting, &[]).await?.get(0);
        ensure!(is_waiting || !second.is_finished(), "the second enqueue did not wait for the key");
        Ok(is_waiting)
    })
    .await?;
    client.batch_execute("COMMIT").await?;
    second.await??;
    let states: Vec<_> = context.messages().await?.iter().map(|message| message.state).collect();
    ensure!(states == [MessageState::Due, MessageState::Blocked]);
    ensure!(context.deliver().await? == ["first", "second"]);
    Ok(())
}

async fn sql_and_rust_share_receipts(context: &TestContext) -> Result<()> {
    let (client, inbox) = (
        context.client().await?,
        Inbox::new(context.store.clone(), Consumer::new("é")?).with_in_flight_wait(Duration::ZERO),
    );
    let receive = async |id: &str| {
        anyhow::Ok(
            client
                .query_one("SELECT receive('é', $1, 't', payload => 'p')", &[&id])
                .await?
                .get::<_, String>(0),
        )
    };
    let from_rust = async |id| anyhow::Ok(inbox.begin(&Incoming::new(id)?).await?);

    client.batch_execute("BEGIN").await?;
    ensure!(receive("ü").await? == "new");
    ensure!(matches!(from_rust("ü").await?, Received::Duplicate(Duplicate::InFlight)));
    client.batch_execute("COMMIT").await?;
    ensure!(
        matches!(from_rust("ü").await?, Received::Duplicate(Duplicate::Done))
            && receive("ü").await? == "done"
    );
    let stored = inbox.receipt("ü").await?.context("no receipt")?;
    ensure!(
        stored.message_type.as_deref() == Some("t")
            && stored.payload.as_deref() == Some(b"p")
            && stored.expires_at.is_some()
    );

    let Received::New(receipt) = from_rust("2").await? else {
        anyhow::bail!("a new message was a duplicate")
    };
    ensure!(receive("2").await? == "in_flight");
    receipt.commit().await?;
    ensure!(receive("2").await? == "done");

    let parked = inbox
        .park(&Incoming::new("3")?, Message::new("é", "")?, onceward::Failure::rejected("no"))
        .await?;
    ensure!(parked == Received::New(()) && receive("3").await? == "failed");
    Ok(())
}

async fn bad_input_is_refused_by_name(context: &TestContext) -> Result<()> {
    let client = context.client().await?;
    let refusals = [
        ("enqueue('', '')", "queue"),
        ("enqueue(NULL, '')", "queue"),
        ("enqueue(repeat('é', 65), '')", "queue"),
        (r"enqueue(E'a\nb', '')", "queue"),
        (r"enqueue(E'a\u0085', '')", "queue"),
        ("enqueue('q', NULL)", "payload"),
        ("enqueue('q', convert_to(repeat('x', 2097153), 'UTF8'))", "payload"),
        ("enqueue('q', '', message_id => repeat('é', 128))", "message id"),
        ("enqueue('q', '', ordering_key => '')", "ordering key"),
        ("enqueue('q', '', headers => '[]')", "headers"),
        (r#"enqueue('q', '', headers => '{"a": 1}')"#, "header value"),
        (r#"enqueue('q', '', headers => '{"Onceward-Dead-Id": ""}')"#, "header name"),
        (
            "enqueue('q', '', headers => jsonb_build_object('a', repeat('x', 65536)))",
            "set of headers",
        ),
        ("receive('', 'm')", "consumer"),
        ("receive('c', NULL)", "message id"),
        ("receive('c', 'm', retention => '-1 day')", "retention"),
    ];
    for (call, what) in refusals {
        let error = client
            .batch_execute(&format!("SELECT {call}"))
            .await
            .err()
            .with_context(|| format!("{call} was accepted"))?;
        let named = error
            .as_db_error()
            .is_some_and(|error| error.message().starts_with(&format!("invalid {what}:")));
        ensure!(
            named && error.code() == Some(&SqlState::INVALID_PARAMETER_VALUE),
            "{call} gave {error:?}"
        );
    }
    client.batch_execute("SELECT enqueue(repeat('é', 64), '', message_id => repeat('x', 255), send_at => 'infinity')").await?;
    ensure!(context.messages().await?.len() == 1);
    Ok(())
}

async fn the_migration_keeps_enqueues_grants_and_callers(context: &TestContext) -> Result<()> {
    let (client, admin, schema) = (context.client().await?, context.store.admin(), &context.schema);
    let (whole, later) = (admin.migration_script(), admin.migration_script_from(1)?);
    let first = whole.strip_suffix(&later).context("the scripts differ")?;
    let script = format!(
        "DROP SCHEMA {schema} CASCADE; {first}
         REVOKE ALL ON FUNCTION enqueue FROM PUBLIC; GRANT EXECUTE ON FUNCTION enqueue TO pg_monitor;
         CREATE VIEW bound AS SELECT enqueue('é', 'bound'); {later}
         TABLE bound; SELECT enqueue('é', 'by position', 'id'); SELECT enqueue('é', 'named', tenant => 't')"
    );
    client.batch_execute(&script).await?;
    let may = "SELECT has_function_privilege($1::text, 'enqueue'::regproc, 'EXECUTE')";
    for (role, expected) in [("pg_monitor", true), ("pg_signal_backend", false)] {
        ensure!(client.query_one(may, &[&role]).await?.get::<_, bool>(0) == expected, "{role}");
    }
    ensure!(context.deliver().await? == ["bound", "by position", "named"]);
    Ok(())
}

fn main() -> ExitCode {
    let mut suite = Suite::new();
    macro_rules! cases {
        ($($case:ident),*) => {
            $(suite.case_with(stringify!($case), server("ONCEWARD_TEST_POSTGRES_URL"), |url| {
                run_case(url, $case)
            });)*
        };
    }
    cases!(
        enqueue_follows_the_callers_transaction,
        a_trigger_can_enqueue,
        sql_and_rust_share_an_ordering_key,
        sql_and_rust_share_receipts,
        the_migration_keeps_enqueues_grants_and_callers,
        bad_input_is_refused_by_name
    );
    suite.run()
}

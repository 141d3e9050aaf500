//! The scenarios on the request path.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use onceward::{Begin, Key, Replay};
use onceward_bench::environment::{Environment, Schema};
use onceward_bench::measure::{alternate, load};
use tokio::task::JoinSet;

use crate::baselines::hand_written::HandWritten;
use crate::plan::Plan;
use crate::service::{self, PostgresService};

pub const CALLERS: usize = 16;
pub const ACCEPT_CALLERS: usize = 64;
const STORM_CALLERS: usize = 200;

pub fn round(environment: &Environment) -> Duration {
    Duration::from_secs(environment.sized(3, 2))
}

async fn our_requests(
    environment: &Environment,
    schema: &Schema,
    postgres_service: &PostgresService,
) -> Result<f64> {
    let tables = ["operations WHERE state = 2", "orders", "messages"];
    let before = [
        schema.count(tables[0]).await?,
        schema.count(tables[1]).await?,
        schema.count(tables[2]).await?,
    ];
    let postgres_service = postgres_service.clone();
    let done =
        load(CALLERS, round(environment), move || postgres_service.clone().request(Key::random()))
            .await?;
    for (rows, before) in tables.into_iter().zip(before) {
        schema.expect(rows, before + done.count).await?;
    }
    Ok(done.per_second)
}

async fn our_fresh_requests(environment: &Environment) -> Result<f64> {
    let schema = environment.create_schema("ours").await?;
    let rate = our_requests(environment, &schema, &PostgresService::new(&schema).await?).await?;
    schema.clear().await.map(|()| rate)
}

pub async fn accept(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let ours = async || {
        let schema = environment.create_schema("ours").await?;
        let store = schema.store().await?;
        let done = load(ACCEPT_CALLERS, round(environment), move || service::accept(store.clone()))
            .await?;
        schema.expect("operations", done.count).await?;
        schema.expect("messages", done.count).await?;
        schema.clear().await.map(|()| done.per_second)
    };
    let baseline = async || {
        let hand_written = HandWritten::new(environment).await?;
        let schema = hand_written.schema.clone();
        let accept = move || hand_written.clone().accept(Key::random());
        let done = load(ACCEPT_CALLERS, round(environment), accept).await?;
        schema.expect("keys", done.count).await?;
        schema.expect("outbox", done.count).await?;
        schema.clear().await.map(|()| done.per_second)
    };
    alternate(*rounds, ours, baseline).await
}

/// Hands out the keys in turn, for ever.
pub fn cycle(keys: &[Key]) -> impl Fn() -> Key + Clone + use<> {
    let (keys, next) = (Arc::<[Key]>::from(keys), Arc::new(AtomicUsize::new(0)));
    move || keys[next.fetch_add(1, Ordering::Relaxed) % keys.len()].clone()
}

pub async fn replay(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let (schema, hand_written) =
        (environment.create_schema("ours").await?, HandWritten::new(environment).await?);
    let postgres_service = PostgresService::new(&schema).await?;
    let keys: Vec<_> = (0..1000).map(|_| Key::random()).collect();
    for key in &keys {
        tokio::try_join!(
            postgres_service.clone().request(key.clone()),
            hand_written.clone().request(key.clone())
        )?;
    }
    let ours = async || {
        let (store, key) = (postgres_service.store.clone(), cycle(&keys));
        Ok(load(CALLERS, round(environment), move || service::replay(store.clone(), key()))
            .await?
            .per_second)
    };
    let baseline = async || {
        let (hand_written, key) = (hand_written.clone(), cycle(&keys));
        Ok(load(CALLERS, round(environment), move || hand_written.clone().replay(key()))
            .await?
            .per_second)
    };
    let figures = alternate(*rounds, ours, baseline).await?;
    tokio::try_join!(schema.clear(), hand_written.schema.clear()).map(|_| figures)
}

/// Measures requests while many duplicates retry one held key. Another store holds it on its own
/// pool, as another process would, which is the harder case.
pub async fn storm(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let ours = async || {
        let schema = environment.create_schema("ours").await?;
        let (postgres_service, request) =
            (PostgresService::new(&schema).await?, service::request_for(Key::random())?);
        let elsewhere =
            Schema { pool: environment.pool().await?, ..schema.clone() }.store().await?;
        let Begin::New(held) = elsewhere.begin(&request).await? else {
            bail!("a new key was replayed")
        };
        // The default wait outlasts a round, and would leave each caller with a single try.
        let request = request.with_in_flight_wait(Duration::from_millis(250));
        let mut storm = JoinSet::new();
        for (store, request) in
            std::iter::repeat_n((postgres_service.store.clone(), request), STORM_CALLERS)
        {
            storm.spawn(async move {
                while matches!(store.begin(&request).await, Ok(Begin::Replay(Replay::InFlight))) {}
            });
        }
        let rate = our_requests(environment, &schema, &postgres_service).await?;
        ensure!(
            storm.try_join_next().is_none(),
            "a duplicate was told something other than InFlight"
        );
        storm.shutdown().await;
        held.rollback().await;
        schema.clear().await.map(|()| rate)
    };
    alternate(*rounds, ours, async || our_fresh_requests(environment).await).await
}

pub async fn scale(Plan { environment, rounds, .. }: &Plan) -> Result<(f64, f64)> {
    let large = environment.sized(2_000_000, 400_000);
    let (large, small) = (
        filled(environment, "large", large).await?,
        filled(environment, "small", large / 10).await?,
    );
    let ours = async || our_requests(environment, &large.0, &large.1).await;
    let figures =
        alternate(*rounds, ours, async || our_requests(environment, &small.0, &small.1).await)
            .await?;
    tokio::try_join!(large.0.clear(), small.0.clear()).map(|_| figures)
}

/// Copies one real operation under other ids in the same tenant, since the API would take many
/// minutes.
async fn filled(
    environment: &Environment,
    name: &str,
    operations: u64,
) -> Result<(Schema, PostgresService)> {
    eprintln!("  storing {operations} operations");
    let schema = environment.create_schema(name).await?;
    let postgres_service = PostgresService::new(&schema).await?;
    postgres_service.clone().request(Key::random()).await?;
    schema.run(&format!(
        "INSERT INTO {{schema}}.operations
             (id, key, expires_at, purge_at, space, scope, fingerprint, state, token, retention, verdict, content, created_at, finished_at)
         SELECT substr(o.id, 1, 8) || substr(sha256(int8send(n)), 1, 24), md5(n::text),
                o.expires_at - n * interval '1 ms', o.purge_at - n * interval '1 ms',
                o.space, o.scope, o.fingerprint, o.state, o.token, o.retention, o.verdict, o.content, o.created_at, o.finished_at
         FROM {{schema}}.operations o, generate_series({operations}::bigint, 2, -1) n"
    ))
    .await?;
    schema.run("VACUUM ANALYZE {schema}.operations").await?;
    Ok((schema, postgres_service))
}

/// The cost of flow control to those who do not use it: `call` as it is, and with the index of tenants
/// dropped. The difference is small, so the two sides take many short turns on one pair of schemas.
async fn unused_flow<F: Future<Output = Result<()>> + Send>(
    Plan { environment, rounds, .. }: &Plan,
    callers: usize,
    call: impl Fn(PostgresService) -> F + Copy + Send + 'static,
) -> Result<(f64, f64)> {
    const TURNS: usize = 6;
    let (with, without) =
        (environment.create_schema("ours").await?, environment.create_schema("bare").await?);
    let services = [PostgresService::new(&with).await?, PostgresService::new(&without).await?];
    without.run("DROP INDEX {schema}.messages_by_tenant").await?;
    let turn = async |service: &PostgresService| {
        let service = service.clone();
        Ok(load(callers, Duration::from_millis(500), move || call(service.clone()))
            .await?
            .per_second)
    };
    let figures = alternate(
        rounds * TURNS,
        async || turn(&services[0]).await,
        async || turn(&services[1]).await,
    )
    .await?;
    with.clear().await?;
    without.clear().await.map(|()| figures)
}

pub async fn unused_flow_request(plan: &Plan) -> Result<(f64, f64)> {
    unused_flow(plan, CALLERS, |service| service.request(Key::random())).await
}

pub async fn unused_flow_accept(plan: &Plan) -> Result<(f64, f64)> {
    unused_flow(plan, ACCEPT_CALLERS, |service| service::accept(service.store)).await
}

//! The replay cache on real servers: what it holds, and that no failure of it changes an answer.

mod deployments;
mod server;
mod shop;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onceward::admin::Severity;
use onceward::contract::{OperationId, ReplayCache, Token, async_trait};
use onceward::{
    Begin, Bytes, CancellationToken, Failure, Inbox, Incoming, Message, Received, Replay, Store,
};
use onceward_conformance::{Proxy, Suite, server};
use onceward_redis::RedisCache;

use crate::server::{BIN, Redis, eventually};
use crate::shop::{SECRET, Shop, redact, replay, request};

fn main() -> ExitCode {
    let mut suite = Suite::new();
    macro_rules! cases {
        ($($case:path),* $(,)?) => {$(suite.case_with(stringify!($case), server(BIN), |_| $case());)*};
    }
    cases!(
        a_storm_is_answered_without_the_database,
        only_completed_answers_are_held_and_briefly,
        answers_are_the_same_when_it_is_flushed_spoilt_frozen_or_dead,
        the_diagnosis_blames_the_cache_and_not_the_database,
        redaction_reaches_it,
        a_fill_that_a_redaction_overtakes_stores_nothing,
        a_redaction_that_cannot_reach_it_outlasts_its_entries,
        services_do_not_replay_each_others_answers,
        deployments::it_works_over_tls_with_the_documented_rights,
        deployments::it_leaves_a_server_that_a_failover_demoted,
        deployments::it_works_on_a_cluster_that_loses_a_node,
    );
    suite.run()
}

async fn set_up() -> Result<(Redis, Shop)> {
    let redis = Redis::start("").await?;
    let shop = Shop::open(RedisCache::open(&redis.url(), "shop")?).await?;
    Ok((redis, shop))
}

async fn a_storm_is_answered_without_the_database() -> Result<()> {
    let (_redis, shop) = set_up().await?;
    let (same, changed) = (shop.warm("key").await?, request("key", "changed")?);
    let truth = shop.agreed(&same).await?;
    shop.hide_table().await?;
    ensure!(replay(&shop.plain, &same).await.is_err(), "the database still answers");
    // On a busy machine a read can be too slow, and then goes to the database.
    for (request, expected) in
        [(&same, truth), (&changed, Replay::Mismatch)].iter().cycle().take(200)
    {
        eventually("the cache answers", async || {
            Ok(replay(&shop.cached, request).await.ok().as_ref() == Some(expected))
        })
        .await?;
    }
    ensure!(shop.cached.begin(&request("new", "")?).await.is_err(), "a miss counted as a new key");
    Ok(())
}

async fn only_completed_answers_are_held_and_briefly() -> Result<()> {
    let (redis, shop) = set_up().await?;
    let [processing, failed, expiring] =
        ["processing", "failed", "expiring"].map(|key| request(key, ""));
    let (processing, failed) = (processing?, failed?);
    let expiring = expiring?.with_retention(Duration::from_secs(60));
    let _ = shop.cached.accept(&processing, Message::new("queue", "")?).await?;
    let Begin::New(holder) = shop.cached.begin_standalone(&failed).await? else {
        anyhow::bail!("not new")
    };
    holder.fail(Failure::rejected("declined")).await?;
    shop.complete(&expiring).await?;
    shop.complete(&request("never retried", "")?).await?;
    let inbox = Inbox::new(shop.cached.clone(), "acme".parse()?);
    for request in [&processing, &failed, &expiring] {
        shop.agreed(request).await?;
        if let Received::New(receipt) = inbox.begin(&Incoming::new("message")?).await? {
            receipt.commit().await?;
        }
    }
    shop.warm("completed").await?;

    let entries = redis.values().await?.into_iter().filter(|value| !value.starts_with("reserved"));
    ensure!(entries.count() == 1, "it holds {:?}", redis.values().await?);
    for key in redis.ask::<Vec<String>>("KEYS *").await? {
        let left: i64 = redis.ask(&format!("PTTL {key}")).await?;
        ensure!(left != -1 && left <= 10_000, "a key lasts for {left} ms");
    }
    Ok(())
}

async fn answers_are_the_same_when_it_is_flushed_spoilt_frozen_or_dead() -> Result<()> {
    let (redis, shop) = set_up().await?;
    let known = shop.warm("known").await?;
    let works = async |stage: &str| {
        let new = request(stage, "")?;
        shop.complete(&new).await?;
        for request in [&known, &new, &request("known", "changed")?] {
            shop.agreed(request).await?;
        }
        anyhow::Ok(())
    };
    redis.ask::<()>("FLUSHALL").await?;
    works("flushed").await?;
    shop.until_cached(&known).await?;
    for key in redis.ask::<Vec<String>>("KEYS *").await? {
        redis.ask::<()>(&format!("APPEND {key} junk")).await?;
    }
    works("spoilt").await?;
    redis.ask::<()>("CONFIG SET maxmemory 1").await?;
    works("full").await?;
    redis.ask::<()>("CONFIG SET maxmemory 0").await?;
    redis.signal("STOP").await?;
    works("frozen").await?;
    redis.signal("CONT").await?;
    shop.warm("thawed").await?;
    redis.signal("KILL").await?;
    works("dead").await
}

async fn the_diagnosis_blames_the_cache_and_not_the_database() -> Result<()> {
    let (redis, shop) = set_up().await?;
    let finding = async |store: &Store<_>| {
        let findings = store.admin().diagnose().await?;
        anyhow::Ok(findings.into_iter().find(|it| it.check == "replay_cache"))
    };
    assert_eq!(finding(&shop.plain).await?, None);
    assert_eq!(finding(&shop.cached).await?.map(|it| it.severity), Some(Severity::Ok));
    redis.signal("KILL").await?;
    let dead = finding(&shop.cached).await?.context("no finding")?;
    ensure!(
        dead.severity == Severity::Warning && !dead.message.contains("database is"),
        "{dead:?}"
    );
    Ok(())
}

async fn redaction_reaches_it() -> Result<()> {
    let (redis, shop) = set_up().await?;
    let (one, two) = (shop.warm("one").await?, shop.warm("two").await?);
    redact(&shop.cached, "one").await?;
    shop.expect_redacted(&one).await?;
    shop.until_cached(&two).await?;
    shop.cached.admin().redact_tenant(two.tenant()).await?;
    ensure!(!redis.values().await?.concat().contains(SECRET), "a redacted body is still there");
    shop.expect_redacted(&two).await?;
    shop.until_cached(&two).await
}

/// Holds each fill, whose row has been read by then, until it is let go.
#[derive(Clone)]
struct Slow {
    inner: RedisCache,
    steps: [CancellationToken; 3],
}

#[async_trait]
impl ReplayCache for Slow {
    async fn get(&self, id: &OperationId) -> onceward::Result<Option<Bytes>> {
        self.inner.get(id).await
    }

    async fn reserve(
        &self,
        id: &OperationId,
        token: Token,
        lifetime: Duration,
    ) -> onceward::Result<bool> {
        self.inner.reserve(id, token, lifetime).await
    }

    async fn fill(&self, id: &OperationId, token: Token, entry: &[u8]) -> onceward::Result<()> {
        let (Self { inner, steps: [read, go, sent] }, id, entry) =
            (self.clone(), *id, entry.to_vec());
        // As a task, like a command that is delayed in the network after its sender has given up.
        tokio::spawn(async move {
            read.cancel();
            go.cancelled().await;
            inner.fill(&id, token, &entry).await.inspect(|()| sent.cancel())
        });
        Ok(())
    }

    async fn forget(&self, ids: &[OperationId]) -> onceward::Result<()> {
        self.inner.forget(ids).await
    }
}

async fn a_fill_that_a_redaction_overtakes_stores_nothing() -> Result<()> {
    let redis = Redis::start("").await?;
    let cache = Slow { inner: RedisCache::open(&redis.url(), "shop")?, steps: Default::default() };
    let (shop, [read, go, sent], key) =
        (Shop::open(cache.clone()).await?, cache.steps, request("key", "")?);
    shop.complete(&key).await?;
    eventually("a fill is under way", async || {
        shop.agreed(&key).await.map(|_| read.is_cancelled())
    })
    .await?;
    redact(&shop.cached, "key").await?;
    // Another reservation is not the first one's.
    let id =
        onceward::contract::OperationName::new(onceward::contract::Space::Tenant, "acme", "key")
            .id();
    ensure!(
        cache.inner.reserve(&id, Token::random(), Duration::from_secs(60)).await?,
        "it was not free"
    );
    go.cancel();
    sent.cancelled().await;
    ensure!(!redis.values().await?.concat().contains(SECRET), "the late fill was stored");
    shop.expect_redacted(&key).await
}

async fn a_redaction_that_cannot_reach_it_outlasts_its_entries() -> Result<()> {
    let (redis, shop) = set_up().await?;
    let proxy = Proxy::start(format!("127.0.0.1:{}", redis.port)).await?;
    proxy.refuse();
    let cut_off = RedisCache::open(&format!("redis://{}", proxy.address()), "shop")?;
    let operator =
        onceward::Store::builder(shop.plain.backend().clone()).replay_cache(cut_off).build();
    let key = shop.warm("key").await?;
    redact(&operator, "key").await?;
    shop.expect_redacted(&key).await
}

async fn services_do_not_replay_each_others_answers() -> Result<()> {
    let (redis, shop) = set_up().await?;
    let key = shop.warm("key").await?;
    for name in ["sho", "shop2", ""] {
        Shop::open(RedisCache::open(&redis.url(), name)?).await?.complete(&key).await?;
    }
    Ok(())
}

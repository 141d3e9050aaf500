//! Redis as it is deployed: with TLS and few rights, with a replica, and as a cluster.

use anyhow::{Context, Result, ensure};
use onceward_conformance::{Proxy, server};
use onceward_redis::RedisCache;
use onceward_redis::redis::cluster::ClusterClient;
use onceward_redis::redis::{Client, TlsCertificates};

use crate::server::{Redis, eventually};
use crate::shop::{SECRET, Shop, redact};

pub(crate) async fn it_works_over_tls_with_the_documented_rights() -> Result<()> {
    let folder = server("ONCEWARD_TEST_CERTIFICATES")?;
    let redis = Redis::start(&format!(
        "--tls-port {{second}} --tls-cert-file {folder}/server.pem --tls-key-file {folder}/server.key --tls-auth-clients no"
    ))
    .await?;
    let manual = include_str!("../../../docs/learn/replay-cache.md");
    let rights = manual
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"))
        .context("the manual has no ACL")?;
    redis.ask::<()>(rights).await?;
    let url = format!("rediss://onceward:PASSWORD@127.0.0.1:{}/1", redis.second_port);
    let trusting = |authority: &str| {
        let root_cert = Some(std::fs::read(format!("{folder}/{authority}.pem"))?);
        let client =
            Client::build_with_tls(&*url, TlsCertificates { client_tls: None, root_cert })?;
        anyhow::Ok(RedisCache::new(client, "shop"))
    };
    let shop = Shop::open(trusting("ca")?).await?;
    let key = shop.warm("key").await?;
    redact(&shop.cached, "key").await?;
    shop.expect_redacted(&key).await?;
    let refused: Vec<onceward_redis::redis::Value> = redis.ask("ACL LOG").await?;
    ensure!(refused.is_empty(), "a command was refused: {refused:?}");

    // It would replay the first shop's answer if it got through.
    shop.until_cached(&key).await?;
    Shop::open(trusting("other-ca")?).await?.complete(&key).await
}

pub(crate) async fn it_leaves_a_server_that_a_failover_demoted() -> Result<()> {
    let (old, new) = (Redis::start("").await?, Redis::start("").await?);
    let address = Proxy::start(format!("127.0.0.1:{}", old.port)).await?;
    let shop =
        Shop::open(RedisCache::open(&format!("redis://{}", address.address()), "shop")?).await?;
    let key = shop.warm("key").await?;

    // The old primary keeps its connections and its entry, and never hears from the new one.
    address.redirect(format!("127.0.0.1:{}", new.port));
    let severed = Proxy::start(format!("127.0.0.1:{}", new.port)).await?;
    severed.refuse();
    old.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", severed.address().port())).await?;
    redact(&shop.plain, "key").await?;
    shop.expect_redacted(&key).await?;
    shop.until_cached(&key).await?;
    ensure!(new.values().await?.len() == 1, "the new primary is not used");
    Ok(())
}

pub(crate) async fn it_works_on_a_cluster_that_loses_a_node() -> Result<()> {
    let options = "--cluster-enabled yes --cluster-port {second}";
    let nodes =
        [Redis::start(options).await?, Redis::start(options).await?, Redis::start(options).await?];
    for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}")).await?;
        node.ask::<()>(&format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            nodes[0].port, nodes[0].second_port
        ))
        .await?;
    }
    for node in &nodes {
        let is_whole =
            async || Ok(node.ask::<String>("CLUSTER INFO").await?.contains("cluster_state:ok"));
        eventually("the cluster forms", is_whole).await?;
    }
    let shop =
        Shop::open(RedisCache::cluster(ClusterClient::new([nodes[0].url()])?, "shop")).await?;
    let mut keys = Vec::new();
    for number in 0..20 {
        keys.push(shop.warm(&format!("key {number}")).await?);
    }
    shop.cached.admin().redact_tenant(keys[0].tenant()).await?;
    for node in &nodes {
        ensure!(!node.values().await?.concat().contains(SECRET), "a redacted body is still there");
    }
    for key in &keys {
        shop.until_cached(key).await?;
    }
    nodes[1].signal("KILL").await?;
    for key in &keys {
        shop.expect_redacted(key).await?;
    }
    Ok(())
}

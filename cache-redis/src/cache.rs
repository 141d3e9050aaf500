//! The commands. Each operation has one key, whose value is a reservation or an entry.

use std::sync::Arc;
use std::time::Duration;

use onceward::contract::{OperationId, ReplayCache, Token, async_trait};
use onceward::{Bytes, Error, Result};
use redis::cmd;

use crate::link::{Client, Link};

/// A script, since nothing else compares and sets in one step before Redis 8.4.
const FILL: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL') end";

/// Completed answers in Redis. Clones share one connection, which is opened when first needed and
/// again after any error.
///
/// Each constructor takes the name of your `service`. Services that share a Redis need different ones,
/// or one would replay the other's answers. The [crate's page](crate) has an example.
#[derive(Clone)]
pub struct RedisCache {
    link: Arc<Link>,
    /// What this service's entries start with. It is not in the key, so that any process can redact.
    mark: Bytes,
}

impl RedisCache {
    /// Takes a URL such as `redis://user:password@host:6379/0`. It does not connect yet.
    pub fn open(url: &str, service: &str) -> Result<Self> {
        let client = redis::Client::open(url.trim());
        // The driver's reason does not quote the URL.
        let client = client.map_err(|error| Error::invalid("Redis URL", error.to_string()))?;
        Ok(Self::new(client, service))
    }

    /// Uses a client of your own, such as one that trusts a private authority.
    pub fn new(client: redis::Client, service: &str) -> Self {
        Self::on(Client::Single(client), service)
    }

    /// Uses a Redis Cluster.
    #[cfg(feature = "cluster")]
    pub fn cluster(client: redis::cluster::ClusterClient, service: &str) -> Self {
        Self::on(Client::Cluster(client), service)
    }

    fn on(client: Client, service: &str) -> Self {
        Self { link: Link::new(client), mark: format!("entry {} {service}", service.len()).into() }
    }
}

fn key(id: &OperationId) -> String {
    format!("onceward:{}", hex::encode(id.as_bytes()))
}

fn reservation(token: Token) -> String {
    format!("reserved {}", hex::encode(token.as_bytes()))
}

#[async_trait]
impl ReplayCache for RedisCache {
    /// GETEX counts as a write, so a replica refuses it. One may not have heard of a redaction yet.
    async fn get(&self, id: &OperationId) -> Result<Option<Bytes>> {
        let value: Option<Vec<u8>> = self.link.ask(cmd("GETEX").arg(key(id)).take()).await?;
        let own = value.filter(|value| value.starts_with(&self.mark));
        Ok(own.map(|value| Bytes::from(value).slice(self.mark.len()..)))
    }

    async fn reserve(&self, id: &OperationId, token: Token, lifetime: Duration) -> Result<bool> {
        let millis = u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX);
        self.link
            .ask(cmd("SET").arg((key(id), reservation(token), "NX", "PX", millis)).take())
            .await
    }

    async fn fill(&self, id: &OperationId, token: Token, entry: &[u8]) -> Result<()> {
        let value = [&self.mark, entry].concat();
        self.link.ask(cmd("EVAL").arg((FILL, 1, key(id), reservation(token), value)).take()).await
    }

    async fn forget(&self, ids: &[OperationId]) -> Result<()> {
        self.link.ask(cmd("DEL").arg(Vec::from_iter(ids.iter().map(key))).take()).await
    }
}

impl std::fmt::Debug for RedisCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RedisCache").finish_non_exhaustive()
    }
}

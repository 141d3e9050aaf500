//! A database with a cached store, and an uncached one that gives the true answers.

use anyhow::{Result, bail, ensure};
use onceward::contract::ReplayCache;
use onceward::{Begin, Fingerprint, KeyPolicy, Replay, Request, Response, Store, Subject};
use onceward_sqlite::{Sqlite, sqlx};
use tempfile::TempDir;

use crate::server::eventually;

pub(crate) const SECRET: &str = "card 4242";

pub(crate) struct Shop {
    pub(crate) cached: Store<Sqlite>,
    pub(crate) plain: Store<Sqlite>,
    /// It has the same cache and no tables, so it answers only from the cache.
    blind: Store<Sqlite>,
    _folder: TempDir,
}

pub(crate) fn request(key: &str, body: &str) -> Result<Request> {
    Ok(Request::new("acme".parse()?, KeyPolicy::WIDE.parse(key)?, Fingerprint::of(body)))
}

pub(crate) async fn redact(store: &Store<Sqlite>, key: &str) -> Result<()> {
    let subject = Subject::Operation("acme".parse()?, KeyPolicy::WIDE.parse(key)?);
    let result = store.admin().redact(&subject).await?;
    ensure!(result == onceward::Intervention::Applied, "{result:?}");
    Ok(())
}

pub(crate) async fn replay(store: &Store<Sqlite>, request: &Request) -> Result<Replay> {
    match store.begin(request).await? {
        Begin::Replay(replay) => Ok(replay),
        Begin::New(_) => bail!("the key counted as new"),
    }
}

impl Shop {
    pub(crate) async fn open(cache: impl ReplayCache + Clone) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let backend = Sqlite::open(folder.path().join("shop.db")).await?;
        let with_cache = |backend| Store::builder(backend).replay_cache(cache.clone()).build();
        let (cached, blind) =
            (with_cache(backend.clone()), with_cache(backend.clone().with_schema("none")?));
        cached.migrate().await?;
        Ok(Self { cached, plain: Store::new(backend), blind, _folder: folder })
    }

    pub(crate) async fn complete(&self, request: &Request) -> Result<()> {
        let Begin::New(operation) = self.cached.begin(request).await? else {
            bail!("the key was known")
        };
        Ok(operation.complete(Response::new(201).with_body(SECRET)).await?)
    }

    /// Completes an operation, and replays it until the cache alone can.
    pub(crate) async fn warm(&self, key: &str) -> Result<Request> {
        let request = request(key, "")?;
        self.complete(&request).await?;
        self.until_cached(&request).await.map(|()| request)
    }

    pub(crate) async fn until_cached(&self, request: &Request) -> Result<()> {
        eventually("the cache answers", async || {
            let truth = self.agreed(request).await?;
            let Ok(cached) = replay(&self.blind, request).await else { return Ok(false) };
            ensure!(cached == truth, "the cache has {cached:?}, and the database {truth:?}");
            Ok(true)
        })
        .await
    }

    /// The answer to a retry, which must be the same with the cache as without, and so must a look-up.
    pub(crate) async fn agreed(&self, request: &Request) -> Result<Replay> {
        let (answer, truth) =
            (replay(&self.cached, request).await?, replay(&self.plain, request).await?);
        ensure!(answer == truth, "expected {truth:?}, but got {answer:?}");
        let (tenant, key) = (request.tenant(), request.key());
        let (found, stored) =
            (self.cached.operation(tenant, key).await?, self.plain.operation(tenant, key).await?);
        let parts = |it: onceward::OperationInfo| {
            (it.status, it.subject, it.created_at, it.finished_at, it.expires_at)
        };
        ensure!(found.map(parts) == stored.map(parts), "a look-up differs from the database's");
        Ok(truth)
    }

    pub(crate) async fn expect_redacted(&self, request: &Request) -> Result<()> {
        let answer = self.agreed(request).await?;
        ensure!(matches!(&answer, Replay::Completed(it) if it.body().is_none()), "{answer:?}");
        Ok(())
    }

    /// Takes the table away, so that any read of it fails.
    pub(crate) async fn hide_table(&self) -> Result<()> {
        let rename = sqlx::raw_sql("ALTER TABLE onceward_operations RENAME TO hidden");
        Ok(rename.execute(self.plain.backend().pool()).await.map(drop)?)
    }
}

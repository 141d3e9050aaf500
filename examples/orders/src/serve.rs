//! Puts the service together, and stops it gracefully.

use std::io;
use std::time::Duration;

use anyhow::{Context, ensure};
use onceward::{CancellationToken, Worker};
use onceward_mssql::Mssql;
use onceward_mysql::MySql;
use onceward_postgres::Postgres;
use onceward_sqlite::Sqlite;
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::database::Kind;
use crate::options::Options;
use crate::provider::Provider;
use crate::repository::Repository;
use crate::signal::stop_signal;
use crate::{monitoring, payments, routes, stores};

/// How long requests get to finish after a signal. The worker gives its handlers the same.
const GRACE: Duration = Duration::from_secs(20);

/// Migrates, then serves until [`stop_signal`]. Dropping it is like a crash, and as safe.
pub async fn serve(options: Options) -> anyhow::Result<()> {
    let kind = Kind::of(&options.database_url)?;
    for (tenant, url) in &options.tenant_database {
        ensure!(
            Kind::of(url)? == kind,
            "the database of {tenant} is of another kind than the main one"
        );
    }
    match kind {
        Kind::Sqlite => run::<Sqlite>(options).await,
        Kind::Postgres => run::<Postgres>(options).await,
        Kind::MySql => run::<MySql>(options).await,
        Kind::Mssql => run::<Mssql>(options).await,
    }
}

async fn run<B: Repository>(options: Options) -> anyhow::Result<()> {
    let stores = stores::open_main::<B>(&options).await?;
    let worker = match stores.get(stores::MAIN) {
        Some(only) if options.tenant_database.is_empty() => Worker::builder(only),
        _ => Worker::across(stores.clone()),
    };
    let provider = Provider::new(&options)?;
    let worker = (!options.no_worker)
        .then(|| payments::worker(worker, provider.clone(), &options))
        .transpose()?;
    let monitoring = monitoring::router(stores.admin(), worker.as_ref().map(Worker::health))?;
    let idempotency = routes::idempotency(stores.clone(), options.lease);
    let app = routes::router(stores.clone(), &idempotency, provider).merge(monitoring);

    let signal = stop_signal()?;
    let listener = TcpListener::bind(options.listen.trim())
        .await
        .with_context(|| format!("cannot listen on {:?}", options.listen))?;
    println!("listening on http://{}", listener.local_addr()?);

    let stop = CancellationToken::new();
    let stopping = async {
        signal.await;
        stop.cancel();
        Ok(())
    };
    let serving = async {
        let server = async {
            axum::serve(listener, app)
                .with_graceful_shutdown(stop.clone().cancelled_owned())
                .await?;
            // A sale whose client has hung up may still be running.
            idempotency.drain().await;
            io::Result::Ok(())
        };
        tokio::select! {
            served = server => served.context("the server failed"),
            // A request that is cut short rolls back, and its client retries.
            () = async { stop.cancelled().await; sleep(GRACE).await } => Ok(()),
        }
    };
    let working = async {
        match worker {
            Some(worker) => worker.run(stop.cancelled()).await.context("the worker cannot start"),
            None => Ok(()),
        }
    };
    let adding = async {
        stop.run_until_cancelled(stores::add_others(&stores, &options)).await;
        Ok(())
    };
    tokio::try_join!(stopping, serving, working, adding).map(drop)
}

//! `/metrics` and `/health`.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use onceward::Health;
use onceward::admin::Admins;
use serde_json::json;
use tokio::time::sleep;

/// Below the 10 seconds for which Prometheus waits, so that an outage still gets an answer.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const BUCKET_SECONDS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

#[derive(Clone)]
struct Monitored {
    prometheus: PrometheusHandle,
    admin: Admins,
    worker: Option<Health>,
}

/// Installs the process's recorder. Call it before the worker runs, which looks up its counters once.
pub(crate) fn router(admin: Admins, worker: Option<Health>) -> anyhow::Result<Router> {
    let prometheus = PrometheusBuilder::new().set_buckets(BUCKET_SECONDS)?.install_recorder()?;
    tokio::spawn(fold_samples(prometheus.clone()));
    let routes = Router::new().route("/metrics", get(metrics)).route("/health", get(health));
    let admin = admin.with_time_limit(DATABASE_TIMEOUT);
    Ok(routes.with_state(Monitored { prometheus, admin, worker }))
}

/// Folds histogram samples regularly, since they would pile up if nobody scraped.
async fn fold_samples(prometheus: PrometheusHandle) {
    loop {
        sleep(UPKEEP_INTERVAL).await;
        prometheus.run_upkeep();
    }
}

async fn metrics(State(monitored): State<Monitored>) -> impl IntoResponse {
    monitored.admin.record_gauges().await;
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], monitored.prometheus.render())
}

/// For a readiness probe. It does not suit a liveness probe, since a restart does not fix an
/// outage.
async fn health(State(monitored): State<Monitored>) -> impl IntoResponse {
    // One tenant's outage must not take the process away from the others.
    let versions = monitored.admin.each(|admin| async move { admin.schema_version().await }).await;
    let database = versions.values().any(Result::is_ok);
    let worker = monitored.worker.as_ref().map(Health::is_healthy);
    let ready = database && worker != Some(false);
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let word = |healthy| if healthy { "ok" } else { "failing" };
    (status, Json(json!({ "database": word(database), "worker": worker.map_or("off", word) })))
}

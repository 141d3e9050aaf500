//! What the engine logs and counts. It is the same on every backend, and this one needs no server.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use metrics_exporter_prometheus::PrometheusBuilder;
use onceward::admin::Pause;
use onceward::{
    Consumer, Delivery, DeliveryError, Failure, Handler, Inbox, Incoming, Message, Queue, Response,
    RetryPolicy, Store, Subject, Worker,
};
use onceward_sqlite::Sqlite;
use tracing::Dispatch;

use crate::database::{TempDatabase, request};

/// Runs `scenario` on a thread with its own subscriber and recorder, and returns its log and its
/// metrics.
fn observe(
    scenario: impl AsyncFnOnce(Store<Sqlite>) -> Result<()> + Send,
) -> Result<(String, String)> {
    let observer = || {
        let (database, recorder) =
            (TempDatabase::new()?, PrometheusBuilder::new().build_recorder());
        let log = database.0.path().join("log");
        let writer = Mutex::new(std::fs::File::create(&log)?);
        // While there is only one subscriber, `tracing` lets other threads switch its events off.
        let _second = Dispatch::new(tracing_subscriber::registry());
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(writer).finish();
        let _logging = tracing::subscriber::set_default(subscriber);
        let _recording = metrics::set_default_local_recorder(&recorder);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { scenario(database.store(2).await?).await })?;
        Ok((std::fs::read_to_string(log)?, recorder.handle().render()))
    };
    std::thread::scope(|scope| scope.spawn(observer).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Accepts a payment, and gives it three attempts.
async fn pay(store: &Store<Sqlite>, handler: impl Handler) -> Result<()> {
    drop(store.accept(&request("order-7")?, Message::new("payments", "card 4242")?).await?);
    let retry = RetryPolicy::default()
        .max_attempts(3)
        .first_delay(Duration::ZERO)
        .max_delay(Duration::ZERO);
    let worker = Worker::builder(store.clone())
        .handle(Queue::new("payments").retry(retry), handler)
        .build()?;
    for _ in 0..3 {
        worker.run_due().await?;
    }
    Ok(())
}

async fn decline(_: Delivery) -> Result<(), DeliveryError> {
    Err(DeliveryError::retry(Failure::rejected("declined").with_detail("card 4242")))
}

pub(crate) async fn default_logs_name_the_class_tenant_and_key() -> Result<()> {
    let (log, _) = observe(async |store| pay(&store, decline).await)?;
    let named = |event: &str| {
        let parts = [event, r#"class="declined""#, r#"tenant="acme""#, r#"key="order-7""#];
        log.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    };
    ensure!((named("an attempt failed"), named("a message died")) == (3, 1), "{log}");
    ensure!(!log.contains("card 4242"), "{log}");
    Ok(())
}

pub(crate) async fn pauses_show_in_the_gauges_until_they_end() -> Result<()> {
    let (_, page) = observe(async |store| {
        let admin = store.admin();
        admin.pause("stays", Pause::default().tenant(&"acme".parse()?)).await?;
        for queue in ["stays", "ends"] {
            admin.pause(queue, Pause::default()).await?;
        }
        admin.record_gauges().await?;
        admin.resume("ends", None).await?;
        Ok(admin.record_gauges().await?)
    })?;
    for line in [
        r#"paused{queue="stays"} 1"#,
        r#"paused_tenants{queue="stays"} 1"#,
        r#"paused{queue="ends"} 0"#,
    ] {
        ensure!(page.contains(&format!("onceward_{line}")), "{page}");
    }
    Ok(())
}

pub(crate) async fn every_metric_is_described_and_no_name_need_clash() -> Result<()> {
    for old_names in [true, false] {
        let (_, page) = observe(async |store| {
            pay(&store, decline).await?;
            let inbox = Inbox::new(store.clone(), Consumer::new("billing")?);
            drop(inbox.defer(&Incoming::new("1")?, Message::new("later", "")?).await?);
            let admin = store.admin();
            admin.purge().await?;
            let admin = if old_names { admin } else { admin.without_old_gauge_names() };
            Ok(admin.record_gauges().await?)
        })?;
        let names: Vec<_> = page
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
            .collect();
        ensure!(names.contains(&"onceward_unfinished_receipts"), "{page}");
        for name in &names {
            ensure!(page.contains(&format!("# HELP {name} ")), "{name} has no description");
        }
        // OpenMetrics names a counter's family without its suffix.
        let families: HashSet<_> =
            names.iter().map(|name| name.trim_end_matches("_total")).collect();
        ensure!(names.len() - families.len() == usize::from(old_names), "{names:?}");
    }
    Ok(())
}

pub(crate) async fn a_resolve_that_beats_the_worker_is_no_lost_lease() -> Result<()> {
    let (_, page) = observe(async |store| {
        let (admin, request) = (store.admin(), request("order-7")?);
        let subject = Subject::Operation(request.tenant().clone(), request.key().clone());
        let webhook_first = move |_: Delivery| {
            let (admin, subject) = (admin.clone(), subject.clone());
            async move { Ok(admin.resolve(&subject, Response::new(200)).await.map(drop)?) }
        };
        pay(&store, webhook_first).await
    })?;
    ensure!(page.contains(r#"onceward_delivery_seconds_count{queue="payments"} 1"#), "{page}");
    ensure!(page.contains(r#"onceward_leases_lost_total{queue="payments"} 0"#), "{page}");
    Ok(())
}

use std::time::Duration;

use onceward::Result;
use onceward::contract::SchemaName;
use tokio::time::timeout;

use crate::backend::Postgres;
use crate::deadline::Deadline;
use crate::driver::{Driver, Pool};
use crate::error::unavailable;

/// A quiet connection is pinged after this long, and has as long again to answer.
const SILENCE: Deadline = Deadline(Duration::from_secs(5));

impl<D: Driver> Postgres<D> {
    /// Calls `listening` once it is, and then `wake` with each schema and queue that it hears of.
    pub(crate) async fn relay_notifications(
        &self,
        schemas: &[SchemaName],
        listening: impl FnOnce(),
        wake: impl Fn(&str, Option<&str>),
    ) -> Result<()> {
        if !self.notifications {
            return std::future::pending().await;
        }
        let pool = self.driver.pool();
        pool.check_open()?;
        let mut listener = SILENCE.run(pool.listener()).await?;
        let listen =
            String::from_iter(schemas.iter().map(|it| it.render(r#"LISTEN "{schema}_wake";"#)));
        SILENCE.run(listener.script(&listen)).await?;
        listening();
        loop {
            if let Ok(heard) = timeout(SILENCE.0, listener.next()).await {
                let (channel, queue) =
                    heard?.ok_or_else(|| unavailable("the listening connection was closed"))?;
                let schema = channel.strip_suffix("_wake").unwrap_or_default();
                wake(schema, Some(queue.as_str()).filter(|queue| !queue.is_empty()));
            } else {
                pool.check_open()?;
                SILENCE.run(listener.script("SELECT")).await?;
            }
        }
    }
}

//! One connection, which is replaced after any error.
//!
//! The driver's own manager reconnects only when a socket breaks. It would stay with a server that has
//! fallen silent, or that a failover has made a replica.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use onceward::{Cause, Error, Result};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio::time::timeout;

/// For connecting, and then a command. Callers give up sooner.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a cache has only one")]
pub(crate) enum Client {
    Single(redis::Client),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster::ClusterClient),
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

type Connecting = Shared<BoxFuture<'static, Result<Connection>>>;

pub(crate) struct Link {
    client: Client,
    current: Mutex<Option<Arc<Connecting>>>,
}

impl Link {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, current: Mutex::default() })
    }

    /// The command runs as a task, so that connecting goes on, and silence is noticed, although the
    /// caller has given up.
    pub(crate) async fn ask<T: FromRedisValue + Send + 'static>(
        self: &Arc<Self>,
        command: Cmd,
    ) -> Result<T> {
        let link = self.clone();
        tokio::spawn(async move { link.send(&command).await }).await.map_err(unavailable)?
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let connect = || Arc::new(connect(self.client.clone()).boxed().shared());
        let connecting = self.current.lock().get_or_insert_with(connect).clone();
        let exchange =
            async { (*connecting).clone().await?.query(command).await.map_err(unavailable) };
        let answer = timeout(ANSWER_WITHIN, exchange).await.map_err(unavailable).flatten();
        if answer.is_err() {
            self.current.lock().take_if(|current| Arc::ptr_eq(current, &connecting));
        }
        answer
    }
}

async fn connect(client: Client) -> Result<Connection> {
    // If the application has chosen no provider and two are linked, rustls would panic.
    #[cfg(feature = "rustls")]
    #[allow(deprecated, reason = "it is the provider that the backends use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let connection = match client {
        Client::Single(it) => it.get_multiplexed_async_connection().await.map(Connection::Single),
        #[cfg(feature = "cluster")]
        Client::Cluster(it) => it.get_async_connection().await.map(Connection::Cluster),
    };
    connection.map_err(unavailable)
}

impl Connection {
    async fn query<T: FromRedisValue>(self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(mut connection) => command.query_async(&mut connection).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(mut connection) => command.query_async(&mut connection).await,
        }
    }
}

fn unavailable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Unavailable(Cause::new(error))
}

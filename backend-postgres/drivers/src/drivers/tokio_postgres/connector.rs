//! Opens the connections that are not the application's pool's.

use std::future::poll_fn;
use std::sync::Arc;

use deadpool_postgres::Manager;
use onceward::contract::async_trait;
use scopeguard::ScopeGuard;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{AsyncMessage, Client, Config, Error, Socket};

use crate::driver::Listener;
use crate::drivers::deadpool::Connector;
use crate::error::{DriverError, DriverResult};

/// Beyond this many unread notifications, the connection is not read.
const MAX_UNREAD: usize = 1024;

/// The settings of a connection, with the type of their TLS hidden.
#[derive(Clone)]
pub struct Settings(Arc<dyn Open>);

impl Settings {
    pub(super) fn new<T>(config: Config, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket, Stream: Send + Sync, TlsConnect: Send + Sync>
            + Clone
            + Send
            + Sync
            + 'static,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        Self(Arc::new(WithTls(config, tls)))
    }
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}

#[async_trait]
trait Open: Send + Sync {
    fn manager(&self) -> Manager;

    async fn listener(&self) -> DriverResult<Box<dyn Listener>>;
}

struct WithTls<T>(Config, T);

#[async_trait]
impl<T> Open for WithTls<T>
where
    T: MakeTlsConnect<Socket, Stream: Send + Sync, TlsConnect: Send + Sync>
        + Clone
        + Send
        + Sync
        + 'static,
    <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
{
    fn manager(&self) -> Manager {
        Manager::new(self.0.clone(), self.1.clone())
    }

    async fn listener(&self) -> DriverResult<Box<dyn Listener>> {
        let (client, mut connection) = self.0.connect(self.1.clone()).await?;
        let (sender, heard) = mpsc::channel(MAX_UNREAD);
        let reader = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = sender
                        .send((
                            notification.channel().to_owned(),
                            notification.payload().to_owned(),
                        ))
                        .await;
                }
            }
        });
        Ok(Box::new(Listening {
            client,
            heard,
            _reader: scopeguard::guard(reader, |it| it.abort()),
        }))
    }
}

#[async_trait]
impl Connector for Settings {
    type Manager = Manager;

    fn manager(&self) -> Manager {
        self.0.manager()
    }

    async fn listener(&self) -> DriverResult<Box<dyn Listener>> {
        self.0.listener().await
    }

    fn error(error: Error) -> DriverError {
        error.into()
    }
}

struct Listening {
    client: Client,
    heard: mpsc::Receiver<(String, String)>,
    _reader: ScopeGuard<JoinHandle<()>, fn(JoinHandle<()>)>,
}

#[async_trait]
impl Listener for Listening {
    async fn script(&mut self, sql: &str) -> DriverResult<()> {
        Ok(self.client.batch_execute(sql).await?)
    }

    async fn next(&mut self) -> DriverResult<Option<(String, String)>> {
        Ok(self.heard.recv().await)
    }
}

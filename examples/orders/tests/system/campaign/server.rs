//! A throwaway database server of any kind.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use onceward_conformance::cluster::{Cluster, Replication};
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{Connection, MySqlConnection, PgConnection};

#[path = "../../../../../backend-mysql/tests/particular/server.rs"]
pub(super) mod innodb;

pub(super) enum Server {
    Postgres(Cluster),
    InnoDb(innodb::Server),
}

/// Makes the same call on either kind.
macro_rules! either {
    ($self:ident.$($call:tt)+) => {
        match $self {
            Self::Postgres(server) => server.$($call)+,
            Self::InnoDb(server) => server.$($call)+,
        }
    };
}

impl Server {
    /// Gives `None` if no kind has this name.
    pub(super) async fn started(name: &str) -> Result<Option<Self>> {
        Ok(Some(match name {
            "postgres" => Self::Postgres(Cluster::started().await?),
            "mysql" => Self::InnoDb(innodb::Server::started(&innodb::MYSQL).await?),
            "mariadb" => Self::InnoDb(innodb::Server::started(&innodb::MARIADB).await?),
            _ => return Ok(None),
        }))
    }

    pub(super) fn address(&self) -> SocketAddr {
        either!(self.address())
    }

    pub(super) fn url(&self) -> String {
        either!(self.url())
    }

    pub(super) async fn start(&mut self) -> Result<()> {
        either!(self.start().await)
    }

    pub(super) async fn crash(&mut self) -> Result<()> {
        either!(self.crash().await)
    }

    pub(super) async fn promote(&self) -> Result<()> {
        either!(self.promote().await)
    }

    pub(super) async fn demote(&self) -> Result<()> {
        either!(self.demote().await)
    }

    /// Starts a replica that commits wait for.
    pub(super) async fn replica(&mut self) -> Result<Self> {
        Ok(match self {
            Self::Postgres(it) => Self::Postgres(it.replica(Replication::Synchronous).await?),
            Self::InnoDb(it) => Self::InnoDb(it.replica().await?),
        })
    }

    /// Connects until the server says that it has no connection left. Drop the result to free them.
    pub(super) async fn fill(&self) -> Result<Box<dyn Send>> {
        match self {
            Self::Postgres(_) => fill::<PgConnection>(&self.url(), "53300").await,
            Self::InnoDb(_) => fill::<MySqlConnection>(&self.url(), "1040").await,
        }
    }
}

async fn fill<C: Connection + 'static>(url: &str, refusal: &str) -> Result<Box<dyn Send>> {
    let mut taken = Vec::new();
    // The servers have their defaults, of 100 and 151.
    while taken.len() <= 200 {
        match C::connect(url).await {
            Ok(connection) => taken.push(connection),
            Err(sqlx::Error::Database(reply)) if code(&*reply).as_deref() == Some(refusal) => {
                return Ok(Box::new(taken));
            }
            Err(error) => return Err(error.into()),
        }
    }
    bail!("the server never ran out of connections")
}

/// MySQL's own number, since it refuses a connection before it sends SQLSTATEs.
fn code(reply: &dyn DatabaseError) -> Option<String> {
    match reply.try_downcast_ref::<MySqlDatabaseError>() {
        Some(reply) => Some(reply.number().to_string()),
        None => reply.code().map(String::from),
    }
}

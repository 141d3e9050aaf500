//! The transports, against a local HTTP server, real RabbitMQ and NATS servers, librdkafka's
//! mock cluster and Tansu. Outboxes are on SQLite, and most inboxes on Postgres.

mod brokers;
mod crashes;
mod customers;
mod features;
mod inbox;
mod kafka;
mod nats;
mod nats_cluster;
mod outbox;
mod process;
mod publishing;
mod queue_types;
mod rabbitmq;
mod receiving;
mod register;
mod routes;
mod tls;
mod verifier;
mod wait;
mod webhook;

use std::process::ExitCode;

use onceward_conformance::Suite;

use crate::brokers::address::Kind;

fn main() -> anyhow::Result<ExitCode> {
    wait::record_logs();
    if let Some(child) = crashes::child_main() {
        return child.map(|()| ExitCode::SUCCESS);
    }
    let mut suite = Suite::new();
    features::add(&mut suite);
    webhook::add(&mut suite);
    customers::add(&mut suite);
    verifier::add(&mut suite);
    for kind in Kind::ALL {
        publishing::add(&mut suite, kind);
        receiving::add(&mut suite, kind);
        crashes::add(&mut suite, kind);
    }
    receiving::add_for_one_broker(&mut suite);
    routes::add(&mut suite);
    rabbitmq::add(&mut suite);
    queue_types::add(&mut suite);
    kafka::add(&mut suite);
    nats::add(&mut suite);
    nats_cluster::add(&mut suite);
    tls::add(&mut suite);
    Ok(suite.run())
}

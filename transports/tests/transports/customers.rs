//! Webhooks to customers. Every address here is on loopback, where the case itself listens.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use onceward::testing::DeliveryBuilder;
use onceward::{Delivery, Handler, Message, Outcome, Tenant};
use onceward_conformance::Suite;
use onceward_transports::webhook::reqwest::dns::{Addrs, Name, Resolve, Resolving};
use onceward_transports::webhook::{self, CustomerWebhooks, CustomerWebhooksBuilder, reqwest};

use crate::register::cases;
use crate::webhook::Endpoint;

const SECRETS: [&str; 2] =
    ["whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh", "whsec_YmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJi"];

pub(crate) fn add(suite: &mut Suite) {
    cases!(
        suite,
        "customers",
        Ok(()),
        [
            each_attempt_goes_where_the_lookup_says_under_that_secret,
            a_private_address_is_refused_by_name_or_by_number,
            only_the_allowed_addresses_of_a_name_are_tried,
            a_proxy_of_the_clients_is_not_used,
            a_malformed_endpoint_is_retried_and_not_quoted,
        ]
    );
}

/// Gives every name these addresses.
struct Fixed(Vec<IpAddr>);

impl Resolve for Fixed {
    fn resolve(&self, _: Name) -> Resolving {
        let found = self.0.clone().into_iter().map(|address| SocketAddr::new(address, 0));
        Box::pin(async { Ok(Box::new(found) as Addrs) })
    }
}

fn sending_to(url: &str) -> CustomerWebhooksBuilder {
    let endpoint = webhook::Endpoint::new(url);
    CustomerWebhooks::builder(move |_| std::future::ready(Ok(endpoint.clone())))
}

fn on_loopback(builder: CustomerWebhooksBuilder) -> CustomerWebhooksBuilder {
    builder.resolver(Fixed(vec![Ipv4Addr::LOCALHOST.into()]))
}

fn delivery() -> Result<Delivery> {
    let message = Message::new("hooks", "{}")?.with_tenant(&Tenant::new("acme")?);
    Ok(DeliveryBuilder::new(message).build()?)
}

/// Expects an attempt to fail with no effect and be retried, and returns its class and detail.
async fn refusal(builder: CustomerWebhooksBuilder) -> Result<(String, String)> {
    let error = builder.build()?.deliver(delivery()?).await.err().context("it was delivered")?;
    let failure = error.failure().context("no failure")?;
    assert_eq!((failure.outcome(), error.is_final()), (Outcome::Rejected, false));
    Ok((failure.class().to_owned(), failure.detail().to_owned()))
}

async fn each_attempt_goes_where_the_lookup_says_under_that_secret((): ()) -> Result<()> {
    let endpoints = [Endpoint::start().await?, Endpoint::start().await?];
    let left = endpoints.iter().map(|endpoint| endpoint.address.port()).zip(SECRETS);
    let left = Arc::new(Mutex::new(Vec::from_iter(left).into_iter()));
    let lookup = move |delivery: Delivery| {
        let next = left.lock().ok().and_then(|mut left| left.next());
        async move {
            let (port, secret) = next.ok_or("one lookup too many")?;
            let url = format!("http://{}.test:{port}/", delivery.tenant().ok_or("no tenant")?);
            Ok(webhook::Endpoint::new(url)
                .with_signature(secret)
                .with_header("x-port", port.to_string()))
        }
    };
    let webhooks =
        on_loopback(CustomerWebhooks::builder(lookup)).allow(|it| it.is_loopback()).build()?;
    let delivery = delivery()?;
    for (endpoint, secret) in endpoints.iter().zip(SECRETS) {
        assert!(webhooks.deliver(delivery.clone()).await.is_ok());
        let ((headers, body), port) = (endpoint.requests.try_recv()?, endpoint.address.port());
        assert_eq!(headers["host"], format!("acme.test:{port}"));
        assert_eq!(headers["x-port"], port.to_string());
        assert_eq!(headers["idempotency-key"], delivery.provider_key());
        standardwebhooks::Webhook::new(secret)?.verify(&body, &headers)?;
    }
    Ok(())
}

async fn a_private_address_is_refused_by_name_or_by_number((): ()) -> Result<()> {
    let endpoint = Endpoint::start().await?;
    let url = |host| format!("http://{host}:{}/", endpoint.address.port());
    for host in ["shop.test", "127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        assert_eq!(
            refusal(on_loopback(sending_to(&url(host)))).await?.0,
            "private_address",
            "{host}"
        );
    }
    // The system's resolver is checked too.
    assert_eq!(refusal(sending_to(&url("localhost"))).await?.0, "private_address");
    assert!(endpoint.requests.try_recv().is_err());
    Ok(())
}

async fn only_the_allowed_addresses_of_a_name_are_tried((): ()) -> Result<()> {
    let endpoint = Endpoint::start().await?;
    let (port, other) = (endpoint.address.port(), IpAddr::from([127, 0, 0, 2]));
    let forbidden = std::net::TcpListener::bind((other, port))?;
    forbidden.set_nonblocking(true)?;
    let webhooks = sending_to(&format!("http://shop.test:{port}/"))
        .resolver(Fixed(vec![other, Ipv4Addr::LOCALHOST.into()]))
        .allow(|address| address == Ipv4Addr::LOCALHOST);
    assert!(webhooks.build()?.deliver(delivery()?).await.is_ok());
    assert!(endpoint.requests.try_recv().is_ok() && forbidden.accept().is_err());
    Ok(())
}

async fn a_proxy_of_the_clients_is_not_used((): ()) -> Result<()> {
    let proxy = Endpoint::start().await?;
    let client =
        reqwest::Client::builder().proxy(reqwest::Proxy::all(format!("http://{}", proxy.address))?);
    let webhooks = on_loopback(sending_to(&format!("http://shop.test:{}/", proxy.address.port())));
    assert_eq!(refusal(webhooks.client(client)).await?.0, "private_address");
    assert!(proxy.requests.try_recv().is_err());
    Ok(())
}

async fn a_malformed_endpoint_is_retried_and_not_quoted((): ()) -> Result<()> {
    for url in ["", "shop.test/hunter2", "ftp://shop.test/hunter2", "http://[hunter2"] {
        let (class, detail) = refusal(on_loopback(sending_to(url))).await?;
        assert!(class == "invalid_endpoint" && !detail.contains("hunter2"), "{class}: {detail}");
    }
    let lookup =
        async |_| Ok(webhook::Endpoint::new("http://shop.test/").with_signature("hunter2!"));
    let (class, detail) = refusal(on_loopback(CustomerWebhooks::builder(lookup))).await?;
    assert!(class == "invalid_endpoint" && !detail.contains("hunter2"), "{class}: {detail}");
    Ok(())
}

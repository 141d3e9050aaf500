//! Clients that retry until they are answered.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use onceward::CancellationToken;
use orders::demo::{Answer, Call, Provider};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::plan::Plan;
use super::provider::{DECLINED, PENDING, RETURNED, UNWANTED};
use super::random::{jittered, rng};
use super::record::{Action, CRASH_STAGE, Entry, Record, Request};

/// Names that a careless collation would merge.
pub(super) const TENANTS: [&str; 3] = ["acme", "ACME", "äcme"];
const DEPOSIT_ACCOUNTS: [&str; 3] = ["cash", "Cash", "cash "];
const TRANSFER_ACCOUNTS: [&str; 2] = ["bank", "Bank"];
/// How long a client waits for one try. It is shorter than some freezes, so that a retry meets its
/// own first try.
const TRY_FOR: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(240);

/// Where one process listens now. The port changes with each restart.
#[derive(Default)]
pub(super) struct Endpoint {
    pub(super) url: RefCell<String>,
    /// Signalled as a request leaves for it, so that a fault can strike at a bad moment.
    pub(super) request_sent: Notify,
}

#[derive(Clone, Copy)]
pub(super) enum RequestKind {
    /// Sends the request itself.
    Post,
    /// Asks the operation route what has become of the request.
    Poll,
}

/// How one try ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    /// With an answer of this status, which is now in the record.
    Decided(u16),
    TryAgain,
    TimedOut,
}

pub(super) struct Clients<'a> {
    http: Client,
    endpoints: Vec<Endpoint>,
    pub(super) record: &'a Record,
}

impl<'a> Clients<'a> {
    pub(super) fn new(record: &'a Record, endpoints: usize) -> Result<Self> {
        let endpoints = (0..endpoints).map(|_| Endpoint::default()).collect();
        Ok(Self { http: Client::builder().no_proxy().build()?, endpoints, record })
    }

    pub(super) fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Sends the ordinary load until `stop`. `stage` makes its keys differ from those of other
    /// calls.
    pub(super) async fn work(
        &self,
        plan: &Plan,
        provider: &Provider,
        stage: &str,
        stop: &CancellationToken,
    ) -> Result<()> {
        let client = async |client: u8| {
            let mut rng = rng(plan.seed, (stage, client));
            for number in (0..).take_while(|_| !stop.is_cancelled()) {
                let serial = format!("{stage}-{client:03}-{number:08}");
                let action = random_action(&serial, &mut rng);
                let entry = self.record.add(rng.choice(TENANTS).unwrap(), &serial, action);
                self.send_copies(entry, &mut rng).await?;
                let Request { tenant, key, action, .. } = self.record.get(entry);
                if let Action::Order { sku, .. } = action {
                    // Whatever was acknowledged must be known to every process at once.
                    self.send_until_answered(entry, RequestKind::Poll, rng.fork()).await?;
                    if let Some(sequel) = sequel(key, sku, provider, &mut rng).await {
                        let entry = self.record.add(tenant, &format!("{serial}-sequel"), sequel);
                        self.send_copies(entry, &mut rng).await?;
                    }
                }
                sleep(jittered(plan.request_pause, &mut rng)).await;
            }
            Ok(())
        };
        try_join_all((0..plan.clients).map(client)).await.map(drop)
    }

    pub(super) async fn send_copies(&self, entry: Entry, rng: &mut Rng) -> Result<()> {
        let copies = (0..rng.u8(1..=3))
            .map(|_| self.send_until_answered(entry, RequestKind::Post, rng.fork()));
        try_join_all(copies).await.map(drop)
    }

    pub(super) async fn send_again(&self, wanted: impl Fn(&Request) -> bool) -> Result<()> {
        let again =
            stream::iter(self.record.select(wanted).into_iter().zip(0..)).map(|(entry, seed)| {
                self.send_until_answered(entry, RequestKind::Post, Rng::with_seed(seed))
            });
        again.buffer_unordered(4).try_collect().await
    }

    /// Tries one process after another, until an answer says something other than "try again".
    async fn send_until_answered(
        &self,
        entry: Entry,
        kind: RequestKind,
        mut rng: Rng,
    ) -> Result<()> {
        let retries = async {
            let mut usual = TRY_FOR;
            loop {
                let endpoint = &self.endpoints[rng.usize(..self.endpoints.len())];
                // Hanging up within milliseconds drops the server's future, in mid-transaction.
                let hangs_up_early = rng.u8(..8) == 0;
                let time_limit = if hangs_up_early {
                    jittered(Duration::from_millis(5), &mut rng)
                } else {
                    usual
                };
                match self.try_at(endpoint, entry, kind, time_limit).await {
                    Reply::Decided(_) => return,
                    // On a slow machine, a fixed time limit could cancel every try.
                    Reply::TimedOut if !hangs_up_early => usual += TRY_FOR,
                    _ => {}
                }
                sleep(jittered(
                    Duration::from_millis(if hangs_up_early { 5 } else { 100 }),
                    &mut rng,
                ))
                .await;
            }
        };
        let stuck = || format!("{} is stuck", self.record.get(entry).key);
        timeout(GIVE_UP_AFTER, retries).await.with_context(stuck)
    }

    /// One try at the first process.
    pub(super) async fn try_once(
        &self,
        entry: Entry,
        kind: RequestKind,
        time_limit: Duration,
    ) -> Reply {
        self.try_at(&self.endpoints[0], entry, kind, time_limit).await
    }

    pub(super) async fn try_at(
        &self,
        endpoint: &Endpoint,
        entry: Entry,
        kind: RequestKind,
        time_limit: Duration,
    ) -> Reply {
        let request = self.build(&endpoint.url.borrow(), &self.record.get(entry), kind);
        endpoint.request_sent.notify_waiters();
        let Answer { status, body, .. } = match Answer::to(request.timeout(time_limit)).await {
            Ok(answer) => answer,
            Err(error) => {
                self.record.answers.add(if error.is_timeout() { "hung up" } else { "none" });
                return if error.is_timeout() { Reply::TimedOut } else { Reply::TryAgain };
            }
        };
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let kind = body["type"].as_str().and_then(|uri| uri.rsplit(':').next());
        self.record.answers.add(format!("{status} {}", kind.unwrap_or_default()).trim());
        if status >= 500 || kind == Some("in-flight") {
            return Reply::TryAgain;
        }
        self.record.answered(entry, (status, body));
        Reply::Decided(status)
    }

    fn build(&self, url: &str, request: &Request, kind: RequestKind) -> RequestBuilder {
        let Request { tenant, key, action, .. } = request;
        let post = self.http.post(format!("{url}/{}", action.path()));
        let request = match (kind, action) {
            (RequestKind::Poll, _) => self.http.get(format!("{url}/operations/{tenant}/{key}")),
            (_, Action::Order { sku, quantity } | Action::Sale { sku, quantity }) => post
                .header("Idempotency-Key", key)
                .json(&json!({ "sku": sku, "quantity": quantity })),
            (_, Action::Deposit { account, amount }) => post
                .header("Idempotency-Key", key)
                .json(&json!({ "account": account, "amount": amount })),
            (_, Action::Transfer { account, amount }) => {
                post.json(&json!({ "id": key, "account": account, "amount": amount }))
            }
            (_, Action::Cancel { key: order, .. }) => {
                post.header("Idempotency-Key", key).json(&json!({ "key": order }))
            }
            (_, Action::ChargeEvent { key: provider_key, charge, paid }) => post
                .json(&json!({ "id": key, "key": provider_key, "charge": charge, "paid": paid })),
        };
        request.header("X-Tenant", tenant.as_bytes())
    }
}

/// What follows the order of `sku`, once its time has come: its cancellation, or the provider's webhook.
async fn sequel(key: String, sku: String, provider: &Provider, rng: &mut Rng) -> Option<Action> {
    let paid = sku.starts_with(PENDING);
    if paid || sku.starts_with(RETURNED) {
        // An order that dies as a suspect may never reach the provider.
        let is_its = |call: &Call| call.order.sku == sku;
        timeout(GIVE_UP_AFTER / 4, provider.wait_until(|calls| calls.iter().any(is_its)))
            .await
            .ok()?
            .ok()?;
        let Call { key, order: charge, .. } = provider.calls().into_iter().find(is_its)?;
        // The provider's 202 takes as long, so the webhook comes first about half of the time.
        sleep(jittered(Duration::from_millis(200), rng)).await;
        return Some(Action::ChargeEvent { key, charge, paid });
    }
    sku.starts_with(UNWANTED).then_some(())?;
    sleep(jittered(Duration::from_millis(200), rng)).await;
    Some(Action::Cancel { key, sku })
}

fn random_action(serial: &str, rng: &mut Rng) -> Action {
    let kind = if rng.u8(..12) == 0 { DECLINED } else { "book" };
    let (sku, quantity, amount) = (format!("{kind}-{serial}"), rng.i32(1..10), rng.i64(1..1000));
    match rng.u8(..10) {
        0..2 if serial.contains(CRASH_STAGE) => {
            let kind = rng.choice([PENDING, RETURNED, UNWANTED]).unwrap();
            Action::Order { sku: format!("{kind}-{serial}"), quantity }
        }
        0..4 => Action::Order { sku, quantity },
        4..6 => Action::Sale { sku, quantity },
        6..8 => Action::Deposit { account: rng.choice(DEPOSIT_ACCOUNTS).unwrap(), amount },
        _ => Action::Transfer { account: rng.choice(TRANSFER_ACCOUNTS).unwrap(), amount },
    }
}

//! The first stage: crashes and brief disconnections. Each target has a schedule of its own, so
//! faults overlap.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use onceward::CancellationToken;
use onceward_conformance::Proxy;
use tokio::time::{Instant, sleep, timeout};

use super::clients::{Clients, Endpoint};
use super::counts::Counts;
use super::database::Database;
use super::node::Node;
use super::random::{jittered, rng};
use super::record::CRASH_STAGE;
use super::split::Split;
use super::state::Campaign;
use crate::context::{TestContext, eventually};

const FLAGS: [&str; 3] = ["--lease=2s", "--provider-timeout=1s", "--retry-delay=25ms"];
/// The mean length of a freeze or an outage. The longer ones outlast a lease.
const MEAN_FAULT_LENGTH: Duration = Duration::from_millis(1750);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    CutDatabase,
    SilenceDatabase,
    RefuseDatabase,
    CrashDatabase,
    LoseOneDatabase,
    MoveStore,
    CutProvider,
    RefuseProvider,
}

pub(super) async fn run(
    campaign: &Campaign<'_>,
    database: &mut Database,
    split: Option<&mut Split>,
) -> Result<()> {
    let Campaign { plan, context, .. } = *campaign;
    let clients = Clients::new(&campaign.record, plan.processes.into())?;
    let start = |endpoint| Node::start(context, &campaign.provider_url, &FLAGS, endpoint);
    let mut nodes = try_join_all(clients.endpoints().iter().map(start)).await?;

    let until = Instant::now() + plan.duration;
    let schedule =
        Schedule { seed: plan.seed, until, pause: plan.fault_pause, counts: &campaign.faults };
    let faults_ended = CancellationToken::new();
    let faults = async {
        let _end_of_faults = faults_ended.clone().drop_guard();
        tokio::try_join!(
            try_join_all(
                nodes.iter_mut().enumerate().map(|(at, node)| schedule.disturb_process(at, node))
            ),
            async {
                match split {
                    Some(split) => schedule.lose(split, context, &clients).await,
                    None => schedule.crash(database, context, &clients.endpoints()[0]).await,
                }
            },
            schedule.move_store(context),
            schedule.disconnect(&campaign.to_provider),
        )
    };
    tokio::try_join!(faults, clients.work(plan, &campaign.provider, CRASH_STAGE, &faults_ended))?;
    campaign.end_stage(&clients, &mut nodes).await
}

struct Schedule<'a> {
    seed: u64,
    until: Instant,
    pause: Duration,
    counts: &'a Counts,
}

impl Schedule<'_> {
    async fn disturb_process(&self, number: usize, node: &mut Node<'_>) -> Result<()> {
        use Fault::*;
        let endpoint = node.endpoint;
        let mut faults = vec![Kill, Kill, Terminate, Freeze];
        if node.proxy.is_some() {
            faults.extend([CutDatabase, SilenceDatabase, RefuseDatabase]);
        }
        let inject = async |fault, length| {
            node.check()?;
            match (fault, &node.proxy) {
                (Kill, _) => {
                    node.kill().await?;
                    node.restart().await?;
                }
                (Terminate, _) => {
                    node.terminate().await?;
                    node.restart().await?;
                }
                (Freeze, _) => node.freeze(length).await?,
                (_, proxy) => disturb(proxy.as_ref().context("no link")?, fault, length).await,
            }
            Ok(())
        };
        self.inject_repeatedly(rng(self.seed, ("node", number)), faults, 1, Some(endpoint), inject)
            .await
    }

    async fn crash(
        &self,
        database: &mut Database,
        context: &TestContext,
        endpoint: &Endpoint,
    ) -> Result<()> {
        if !database.can_crash() {
            return Ok(());
        }
        let inject = async |_, length| database.crash_for(length, context).await;
        let rng = rng(self.seed, "database");
        self.inject_repeatedly(rng, vec![Fault::CrashDatabase], 6, Some(endpoint), inject).await
    }

    async fn lose(
        &self,
        split: &mut Split,
        context: &TestContext,
        clients: &Clients<'_>,
    ) -> Result<()> {
        let inject = async |_, length| split.go_away(length, context, clients).await;
        let (rng, endpoint) = (rng(self.seed, "database"), Some(&clients.endpoints()[0]));
        self.inject_repeatedly(rng, vec![Fault::LoseOneDatabase], 3, endpoint, inject).await
    }

    /// On Citus, moves the store to another node. A move that a crash cuts short is made again.
    async fn move_store(&self, context: &TestContext) -> Result<()> {
        const MOVE: &str = "
            SELECT 1::bigint FROM citus_schema_move('onceward'::regnamespace, (
                SELECT min(n.nodeid) FROM pg_dist_node n
                WHERE n.shouldhaveshards AND n.noderole = 'primary' AND n.groupid NOT IN (
                    SELECT groupid FROM pg_dist_placement JOIN pg_dist_shard USING (shardid)
                    WHERE logicalrelid = 'onceward.messages'::regclass)))";
        if !context.is_citus {
            return Ok(());
        }
        let inject = async |_, _| {
            eventually("the store is moved", async || Ok(context.sql(MOVE).await.is_ok())).await
        };
        self.inject_repeatedly(rng(self.seed, "moves"), vec![Fault::MoveStore], 2, None, inject)
            .await
    }

    async fn disconnect(&self, provider: &Proxy) -> Result<()> {
        let inject = async |fault, length| {
            disturb(provider, fault, length).await;
            Ok(())
        };
        let faults = vec![Fault::CutProvider, Fault::RefuseProvider];
        self.inject_repeatedly(rng(self.seed, "provider"), faults, 3, None, inject).await
    }

    /// Injects all of `faults` in a shuffled order, over and over until the stage ends. The first
    /// round is always finished. The mean pause before a fault is `rarity` times the plan's.
    async fn inject_repeatedly(
        &self,
        mut rng: Rng,
        mut faults: Vec<Fault>,
        rarity: u32,
        target: Option<&Endpoint>,
        mut inject: impl AsyncFnMut(Fault, Duration) -> Result<()>,
    ) -> Result<()> {
        let mut first_round = true;
        loop {
            rng.shuffle(&mut faults);
            for &fault in &faults {
                let pause = jittered(self.pause * rarity, &mut rng);
                if !first_round && Instant::now() + pause > self.until {
                    tokio::time::sleep_until(self.until).await;
                    return Ok(());
                }
                sleep(pause).await;
                // Requests take milliseconds, so a fault at a random time would seldom meet one.
                if let Some(endpoint) = target {
                    drop(timeout(self.pause, endpoint.request_sent.notified()).await);
                }
                sleep(jittered(Duration::from_millis(4), &mut rng)).await;
                inject(fault, jittered(MEAN_FAULT_LENGTH, &mut rng))
                    .await
                    .with_context(|| format!("{fault:?}"))?;
                self.counts.add(&format!("{fault:?}"));
            }
            first_round = false;
        }
    }
}

async fn disturb(proxy: &Proxy, fault: Fault, length: Duration) {
    match fault {
        Fault::SilenceDatabase => {
            proxy.silence();
            sleep(length).await;
            proxy.cut();
        }
        Fault::RefuseDatabase | Fault::RefuseProvider => {
            proxy.refuse();
            sleep(length).await;
            proxy.restore();
        }
        _ => proxy.cut(),
    }
}

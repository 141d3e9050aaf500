use std::time::{Duration, SystemTime};

use super::api::Admin;
use super::filter::MessageFilter;
use crate::model::limits::{BATCH, SEARCHED_MESSAGES};
use crate::model::report::{Accuracy, Finding, MessageState, QueueOverview, Severity};
use crate::model::{Error, Result};

/// A message that has been due this long has no worker, since a live one polls every second.
const UNDRAINED_AFTER: Duration = Duration::from_secs(60);
const MAX_SHOWN: usize = 20;
const NONE_BLOCKED: &str = "no ordering key is blocked";
const DEAD_HEAD: &str = "is dead; redrive or discard it";

impl Admin {
    /// Checks the schema's version, the server's settings, this connection's rights, the replay cache,
    /// blocked keys, pauses, and queues that nobody drains. A check that lacks a right says so in its finding.
    ///
    /// Its cost does not grow with the backlog. It changes no data, so dropping it leaves nothing.
    pub async fn diagnose(&self) -> Result<Vec<Finding>> {
        let version = self.schema_version().await;
        let usable = version.and_then(|version| version.check().map(|()| version.installed));
        let mut findings = vec![match &usable {
            Ok(version) => {
                Finding::new("schema", Severity::Ok, format!("the schema is at version {version}"))
            }
            Err(Error::Setup(cause)) => {
                Finding::new("schema", Severity::Critical, cause.to_string())
            }
            Err(error) => return Err(error.clone()),
        }];
        findings.extend(self.backend().diagnose().await?);
        if let Some(cache) = &self.cache {
            findings.push(cache.diagnose().await);
        }
        if usable.is_ok() {
            match self.diagnose_queues().await {
                Err(Error::Setup(cause)) => {
                    let message = format!("the queues could not be checked: {cause}");
                    findings.push(Finding::new("visibility", Severity::Warning, message));
                }
                queues => findings.extend(queues?),
            }
        }
        Ok(findings)
    }

    async fn diagnose_queues(&self) -> Result<Vec<Finding>> {
        let queues = self.quick_overview().await?.queues;
        let mut findings = self.diagnose_keys(&queues).await?;
        findings.extend(warnings("pauses", "nothing is paused", queues.iter().flat_map(pauses)));

        // Under a pause or a rate, messages may wait although a worker is there.
        let free = |queue: &&QueueOverview| {
            queue.controls.pauses.is_empty()
                && queue.controls.limits.iter().all(|it| it.rate.is_none())
        };
        let queues = queues.iter().filter(free).filter_map(|queue| {
            let waited = queue.oldest_due.filter(|waited| queue.leased == 0 && *waited > UNDRAINED_AFTER)?.as_secs();
            Some(format!("queue {:?} has {} due, the oldest for {waited} s, and none leased; start a worker for it", queue.name, queue.count(MessageState::Due)))
        });
        let all_clear = "no queue is left waiting for a worker";
        findings.extend(warnings("undrained_queues", all_clear, queues));
        Ok(findings)
    }

    async fn diagnose_keys(&self, queues: &[QueueOverview]) -> Result<Vec<Finding>> {
        let counts = queues.iter().flat_map(|queue| MessageState::ALL.map(|it| queue.count(it)));
        // Capped counts can add up to little although the outbox is long.
        let is_short = counts.clone().all(|it| it.accuracy == Accuracy::Exact)
            && counts.map(|it| it.number).sum::<u64>() <= SEARCHED_MESSAGES as u64;
        if is_short || self.settings.revision < 2 {
            let keys = self.blocked_keys(MAX_SHOWN).await?.into_iter().map(|key| {
                let cause = if key.dead { DEAD_HEAD } else { "is being retried" };
                format!(
                    "{} wait under key {:?} of queue {:?}: message {} {cause}",
                    key.waiting, key.ordering_key, key.queue, key.row
                )
            });
            return Ok(warnings("blocked_keys", NONE_BLOCKED, keys));
        }
        let has_blocked = |name: &str| queues.iter().any(|it| it.name == name && it.blocked > 0);
        if !queues.iter().any(|queue| queue.blocked > 0) {
            return Ok(vec![Finding::new("blocked_keys", Severity::Ok, NONE_BLOCKED)]);
        }
        let dead = MessageFilter::default().state(MessageState::Dead).limit(BATCH);
        let dead =
            self.messages(&dead).await?.items.into_iter().filter(|it| has_blocked(&it.queue));
        let keys = dead.filter_map(|it| {
            let (key, queue, row) = (it.ordering_key?, it.queue, it.row);
            Some(format!(
                "others may wait under key {key:?} of queue {queue:?}: message {row} {DEAD_HEAD}"
            ))
        });
        let unchecked = "the outbox is long, so only its oldest dead messages were checked, and none \
                         holds back an ordering key; `onceward blocked` checks every key";
        Ok(warnings("blocked_keys", unchecked, keys.take(MAX_SHOWN)))
    }
}

fn pauses(queue: &QueueOverview) -> impl Iterator<Item = String> {
    let (name, pauses) = (&queue.name, &queue.controls.pauses);
    let shown = pauses.iter().take(MAX_SHOWN).map(move |pause| {
        let whose = pause.tenant.as_ref().map(|it| format!("tenant {:?} of ", it.as_str()));
        let by = if pause.by_handler { " by a handler" } else { "" };
        let end = pause.until.map_or("until it is resumed".to_owned(), |end| {
            let left = end.duration_since(SystemTime::now()).unwrap_or_default();
            format!("for another {} s", left.as_secs())
        });
        let reason = (!pause.reason.is_empty()).then(|| format!(": {:?}", pause.reason));
        let (whose, reason) = (whose.unwrap_or_default(), reason.unwrap_or_default());
        format!("{whose}queue {name:?} is paused{by} {end}{reason}")
    });
    let more = pauses.len().checked_sub(MAX_SHOWN).filter(|more| *more > 0);
    shown.chain(more.map(|more| format!("queue {name:?} has {more} more pauses")))
}

fn warnings(check: &str, all_clear: &str, problems: impl Iterator<Item = String>) -> Vec<Finding> {
    let findings: Vec<_> =
        problems.map(|problem| Finding::new(check, Severity::Warning, problem)).collect();
    if findings.is_empty() { vec![Finding::new(check, Severity::Ok, all_clear)] } else { findings }
}

//! Pauses, limits and early retries.

use std::collections::BTreeMap;

use super::api::Admin;
use crate::contract::{ControlChange, MessageQuery, NewEntry};
use crate::format::control::{Author, Control, Setting};
use crate::model::flow::{Controls, Pause};
use crate::model::limits::BATCH;
use crate::model::report::MessageState;
use crate::model::{Limit, LimitScope, Result, Tenant, check_name};
use crate::rules::attempt::early_retry;
use crate::rules::controls::{describe, of_limit};

impl Admin {
    /// Starts no more attempts on a queue, or for one tenant in it, until the pause ends. It takes the
    /// place of an operator's earlier pause of the same, and the queue need not have messages.
    ///
    /// Every worker learns of it within a poll, and attempts that are under way finish. Messages spend
    /// no attempts meanwhile, but their deadlines still pass. If dropped, it is stored or not.
    pub async fn pause(&self, queue: &str, pause: Pause) -> Result<()> {
        check_name("queue", queue)?;
        pause.check()?;
        let for_how_long = pause.period.map(|period| format!("for {} s", period.as_secs_f64()));
        let reason = self.reason.clone().unwrap_or_else(|| pause.reason.clone());
        let act = self.clone().because(reason).act("pause", &[for_how_long])?;
        let entries = act.on_queue(Some(queue), pause.tenant.as_ref());
        let (scope, setting) = (scope_of(pause.tenant.as_ref()), Setting::Pause(pause.reason));
        let control = Control { author: Author::Operator, scope, setting };
        self.change(&entries, &[ControlChange::set(queue, &control, pause.period)]).await
    }

    /// Ends the pause of a queue, or of one tenant in it, whoever set it, and says whether there was
    /// one. Each leaves the other kind in force. If dropped, call it again.
    pub async fn resume(&self, queue: &str, tenant: Option<&Tenant>) -> Result<bool> {
        let scope = scope_of(tenant);
        let entries = self.act("resume", &[])?.on_queue(Some(queue), tenant);
        let is_pause = |it: &Control| it.scope == scope && matches!(it.setting, Setting::Pause(_));
        self.delete(queue, &entries, is_pause).await
    }

    /// Sets the rate, the concurrency or both, and leaves alone what `limit` does not have. They take
    /// the place of the [code's](crate::Queue::limit) until they are cleared.
    ///
    /// Every worker learns of them within a poll. Attempts that began under no limit are not counted.
    /// If dropped, call it again.
    pub async fn set_limit(&self, queue: &str, limit: Limit) -> Result<()> {
        check_name("queue", queue)?;
        limit.check()?;
        let set = |control| ControlChange::set(queue, &control, None);
        let rate = limit.rate.map(|rate| format!("rate {rate}"));
        let concurrency = limit.concurrency.map(|it| format!("concurrency {it}"));
        let act = self.act("limit", &[rate, concurrency, each_tenant(&limit.scope)])?;
        let entries = act.on_queue(Some(queue), limit.scope.tenant());
        self.change(&entries, &Vec::from_iter(of_limit(Author::Operator, &limit).map(set))).await
    }

    /// Takes back what [`set_limit`](Self::set_limit) set for `scope`, so that the code's limit
    /// applies again, and says whether there was anything. If dropped, call it again.
    pub async fn clear_limit(&self, queue: &str, scope: &LimitScope) -> Result<bool> {
        let act = self.act("clear-limit", &[each_tenant(scope)])?;
        self.delete(queue, &act.on_queue(Some(queue), scope.tenant()), |it| {
            let is_limit = matches!(it.setting, Setting::Rate(_) | Setting::Concurrency(_));
            is_limit && it.author == Author::Operator && it.scope == *scope
        })
        .await
    }

    /// The pauses and limits of each queue that has any, by its name. It only reads, and reads no message.
    pub async fn controls(&self) -> Result<BTreeMap<String, Controls>> {
        let mut rows = self.store.controls(None).await?;
        rows.sort_unstable_by(|one, other| one.queue.cmp(&other.queue));
        let queues = rows.chunk_by(|one, next| one.queue == next.queue);
        queues.map(|rows| Ok((rows[0].queue.clone(), describe(rows, &[])?))).collect()
    }

    /// Makes a queue's messages that are waiting for a retry due now, or only one tenant's, and
    /// returns how many. Use it once a provider is back.
    ///
    /// It leaves alone those that have never failed or that await their result, and pauses and limits
    /// still hold. If dropped, some are due; call it again.
    pub async fn retry_now(&self, queue: &str, tenant: Option<&Tenant>) -> Result<u64> {
        check_name("queue", queue)?;
        let mut query = MessageQuery {
            queue: Some(queue.to_owned()),
            tenant: tenant.map(|tenant| tenant.0.clone()),
            state: Some(MessageState::Scheduled),
            limit: BATCH,
            ..MessageQuery::default()
        };
        let (mut count, act) = (0, self.act("retry-now", &[])?);
        loop {
            let page = self.list_messages(&query).await?;
            let rows: Vec<_> = page.iter().filter_map(early_retry).map(|it| it.row).collect();
            if !rows.is_empty() {
                count += self.store.retry_now(&rows, &act).await?;
            }
            match page.get(BATCH - 1) {
                Some(last) => query.after = last.row,
                None => return Ok(count),
            }
        }
    }

    /// Says whether `wanted` chose any.
    async fn delete(
        &self,
        queue: &str,
        entries: &[NewEntry],
        wanted: impl Fn(&Control) -> bool,
    ) -> Result<bool> {
        check_name("queue", queue)?;
        let mut changes = Vec::new();
        for row in self.store.controls(Some(queue)).await? {
            if Control::decode(&row.name, &row.value)?.is_some_and(|control| wanted(&control)) {
                changes.push(ControlChange::delete(queue, row.name));
            }
        }
        self.change(entries, &changes).await.map(|()| !changes.is_empty())
    }

    /// A control commits by itself. Its record goes first, so that no change is ever without one.
    async fn change(&self, entries: &[NewEntry], changes: &[ControlChange]) -> Result<()> {
        if !changes.is_empty() {
            self.store.record(entries).await?;
        }
        self.store.change_controls(changes).await
    }
}

fn scope_of(tenant: Option<&Tenant>) -> LimitScope {
    tenant.cloned().map_or(LimitScope::Queue, LimitScope::Tenant)
}

fn each_tenant(scope: &LimitScope) -> Option<String> {
    (*scope == LimitScope::EachTenant).then(|| "for each tenant".to_owned())
}

//! Works out which of a queue's stored pauses and limits apply to a message.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::contract::ControlRow;
use crate::format::control::{Author, Control, Setting};
use crate::model::flow::{Controls, LimitInfo, PauseInfo};
use crate::model::{Limit, LimitScope, Rate, Result};

/// The controls that store a limit.
pub(crate) fn of_limit(author: Author, limit: &Limit) -> impl Iterator<Item = Control> {
    let settings = [limit.rate.map(Setting::Rate), limit.concurrency.map(Setting::Concurrency)];
    settings.into_iter().flatten().map(move |setting| Control {
        author,
        scope: limit.scope.clone(),
        setting,
    })
}

/// One queue's stored controls, and a worker's `own` where the code's are not stored yet.
pub(crate) fn describe(rows: &[ControlRow], own: &[Control]) -> Result<Controls> {
    let (mut controls, mut limits) = (Controls::default(), own.to_vec());
    for row in rows {
        match Control::decode(&row.name, &row.value)? {
            Some(Control { author, scope, setting: Setting::Pause(reason) }) => {
                controls.pauses.push(PauseInfo {
                    tenant: scope.tenant().cloned(),
                    reason,
                    by_handler: author == Author::Code,
                    since: row.set_at.into(),
                    until: row.expires_at.map(Into::into),
                });
            }
            other => limits.extend(other),
        }
    }
    controls.pauses.sort_by(|a, b| (&a.tenant, a.by_handler).cmp(&(&b.tenant, b.by_handler)));

    // Of two controls with the same scope and kind, the later one counts.
    limits.sort_by_key(|control| control.author);
    let mut in_force = HashMap::new();
    for control in &limits {
        in_force.insert((&control.scope, std::mem::discriminant(&control.setting)), control);
    }
    let mut by_scope = BTreeMap::new();
    for Control { author, scope, setting } in in_force.into_values() {
        let in_code = *author == Author::Code;
        let empty = || LimitInfo { scope: scope.clone(), rate: None, concurrency: None, in_code };
        match setting {
            Setting::Rate(rate) => {
                by_scope.entry((scope, in_code)).or_insert_with(empty).rate = Some(*rate);
            }
            Setting::Concurrency(most) => {
                by_scope.entry((scope, in_code)).or_insert_with(empty).concurrency = Some(*most);
            }
            Setting::Fair => controls.fair = true,
            Setting::Pause(_) => {}
        }
    }
    controls.limits = by_scope.into_values().collect();
    Ok(controls)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub(crate) rate: Option<Rate>,
    pub(crate) concurrency: Option<u32>,
}

impl Bounds {
    pub(crate) fn is_set(self) -> bool {
        self != Self::default()
    }

    fn or(self, other: Self) -> Self {
        Self { rate: self.rate.or(other.rate), concurrency: self.concurrency.or(other.concurrency) }
    }
}

/// A queue's limits, by whom they bind.
#[derive(Debug, Default)]
pub(crate) struct Limits {
    pub(crate) queue: Bounds,
    each_tenant: Bounds,
    tenants: HashMap<String, Bounds>,
    pub(crate) has_rate: bool,
}

impl Limits {
    pub(crate) fn new(limits: &[LimitInfo]) -> Self {
        let mut all = Self::default();
        for LimitInfo { scope, rate, concurrency, .. } in limits {
            let bounds = match scope {
                LimitScope::Queue => &mut all.queue,
                LimitScope::EachTenant => &mut all.each_tenant,
                LimitScope::Tenant(tenant) => all.tenants.entry(tenant.0.clone()).or_default(),
            };
            *bounds = bounds.or(Bounds { rate: *rate, concurrency: *concurrency });
            all.has_rate |= rate.is_some();
        }
        all
    }

    pub(crate) fn bind_tenants(&self) -> bool {
        self.each_tenant.is_set() || !self.tenants.is_empty()
    }

    /// What binds one lane, apart from the whole queue's limit.
    pub(crate) fn of(&self, lane: &str) -> Bounds {
        let own = self.tenants.get(lane).copied().unwrap_or_default();
        if lane.is_empty() { own } else { own.or(self.each_tenant) }
    }

    pub(crate) fn has_rate_for(&self, lane: &str) -> bool {
        self.has_rate && self.queue.or(self.of(lane)).rate.is_some()
    }
}

/// The names of the controls that pause a whole queue.
pub(crate) fn queue_pauses() -> Vec<String> {
    let pause = |author| Control {
        author,
        scope: LimitScope::Queue,
        setting: Setting::Pause(String::new()),
    };
    [Author::Code, Author::Operator].map(|author| pause(author).name()).into()
}

/// Whether a worker must write its own `control`, which lasts for `lifetime`, to keep it stored.
///
/// Only a worker that has just started overwrites another value. So of two versions of the code, the
/// one that started last counts for as long as it runs.
pub(crate) fn needs_writing(
    control: &Control,
    stored: Option<&ControlRow>,
    lifetime: Duration,
    just_started: bool,
) -> bool {
    stored.is_none_or(|row| {
        let left = row.expires_at.map(|end| end.since(row.read_at));
        match row.value == control.value() {
            true => left.is_some_and(|left| left < lifetime / 2),
            false => just_started,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Tenant;

    fn stored(author: Author, limit: Limit) -> Vec<ControlRow> {
        let row =
            |it: Control| ControlRow { name: it.name(), value: it.value(), ..Default::default() };
        of_limit(author, &limit).map(row).collect()
    }

    #[test]
    fn an_operator_overrules_the_code_and_a_tenants_limit_overrules_that_for_each() {
        let (vip, rate) = (Tenant::new("vip").unwrap(), Rate::per_second);
        let rows = [
            stored(Author::Operator, Limit::each_tenant().rate(rate(1))),
            stored(Author::Code, Limit::each_tenant().rate(rate(2)).concurrency(2)),
            stored(Author::Code, Limit::tenant(&vip).concurrency(9)),
        ];
        let own = Limit::each_tenant().rate(rate(3)).concurrency(3);
        let own = Vec::from_iter(of_limit(Author::Code, &own));
        let limits = Limits::new(&describe(&rows.concat(), &own).unwrap().limits);
        assert_eq!(limits.of("a"), Bounds { rate: Some(rate(1)), concurrency: Some(2) });
        assert_eq!(limits.of("vip"), Bounds { rate: Some(rate(1)), concurrency: Some(9) });
        assert!(!limits.of("").is_set() && !limits.queue.is_set());
    }
}

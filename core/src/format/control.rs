//! The stored form of a pause or a limit: a name, which is unique in its queue, and a value.
//!
//! A name is a kind, alone for the whole queue, or followed by a slash and a tenant. An empty
//! tenant stands for each tenant.

use std::time::Duration;

use crate::model::{Error, LimitScope, Rate, Result, Tenant};

/// Who set a control. Each has names of its own, so that neither overwrites the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Author {
    /// A handler's pause, or a limit in a worker's settings.
    Code,
    Operator,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    /// With its reason.
    Pause(String),
    Rate(Rate),
    Concurrency(u32),
    Fair,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Control {
    pub(crate) author: Author,
    pub(crate) scope: LimitScope,
    pub(crate) setting: Setting,
}

const BY_CODE: &str = "code-";

impl Control {
    pub(crate) fn name(&self) -> String {
        let author = if self.author == Author::Code { BY_CODE } else { "" };
        let kind = match self.setting {
            Setting::Pause(_) => "pause",
            Setting::Rate(_) => "rate",
            Setting::Concurrency(_) => "concurrency",
            Setting::Fair => "fair",
        };
        match &self.scope {
            LimitScope::Queue => format!("{author}{kind}"),
            LimitScope::EachTenant => format!("{author}{kind}/"),
            LimitScope::Tenant(tenant) => format!("{author}{kind}/{tenant}"),
        }
    }

    pub(crate) fn value(&self) -> String {
        match &self.setting {
            Setting::Pause(reason) => reason.clone(),
            Setting::Rate(rate) => format!("{}/{}", rate.count(), rate.period().as_micros()),
            Setting::Concurrency(concurrency) => concurrency.to_string(),
            Setting::Fair => String::new(),
        }
    }

    /// `None` for a kind that only a later release knows.
    pub(crate) fn decode(name: &str, value: &str) -> Result<Option<Self>> {
        let (kind, scope) = match name.split_once('/') {
            None => (name, LimitScope::Queue),
            Some((kind, "")) => (kind, LimitScope::EachTenant),
            Some((kind, tenant)) => (kind, LimitScope::Tenant(Tenant(tenant.to_owned()))),
        };
        let (author, kind) =
            kind.strip_prefix(BY_CODE).map_or((Author::Operator, kind), |it| (Author::Code, it));
        let setting = match kind {
            "pause" => Some(Setting::Pause(value.to_owned())),
            "rate" => decode_rate(value).map(Setting::Rate),
            "concurrency" => value.parse().ok().map(Setting::Concurrency),
            "fair" => Some(Setting::Fair),
            _ => return Ok(None),
        };
        Ok(Some(Self {
            author,
            scope,
            setting: setting.ok_or_else(|| Error::unreadable("limit"))?,
        }))
    }
}

fn decode_rate(value: &str) -> Option<Rate> {
    let (count, micros) = value.split_once('/')?;
    let rate = Rate::new(count.parse().ok()?, Duration::from_micros(micros.parse().ok()?));
    rate.check().ok().map(|()| rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_pinned() {
        let tenant = || LimitScope::Tenant(Tenant::new("a/b ").unwrap());
        let (rate, pause) = (Setting::Rate(Rate::per_minute(9)), Setting::Pause("x/y".into()));
        let pinned = [
            ("pause", "x/y", Author::Operator, LimitScope::Queue, pause.clone()),
            ("code-pause/a/b ", "x/y", Author::Code, tenant(), pause),
            ("rate/", "9/60000000", Author::Operator, LimitScope::EachTenant, rate),
            ("code-concurrency/a/b ", "4", Author::Code, tenant(), Setting::Concurrency(4)),
            ("code-fair", "", Author::Code, LimitScope::Queue, Setting::Fair),
        ];
        for (name, value, author, scope, setting) in pinned {
            let control = Control { author, scope, setting };
            assert_eq!((control.name().as_str(), control.value().as_str()), (name, value));
            assert_eq!(Control::decode(name, value).unwrap(), Some(control));
        }
        assert_eq!(Control::decode("weight/a", "3").unwrap(), None);
        assert!(Control::decode("rate", "0/1000000").is_err());
    }
}

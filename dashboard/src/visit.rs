//! One request of a user who has been let in.

use onceward::admin::Admin;

use crate::params::Params;
use crate::refusal::Refusal;
use crate::user::User;

/// A page's HTML.
pub(crate) type Page = Result<String, Refusal>;

pub(crate) struct Visit {
    pub(crate) admin: Admin,
    pub(crate) user: User,
    pub(crate) params: Params,
}

/// What surrounds every page.
#[derive(Default)]
pub(crate) struct Frame<'a> {
    pub(crate) title: &'a str,
    /// The page of the menu that it belongs under.
    pub(crate) section: &'a str,
    pub(crate) user: Option<&'a User>,
    pub(crate) search: &'a str,
    /// Whether it refreshes itself.
    pub(crate) live: bool,
}

impl Visit {
    pub(crate) fn frame<'a>(&'a self, section: &'a str, title: &'a str) -> Frame<'a> {
        let search = self.params.get("q").unwrap_or_default();
        Frame { title, section, user: Some(&self.user), search, live: true }
    }

    pub(crate) fn require_all_tenants(&self) -> Result<(), Refusal> {
        let refusal =
            || Refusal::forbidden("This concerns every tenant, and you may see only some.");
        self.user.sees_all().then_some(()).ok_or_else(refusal)
    }
}

impl Frame<'_> {
    pub(crate) fn may_act(&self) -> bool {
        self.user.is_some_and(|user| user.acts)
    }

    pub(crate) fn menu(&self) -> Vec<(&'static str, &'static str)> {
        let all = [
            ("queues", "Queues"),
            ("dead", "Dead"),
            ("operations", "Operations"),
            ("acts", "Acts"),
            ("doctor", "Doctor"),
        ];
        match self.user {
            Some(user) if user.sees_all() => all.into(),
            Some(_) => all[1..3].into(),
            None => Vec::new(),
        }
    }
}

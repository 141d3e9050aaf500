//! One request of a user who has been let in.

use onceward::admin::{Admin, Admins};

use crate::params::{self, Params};
use crate::refusal::Refusal;
use crate::user::User;

/// A page's HTML.
pub(crate) type Page = Result<String, Refusal>;

/// `A` is `Admins` if it is for all of many stores.
pub(crate) struct Visit<A = Admin> {
    pub(crate) admin: A,
    /// Set if it is for one of many stores.
    pub(crate) store: Option<String>,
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
    pub(crate) store: Option<&'a str>,
    /// Whether it is about all of many stores.
    pub(crate) is_overall: bool,
    pub(crate) search: &'a str,
    /// Whether it refreshes itself.
    pub(crate) live: bool,
}

impl Visit<Admins> {
    pub(crate) fn overall_frame<'a>(&'a self, title: &'a str) -> Frame<'a> {
        Frame { is_overall: true, live: false, ..self.frame("", title) }
    }
}

impl<A> Visit<A> {
    pub(crate) fn frame<'a>(&'a self, section: &'a str, title: &'a str) -> Frame<'a> {
        let search = self.params.get("q").unwrap_or_default();
        let (user, store) = (Some(&self.user), self.store.as_deref());
        Frame { title, section, user, store, is_overall: false, search, live: true }
    }

    pub(crate) fn require_all_tenants(&self) -> Result<(), Refusal> {
        let refusal =
            || Refusal::forbidden("This concerns every tenant, and you may see only some.");
        self.user.sees_all().then_some(()).ok_or_else(refusal)
    }
}

impl Frame<'_> {
    /// A link that stays in this page's store. Row ids mean something else in any other.
    pub(crate) fn within(&self, link: impl AsRef<str>) -> String {
        params::in_store(link.as_ref(), self.store)
    }

    pub(crate) fn page(&self, name: &str) -> String {
        self.within(params::link(name, &[]))
    }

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
        match self.user.filter(|_| !self.is_overall) {
            Some(user) if user.sees_all() => all.into(),
            Some(_) => all[1..3].into(),
            None => Vec::new(),
        }
    }
}

//! Which store a request is for.

use std::collections::BTreeSet;
use std::time::Duration;

use onceward::admin::{Admin, Admins};

use crate::refusal::Refusal;
use crate::user::User;

/// Leaves a page time to say which stores did not answer.
const STORES_WITHIN: Duration = Duration::from_secs(15);

/// What a [`Dashboard`](crate::Dashboard) shows: an [`Admin`], or the [`Admins`] of many stores.
///
/// ```
/// # fn run(admins: onceward::admin::Admins, token: onceward_dashboard::Token) {
/// use onceward_dashboard::{Dashboard, User};
///
/// let dashboard = Dashboard::with_token(admins, token, User::new("on-call"));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Source(Stores);

#[derive(Clone, Debug)]
enum Stores {
    One(Admin),
    Many(Admins),
}

impl From<Admin> for Source {
    fn from(admin: Admin) -> Self {
        Self(Stores::One(admin))
    }
}

impl From<Admins> for Source {
    fn from(admins: Admins) -> Self {
        Self(Stores::Many(admins))
    }
}

pub(crate) enum Chosen {
    /// With its name, if it is one of many.
    Store(Admin, Option<String>),
    /// All that the user may see.
    All(Admins),
}

impl Source {
    pub(crate) async fn choose(&self, name: Option<&str>, user: &User) -> Result<Chosen, Refusal> {
        let admins = match &self.0 {
            Stores::One(admin) => return Ok(Chosen::Store(admin.clone(), None)),
            Stores::Many(admins) => visible(admins, user).await?,
        };
        let Some(name) = name else {
            return Ok(Chosen::All(admins.with_time_limit(STORES_WITHIN)));
        };
        let name = if admins.get(name).is_some() { name } else { name.trim() };
        Ok(Chosen::Store(admins.get(name).ok_or_else(Refusal::not_found)?, Some(name.to_owned())))
    }
}

/// A store's name is often a customer's, so a user who is kept to some tenants sees only their stores.
async fn visible(admins: &Admins, user: &User) -> Result<Admins, Refusal> {
    if user.sees_all() {
        return Ok(admins.clone());
    }
    let mut names = BTreeSet::new();
    for tenant in user.scopes().into_iter().flatten() {
        names.extend(admins.name_of(tenant).await?);
    }
    Ok(names.into_iter().filter_map(|name| Some((name.clone(), admins.get(&name)?))).collect())
}

use std::collections::BTreeSet;

use onceward::admin::MessageInfo;
use onceward::{Subject, Tenant};

/// Who is at the dashboard, and what they may do. By default they may look at every tenant's
/// operations and messages, but not at their content, and may change nothing.
///
/// ```
/// let support = onceward_dashboard::User::new("support").may_act().only_tenants(["acme".parse()?]);
/// # Ok::<(), onceward::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct User {
    pub(crate) name: String,
    pub(crate) acts: bool,
    pub(crate) sees_payloads: bool,
    tenants: Option<BTreeSet<Tenant>>,
}

impl User {
    /// `name` is recorded with each of their acts.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), acts: false, sees_payloads: false, tenants: None }
    }

    /// Lets them redrive, discard, resolve, fail, release, cancel, pause and limit.
    pub fn may_act(self) -> Self {
        Self { acts: true, ..self }
    }

    /// Lets them see payloads, the bodies of responses, and the details of failures.
    pub fn may_see_payloads(self) -> Self {
        Self { sees_payloads: true, ..self }
    }

    /// Keeps them to these tenants. They then see nothing that is every tenant's or nobody's: the counts
    /// and charts of queues, receipts, the list of acts and the doctor's findings.
    pub fn only_tenants(self, tenants: impl IntoIterator<Item = Tenant>) -> Self {
        Self { tenants: Some(tenants.into_iter().collect()), ..self }
    }

    pub(crate) fn sees_all(&self) -> bool {
        self.tenants.is_none()
    }

    /// The choices that together cover what they may see. `None` chooses everything.
    pub(crate) fn scopes(&self) -> Vec<Option<&Tenant>> {
        self.tenants.as_ref().map_or(vec![None], |tenants| tenants.iter().map(Some).collect())
    }

    pub(crate) fn sees_tenant(&self, tenant: Option<&Tenant>) -> bool {
        self.tenants.as_ref().is_none_or(|own| tenant.is_some_and(|tenant| own.contains(tenant)))
    }

    pub(crate) fn sees_subject(&self, subject: &Subject) -> bool {
        self.sees_tenant(if let Subject::Operation(tenant, _) = subject {
            Some(tenant)
        } else {
            None
        })
    }

    /// A message can have one tenant and its operation another, and it tells of both.
    pub(crate) fn sees_message(&self, message: &MessageInfo) -> bool {
        self.sees_tenant(message.tenant.as_ref())
            && message.subject.as_ref().is_none_or(|subject| self.sees_subject(subject))
    }
}

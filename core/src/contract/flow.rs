//! What a backend stores and reads for pauses, limits and fair queues. All of it is from revision 2.
//!
//! Here a tenant is [`Envelope::tenant`](super::Envelope::tenant), and messages that have none
//! share the empty name.

use std::time::Duration;

use crate::model::flow::MAX_RATE_PERIOD;
use crate::model::{Timestamp, Token};

/// A stored pause or limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ControlRow {
    /// The queue, which need not have messages.
    pub queue: String,
    /// Unique in the queue and opaque to the backend: at most 100 characters.
    pub name: String,
    /// Opaque to the backend: at most 500 bytes.
    pub value: String,
    /// When it was last written.
    pub set_at: Timestamp,
    /// When it stops counting.
    pub expires_at: Option<Timestamp>,
    /// The database's time when this was read.
    pub read_at: Timestamp,
}

/// A write to one [`ControlRow`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ControlChange {
    /// The queue.
    pub queue: String,
    /// The row's name.
    pub name: String,
    /// The value to store, in place of any other. `None` deletes the row.
    pub value: Option<String>,
    /// It expires this long from now: up to a century. `None` is never.
    pub lasts: Option<Duration>,
}

/// How to look for tenants that have messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scan {
    /// Counts, by tenant, the first `limit` messages that a lease without shares could take.
    #[default]
    Oldest,
    /// Goes through the tenants that have a due or scheduled message, in any fixed order of names, and
    /// gives the first `limit` that follow this name, or of all. Each costs one probe of an index,
    /// however many messages it has.
    TenantsAfter(Option<String>),
}

/// What to survey.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SurveyRequest {
    /// The queue.
    pub queue: String,
    /// How to look.
    pub scan: Scan,
    /// The most messages or tenants to look at: 1 to 1,000.
    pub limit: usize,
}

/// What a survey found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// The tenants; after [`Scan::TenantsAfter`], in its order.
    pub lanes: Vec<Lane>,
    /// Whether asking again at once may find more, as for [`Leased::more`](super::Leased::more).
    pub more: bool,
    /// A hint: how long until the queue's next scheduled message falls due.
    pub next_due: Option<Duration>,
}

/// One tenant's messages in a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lane {
    /// The tenant.
    pub tenant: String,
    /// How many are due. After [`Scan::TenantsAfter`], 1 stands for any number.
    pub due: usize,
}

/// One tenant's part of a lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// The tenant.
    pub tenant: String,
    /// The most of its messages to take, longest due first: at least 1.
    pub limit: usize,
}

/// How much of its limits a queue has used, as the leases that had a [`Charge`] left it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The token of the queue's last such lease. It is read no later than the rest.
    pub version: Option<Token>,
    /// Where the last [`Spend`] of each tenant that was asked for ended; the empty name is the whole
    /// queue's.
    pub spent_until: Vec<(String, Timestamp)>,
    /// By tenant, how many messages such a lease took that are still under a live lease.
    pub running: Vec<(String, usize)>,
    /// The database's time when this was read.
    pub read_at: Timestamp,
}

impl Usage {
    /// A [purge](super::Administration::purge) drops a tenant's `spent_until` once it is this old.
    /// The whole queue's stays.
    pub const KEPT_FOR: Duration = MAX_RATE_PERIOD.saturating_mul(2);
}

/// What a lease under limits checks and records, atomically with taking its messages.
///
/// If the queue's [`Usage::version`] is no longer `version`, the lease takes nothing, writes nothing
/// and answers `more`; one that finds nothing due may skip all this. Otherwise its token becomes the version, and its messages count as
/// [`running`](Usage::running). So such leases happen one after another, and no client holds a lock.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Charge {
    /// The version on which the lease's size was decided.
    pub version: Option<Token>,
    /// The rates to spend. Their tenants are distinct.
    pub spends: Vec<Spend>,
}

/// Sets a `spent_until` to `from` + `each` × the number of messages that the lease took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spend {
    /// Whose messages count. Here the empty name is the whole queue, and counts all of them.
    pub tenant: String,
    /// Where spending starts.
    pub from: Timestamp,
    /// What one message costs.
    pub each: Duration,
}

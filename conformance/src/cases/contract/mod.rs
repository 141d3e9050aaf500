//! Cases for the methods of the backend contract, most of which they call directly.

pub(super) mod charges;
pub(super) mod claims;
pub(super) mod entries;
pub(super) mod fences;
pub(super) mod leases;
pub(super) mod ordering;
pub(super) mod ordering_races;
pub(super) mod rows;
pub(super) mod schema;
pub(super) mod tenants;
pub(super) mod transactions;

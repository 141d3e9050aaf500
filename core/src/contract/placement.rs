//! What lets one worker watch many schemas of a database at little cost. All of it is optional.

use super::schema::SchemaName;

/// Where a backend's tables are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// A number that is the same for the backends on one pool, and for no others while they exist,
    /// such as the pool's address in memory.
    pub pool: usize,
    /// Its schema in that pool's database.
    pub schema: SchemaName,
}

impl Placement {
    /// A placement.
    pub fn new(pool: usize, schema: SchemaName) -> Self {
        Self { pool, schema }
    }
}

/// Asks which queues of which schemas have work.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkQuery {
    /// 1 to 125 schemas of this backend's database.
    pub schemas: Vec<SchemaName>,
    /// At least one queue.
    pub queues: Vec<String>,
    /// The names of the controls that pause a whole queue: at least one.
    pub pauses: Vec<String>,
}

/// A queue that has work.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Work {
    /// Its schema's name.
    pub schema: String,
    /// The queue.
    pub queue: String,
}

/// Wakes the workers of one queue, or of all, in the schema that it is given first.
pub type WakeIn = dyn Fn(&str, Option<&str>) + Send + Sync;

//! The values that the rest of the crate passes around. Nothing here hashes, encodes or waits.

mod debug;
mod delivery;
mod error;
mod failure;
mod fingerprint;
pub(crate) mod flow;
mod headers;
mod identity;
pub(crate) mod limits;
mod message;
mod names;
mod operation;
pub(crate) mod report;
mod request;
mod response;
mod time;

pub(crate) use debug::debug_fields;
pub use delivery::{Delivered, DeliveryError, Notice};
pub(crate) use delivery::{Next, Paused};
pub use error::{Cause, Error, Result};
pub(crate) use failure::MAX_RESULT_BYTES;
pub use failure::{Failure, Outcome};
pub use fingerprint::Fingerprint;
pub(crate) use fingerprint::same_fingerprint;
pub use flow::{Limit, LimitScope, Rate};
pub(crate) use headers::Headers;
pub use identity::{OperationId, OperationName, Space, Subject, Token};
pub use message::{Compensate, Envelope, Message, NewMessage};
pub(crate) use message::{RESERVED_PREFIX, check_other_queue};
pub use names::{Consumer, Key, KeyPolicy, Tenant};
pub(crate) use names::{check_id, check_name};
pub use operation::{Begin, Cancellation, Intervention, OperationInfo, Replay, Status};
pub(crate) use request::{ClaimOptions, Settings};
pub use request::{Isolation, Request};
pub use response::Response;
pub use time::Timestamp;

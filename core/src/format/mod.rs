//! Every hash and encoding that is stored or sent downstream, as `docs/operate/storage.md` specifies
//! them. They must never change, and `tests.rs` pins them.

pub(crate) mod answer;
pub(crate) mod cached;
pub(crate) mod control;
mod fields;
pub(crate) mod hash;
pub(crate) mod headers;
pub(crate) mod history;
pub(crate) mod provider_key;
#[cfg(test)]
mod tests;

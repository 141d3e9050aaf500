//! A replay cache for Onceward, in Redis 6.2 or later. It keeps retry storms off the database.
//!
//! ```
//! # fn run<B: onceward::Backend>(backend: B) -> onceward::Result<()> {
//! let cache = onceward_redis::RedisCache::open("redis://localhost", "billing")?;
//! let store = onceward::Store::builder(backend).replay_cache(cache).build();
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `rustls` | `rediss://` URLs |
//! | `cluster` | `RedisCache::cluster` |
//!
//! The API is bound to `redis` 1, which is re-exported. `docs/learn/replay-cache.md` is the manual.

mod cache;
mod link;

pub use cache::RedisCache;
pub use redis;

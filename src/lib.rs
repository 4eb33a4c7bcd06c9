//! A distributed lock on Redis, for programs that use threads and no async runtime.
//!
//! Build one [`LockClient`] and clone it into every thread. [`lock`](LockClient::lock) blocks
//! until the name is free everywhere, and returns a [`LockGuard`] that is renewed until it is
//! dropped:
//!
//! ```no_run
//! # fn user_exists(_: &str) -> bool { true }
//! # fn create_user(_: &str) {}
//! let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
//!
//! let guard = client.lock("user:ada")?;
//! if !user_exists("ada") {
//!     create_user("ada");
//! }
//! guard.unlock()?;
//! # Ok::<(), redlatch::Error>(())
//! ```
//!
//! # Other jobs
//!
//! | To | Use |
//! |---|---|
//! | Set a lease, a wait, a label or a cancel token for one name | [`LockClient::request`] |
//! | Let readers overlap | [`LockClient::lock_shared`], [`LockGuard::downgrade`] |
//! | Let up to *n* workers in | [`LockClient::semaphore`] |
//! | Take several names without deadlock | [`LockClient::lock_all`] |
//! | Do work on one host only, and remember that it is done | [`LockRequest::run_once`] |
//! | Lead until the lock is lost | [`LockGuard::wait_lost`] |
//! | Hand a lock to another process | [`Ticket`] |
//! | Find and end a stuck holder | [`LockClient::inspect`], [`LockClient::revoke`] |
//! | Use TLS, Sentinel or Cluster | [`Target`], [`LockClientBuilder`] |
//!
//! # A lock can be lost
//!
//! A holder that is cut off from Redis, or suspended, loses its lock when the lease runs out.
//! Its guard reads as lost before anyone else is let in: see [`LockGuard::check`] and
//! [`LockGuard::on_lost`]. But a thread can always be suspended between a check and a write. Where
//! that matters, send [`LockGuard::fencing_token`] with the write, and have the resource refuse a
//! token lower than one it has seen.
//!
//! # Logging
//!
//! Through the `log` crate: retries at trace, grants and releases at debug, losses and failovers
//! at warn.

#[macro_use]
mod base;
mod builder;
mod client;
mod engine;
mod guard;
mod local;
mod protocol;
mod request;
mod ticket;
mod transport;

pub use base::error::{Blocker, Error, LossReason};
pub use base::info::{ForeignKey, Holder, LockInfo, Waiter};
pub use base::signal::CancelToken;
pub use base::stats::Stats;
pub use base::terms::Mode;
pub use builder::LockClientBuilder;
pub use client::LockClient;
pub use guard::LockGuard;
/// The version of the redis crate whose `ConnectionInfo` and `RedisError` appear in this API.
pub use redis;
pub use request::{LockRequest, RunOnce};
pub use ticket::Ticket;
pub use transport::{Credentials, Target};

/// The Rust in the manual is compiled with the doc tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/deployment.md")]
    mod deployment {}
    #[doc = include_str!("../docs/moving.md")]
    mod moving {}
}

//! The one error type.

use std::fmt;
use std::time::Duration;

use redis::RedisError;

use super::info::{ForeignKey, Holder};
use super::limits::MAX_HOLDERS;

/// Why a call failed. No variant ever holds a password.
///
/// ```no_run
/// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
/// match client.try_lock("report") {
///     Ok(guard) => guard.unlock()?,
///     Err(redlatch::Error::Busy { blocker, .. }) => println!("skipped: {blocker}"),
///     Err(error) => return Err(error),
/// }
/// # Ok::<(), redlatch::Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The wait ended and the lock was still taken.
    #[error("lock {name:?} is busy: {blocker}")]
    Busy {
        /// The lock's name.
        name: String,
        /// What stood in the way.
        blocker: Blocker,
    },
    /// The guard no longer holds its lock, so the work may not have run alone.
    #[error("lock {name:?} was lost: {reason}")]
    Lost {
        /// The lock's name.
        name: String,
        /// How it was lost.
        reason: LossReason,
    },
    /// The request's [`CancelToken`](crate::CancelToken) ended the wait.
    #[error("the wait for lock {name:?} was cancelled")]
    Cancelled {
        /// The lock's name.
        name: String,
    },
    /// No connection could be made, or no reply came in time.
    #[error("Redis at {address} is unreachable: {source}")]
    Unreachable {
        /// The server that was tried.
        address: String,
        /// The last failure.
        source: RedisError,
    },
    /// The server answered with an error, such as a wrong password or a missing permission.
    #[error("Redis refused the request: {source}")]
    Refused {
        /// The server's answer.
        source: RedisError,
    },
    /// A URL, setting, name or other argument is not usable.
    #[error("bad configuration: {message}")]
    Config {
        /// What is wrong.
        message: String,
    },
    /// The name is in use as a semaphore and was requested as a lock, or the reverse.
    #[error("{name:?} cannot be a lock and a semaphore at the same time")]
    MixedModes {
        /// The name.
        name: String,
    },
    /// Fewer replicas than [`min_replicas`](crate::LockClientBuilder::min_replicas) confirmed a write.
    #[error("{acknowledged} of the {required} required replicas acknowledged the lease")]
    NotReplicated {
        /// How many had to.
        required: u32,
        /// How many did.
        acknowledged: u32,
    },
    /// The server may evict keys, and so could drop a live lock.
    #[error(
        "Redis at {address} has maxmemory-policy {policy}, which can evict a live lock: \
         set it to noeviction, or accept the risk with allow_eviction(true)"
    )]
    EvictionPolicy {
        /// The server.
        address: String,
        /// Its `maxmemory-policy`.
        policy: String,
    },
    /// The server restarted or was replaced, and may have forgotten leases that are still running.
    #[error(
        "Redis at {address} restarted or failed over: \
         no new lock is taken for {remaining:.1?}, until earlier leases have run out"
    )]
    Recovering {
        /// The server.
        address: String,
        /// How much of the pause is left.
        remaining: Duration,
    },
}

impl Error {
    pub(crate) fn config(message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Config { message }
    }

    pub(crate) fn busy(name: &str, blocker: Blocker) -> Self {
        let name = name.to_owned();
        Self::Busy { name, blocker }
    }

    pub(crate) fn lost(name: &str, reason: LossReason) -> Self {
        let name = name.to_owned();
        Self::Lost { name, reason }
    }

    /// A reply that no supported server gives.
    pub(crate) fn unexpected(reply: impl fmt::Debug) -> Self {
        let kind = redis::ErrorKind::UnexpectedReturnType;
        let source = (kind, "unexpected reply", format!("{reply:?}")).into();
        Self::Refused { source }
    }
}

/// What kept a request from its lock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Blocker {
    /// A holder; with several, the oldest.
    Holder(Box<Holder>),
    /// Nobody holds the lock, but others were waiting first.
    Queue,
    /// A key that redlatch did not write.
    Foreign(ForeignKey),
    /// The name has as many holders as one key can record.
    HolderLimit,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holder(holder) => write!(f, "held by {holder}"),
            Self::Queue => f.write_str("others were waiting first"),
            Self::Foreign(key) => match key.time_left {
                Some(left) => write!(f, "held by another kind of client, with {left:?} left"),
                None => f.write_str("its key was not written by redlatch and has no expiry"),
            },
            Self::HolderLimit => write!(f, "it has the limit of {MAX_HOLDERS} holders"),
        }
    }
}

/// How a lock was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReason {
    /// The lease ran out before it was renewed.
    Expired,
    /// Redis no longer lists this holder: the key was deleted, overwritten or forgotten.
    Gone,
    /// Someone [revoked](crate::LockClient::revoke) this holder.
    Revoked,
    /// The guard reached its [`max_hold`](crate::LockRequest::max_hold).
    MaxHold,
    /// The [`Ticket`](crate::Ticket) was already adopted, or its lease ran out.
    TicketSpent,
}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its lease ran out",
            Self::Gone => "Redis no longer lists this holder",
            Self::Revoked => "it was revoked",
            Self::MaxHold => "it reached its max_hold",
            Self::TicketSpent => "its ticket was already used or has lapsed",
        })
    }
}

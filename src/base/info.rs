//! What can be seen of a lock from outside.

use std::fmt;
use std::time::Duration;

use super::terms::Mode;

/// The state of one name, from [`LockClient::inspect`](crate::LockClient::inspect).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LockInfo {
    /// The name, without the key prefix.
    pub name: String,
    /// The holders, oldest first.
    pub holders: Vec<Holder>,
    /// The first 32 waiting clients, in the order they will be served.
    pub waiters: Vec<Waiter>,
    /// How much longer a finished [`run_once`](crate::LockRequest::run_once) is remembered.
    pub done_for: Option<Duration>,
    /// Set if the key exists but redlatch did not write it.
    pub foreign: Option<ForeignKey>,
}

impl LockInfo {
    /// Whether anyone holds the name, through redlatch or not.
    pub fn is_held(&self) -> bool {
        !self.holders.is_empty() || self.foreign.is_some()
    }

    /// The mode of the oldest holder.
    pub fn mode(&self) -> Option<Mode> {
        self.holders.first().map(|holder| holder.mode)
    }
}

/// One grant from Redis. Threads of one client that pass or share a grant appear as one holder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// What [`LockClient::revoke`](crate::LockClient::revoke) takes.
    pub id: String,
    /// How it holds the name.
    pub mode: Mode,
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// Its request's [`label`](crate::LockRequest::label), or empty.
    pub label: String,
    /// The time since the grant.
    pub age: Duration,
    /// The time until it lapses, unless renewed.
    pub time_left: Duration,
    /// The first fencing token of the grant.
    pub fencing_token: i64,
    /// Whether it was revoked and is now running out.
    pub revoked: bool,
    /// Whether it belongs to the process that asked.
    pub this_process: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.this_process {
            f.write_str("this process, ")?;
        }
        write!(f, "pid {} on {}", self.pid, self.host.escape_debug())?;
        if !self.label.is_empty() {
            write!(f, " ({:?})", self.label)?;
        }
        write!(f, " for {:.1?}, with {:.1?} left", self.age, self.time_left)
    }
}

/// A client's place in the queue for a name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waiter {
    /// What it asks for.
    pub mode: Mode,
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// Its request's [`label`](crate::LockRequest::label), or empty.
    pub label: String,
    /// The time since it joined the queue.
    pub waited: Duration,
}

/// A key that redlatch did not write. It counts as held, and is left alone.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ForeignKey {
    /// The time until the key expires, or `None` if it never does.
    pub time_left: Option<Duration>,
}

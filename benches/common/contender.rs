//! The locks under comparison, behind one interface.

use std::fmt::{self, Write};
use std::time::Duration;

use redlatch::LockClient;

use super::endpoint::Endpoint;
pub use super::ours::Feature;
use super::{ours, peers};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Redlatch(Feature),
    /// SETNX, EXPIRE and DEL as the article has them, with a connection per thread.
    Article,
    /// `SET NX PX` and a compare-and-delete script, with a connection per thread.
    Bare {
        retry_ms: u64,
    },
    /// The rslock crate, which sleeps at random for less than `retry_ms`.
    Rslock {
        retry_ms: u64,
    },
    /// No Redis at all: the limit for threads of one process.
    Mutex,
}

pub const REDLATCH: Contender = Contender::Redlatch(Feature::Exclusive);
pub const BARE_1MS: Contender = Contender::Bare { retry_ms: 1 };
pub const BARE_20MS: Contender = Contender::Bare { retry_ms: 20 };
pub const RSLOCK: Contender = Contender::Rslock { retry_ms: 3 };
pub const EVERYONE: [Contender; 6] =
    [REDLATCH, Contender::Article, BARE_1MS, BARE_20MS, RSLOCK, Contender::Mutex];

/// One thread's way to a lock: waits for the name however long it takes, calls back, and unlocks.
pub type Locker = Box<dyn FnMut(&Name, &mut dyn FnMut()) + Send>;

/// A contender that is connected and ready for its threads.
pub struct Team {
    pub lockers: Vec<Locker>,
    client: Option<LockClient>,
}

impl Team {
    /// Only redlatch counts them.
    pub fn round_trips(&self) -> u64 {
        self.client.as_ref().map_or(0, |client| client.stats().round_trips)
    }
}

impl Contender {
    pub fn connect(self, endpoint: &Endpoint, threads: usize, names: usize) -> Team {
        let mut client = None;
        let locker: Box<dyn Fn() -> Locker> = match self {
            Self::Redlatch(feature) => {
                ours::lockers(client.insert(endpoint.redlatch()).clone(), feature, names)
            }
            Self::Article => Box::new(|| peers::article(endpoint)),
            Self::Bare { retry_ms } => {
                Box::new(move || peers::bare(endpoint, Duration::from_millis(retry_ms)))
            }
            Self::Rslock { retry_ms } => {
                Box::new(peers::rslock(endpoint, Duration::from_millis(retry_ms)))
            }
            Self::Mutex => Box::new(peers::mutexes(names)),
        };
        Team { lockers: (0..threads).map(|_| locker()).collect(), client }
    }

    /// A locker for a lone thread on one name.
    pub fn locker(self, endpoint: &Endpoint) -> Locker {
        self.connect(endpoint, 1, 1).lockers.remove(0)
    }

    /// Whether this is another lock on Redis, and so a candidate for "best peer".
    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Redlatch(_) | Self::Mutex)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redlatch(_) => f.write_str("redlatch"),
            Self::Article => f.write_str("article"),
            Self::Bare { retry_ms } => write!(f, "bare-{retry_ms}ms"),
            Self::Rslock { .. } => f.write_str("rslock"),
            Self::Mutex => f.write_str("mutex"),
        }
    }
}

/// A numbered lock name, in the form that each contender wants.
pub struct Name {
    index: usize,
    key: String,
}

impl Name {
    /// redlatch's default, so that every contender sends keys of the same length.
    const PREFIX: &str = "lock:";

    pub fn new(index: usize) -> Self {
        let mut name = Self { index: !index, key: Self::PREFIX.to_owned() };
        name.set(index);
        name
    }

    pub fn set(&mut self, index: usize) {
        if index != self.index {
            self.index = index;
            self.key.truncate(Self::PREFIX.len());
            write!(self.key, "user:{index}").expect("write to a string");
        }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn text(&self) -> &str {
        &self.key[Self::PREFIX.len()..]
    }
}

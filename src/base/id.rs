//! Ids of acquisitions, and the randomness behind them.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// 64 fresh bits, from the keys that std draws from the operating system.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Host name and pid can repeat between containers, so this is what "this process" means.
static PROCESS: LazyLock<u32> = LazyLock::new(|| random() as u32);

/// Names one acquisition: 32 random bits for the process, 32 for the client, and a 64-bit count
/// from a random start. Written as 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id {
    client: u64,
    serial: u64,
}

impl Id {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bits = u128::from_str_radix(text, 16).ok().filter(|_| digits)?;
        let (client, serial) = ((bits >> 64) as u64, bits as u64);
        Some(Self { client, serial })
    }

    pub fn is_from_this_process(self) -> bool {
        (self.client >> 32) as u32 == *PROCESS
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.client, self.serial)
    }
}

/// One client's supply of ids.
pub(crate) struct Ids {
    pub client: u64,
    serial: AtomicU64,
}

impl Ids {
    pub fn new() -> Self {
        Self {
            client: u64::from(*PROCESS) << 32 | random() >> 32,
            serial: AtomicU64::new(random()),
        }
    }

    pub fn next(&self) -> Id {
        Id { client: self.client, serial: self.serial.fetch_add(1, Ordering::Relaxed) }
    }
}

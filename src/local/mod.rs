//! What this client holds and who in it is waiting. No I/O: it returns what the caller must do.

mod hold;
mod lease;
mod line;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::lease::{Lease, Share};
pub(crate) use self::line::{Arrival, Effects, Line, Step};
use crate::base::trim;

const SHARDS: usize = 32;

/// A [`Line`] for each name in use, and nothing for any other.
#[derive(Default)]
pub(crate) struct Lines {
    shards: [Mutex<HashMap<Arc<str>, Line>>; SHARDS],
    hasher: RandomState,
}

impl Lines {
    /// Runs `change` under the one mutex that decides everything about `name`.
    pub fn with<T>(&self, name: &str, change: impl FnOnce(&mut Line) -> T) -> T {
        let mut shard = self.shards[self.hasher.hash_one(name) as usize % SHARDS].lock();
        let Some(line) = shard.get_mut(name) else {
            let mut line = Line::default();
            let outcome = change(&mut line);
            if !line.is_idle() {
                shard.insert(name.into(), line);
            }
            return outcome;
        };
        let outcome = change(line);
        if line.is_idle() {
            shard.remove(name);
            trim(&mut shard);
        }
        outcome
    }
}

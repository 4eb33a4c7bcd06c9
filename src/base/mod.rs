//! The vocabulary that every layer shares. Nothing here does I/O.

pub(crate) mod clock;
pub(crate) mod error;
pub(crate) mod id;
pub(crate) mod info;
pub(crate) mod limits;
pub(crate) mod signal;
pub(crate) mod stats;
pub(crate) mod terms;

use std::collections::HashMap;
use std::hash::Hash;

/// Starts a named, detached thread.
pub(crate) fn spawn(job: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new()
        .name(format!("redlatch-{job}"))
        .spawn(work)
        .expect("the operating system refused a thread");
}

/// Gives back the memory of a map that a burst of names has left mostly empty.
pub(crate) fn trim<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 64 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}

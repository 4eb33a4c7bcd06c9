//! The vocabulary that every layer shares. Nothing here does I/O.

/// Logs at a level. A logger that panics must not stop renewals or strand a place in line.
macro_rules! note {
    ($level:ident, $($message:tt)+) => {
        if log::Level::$level <= log::max_level() {
            let write = || log::log!(log::Level::$level, $($message)+);
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(write));
        }
    };
}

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
pub(crate) fn try_spawn(job: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let builder = std::thread::Builder::new().name(format!("redlatch-{job}"));
    builder.spawn(work).map(drop)
}

/// Panics without a thread to be had, as `std::thread::spawn` and r2d2 do.
pub(crate) fn spawn(job: &str, work: impl FnOnce() + Send + 'static) {
    try_spawn(job, work).expect("the operating system refused a thread");
}

/// Gives back the memory of a map that a burst of names has left mostly empty.
pub(crate) fn trim<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 64 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}

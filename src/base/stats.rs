//! A client's counters.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// What one client and its clones have done, from [`LockClient::stats`](crate::LockClient::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Names granted by Redis.
    pub grants: u64,
    /// Names passed or shared between this client's threads, with no round trip.
    pub passes: u64,
    /// Requests that ended with the lock busy.
    pub busy: u64,
    /// Grants lost while held.
    pub lost: u64,
    /// Round trips for lock operations, renewals included. A shared one counts once.
    pub round_trips: u64,
    /// The time spent in requests, granted or not, summed over threads.
    pub time_waited: Duration,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub grants: Counter,
    pub passes: Counter,
    pub busy: Counter,
    pub lost: Counter,
    pub round_trips: Counter,
    pub micros_waited: Counter,
}

impl Counters {
    pub fn snapshot(&self) -> Stats {
        Stats {
            grants: self.grants.get(),
            passes: self.passes.get(),
            busy: self.busy.get(),
            lost: self.lost.get(),
            round_trips: self.round_trips.get(),
            time_waited: Duration::from_micros(self.micros_waited.get()),
        }
    }
}

//! The driver: threads that lock, hold and unlock in a loop, and record their waits.

use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use super::clock::{now, spend};
use super::contender::{Locker, Name};
use super::histogram::Histogram;

pub const THREAD_COUNTS: [usize; 5] = [1, 4, 16, 64, 256];
const WARM_UP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Workload {
    pub processes: usize,
    /// In each process.
    pub threads: usize,
    /// Each cycle picks one of this many at random.
    pub names: usize,
    pub hold: Duration,
    /// Spent without the lock after each cycle.
    pub think: Duration,
}

/// What a number of threads did.
#[derive(Default)]
pub struct Tally {
    /// Each thread's grants within the run.
    pub grants: Vec<u64>,
    /// Every wait, also those still under way at the end: a starved thread has no other.
    pub waits: Histogram,
}

impl Tally {
    pub fn merge(mut self, other: Self) -> Self {
        self.grants.extend(other.grants);
        self.waits.merge(&other.waits);
        self
    }
}

impl Workload {
    /// Threads of one process that fight for one name and hold it for 5 µs.
    pub fn one_name(threads: usize) -> Self {
        let hold = Duration::from_micros(5);
        Self {
            processes: 1,
            threads,
            names: 1,
            hold,
            think: Duration::ZERO,
        }
    }

    /// Threads of one process that seldom meet, and unlock at once.
    pub fn many_names(threads: usize) -> Self {
        Self {
            names: 100_000,
            ..Self::one_name(threads).hold_us(0)
        }
    }

    pub fn hold_us(self, micros: u64) -> Self {
        Self {
            hold: Duration::from_micros(micros),
            ..self
        }
    }

    /// Opens the connections and loads the scripts that a contender leaves until first use.
    pub fn warm_up(&self, lockers: &mut [Locker]) {
        self.run(lockers, now, |elapsed| elapsed < WARM_UP);
    }

    /// Runs a thread for each locker. Once they all exist, `start` says when they begin.
    /// At each grant `within` is given the time since then, and says whether the run is still on.
    pub fn run(
        &self,
        lockers: &mut [Locker],
        start: impl FnOnce() -> Duration,
        within: impl Fn(Duration) -> bool + Sync,
    ) -> Tally {
        let spawned = Barrier::new(lockers.len() + 1);
        let begin = OnceLock::new();
        thread::scope(|scope| {
            let spawn = |locker| {
                scope.spawn(|| {
                    spawned.wait();
                    self.run_thread(locker, *begin.wait(), &within)
                })
            };
            let threads: Vec<_> = lockers.iter_mut().map(spawn).collect();
            spawned.wait();
            begin.get_or_init(start);
            let tallies = threads
                .into_iter()
                .map(|thread| thread.join().expect("a load thread"));
            tallies.fold(Tally::default(), Tally::merge)
        })
    }

    fn run_thread(
        &self,
        locker: &mut Locker,
        begin: Duration,
        within: impl Fn(Duration) -> bool,
    ) -> Tally {
        let (mut grants, mut waits) = (0, Histogram::default());
        let mut random = fastrand::Rng::new();
        let mut name = Name::new(0);
        thread::sleep(begin.saturating_sub(now()));
        loop {
            name.set(random.usize(..self.names));
            let asked = now();
            let (mut granted, mut running) = (asked, false);
            locker(&name, &mut || {
                granted = now();
                running = within(granted - begin);
                if running {
                    spend(self.hold);
                }
            });
            waits.record(granted - asked);
            if !running {
                return Tally {
                    grants: vec![grants],
                    waits,
                };
            }
            grants += 1;
            spend(self.think);
        }
    }
}

//! The driver: threads that lock, hold and unlock in a loop, and record their waits.

use std::ops::Range;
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
    pub fn rate(&self, length: Duration) -> f64 {
        self.grants.iter().sum::<u64>() as f64 / length.as_secs_f64()
    }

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
        Self { processes: 1, threads, names: 1, hold, think: Duration::ZERO }
    }

    /// Threads of one process that seldom meet, and unlock at once.
    pub fn many_names(threads: usize) -> Self {
        Self { names: 100_000, ..Self::one_name(threads).hold_us(0) }
    }

    pub fn hold_us(self, micros: u64) -> Self {
        Self { hold: Duration::from_micros(micros), ..self }
    }

    /// Opens the connections and loads the scripts that a contender leaves until first use.
    pub fn warm_up(&self, lockers: &mut [Locker]) {
        self.run_for(lockers, WARM_UP);
    }

    pub fn run_for(&self, lockers: &mut [Locker], length: Duration) -> Tally {
        self.run(lockers, || {
            let begin = now();
            begin..begin + length
        })
    }

    /// Runs a thread for each locker. Once they all exist, `schedule` says when they run.
    pub fn run(&self, lockers: &mut [Locker], schedule: impl FnOnce() -> Range<Duration>) -> Tally {
        let spawned = Barrier::new(lockers.len() + 1);
        let period = OnceLock::new();
        thread::scope(|scope| {
            let spawn = |locker| {
                scope.spawn(|| {
                    spawned.wait();
                    self.run_thread(locker, period.wait())
                })
            };
            let threads: Vec<_> = lockers.iter_mut().map(spawn).collect();
            spawned.wait();
            period.get_or_init(schedule);
            let tallies = threads.into_iter().map(|thread| thread.join().expect("a load thread"));
            tallies.fold(Tally::default(), Tally::merge)
        })
    }

    fn run_thread(&self, locker: &mut Locker, period: &Range<Duration>) -> Tally {
        let (mut grants, mut waits) = (0, Histogram::default());
        let mut random = fastrand::Rng::new();
        let mut name = Name::new(0);
        thread::sleep(period.start.saturating_sub(now()));
        loop {
            name.set(random.usize(..self.names));
            let asked = now();
            let mut granted = asked;
            locker(&name, &mut || {
                granted = now();
                if granted < period.end {
                    spend(self.hold);
                }
            });
            waits.record(granted - asked);
            if granted >= period.end {
                return Tally { grants: vec![grants], waits };
            }
            grants += 1;
            spend(self.think);
        }
    }
}

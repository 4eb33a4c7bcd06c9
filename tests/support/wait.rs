//! Waiting on conditions, and time bounds that hold on a busy machine.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

/// What every upper time bound allows for scheduling delays.
pub const SLACK: Duration = Duration::from_secs(2);

/// Milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < secs(20), "gave up waiting: {what}");
        thread::sleep(ms(5));
    }
}

/// Fails the test if `condition` is false at any look during `period`.
#[track_caller]
pub fn throughout(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while started.elapsed() < period {
        assert!(condition(), "after {:?}: not {what}", started.elapsed());
        thread::sleep(ms(20));
    }
}

/// Runs `action` and says how long it took.
pub fn timed<T>(action: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (action(), started.elapsed())
}

/// Runs `action`, which must return within `limit` plus [`SLACK`].
#[track_caller]
pub fn within<T>(limit: Duration, action: impl FnOnce() -> T) -> T {
    let (result, took) = timed(action);
    assert!(took <= limit + SLACK, "took {took:?}, limit {limit:?}");
    result
}

/// For a limit too tight to meet every time on a busy machine: one of a few tries must meet it.
/// Load only makes a try worse, so the best one shows what the library itself takes.
#[track_caller]
pub fn at_best<T: PartialOrd + Debug>(limit: T, mut measure: impl FnMut() -> T) {
    let mut misses = Vec::new();
    while misses.len() < 10 {
        match measure() {
            result if result <= limit => return,
            result => misses.push(result),
        }
    }
    panic!("every try was over {limit:?}: {misses:?}");
}

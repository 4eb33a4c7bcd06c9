//! What most tests need, to be imported whole.

/// Like `assert!(matches!(..))`, but shows the value on failure.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)? $(,)?) => {
        match &$value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}

mod kind;
mod rig;
mod worker;

pub use std::sync::atomic::Ordering::SeqCst;
pub use std::sync::atomic::{AtomicBool, AtomicUsize};
pub use std::sync::{Arc, Barrier, Mutex, mpsc};
pub use std::thread;
pub use std::time::{Duration, Instant};

pub use redlatch::*;

pub use self::kind::{Kind, each_kind};
pub use self::rig::{Rig, query};
pub use self::worker::Worker;
pub use crate::support::child::isolated;
pub use crate::support::wait::*;

/// The name that tests contend for.
pub const NAME: &str = "job";
/// The key of [`NAME`] under the default prefix.
pub const KEY: &str = "lock:job";

/// A lease that a test lets run out.
pub const BRIEF: Duration = ms(400);
/// A lease that renewal keeps alive even on a busy machine.
pub const RENEWED: Duration = ms(2400);
/// A lease or wait that outlasts any test.
pub const LONG: Duration = secs(60);

/// Makes sure that nothing expires or times out unless a test asks for it.
pub fn patient(builder: LockClientBuilder) -> LockClientBuilder {
    builder.lease(LONG).io_timeout(secs(10))
}

/// Takes a lock that is not renewed, so that it lapses after [`BRIEF`].
pub fn lapsing(request: LockRequest) -> LockGuard {
    request.lease(BRIEF).auto_renew(false).lock().unwrap()
}

/// Waits until `count` clients stand in line for [`NAME`].
#[track_caller]
pub fn await_waiters(observer: &LockClient, count: usize) {
    eventually(&format!("{count} in line"), || {
        observer.inspect(NAME).unwrap().waiters.len() == count
    });
}

/// Starts `request` on a thread, and returns once it stands at `place` in the line for [`NAME`].
#[track_caller]
pub fn enqueue(
    observer: &LockClient,
    place: usize,
    request: LockRequest,
) -> thread::JoinHandle<Result<LockGuard, Error>> {
    let waiter = thread::spawn(move || request.lock());
    await_waiters(observer, place);
    waiter
}

/// Runs `action(0..count)` on threads that start together, and returns the results in order.
pub fn in_parallel<T: Send>(count: usize, action: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(count);
    let run = |index| {
        start.wait();
        action(index)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|i| scope.spawn(move || run(i))).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

/// Counts the loss callbacks of the guards that it watches.
#[derive(Default)]
pub struct Losses(Arc<AtomicUsize>);

impl Losses {
    pub fn watch(&self, guard: &LockGuard) {
        let count = self.0.clone();
        guard.on_lost(move || {
            count.fetch_add(1, SeqCst);
        });
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

/// Every form in which an error can reach a log: `Display`, `Debug` and those of its sources.
pub fn full_text(error: &Error) -> String {
    let first: &dyn std::error::Error = error;
    std::iter::successors(Some(first), |error| error.source())
        .map(|error| format!("{error} {error:?}\n"))
        .collect()
}

/// The reason of a result that must be [`Error::Lost`].
#[track_caller]
pub fn loss<T: std::fmt::Debug>(result: Result<T, Error>) -> LossReason {
    match result {
        Err(Error::Lost { reason, .. }) => reason,
        other => panic!("{other:?} is not a loss"),
    }
}

/// The blocker of a result that must be [`Error::Busy`].
#[track_caller]
pub fn busy<T: std::fmt::Debug>(result: Result<T, Error>) -> Blocker {
    match result {
        Err(Error::Busy { blocker, .. }) => blocker,
        other => panic!("{other:?} is not busy"),
    }
}

/// The message of a result that must be [`Error::Config`].
#[track_caller]
pub fn rejected<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::Config { message, .. }) => message,
        other => panic!("{other:?} is not a configuration error"),
    }
}

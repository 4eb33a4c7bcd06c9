//! Tells everyone that a lease is lost, and runs their callbacks where they can do no harm.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::signal::{Callback, Event};
use crate::base::stats::Counters;
use crate::base::try_spawn;
use crate::local::Lease;

/// This many callbacks can block before the others have to wait.
const MAX_WORKERS: usize = 16;

pub(super) struct Losses {
    counters: Arc<Counters>,
    backlog: Arc<Mutex<Backlog>>,
}

#[derive(Default)]
struct Backlog {
    callbacks: VecDeque<Callback>,
    workers: usize,
}

impl Losses {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self { counters, backlog: Arc::default() }
    }

    /// Does nothing unless `lease` is lost, and nothing the second time.
    pub fn announce(&self, lease: &Lease) {
        let Some((reason, events)) = lease.take_loss() else {
            return;
        };
        self.counters.lost.add(1);
        note!(Warn, "lock {:?} was lost: {reason}", lease.name);
        events.iter().for_each(|event| self.fire(event));
    }

    pub fn fire(&self, event: &Event) {
        event.fire().into_iter().for_each(|callback| self.dispatch(callback));
    }

    /// Workers exist only while there are callbacks to run.
    fn dispatch(&self, callback: Callback) {
        let mut backlog = self.backlog.lock();
        backlog.callbacks.push_back(callback);
        if backlog.workers < MAX_WORKERS {
            let shared = self.backlog.clone();
            let work = move || {
                while let Some(callback) = next(&shared) {
                    run_callback(callback);
                }
            };
            // Without a thread to be had, the callback waits for the next worker.
            backlog.workers += usize::from(try_spawn("on-lost", work).is_ok());
        }
    }
}

fn next(backlog: &Mutex<Backlog>) -> Option<Callback> {
    let mut backlog = backlog.lock();
    let callback = backlog.callbacks.pop_front();
    backlog.workers -= usize::from(callback.is_none());
    callback
}

fn run_callback(callback: Callback) {
    if catch_unwind(AssertUnwindSafe(callback)).is_err() {
        note!(Warn, "an on_lost callback panicked");
    }
}

//! Keeps a client's busy callers in step, so that their round trips fill up.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use super::spin::Spin;
use crate::base::clock::Moment;
use crate::base::signal::Signal;

/// Two round trips at a time let the server work on one while the callers make the next.
const GROUPS: usize = 2;
const MAX_YIELDS: u32 = 16;
/// A yield that takes longer has lost the core to other work.
const LONGEST_YIELD: Duration = Duration::from_micros(1500);

pub(super) struct Crowd {
    /// Callers that have been answered but have not run since. Most will be back at once.
    waking: AtomicUsize,
    spin: Spin,
}

impl Crowd {
    pub fn new() -> Self {
        Self { waking: AtomicUsize::new(0), spin: Spin::with_credit(Duration::from_millis(10)) }
    }

    pub fn waking(&self) -> usize {
        self.waking.load(Ordering::Relaxed)
    }

    pub fn note_answered(&self) {
        self.waking.fetch_add(1, Ordering::Relaxed);
    }

    pub fn note_awake(&self) {
        self.waking.fetch_sub(1, Ordering::Relaxed);
    }

    /// With many callers and a near server, taking turns on a core is cheaper than sleeping.
    pub fn yield_briefly(&self, signal: &Signal) {
        if !self.spin.is_worthwhile() {
            return;
        }
        for _ in 0..MAX_YIELDS {
            if !self.yield_once() {
                return;
            }
            if signal.is_raised() {
                return self.spin.succeeded();
            }
        }
        self.spin.missed();
    }

    /// Lets waking callers come back and join a round trip, until it has its part of all that
    /// are about. `count` gives the callers gathered so far, and those on the wire. A lone thread
    /// never finds anyone waking.
    pub fn linger(&self, count: impl Fn() -> (usize, usize)) {
        let mut began = None;
        while let waking @ 1.. = self.waking() {
            let (gathered, in_flight) = count();
            let enough = gathered * GROUPS >= gathered + in_flight + waking;
            let too_long = began.get_or_insert_with(Moment::now).elapsed() > LONGEST_YIELD;
            if enough || too_long || !self.spin.is_worthwhile() || !self.yield_once() {
                return;
            }
        }
    }

    /// Whether the core came back promptly.
    fn yield_once(&self) -> bool {
        let began = Moment::now();
        thread::yield_now();
        let prompt = began.elapsed() < LONGEST_YIELD;
        if !prompt {
            self.spin.failed(began);
        }
        prompt
    }
}

//! Decides whether waits should begin by polling or yielding, from whether that has been paying.
//!
//! It saves a sleep and a wake-up when the answer is microseconds away. It wastes a core when the
//! server is far, and loses whole time slices when other work keeps the cores busy. So each
//! success earns credit, each failure costs the time that it took, and debt means a rest.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;

/// About what a sleep and a wake-up cost.
const GAIN_MICROS: i64 = 5;
/// Enough to ride out a hiccup of the machine.
const MAX_CREDIT_MICROS: i64 = 20_000;
const REST: Duration = Duration::from_millis(200);

pub(super) struct Spin {
    /// Negative during a rest. Races between threads only blur a heuristic.
    credit: AtomicI64,
    /// Time up to here is paid for, however many threads lost it together.
    charged_until: Mutex<Moment>,
}

impl Spin {
    pub fn with_credit(credit: Duration) -> Self {
        Self {
            credit: AtomicI64::new(credit.as_micros() as i64),
            charged_until: Mutex::new(Moment::LONG_AGO),
        }
    }

    pub fn is_worthwhile(&self) -> bool {
        if self.credit.load(Relaxed) >= 0 {
            return true;
        }
        let rested = self.charged_until.lock().elapsed() >= REST;
        if rested {
            self.credit.store(0, Relaxed);
        }
        rested
    }

    pub fn succeeded(&self) {
        if (0..MAX_CREDIT_MICROS).contains(&self.credit.load(Relaxed)) {
            self.credit.fetch_add(GAIN_MICROS, Relaxed);
        }
    }

    /// The time from `began` to now was lost.
    pub fn failed(&self, began: Moment) {
        let mut charged_until = self.charged_until.lock();
        let now = Moment::now();
        let lost = now.since(began.max(*charged_until));
        *charged_until = now;
        self.credit.fetch_sub(lost.as_micros() as i64, Relaxed);
    }

    /// A short try came to nothing, while other threads made use of the time.
    pub fn missed(&self) {
        self.failed(Moment::now() - Duration::from_micros(GAIN_MICROS as u64));
    }
}

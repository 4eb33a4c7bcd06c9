//! The time that one call may take, and how it is spent on retries.

use std::time::Duration;

use crate::base::clock::Moment;
use crate::base::id::random;
use crate::transport::{Fault, Outlook};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_FAULT_PAUSE: Duration = Duration::from_millis(50);

/// A wait, plus one `io_timeout` for the try that the wait ends with.
pub(super) struct Budget {
    pub wait_end: Moment,
    end: Moment,
    io_timeout: Duration,
    faults: u32,
}

impl Budget {
    pub fn new(start: Moment, wait: Duration, io_timeout: Duration) -> Self {
        // Socket timeouts fire a few milliseconds late, and the caller has yet to be scheduled.
        let slack = (io_timeout / 16).min(Duration::from_millis(50));
        Self {
            wait_end: start + wait,
            end: start + wait + (io_timeout - slack),
            io_timeout,
            faults: 0,
        }
    }

    /// For a call that does not wait.
    pub fn immediate(io_timeout: Duration) -> Self {
        Self::new(Moment::now(), Duration::ZERO, io_timeout)
    }

    /// For a step of this call that does not wait: one `io_timeout`, and within its deadline.
    pub fn step(&self) -> Self {
        self.within(self.io_timeout)
    }

    /// For a step that must also end within `limit`.
    pub fn within(&self, limit: Duration) -> Self {
        let budget = Self::immediate(limit.min(self.io_timeout));
        Self { end: budget.end.min(self.end), ..budget }
    }

    /// When the next round trip must end. The first leaves half of what remains, so that even a
    /// call that does not wait survives a lost reply.
    pub fn deadline(&self, now: Moment) -> Moment {
        let left = self.end.since(now);
        now + self.io_timeout.min(if self.faults == 0 { left / 2 } else { left })
    }

    /// When to try again after `fault`, if at all.
    pub fn retry_at(&mut self, fault: &Fault) -> Option<Moment> {
        let now = Moment::now();
        let at = match self.faults {
            0 => now,
            faults => now + backoff(faults, LONGEST_FAULT_PAUSE),
        };
        self.faults = self.faults.saturating_add(1);
        match fault.outlook {
            Outlook::Brief if at < self.end => Some(at),
            Outlook::Slow if now < self.wait_end => Some(at.min(self.wait_end)),
            _ => None,
        }
    }
}

/// Doubles from a millisecond up to `longest`, with jitter to keep clients out of step.
pub(super) fn backoff(tries: u32, longest: Duration) -> Duration {
    let pause = longest.min(FIRST_PAUSE * (1 << tries.min(16)));
    pause - pause / 1024 * (random() % 256) as u32
}

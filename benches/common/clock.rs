//! Clocks whose readings can be compared between processes, which `Instant`'s cannot.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Duration {
    read(ClockId::Monotonic)
}

/// User and system time of all this process's threads.
pub fn cpu_used() -> Duration {
    read(ClockId::ProcessCPUTime)
}

/// Stands for work. Short spans spin, because a sleep would overshoot them many times.
pub fn spend(span: Duration) {
    if span >= Duration::from_millis(1) {
        std::thread::sleep(span);
    } else if !span.is_zero() {
        let end = now() + span;
        while now() < end {
            std::hint::spin_loop();
        }
    }
}

fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

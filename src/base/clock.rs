//! A monotonic clock that keeps running while the machine is suspended.
//!
//! `std::time::Instant` stops during suspend, so a woken holder would trust a lapsed lease.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point in time, in nanoseconds. Arithmetic saturates, so `Duration::MAX` means "never".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Moment(u64);

impl Moment {
    pub const LONG_AGO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    #[cfg(unix)]
    pub fn now() -> Self {
        use rustix::time::{ClockId, clock_gettime};
        #[cfg(any(target_os = "linux", target_os = "android"))]
        let time = clock_gettime(ClockId::Boottime);
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        let time = clock_gettime(ClockId::Monotonic);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    #[cfg(not(unix))]
    pub fn now() -> Self {
        use std::{sync::LazyLock, time::Instant};
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self::LONG_AGO + START.elapsed()
    }

    /// The time from `earlier` to this moment; zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn round_down(self, grid: Duration) -> Self {
        Self(self.0 - self.0 % nanos(grid))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().since(self)
    }

    /// The time from now to this moment, unless it has come.
    pub fn left(self) -> Option<Duration> {
        Some(self.since(Self::now())).filter(|left| !left.is_zero())
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}

fn nanos(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

//! What a request asks for.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use super::error::Error;
use super::limits::{LEASES, MAX_LABEL_BYTES, SPANS, check_length, check_span};

/// The name of this machine, as holders and waiters show it.
pub(crate) static HOST: LazyLock<String> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

/// How a name is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Alone.
    Exclusive,
    /// Beside other shared holders.
    Shared,
    /// As part of a semaphore.
    Permits {
        /// The permits taken.
        count: u32,
        /// The most permits that this holder allows to be out at once.
        limit: u32,
    },
}

impl Mode {
    /// Every mode is a weight against a capacity, here and in `entries.lua`.
    const WHOLE: u64 = 1 << 32;

    pub(crate) fn weight(self) -> u64 {
        match self {
            Self::Exclusive => Self::WHOLE,
            Self::Shared => 1,
            Self::Permits { count, .. } => count.into(),
        }
    }

    /// Whether this mode can join holders whose weights add up to `load`.
    pub(crate) fn fits(self, load: u64) -> bool {
        let capacity = match self {
            Self::Permits { limit, .. } => limit.into(),
            _ => Self::WHOLE,
        };
        load + self.weight() <= capacity
    }

    pub(crate) fn is_permits(self) -> bool {
        matches!(self, Self::Permits { .. })
    }

    /// Reads what `Display` writes.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text {
            "exclusive" => Some(Self::Exclusive),
            "shared" => Some(Self::Shared),
            _ => {
                let (count, limit) = text.strip_prefix("permits:")?.split_once('/')?;
                let (count, limit) = (count.parse().ok()?, limit.parse().ok()?);
                Some(Self::Permits { count, limit })
            }
        }
    }
}

// This text is part of the stored format.
impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Permits { count, limit } => write!(f, "permits:{count}/{limit}"),
        }
    }
}

/// Everything about a request that outlasts its wait. A lease passes only between equal terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub mode: Mode,
    pub lease: Duration,
    pub auto_renew: bool,
    /// `Duration::MAX` for no limit.
    pub max_hold: Duration,
    pub label: String,
    /// For run-once: how long success is remembered.
    pub remember: Option<Duration>,
}

impl Terms {
    pub fn check(&self) -> Result<(), Error> {
        check_span("lease", self.lease, LEASES)?;
        if self.max_hold != Duration::MAX {
            check_span("max_hold", self.max_hold, LEASES)?;
        }
        if let Some(remember) = self.remember {
            check_span("the time to remember a run", remember, SPANS)?;
        }
        check_length("a label", &self.label, MAX_LABEL_BYTES)?;
        match self.mode {
            Mode::Permits { limit: 0, .. } => {
                Err(Error::config("a semaphore's limit must be at least 1"))
            }
            Mode::Permits { count, limit } if count == 0 || count > limit => Err(Error::config(
                format!("permits must be between 1 and the limit of {limit}, not {count}"),
            )),
            _ => Ok(()),
        }
    }

    pub fn in_mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    /// Whether a guard lasts for as long as it lives, with no deadline of its own.
    pub fn is_open_ended(&self) -> bool {
        self.auto_renew && self.max_hold == Duration::MAX
    }

    /// Whether several guards can use one lease at once.
    pub fn is_joinable(&self) -> bool {
        self.mode == Mode::Shared && self.is_open_ended()
    }

    /// How long a grant lasts in Redis: a lease, but not far past `max_hold`.
    pub fn first_span(&self) -> Duration {
        span_covering(self.lease.min(self.max_hold)).min(self.lease)
    }
}

/// How much of `span` on the server's clock a holder may trust on its own. The margin covers
/// clocks that run at different rates, and the server's rounding to milliseconds.
pub(crate) fn trusted(span: Duration) -> Duration {
    span.saturating_sub(span / 100 + Duration::from_millis(2))
}

/// A span whose [`trusted`] part outlasts `needed`.
pub(crate) fn span_covering(needed: Duration) -> Duration {
    needed.saturating_add(needed / 50 + Duration::from_millis(5))
}

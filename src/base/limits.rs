//! The stated limits, and the checks that refuse input past them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::Error;

pub(crate) const MAX_NAME_BYTES: usize = 1024;
pub(crate) const MAX_LABEL_BYTES: usize = 256;
pub(crate) const MAX_PREFIX_BYTES: usize = 256;
pub(crate) const MAX_NAMES: usize = 1000;
pub(crate) const MAX_POOL_SIZE: u32 = 1024;
/// The server rewrites a name's whole value on each change. `verbs.lua` enforces this.
pub(crate) const MAX_HOLDERS: usize = 1000;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// Below 10 ms the drift margin and a round trip leave nothing of a lease.
pub(crate) const LEASES: RangeInclusive<Duration> = Duration::from_millis(10)..=YEAR;
pub(crate) const SPANS: RangeInclusive<Duration> = Duration::from_millis(1)..=YEAR;
pub(crate) const EXTENSIONS: RangeInclusive<Duration> = Duration::ZERO..=YEAR;

/// Begins the part after the prefix in the keys that are not locks, so no name may begin with it.
pub(crate) const RESERVED: char = '\0';

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::config("a lock name cannot be empty"));
    }
    if name.starts_with(RESERVED) {
        return Err(Error::config("a lock name cannot begin with a NUL byte"));
    }
    check_length("a lock name", name, MAX_NAME_BYTES)
}

pub(crate) fn check_length(what: &str, text: &str, limit: usize) -> Result<(), Error> {
    match text.len() {
        length if length > limit => Err(Error::config(format!(
            "{what} is too long: {length} bytes, and the limit is {limit}"
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn check_span(
    what: &str,
    span: Duration,
    allowed: RangeInclusive<Duration>,
) -> Result<(), Error> {
    if allowed.contains(&span) {
        return Ok(());
    }
    let least = allowed.start();
    Err(Error::config(format!("{what} must be between {least:?} and 365 days, not {span:?}")))
}

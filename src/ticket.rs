//! A hold on its way to another process.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::base::error::Error;
use crate::base::id::Id;
use crate::base::limits::{MAX_NAMES, check_name};
use crate::base::terms::Mode;

const MARK: &str = "redlatch1";

/// A held lock as one word of ASCII, from [`LockGuard::into_ticket`](crate::LockGuard::into_ticket).
/// It can be [adopted](crate::LockClient::adopt) once, by a client with the same key prefix.
///
/// ```no_run
/// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
/// let text = client.lock("import")?.into_ticket()?.to_string();
/// // In another process:
/// let guard = client.adopt(&text.parse()?)?;
/// # Ok::<(), redlatch::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the lock stays taken until the ticket is adopted or lapses"]
pub struct Ticket {
    pub(crate) mode: Mode,
    /// Sorted by name, and never empty.
    pub(crate) holds: Vec<(String, Id)>,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}.{}", self.mode)?;
        // The id comes last, so a ticket that is cut short inside a name does not parse.
        self.holds.iter().try_for_each(|(name, id)| {
            write!(f, ".{}:{id}", utf8_percent_encode(name, NON_ALPHANUMERIC))
        })
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim()).ok_or_else(|| Error::config("the text is not a redlatch ticket"))
    }
}

fn parse(text: &str) -> Option<Ticket> {
    let mut parts = text.strip_prefix(MARK)?.strip_prefix('.')?.split('.');
    let mode = Mode::parse(parts.next()?)?;
    let hold = |part: &str| {
        let (name, id) = part.split_once(':')?;
        let name = percent_decode_str(name).decode_utf8().ok()?.into_owned();
        check_name(&name).ok()?;
        Some((name, Id::parse(id)?))
    };
    let holds: Vec<_> = parts.take(MAX_NAMES + 1).map(hold).collect::<Option<_>>()?;
    let sound = (1..=MAX_NAMES).contains(&holds.len()) && holds.is_sorted_by(|a, b| a.0 < b.0);
    sound.then_some(Ticket { mode, holds })
}

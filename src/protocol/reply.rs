//! The script's replies, typed.

use std::time::Duration;

use redis::Value;

use super::entry;
use crate::base::error::{Blocker, Error};
use crate::base::info::{ForeignKey, LockInfo};

/// Each grant owns this many fencing tokens. Microseconds times this fit an `i64` until 2255.
pub(crate) const PASSES_PER_GRANT: u16 = 1024;

#[derive(Debug)]
pub(crate) enum Reply {
    /// The id holds the name, with this first fencing token. A release that was served together
    /// with grants gets their reply too.
    Granted(i64),
    Refused(Refusal),
    /// The change was made. After a release, another client may be next in line.
    Applied {
        others_next: bool,
    },
    /// The id does not hold the name.
    Absent,
    Revoked,
    AlreadyDone,
    MixedModes,
    Info(Box<LockInfo>),
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub blocker: Blocker,
    /// The place in line to show next time. Zero behind a foreign key, which has no queue.
    pub ticket: u64,
    /// How many waiters come first.
    pub ahead: u32,
    /// When something in the way lapses unless it is renewed.
    pub lapses_in: Duration,
}

impl Reply {
    pub fn parse(value: &Value) -> Result<Self, Error> {
        let reply = match value {
            Value::Int(0) => Some(Self::Absent),
            Value::Int(code @ (1 | 2)) => Some(Self::Applied { others_next: *code == 2 }),
            Value::Int(stamp @ 3..) => first_token(*stamp as u64).map(Self::Granted),
            Value::Array(fields) => parse_tagged(fields),
            _ => None,
        };
        reply.ok_or_else(|| Error::unexpected(value))
    }
}

fn parse_tagged(fields: &[Value]) -> Option<Reply> {
    use Value::{BulkString as Text, Int};
    let [Text(tag), fields @ ..] = fields else {
        return None;
    };
    let entries = |text: &[u8], now: i64| entry::parse(&String::from_utf8_lossy(text), now as u64);
    let millis = |count: i64| u64::try_from(count).ok().map(Duration::from_millis);
    Some(match (&tag[..], fields) {
        (b"revoked", []) => Reply::Revoked,
        (b"done", []) => Reply::AlreadyDone,
        (b"mixed", []) => Reply::MixedModes,
        (b"entries", [Int(now), Text(value)]) => Reply::Info(Box::new(entries(value, *now)?)),
        (b"foreign", [Int(left)]) => Reply::Refused(Refusal {
            blocker: Blocker::Foreign(ForeignKey { time_left: millis(*left) }),
            ticket: 0,
            ahead: 0,
            lapses_in: millis(*left).unwrap_or(Duration::MAX),
        }),
        (b"busy" | b"full", [Int(now), Text(holder), Int(ticket), Int(ahead), Int(lapses_in)]) => {
            Reply::Refused(Refusal {
                blocker: match entries(holder, *now)?.holders.pop() {
                    _ if tag == b"full" => Blocker::HolderLimit,
                    Some(holder) => Blocker::Holder(Box::new(holder)),
                    None => Blocker::Queue,
                },
                ticket: *ticket as u64,
                ahead: *ahead as u32,
                lapses_in: millis(*lapses_in)?,
            })
        }
        _ => return None,
    })
}

/// The first of the fencing tokens that a holder's stamp stands for.
pub(super) fn first_token(stamp: u64) -> Option<i64> {
    i64::try_from(stamp).ok()?.checked_mul(PASSES_PER_GRANT.into())
}

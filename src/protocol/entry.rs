//! The Rust side of the stored format that `entries.lua` describes.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::reply::first_token;
use crate::base::id::Id;
use crate::base::info::{Holder, LockInfo, Waiter};
use crate::base::terms::{HOST, Mode, Terms};

/// A label is the last field of its line, so it may keep its spaces.
const IN_LABEL: &AsciiSet = &CONTROLS.add(b'%');
const IN_HOST: &AsciiSet = &IN_LABEL.add(b' ');

static HOST_AND_PID: LazyLock<String> =
    LazyLock::new(|| format!("{} {}", utf8_percent_encode(&HOST, IN_HOST), std::process::id()));

/// The fields of an entry that the client supplies.
pub(super) struct Claim<'a>(pub &'a Terms);

impl fmt::Display for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = utf8_percent_encode(&self.0.label, IN_LABEL);
        write!(f, "{} {} {label}", self.0.mode, *HOST_AND_PID)
    }
}

/// Reads a value, or some of its lines, as of `now` in microseconds on the server's clock.
pub(super) fn parse(value: &str, now: u64) -> Option<LockInfo> {
    let mut info = LockInfo::default();
    for line in value.split('\n').skip(1) {
        let mut fields = line.splitn(8, ' ');
        let mut field = || fields.next().unwrap_or_default();
        let (state, id) = (field(), field());
        let (deadline, stamp): (u64, u64) = (field().parse().ok()?, field().parse().ok()?);
        let (mode, host) = (Mode::parse(field())?, decode(field()));
        let (pid, label) = (field().parse().ok()?, decode(field()));
        let age = Duration::from_micros(now.saturating_sub(stamp));
        let time_left = Duration::from_millis(deadline.saturating_sub(now / 1000));
        match state {
            "done" => info.done_for = Some(time_left),
            "wait" => info.waiters.push(Waiter { mode, host, pid, label, waited: age }),
            _ => info.holders.push(Holder {
                id: id.to_owned(),
                mode,
                host,
                pid,
                label,
                age,
                time_left,
                fencing_token: first_token(stamp)?,
                revoked: state == "revoked",
                this_process: Id::parse(id).is_some_and(Id::is_from_this_process),
            }),
        }
    }
    Some(info)
}

fn decode(field: &str) -> String {
    percent_decode_str(field).decode_utf8_lossy().into_owned()
}

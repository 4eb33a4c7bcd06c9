//! The settings and names that workers, schedule and checker agree on.

use std::ops::Range;
use std::time::Duration;

pub use crate::support::wait::ms;

pub const WORKERS: u8 = 4;
/// Short, so that a run sees many leases lapse.
pub const LEASE: Duration = ms(500);
pub const IO_TIMEOUT: Duration = ms(200);
pub const POOL_SIZE: u32 = 4;
pub const PERMITS: u8 = 4;
/// How long a finished run-once job is remembered.
pub const REMEMBER: Duration = ms(150);
/// Added to upper bounds on time, for a busy machine's scheduler. Exclusion and the order of
/// tokens get no slack.
pub const SLACK: Duration = ms(1500);

/// A lock's name, as a number that keeps records small.
pub type Name = u32;

pub const DOCUMENT: Name = 0;
pub const POOL: Name = 1;
pub const REPORT: Name = 2;
pub const JOB: Name = 3;
pub const BATON: Name = 4;
pub const SET: Name = 5;
pub const ACCOUNTS: Range<Name> = 10..14;
const HOT: Range<Name> = 20..20 + WORKERS as Name;
pub const USERS: Range<Name> = 100..Name::MAX;

/// Each hot name is shared by two workers, so one stalled holder does not idle the whole run.
pub fn hot_names(worker: u8) -> [Name; 2] {
    [worker, (worker + 1) % WORKERS].map(|index| HOT.start + Name::from(index))
}

/// The names that a healthy worker takes several times a second.
pub fn steady_names(worker: u8) -> Vec<Name> {
    [&hot_names(worker)[..], &[DOCUMENT, POOL, SET, ACCOUNTS.start]].concat()
}

pub fn spell(name: Name) -> String {
    match name {
        DOCUMENT => "document".into(),
        POOL => "pool".into(),
        REPORT => "report".into(),
        JOB => "job".into(),
        BATON => "baton".into(),
        SET => "set".into(),
        _ if ACCOUNTS.contains(&name) => format!("account:{name}"),
        _ if HOT.contains(&name) => format!("hot:{name}"),
        _ => format!("user:{name}"),
    }
}

//! What workers record, and how it reaches the parent.
//!
//! A record is complete in itself and states only what its thread saw. SIGKILL loses the last few,
//! which could hide a violation but cannot invent one.

use std::fmt;
use std::io::{self, Read, Write};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::terms::{IO_TIMEOUT, Name, spell};

/// Nanoseconds on the monotonic clock, which all processes of a machine share.
pub type Time = u64;

pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn between(from: Time, to: Time) -> Duration {
    Duration::from_nanos(to.saturating_sub(from))
}

/// For the kinds in [`Kind::HOLDS`], a record's `from` and `to` are the first and last times at
/// which the guard said that it held, and `value` is its token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Exclusive,
    Shared,
    Permits,
    /// One name of a guard over several.
    Several,
    Extended,
    Downgraded,
    RunOnce,
    Adopted,
    /// The run-once work that ended at `from` was reported as done.
    Done,
    /// A ticket was accepted. `value` is the token of the guard that it was made from.
    TicketUsed,
    /// A slow call. `value` is the wait that it was given, in milliseconds.
    Call,
    /// The fenced set acknowledged the element `value`.
    AddedFenced,
    /// The unfenced set acknowledged the element `value`.
    AddedUnfenced,
    Panicked,
    /// Every thread of the worker has finished its last job.
    Idle,
}

impl Kind {
    pub const HOLDS: [Kind; 8] = {
        use Kind::*;
        [Exclusive, Shared, Permits, Several, Extended, Downgraded, RunOnce, Adopted]
    };

    pub fn is_hold(self) -> bool {
        usize::from(self as u8) < Kind::HOLDS.len()
    }

    fn from_byte(byte: u8) -> Kind {
        use Kind::*;
        let events = [Done, TicketUsed, Call, AddedFenced, AddedUnfenced, Panicked, Idle];
        let mut kinds = Kind::HOLDS.into_iter().chain(events);
        kinds.nth(byte.into()).expect("a known kind")
    }
}

#[derive(Clone, Copy)]
pub struct Record {
    pub kind: Kind,
    pub worker: u8,
    pub permits: u8,
    pub name: Name,
    pub from: Time,
    pub to: Time,
    pub value: i64,
}

impl Record {
    /// A record of this instant.
    pub fn new(kind: Kind, name: Name, value: i64) -> Record {
        let (from, worker, permits) = (now(), 0, 0);
        Record { kind, worker, permits, name, from, to: from, value }
    }

    /// Downgrades and guards over several names are left out, so that nothing counts twice.
    pub fn is_acquisition(&self) -> bool {
        self.kind.is_hold() && !matches!(self.kind, Kind::Downgraded | Kind::Several)
    }

    fn write(&self, bytes: &mut Vec<u8>) {
        let head = u64::from(self.name) << 32 | u64::from(self.permits) << 8 | self.kind as u64;
        for word in [head, self.from, self.to, self.value as u64] {
            bytes.extend_from_slice(&word.to_ne_bytes());
        }
    }

    /// The next record from `worker`. One that was cut short by its death ends the stream.
    pub fn read(stream: &mut impl Read, worker: u8) -> Option<Record> {
        let mut words = [[0; 8]; 4];
        stream.read_exact(words.as_flattened_mut()).ok()?;
        let [head, from, to, value] = words.map(u64::from_ne_bytes);
        Some(Record {
            kind: Kind::from_byte(head as u8),
            worker,
            permits: (head >> 8) as u8,
            name: (head >> 32) as Name,
            from,
            to,
            value: value as i64,
        })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { kind, worker, value, .. } = self;
        let (from, to) = (self.from as f64 / 1e9, self.to as f64 / 1e9);
        let name = spell(self.name);
        write!(f, "{kind:?}({value}) of {name} by worker {worker} at {from:.6}..{to:.6}")
    }
}

/// One thread's records, on their way to standard output.
#[derive(Default)]
pub struct Recorder(Vec<u8>);

impl Recorder {
    /// Sends one event at once.
    pub fn announce(kind: Kind) {
        let mut recorder = Recorder::default();
        recorder.push(Record::new(kind, 0, 0));
        recorder.flush();
    }

    pub fn push(&mut self, record: Record) {
        record.write(&mut self.0);
    }

    pub fn flush(&mut self) {
        let mut output = io::stdout().lock();
        // This fails only once the parent has gone.
        let _ = output.write_all(&self.0).and_then(|()| output.flush());
        self.0.clear();
    }

    /// Times `call`, which was told to wait for `wait`. One too quick to be late is not recorded.
    pub fn call<T>(&mut self, name: Name, wait: Duration, call: impl FnOnce() -> T) -> T {
        let mut record = Record::new(Kind::Call, name, wait.as_millis() as i64);
        let result = call();
        record.to = now();
        if between(record.from, record.to) > IO_TIMEOUT {
            self.push(record);
        }
        result
    }

    /// Works in `steps`, and records `hold`, which has begun, for as long as `is_held` was seen to
    /// be true between them.
    ///
    /// The clock is read before the guard. A lost guard stays lost, so it also held at the time
    /// read, however long the thread was suspended in between.
    pub fn hold(
        &mut self,
        mut hold: Record,
        is_held: impl Fn() -> bool,
        steps: u32,
        mut step: impl FnMut(&mut Recorder),
    ) -> Option<Record> {
        let held_at_first = is_held();
        let mut held = held_at_first;
        for _ in 0..steps {
            step(self);
            let time = now();
            if is_held() {
                assert!(held, "a lost guard came back: {hold}");
                hold.to = time;
            } else {
                held = false;
            }
        }
        held_at_first.then(|| {
            self.push(hold);
            hold
        })
    }
}

//! The checker: the promises that a history alone can show to be broken.

use std::collections::HashMap;
use std::time::Duration;

use crate::history::{Kind, Record, Time, between};
use crate::terms::{IO_TIMEOUT, JOB, LEASE, PERMITS, REMEMBER, ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Exclusion,
    Fencing,
    Deadlines,
    RunOnce,
    TicketWorksOnce,
    EveryModeWorks,
    NoPanic,
    NothingStuck,
    NothingGrows,
}

#[derive(Default)]
pub struct Violations(pub Vec<(Promise, String)>);

impl Violations {
    pub fn add(&mut self, promise: Promise, evidence: String) {
        self.0.push((promise, evidence));
    }

    pub fn count(&self, promise: Promise) -> usize {
        self.0.iter().filter(|(broken, _)| *broken == promise).count()
    }

    /// Prints the first few violations of each promise.
    pub fn print(&mut self) {
        self.0.sort_by_key(|(promise, _)| *promise);
        for group in self.0.chunk_by(|a, b| a.0 == b.0) {
            println!("  violations of {:?}: {}", group[0].0, group.len());
            group.iter().take(4).for_each(|(_, evidence)| println!("    {evidence}"));
        }
    }
}

/// What the schedule did that the checker must allow for.
#[derive(Default)]
pub struct Timeline {
    /// For each worker, when it was suspended.
    pub suspensions: Vec<Vec<(Time, Time)>>,
    /// When a primary was being restarted or replaced.
    pub data_losses: Vec<(Time, Time)>,
    /// How late the scheduler may have made a call.
    pub slack: Duration,
}

/// Sorts `history` and checks it. Returns how far the latest call ran past its deadline.
pub fn check(history: &mut [Record], timeline: &Timeline, found: &mut Violations) -> Duration {
    history.sort_unstable_by_key(|record| (record.name, record.from, record.to));
    for records in history.chunk_by(|a, b| a.name == b.name) {
        check_holds(records, found);
    }
    check_run_once(history, timeline, found);
    check_tickets(history, found);
    for panic in of_kind(history, Kind::Panicked) {
        found.add(Promise::NoPanic, format!("worker {}", panic.worker));
    }
    check_deadlines(history, timeline, found)
}

pub fn of_kind(history: &[Record], kind: Kind) -> impl Iterator<Item = &Record> {
    history.iter().filter(move |record| record.kind == kind)
}

/// A name has this much room. Holds conflict if their shares add up to more.
const ROOM: u64 = 1 << 32;

fn share(hold: &Record) -> u64 {
    match hold.kind {
        Kind::Shared | Kind::Downgraded => 1,
        Kind::Permits => ROOM * u64::from(hold.permits) / u64::from(PERMITS),
        _ => ROOM,
    }
}

/// Walks the holds of one name in the order in which they began.
fn check_holds(records: &[Record], found: &mut Violations) {
    let mut holding: Vec<&Record> = Vec::new();
    // For each size of share, the hold with the highest token so far.
    let mut highest: Vec<&Record> = Vec::new();
    for hold in records.iter().filter(|record| record.kind.is_hold()) {
        holding.retain(|earlier| earlier.to > hold.from);
        holding.push(hold);
        if holding.iter().copied().map(share).sum::<u64>() > ROOM {
            let holders: Vec<String> = holding.iter().map(ToString::to_string).collect();
            found.add(Promise::Exclusion, holders.join(" with "));
        }

        // Holds that can coexist may be seen in another order than they were granted in.
        for earlier in highest.iter().filter(|earlier| share(earlier) + share(hold) > ROOM) {
            let keeps_token = hold.kind == Kind::Downgraded && earlier.worker == hold.worker;
            if hold.value < earlier.value || (hold.value == earlier.value && !keeps_token) {
                found.add(Promise::Fencing, format!("{hold} after {earlier}"));
            }
        }
        match highest.iter_mut().find(|other| share(other) == share(hold)) {
            Some(other) if other.value < hold.value => *other = hold,
            Some(_) => {}
            None => highest.push(hold),
        }
    }
}

fn check_run_once(history: &[Record], timeline: &Timeline, found: &mut Violations) {
    // The mark lives in Redis, and is lost with the rest of its data.
    let forgotten = |done: &Record, run: &Record| {
        let near = |&(from, to): &(Time, Time)| from <= run.from && between(to, done.from) < LEASE;
        timeline.data_losses.iter().any(near)
    };
    let mut last_done = None;
    for record in history.iter().filter(|record| record.name == JOB) {
        match (record.kind, last_done) {
            (Kind::Done, _) => last_done = Some(record),
            // The server keeps whole milliseconds, on another clock.
            (Kind::RunOnce, Some(done))
                if record.value != done.value
                    && between(done.from, record.from) < REMEMBER - ms(2)
                    && !forgotten(done, record) =>
            {
                found.add(Promise::RunOnce, format!("{record} after {done}"));
            }
            _ => {}
        }
    }
}

fn check_tickets(history: &[Record], found: &mut Violations) {
    let mut used = HashMap::new();
    for again in of_kind(history, Kind::TicketUsed) {
        if let Some(first) = used.insert(again.value, again) {
            found.add(Promise::TicketWorksOnce, format!("{again} after {first}"));
        }
    }
}

fn check_deadlines(history: &[Record], timeline: &Timeline, found: &mut Violations) -> Duration {
    let mut worst = Duration::ZERO;
    for call in of_kind(history, Kind::Call) {
        let suspensions = timeline.suspensions.get(usize::from(call.worker));
        let overlap = |&(from, to): &(Time, Time)| between(from.max(call.from), to.min(call.to));
        let suspended: Duration = suspensions.into_iter().flatten().map(overlap).sum();
        let allowed = ms(call.value as u64) + IO_TIMEOUT + suspended;
        let late = between(call.from, call.to).saturating_sub(allowed);
        if late > timeline.slack {
            found.add(Promise::Deadlines, format!("{call} was {late:.0?} late"));
        }
        if late > worst {
            log::info!("the latest call so far, by {late:.0?}: {call}");
            worst = late;
        }
    }
    worst
}

//! The queue for one name inside one client, as a state machine.
//!
//! For a *turn* after its grant, a lease is *parked* on release instead of going back to Redis.
//! The *heir*, the first waiter that is not asking Redis, takes it from there. Strict order would
//! cost a thread switch for each pass, so for a *slice* of the turn a running thread may retake
//! the lease first.
//!
//! Every change ends in [`Line::settle`], which restores two invariants: a lease stays parked
//! only while the heir can take it, and the heir sleeps no longer than it should.

#[cfg(test)]
mod model_test;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::hold::Hold;
use super::lease::{Lease, Share};
use crate::base::clock::Moment;
use crate::base::error::LossReason;
use crate::base::info::Holder;
use crate::base::signal::Signal;
use crate::base::terms::{Mode, Terms};

/// While a running thread keeps retaking the lease, the heir looks this often whether it has
/// stopped, which is far cheaper than being woken by each release.
const WATCH_INTERVAL: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Line {
    holds: Vec<Hold>,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    signal: Arc<Signal>,
    terms: Arc<Terms>,
    /// Whether it is talking to Redis. It then takes no pass, as it may have a place there.
    asking: bool,
    refused: bool,
    /// When it next looks of its own accord. Long ago while it is running.
    alarm: Moment,
    watching: bool,
}

pub(crate) enum Arrival {
    Passed(Share),
    Queued(Arc<Signal>),
    MixedModes,
}

/// What a waiter does next.
pub(crate) enum Step {
    /// It has the lock, and has left the line.
    Take(Share),
    /// Try Redis. Only the head of the line keeps a place there.
    Ask {
        queue: bool,
    },
    Sleep(Moment),
    /// Its wait is over, and a guard of this client is in the way.
    Busy(Box<Holder>),
}

/// What the caller must do once it has let go of the line's mutex.
#[derive(Default)]
#[must_use]
pub(crate) struct Effects {
    pub wake: Option<Arc<Signal>>,
    pub release: Vec<Arc<Lease>>,
    /// Leases that Redis must have forgotten, since it granted a conflicting one.
    pub lost: Vec<Arc<Lease>>,
}

enum Choice {
    Take(usize),
    Ask,
    /// Wait for a pass of the hold at this index.
    Await(usize),
    Sleep,
}

impl Line {
    pub(super) fn is_idle(&self) -> bool {
        self.holds.is_empty() && self.waiters.is_empty()
    }

    pub fn arrive(&mut self, terms: &Arc<Terms>, now: Moment) -> Arrival {
        let valid = self.holds.iter().find(|hold| hold.lease.is_valid_at(now));
        let in_use = valid.map(|hold| hold.mode).or(self.waiters.front().map(|w| w.terms.mode));
        if in_use.is_some_and(|mode| mode.is_permits() != terms.mode.is_permits()) {
            return Arrival::MixedModes;
        }
        let behind_a_writer =
            terms.mode == Mode::Shared && self.waiters.iter().any(|w| w.terms.mode != Mode::Shared);
        let free = self.holds.iter_mut().find(|hold| {
            let in_slice = hold.guards == 0 && now < hold.slice_end;
            (in_slice || hold.is_joinable(now)) && !behind_a_writer && hold.suits(terms, now)
        });
        if let Some(hold) = free {
            hold.retaken = true;
            return Arrival::Passed(hold.pass(now));
        }
        Arrival::Queued(self.join(terms, false))
    }

    /// Puts the calling thread at the back of the line.
    pub fn join(&mut self, terms: &Arc<Terms>, asking: bool) -> Arc<Signal> {
        let signal = Arc::new(Signal::new());
        self.waiters.push_back(Waiter {
            signal: signal.clone(),
            terms: terms.clone(),
            asking,
            refused: false,
            alarm: Moment::LONG_AGO,
            watching: false,
        });
        signal
    }

    /// Decides for the waiter `me`. On its `last` look it is never told to sleep: it makes a try
    /// of its own, so that an outage does not read as busy.
    pub fn poll(&mut self, me: &Arc<Signal>, last: bool, now: Moment) -> (Step, Effects) {
        let at = self.position(me);
        let knows_too_little = self.waiters[at].asking || self.waiters[at].terms.remember.is_some();
        let step = match self.choose(at, now) {
            Choice::Take(index) => {
                let hold = &mut self.holds[index];
                hold.begin_slice(now);
                self.waiters.remove(at);
                Step::Take(hold.pass(now))
            }
            // Only Redis knows whether a run is done, or can take back a place.
            _ if last && !knows_too_little && self.is_blocked(at, 0, now) => {
                let valid = self.holds.iter().find(|hold| hold.lease.is_valid_at(now));
                match valid {
                    Some(hold) => Step::Busy(Box::new(hold.lease.describe(hold.mode, now))),
                    None => self.ask(at, last),
                }
            }
            Choice::Await(index) if !last => {
                let hold = &mut self.holds[index];
                let watching = std::mem::take(&mut hold.retaken) && now < hold.slice_end;
                let alarm = if watching { now + WATCH_INTERVAL } else { hold.turn_end };
                self.sleep(at, alarm, watching)
            }
            Choice::Sleep if !last => self.sleep(at, Moment::NEVER, false),
            _ => self.ask(at, last),
        };
        (step, self.settle(now))
    }

    fn ask(&mut self, at: usize, last: bool) -> Step {
        self.waiters[at].asking = true;
        Step::Ask { queue: at == 0 && !last }
    }

    fn sleep(&mut self, at: usize, alarm: Moment, watching: bool) -> Step {
        let waiter = &mut self.waiters[at];
        (waiter.alarm, waiter.watching) = (alarm, watching);
        Step::Sleep(alarm)
    }

    /// Redis refused `me`. Unless it has a place there, it goes back to waiting here.
    pub fn refused(&mut self, me: &Arc<Signal>, placed: bool, now: Moment) -> Effects {
        let at = self.position(me);
        let waiter = &mut self.waiters[at];
        (waiter.refused, waiter.asking, waiter.alarm) = (true, placed, Moment::LONG_AGO);
        self.settle(now)
    }

    /// Redis granted `lease` to `me`, which leaves the line as its first guard.
    pub fn granted(
        &mut self,
        me: &Arc<Signal>,
        lease: &Arc<Lease>,
        turn: Duration,
        now: Moment,
    ) -> Effects {
        self.waiters.remove(self.position(me));
        let terms = &lease.terms;
        // A reader that met nobody keeps its entry to itself, and so can be told from others.
        let lone_reader = terms.mode == Mode::Shared && self.waiters.is_empty();
        let turn = if lone_reader { Duration::ZERO } else { turn };
        let mut lost = Vec::new();
        for hold in &mut self.holds {
            if hold.mode == Mode::Exclusive || terms.mode == Mode::Exclusive {
                hold.turn_end = Moment::LONG_AGO;
                hold.lease.lose(LossReason::Gone);
                lost.push(hold.lease.clone());
            }
        }
        // Most names have one holder and no waiter, and a client may hold very many.
        if self.is_idle() {
            self.holds.reserve_exact(1);
            self.waiters.shrink_to_fit();
        }
        self.holds.push(Hold::new(lease, turn, now));
        Effects { lost, ..self.settle(now) }
    }

    /// `me` gives up.
    pub fn withdraw(&mut self, me: &Arc<Signal>, now: Moment) -> Effects {
        self.waiters.remove(self.position(me));
        self.settle(now)
    }

    /// A guard of `lease` is done with it.
    pub fn leave(&mut self, lease: &Arc<Lease>, now: Moment) -> Effects {
        let index = self.index(lease);
        let hold = &mut self.holds[index];
        hold.guards -= 1;
        if hold.guards > 0 || hold.is_open(now) {
            return self.settle(now);
        }
        self.holds.swap_remove(index);
        let mut effects = self.settle(now);
        effects.release.push(lease.clone());
        effects
    }

    /// Ends the turn of `lease`, which is about to differ from what its terms promise an heir.
    /// Returns how many guards it has.
    pub fn seal(&mut self, lease: &Arc<Lease>, mode: Mode, now: Moment) -> (u32, Effects) {
        let index = self.index(lease);
        let hold = &mut self.holds[index];
        (hold.turn_end, hold.mode) = (Moment::LONG_AGO, mode);
        (hold.guards, self.settle(now))
    }

    /// The waiter that may have a place in Redis.
    pub fn asking_head(&self) -> Option<Arc<Signal>> {
        let head = self.waiters.front().filter(|head| head.asking);
        head.map(|head| head.signal.clone())
    }

    /// The first row that applies:
    ///
    /// | The waiter | Choice |
    /// |---|---|
    /// | is asking Redis already | `Ask` |
    /// | is behind the heir | `Sleep` |
    /// | finds a lease on its terms parked, or open to more readers | `Take` |
    /// | is blocked here by a lease on its terms whose turn is still on | `Await` |
    /// | is the head, or seems to fit beside those ahead and needs an entry of its own | `Ask` |
    /// | otherwise | `Sleep` |
    fn choose(&self, at: usize, now: Moment) -> Choice {
        let me = &self.waiters[at];
        let ahead = || self.waiters.range(..at);
        if me.asking {
            return Choice::Ask;
        }
        if !ahead().all(|waiter| waiter.asking) {
            return Choice::Sleep;
        }
        let in_order = ahead().all(|waiter| waiter.terms == me.terms);
        let find = |wanted: &dyn Fn(&Hold) -> bool| {
            let suitable = |hold: &Hold| in_order && wanted(hold) && hold.suits(&me.terms, now);
            self.holds.iter().position(suitable)
        };
        if let Some(index) = find(&|hold| hold.guards == 0 || hold.is_joinable(now)) {
            return Choice::Take(index);
        }
        // Most runs are done already, so those who ask about one do not stand in each other's way.
        let once = me.terms.remember.is_some() && in_order;
        let asked = if once { 0 } else { ahead().map(|waiter| waiter.terms.mode.weight()).sum() };
        let blocked = self.is_blocked(at, asked, now);
        if blocked && let Some(index) = find(&|hold| hold.is_open(now)) {
            return Choice::Await(index);
        }
        let will_share = me.terms.is_joinable() && in_order;
        let hopeful = !blocked && !will_share && !ahead().chain([me]).any(|waiter| waiter.refused);
        if at == 0 || hopeful { Choice::Ask } else { Choice::Sleep }
    }

    /// Whether this client's own valid leases, and a further `load`, leave the waiter no room.
    fn is_blocked(&self, at: usize, load: u64, now: Moment) -> bool {
        let valid = self.holds.iter().filter(|hold| hold.lease.is_valid_at(now));
        let held: u64 = valid.map(|hold| hold.mode.weight()).sum();
        !self.waiters[at].terms.mode.fits(held + load)
    }

    fn settle(&mut self, now: Moment) -> Effects {
        let mut effects = Effects::default();
        let heir = self.waiters.iter().position(|waiter| !waiter.asking);
        let wanted = heir.map(|at| &self.waiters[at].terms).filter(|terms| {
            let mut ahead = self.waiters.iter().take_while(|waiter| waiter.asking);
            ahead.all(|waiter| waiter.terms == **terms)
        });
        let unwanted = |hold: &mut Hold| {
            hold.guards == 0 && !wanted.is_some_and(|terms| hold.suits(terms, now))
        };
        effects.release.extend(self.holds.extract_if(.., unwanted).map(|hold| hold.lease));

        let Some(at) = heir else { return effects };
        let choice = self.choose(at, now);
        let heir = &mut self.waiters[at];
        let needed_by = match choice {
            Choice::Take(index) if heir.watching && now < self.holds[index].slice_end => heir.alarm,
            Choice::Take(_) | Choice::Ask => Moment::LONG_AGO,
            Choice::Await(_) if heir.alarm < Moment::NEVER => heir.alarm,
            Choice::Await(index) => self.holds[index].turn_end,
            Choice::Sleep => Moment::NEVER,
        };
        if needed_by < heir.alarm {
            heir.alarm = Moment::LONG_AGO;
            effects.wake = Some(heir.signal.clone());
        }
        effects
    }

    fn position(&self, me: &Arc<Signal>) -> usize {
        let found = self.waiters.iter().position(|waiter| Arc::ptr_eq(&waiter.signal, me));
        found.expect("a waiter stays in line until it leaves")
    }

    fn index(&self, lease: &Arc<Lease>) -> usize {
        let found = self.holds.iter().position(|hold| Arc::ptr_eq(&hold.lease, lease));
        found.expect("a lease stays in line while it has a guard")
    }
}

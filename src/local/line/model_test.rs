//! Runs the real [`Line`] through every order of a few threads' steps.
//!
//! All of its decisions are made under one mutex, so an order of whole calls is all that a race
//! can be. Between any two calls a wait may end or be cancelled, a lease may be lost, Redis may
//! grant or refuse, and a slice or a turn may run out.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Arrival, Effects, Lease, Line, Share, Step};
use crate::base::clock::Moment;
use crate::base::error::LossReason;
use crate::base::id::Ids;
use crate::base::signal::Signal;
use crate::base::terms::{Mode, Terms};

const TURN: Duration = Duration::from_secs(10);
/// Past a slice but within a turn, and past a turn.
const TIME_STEPS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(11)];

#[derive(Clone, Copy, Debug)]
enum Action {
    /// The thread's next step. A sleeping thread has one only once it is woken.
    Proceed(usize),
    TimeOut(usize),
    Cancel(usize),
    Refuse(usize),
    Extend(usize),
    Lose(usize),
    Tick,
}

enum Thread {
    New,
    Running(Arc<Signal>),
    Sleeping(Arc<Signal>, Moment),
    Asking { signal: Arc<Signal>, queue: bool, last: bool },
    Holding { share: Share, extended: bool },
    Done,
}

struct World {
    line: Line,
    terms: Vec<Arc<Terms>>,
    threads: Vec<Thread>,
    start: Moment,
    now: Moment,
    ticks: usize,
    ids: Ids,
    /// What Redis has granted and not had back.
    granted: Vec<Arc<Lease>>,
    sealed: Vec<Arc<Lease>>,
    tokens: HashSet<i64>,
}

impl World {
    fn new(modes: &[Mode]) -> Self {
        let terms = |mode: &Mode| Terms {
            mode: *mode,
            lease: Duration::from_secs(86_400),
            auto_renew: true,
            max_hold: Duration::MAX,
            label: String::new(),
            remember: None,
        };
        let start = Moment::now();
        Self {
            line: Line::default(),
            terms: modes.iter().map(terms).map(Arc::new).collect(),
            threads: modes.iter().map(|_| Thread::New).collect(),
            start,
            now: start,
            ticks: 0,
            ids: Ids::new(),
            granted: Vec::new(),
            sealed: Vec::new(),
            tokens: HashSet::new(),
        }
    }

    fn actions(&self) -> Vec<Action> {
        use Action::{Cancel, Extend, Lose, Proceed, Refuse, Tick, TimeOut};
        let mut actions = Vec::new();
        for (at, thread) in self.threads.iter().enumerate() {
            actions.extend(match thread {
                Thread::New => vec![Proceed(at)],
                Thread::Sleeping(signal, alarm) if !signal.is_raised() && *alarm > self.now => {
                    vec![TimeOut(at), Cancel(at)]
                }
                Thread::Running(_) | Thread::Sleeping(..) => {
                    vec![Proceed(at), TimeOut(at), Cancel(at)]
                }
                Thread::Asking { .. } if self.redis_has_room(at) => vec![Proceed(at), Refuse(at)],
                Thread::Asking { .. } => vec![Refuse(at)],
                Thread::Holding { extended: false, .. } => vec![Proceed(at), Extend(at)],
                Thread::Holding { .. } => vec![Proceed(at)],
                Thread::Done => vec![],
            });
        }
        let valid = (0..self.granted.len()).filter(|at| self.granted[*at].remaining().is_ok());
        actions.extend(valid.map(Lose).chain((self.ticks < TIME_STEPS.len()).then_some(Tick)));
        actions
    }

    fn redis_has_room(&self, at: usize) -> bool {
        let valid = self.granted.iter().filter(|lease| lease.remaining().is_ok());
        self.terms[at].mode.fits(valid.map(|lease| lease.terms.mode.weight()).sum())
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Tick => {
                self.now = self.now + TIME_STEPS[self.ticks];
                self.ticks += 1;
            }
            Action::Lose(at) => self.granted[at].lose(LossReason::Expired),
            Action::Proceed(at)
            | Action::TimeOut(at)
            | Action::Cancel(at)
            | Action::Refuse(at)
            | Action::Extend(at) => {
                let thread = std::mem::replace(&mut self.threads[at], Thread::Done);
                self.threads[at] = self.advance(at, thread, action);
            }
        }
    }

    /// What the engine does with the line at each of its steps.
    fn advance(&mut self, at: usize, thread: Thread, action: Action) -> Thread {
        let (terms, now) = (self.terms[at].clone(), self.now);
        let (next, effects) = match (thread, action) {
            (Thread::New, _) => match self.line.arrive(&terms, now) {
                Arrival::Passed(share) => return self.hold(at, share),
                Arrival::Queued(signal) => return Thread::Running(signal),
                Arrival::MixedModes => unreachable!("no scenario mixes modes"),
            },
            (Thread::Running(signal) | Thread::Sleeping(signal, _), Action::Cancel(_))
            | (Thread::Asking { signal, last: true, .. }, Action::Refuse(_)) => {
                (Thread::Done, self.line.withdraw(&signal, now))
            }
            (Thread::Running(signal) | Thread::Sleeping(signal, _), _) => {
                signal.sleep_until(Moment::LONG_AGO);
                return self.poll(at, signal, matches!(action, Action::TimeOut(_)));
            }
            (Thread::Asking { signal, queue, .. }, Action::Refuse(_)) => {
                let effects = self.line.refused(&signal, queue, now);
                (Thread::Running(signal), effects)
            }
            (Thread::Asking { signal, .. }, _) => {
                let token = 1024 * (1 + self.tokens.len() as i64);
                let lease =
                    Arc::new(Lease::new("name", self.ids.next(), token, &terms, self.start));
                self.granted.push(lease.clone());
                let effects = self.line.granted(&signal, &lease, TURN, now);
                (self.hold(at, Share { lease, pass: 0 }), effects)
            }
            (Thread::Holding { share, .. }, Action::Extend(_)) => {
                self.sealed.push(share.lease.clone());
                let (_, effects) = self.line.seal(&share.lease, terms.mode, now);
                (Thread::Holding { share, extended: true }, effects)
            }
            (Thread::Holding { share, .. }, _) => {
                (Thread::Done, self.line.leave(&share.lease, now))
            }
            (Thread::Done, _) => unreachable!("a finished thread has no action"),
        };
        self.apply(effects);
        next
    }

    fn poll(&mut self, at: usize, signal: Arc<Signal>, last: bool) -> Thread {
        let (step, effects) = self.line.poll(&signal, last, self.now);
        self.apply(effects);
        match step {
            Step::Take(share) => self.hold(at, share),
            Step::Ask { queue } => Thread::Asking { signal, queue, last },
            Step::Sleep(alarm) => {
                assert!(!last && alarm > self.now, "a sleep must have a purpose");
                Thread::Sleeping(signal, alarm)
            }
            Step::Busy(_) => {
                assert!(last && !self.redis_has_room(at), "busy needs a valid conflict");
                let effects = self.line.withdraw(&signal, self.now);
                self.apply(effects);
                Thread::Done
            }
        }
    }

    fn hold(&mut self, at: usize, share: Share) -> Thread {
        let is_it = |lease: &Arc<Lease>| Arc::ptr_eq(lease, &share.lease);
        assert!(share.lease.remaining().is_ok(), "a lost lease was passed");
        assert!(self.granted.iter().any(is_it), "a released lease was passed");
        assert!(!self.sealed.iter().any(is_it), "an extended lease was passed");
        assert_eq!(share.lease.terms, self.terms[at], "a lease was passed on other terms");
        assert!(self.tokens.insert(share.token()), "a token was issued twice");
        Thread::Holding { share, extended: false }
    }

    fn apply(&mut self, effects: Effects) {
        effects.wake.iter().for_each(|signal| signal.raise());
        for lease in effects.release {
            let at = self.granted.iter().position(|other| Arc::ptr_eq(other, &lease));
            self.granted.remove(at.expect("a lease was released twice"));
        }
    }

    fn check(&self) {
        let (mut load, mut all_done) = (0, true);
        for thread in &self.threads {
            all_done &= matches!(thread, Thread::Done);
            if let Thread::Holding { share, .. } = thread
                && share.lease.remaining().is_ok()
            {
                let mode = share.lease.terms.mode;
                assert!(mode.fits(load), "conflicting guards");
                assert!(self.granted.iter().any(|lease| Arc::ptr_eq(lease, &share.lease)));
                load += mode.weight();
            }
        }
        if all_done {
            assert!(self.line.is_idle() && self.granted.is_empty(), "something was left behind");
        }
        // A holder may hang, so waiters need one of their own who will look again.
        let forgotten = |thread: &Thread| matches!(thread, Thread::Sleeping(signal, Moment::NEVER) if !signal.is_raised());
        let waiting = |thread: &&Thread| {
            !matches!(thread, Thread::New | Thread::Holding { .. } | Thread::Done)
        };
        let waiters: Vec<_> = self.threads.iter().filter(waiting).collect();
        assert!(waiters.is_empty() || !waiters.into_iter().all(forgotten), "a wake-up was lost");
    }

    /// Equal for two worlds only if they have the same future.
    fn fingerprint(&self) -> String {
        let lease = |lease: &Arc<Lease>| {
            let at = self.granted.iter().position(|other| Arc::ptr_eq(other, lease));
            format!("{at:?}{}{}", lease.terms.mode, lease.remaining().is_ok())
        };
        let time = |moment: Moment| format!("{:?}", moment.since(self.now).min(TURN * 2));
        let waiter =
            |signal: &Arc<Signal>| (self.line.describe_waiter(signal, time), signal.is_raised());
        let thread = |thread: &Thread| match thread {
            Thread::New => "new".to_owned(),
            Thread::Running(signal) => format!("running{:?}", waiter(signal)),
            Thread::Sleeping(signal, alarm) => format!("{}{:?}", time(*alarm), waiter(signal)),
            Thread::Asking { signal, queue, last } => format!("{queue}{last}{:?}", waiter(signal)),
            Thread::Holding { share, extended } => format!("{}{extended}", lease(&share.lease)),
            Thread::Done => "done".to_owned(),
        };
        let mut threads: Vec<_> = self
            .threads
            .iter()
            .zip(&self.terms)
            .map(|(it, terms)| (terms.mode.to_string(), thread(it)))
            .collect();
        threads.sort();
        format!("{}{threads:?}{:?}", self.ticks, self.line.describe_holds(lease, time))
    }
}

/// A world cannot be cloned, so each is rebuilt from its history.
fn explore(modes: &[Mode]) {
    let mut seen = HashSet::new();
    let mut unexplored = vec![Vec::new()];
    while let Some(history) = unexplored.pop() {
        let replay = || {
            let mut world = World::new(modes);
            history.iter().for_each(|action| world.perform(*action));
            world.check();
            (world.fingerprint(), world.actions())
        };
        let (fingerprint, actions) =
            std::panic::catch_unwind(replay).unwrap_or_else(|_| panic!("after {history:?}"));
        if seen.insert(fingerprint) {
            unexplored.extend(actions.into_iter().map(|action| [&history[..], &[action]].concat()));
        }
    }
    assert!(seen.len() > 1000, "only {} states", seen.len());
}

#[test]
fn every_order_of_three_writers() {
    explore(&[Mode::Exclusive; 3]);
}

#[test]
fn every_order_of_two_readers_and_a_writer() {
    explore(&[Mode::Shared, Mode::Shared, Mode::Exclusive]);
}

#[test]
fn every_order_of_three_readers() {
    explore(&[Mode::Shared; 3]);
}

#[test]
fn every_order_of_three_permit_requests() {
    let permits = |count| Mode::Permits { count, limit: 2 };
    explore(&[permits(1); 3]);
    explore(&[permits(1), permits(1), permits(2)]);
}

impl Line {
    fn describe_waiter(&self, me: &Arc<Signal>, time: impl Fn(Moment) -> String) -> String {
        let at = self.position(me);
        let it = &self.waiters[at];
        format!(
            "{:?}",
            (at, it.asking, it.refused, it.watching, it.alarm == Moment::LONG_AGO, time(it.alarm))
        )
    }

    fn describe_holds(
        &self,
        lease: impl Fn(&Arc<Lease>) -> String,
        time: impl Fn(Moment) -> String,
    ) -> Vec<String> {
        let describe = |it: &super::Hold| {
            format!(
                "{:?}",
                (lease(&it.lease), it.guards, it.retaken, time(it.turn_end), time(it.slice_end))
            )
        };
        self.holds.iter().map(describe).collect()
    }
}

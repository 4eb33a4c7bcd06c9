//! The loop: try, check the deadline, sleep, again. It is the one way a lock is won.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::attempt::{Attempt, Entrance, Progress};
use super::budget::Budget;
use super::release::Debt;
use crate::base::clock::Moment;
use crate::base::error::{Blocker, Error};
use crate::base::signal::CancelToken;
use crate::base::terms::Terms;
use crate::local::{Share, Step};

/// What one call wants.
pub(crate) struct Wish<'a> {
    pub terms: &'a Arc<Terms>,
    pub wait: Duration,
    pub cancel: Option<&'a CancelToken>,
}

/// Why a call has no lock.
pub(crate) enum Denial {
    Failed(Error),
    /// Only for run-once terms.
    AlreadyDone,
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Denial {
    /// For terms that are not run-once.
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::AlreadyDone => Error::unexpected("done"),
        }
    }
}

/// One call in progress.
pub(super) struct Quest<'a> {
    pub engine: &'a Engine,
    pub wish: Wish<'a>,
    pub budget: Budget,
    /// What it must give back to Redis before it sleeps or returns.
    pub debts: Vec<Debt>,
}

impl Engine {
    /// Takes all of `names`, which are sorted and distinct, or none.
    pub fn acquire(&self, names: &[impl AsRef<str>], wish: Wish<'_>) -> Result<Vec<Share>, Denial> {
        let start = Moment::now();
        let mut quest = Quest::new(self, wish, start);
        let outcome = match names {
            [name] => quest.take_one(name.as_ref()).map(|share| vec![share]),
            _ => quest.take_several(names),
        };
        quest.pay_debts();
        if let waited @ 1.. = start.elapsed().as_micros() {
            self.counters.micros_waited.add(waited as u64);
        }
        if matches!(outcome, Err(Denial::Failed(Error::Busy { .. }))) {
            self.counters.busy.add(1);
        }
        outcome
    }
}

impl<'a> Quest<'a> {
    pub fn new(engine: &'a Engine, wish: Wish<'a>, start: Moment) -> Self {
        let budget = Budget::new(start, wish.wait, engine.timing.io_timeout);
        Self { engine, wish, budget, debts: Vec::new() }
    }

    pub fn take_one(&mut self, name: &str) -> Result<Share, Denial> {
        match self.enter(name)? {
            Entrance::Passed(share) => Ok(share),
            Entrance::Queued(mut attempt) => {
                let outcome = self.wait_for(&mut attempt);
                self.conclude(attempt);
                outcome
            }
        }
    }

    fn wait_for(&mut self, attempt: &mut Attempt<'_>) -> Result<Share, Denial> {
        let name = attempt.name;
        let _wakes_on_cancel = self.wish.cancel.map(|token| token.0.subscribe(&attempt.signal));
        loop {
            self.check_cancelled(name)?;
            let now = Moment::now();
            let wait_end = self.budget.wait_end;
            let last = now >= wait_end;
            let alarm = match self.poll(attempt, last, now) {
                Step::Take(share) => return Ok(share),
                Step::Busy(holder) => return Err(Error::busy(name, Blocker::Holder(holder)).into()),
                Step::Sleep(alarm) => alarm.min(wait_end),
                Step::Ask { queue } => match self.ask(attempt, queue, now)? {
                    Progress::Granted(share) => return Ok(share),
                    Progress::Refused(blocker, _) if last => {
                        return Err(Error::busy(name, blocker).into());
                    }
                    Progress::Refused(blocker, pause) => {
                        note!(Trace, "lock {name:?} is busy, retrying in {pause:?}: {blocker}");
                        wait_end.min(Moment::now() + pause)
                    }
                    Progress::Failed(fault) => {
                        note!(Trace, "a try for lock {name:?} failed: {}", fault.error);
                        self.budget.retry_at(&fault).ok_or(fault.error)?
                    }
                },
            };
            self.pay_debts();
            attempt.signal.sleep_until(alarm);
        }
    }

    fn ask(
        &mut self,
        attempt: &mut Attempt<'_>,
        queue: bool,
        now: Moment,
    ) -> Result<Progress, Denial> {
        let call = self.call(attempt, queue);
        let reply = self.engine.store.send(&[call], self.budget.deadline(now)).next();
        self.absorb(attempt, reply.expect("one reply for one call"), now)
    }

    pub fn check_cancelled(&self, name: &str) -> Result<(), Error> {
        match self.wish.cancel {
            Some(token) if token.is_cancelled() => Err(Error::Cancelled { name: name.to_owned() }),
            _ => Ok(()),
        }
    }

    /// Brief, so that a cancelled call ends promptly. What is left goes to the background.
    pub fn pay_debts(&mut self) {
        if !self.debts.is_empty() {
            let budget = self.budget.within(Duration::from_millis(250));
            self.engine.pay_quietly(std::mem::take(&mut self.debts), budget);
        }
    }
}

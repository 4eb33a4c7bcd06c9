//! Several names, all or nothing.
//!
//! A call waits for a name only while all that it holds sort before that name, so calls cannot
//! deadlock, and keeping those means that it cannot starve either.

use std::sync::Arc;

use super::acquire::{Denial, Quest};
use super::attempt::{Attempt, Entrance, Progress};
use crate::base::clock::Moment;
use crate::local::{Share, Step};
use crate::protocol::Operation;
use crate::transport::{Call, Outlook};

impl Quest<'_> {
    pub fn take_several(&mut self, names: &[impl AsRef<str>]) -> Result<Vec<Share>, Denial> {
        let mut held = Vec::with_capacity(names.len());
        loop {
            let began = Moment::now();
            let outcome = self.gather(names, &mut held).map(|()| self.refresh(&held, began));
            if matches!(outcome, Ok(true)) {
                return Ok(held);
            }
            self.give_back(&std::mem::take(&mut held));
            outcome?;
            self.pay_debts();
        }
    }

    fn gather(&mut self, names: &[impl AsRef<str>], held: &mut Vec<Share>) -> Result<(), Denial> {
        // All at first. After a busy name it starts small, or most grants would be given back.
        let mut reach = names.len();
        while held.len() < names.len() {
            let goal = names.len().min(held.len() + reach);
            if goal - held.len() > 1 {
                self.sweep(&names[held.len()..goal], held)?;
                self.pay_debts();
            }
            reach = if held.len() == goal { names.len().min(reach * 2) } else { 2 };
            if held.len() < goal {
                held.push(self.take_one(names[held.len()].as_ref())?);
            }
            // An earlier name may have lapsed during the wait for a later one.
            if let Some(at) = held.iter().position(|share| share.lease.remaining().is_err()) {
                self.give_back(&held.split_off(at));
            }
        }
        Ok(())
    }

    /// Gives the guard its whole term, although some of its names were granted long before.
    /// Returns whether they are all still held, even if only for what was left.
    fn refresh(&mut self, held: &[Share], began: Moment) -> bool {
        let (terms, now) = (self.wish.terms, Moment::now());
        let span = terms.first_span();
        if !terms.is_open_ended() && now.since(began) >= span / 20 {
            held.iter().for_each(|share| share.lease.restart_max_hold(now));
            let (renew, mut budget) = (Operation::Renew(span), self.budget.step());
            if let Err(error) = self.engine.alter(held, terms.mode, renew, span, &mut budget) {
                note!(Trace, "a renewal of several names failed: {error}");
            }
        }
        Share::check_all(held).is_ok()
    }

    /// Tries `names` in one round trip, and keeps those before the first that is not to be had.
    fn sweep(&mut self, names: &[impl AsRef<str>], held: &mut Vec<Share>) -> Result<(), Denial> {
        let now = Moment::now();
        let (mut passed, mut asks) = (Vec::new(), Vec::new());
        for name in names {
            // The loop meets any error again when it gets to this name.
            let Ok(entry) = self.enter(name.as_ref()) else {
                break;
            };
            match entry {
                Entrance::Passed(share) => passed.push(Some(share)),
                Entrance::Queued(mut attempt) => match self.poll(&mut attempt, false, now) {
                    Step::Take(share) => passed.push(Some(share)),
                    Step::Ask { .. } => {
                        let call = self.call(&mut attempt, false);
                        asks.push((attempt, call));
                        passed.push(None);
                    }
                    Step::Sleep(_) | Step::Busy(_) => {
                        self.conclude(attempt);
                        break;
                    }
                },
            }
        }
        let (granted, outcome) = self.ask_together(asks);
        let mut granted = granted.into_iter();
        let mut won = passed.into_iter().map(|share| share.or_else(|| granted.next()?));
        held.extend(won.by_ref().map_while(|share| share));
        self.give_back(&won.flatten().collect::<Vec<_>>());
        outcome
    }

    /// Sends the calls together and concludes their attempts. Returns the share that each won,
    /// and any failure that waiting will not mend.
    pub fn ask_together(
        &mut self,
        asks: Vec<(Attempt<'_>, Arc<Call>)>,
    ) -> (Vec<Option<Share>>, Result<(), Denial>) {
        let (attempts, calls): (Vec<_>, Vec<_>) = asks.into_iter().unzip();
        let tries = self.engine.store.insist(&calls, &mut self.budget.step());
        let (mut won, mut outcome) = (Vec::with_capacity(calls.len()), Ok(()));
        for (mut attempt, tried) in attempts.into_iter().zip(tries) {
            attempt.doubt(tried.repeated);
            let mut share = None;
            match self.absorb(&mut attempt, tried.reply, tried.asked_at) {
                Ok(Progress::Granted(granted)) => share = Some(granted),
                Ok(Progress::Failed(fault))
                    if fault.outlook == Outlook::Lasting
                        || self.budget.wait_end.left().is_none() =>
                {
                    outcome = Err(fault.error.into());
                }
                Ok(Progress::Failed(_) | Progress::Refused(..)) => {}
                Err(denial) => outcome = Err(denial),
            }
            won.push(share);
            self.conclude(attempt);
        }
        (won, outcome)
    }

    pub fn give_back(&mut self, shares: &[Share]) {
        self.debts.extend(self.engine.leave(shares));
    }
}

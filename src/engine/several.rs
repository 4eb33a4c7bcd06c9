//! Several names, all or nothing.
//!
//! A call waits for a name only while all that it holds sort before that name, so calls cannot
//! deadlock, and keeping those means that it cannot starve either.

use std::sync::Arc;
use std::time::Duration;

use super::acquire::{Denial, Quest};
use super::attempt::{Attempt, Entry, Progress};
use crate::base::clock::Moment;
use crate::local::{Share, Step};
use crate::transport::{Call, Outlook};

impl Quest<'_> {
    pub fn take_several(&mut self, names: &[impl AsRef<str>]) -> Result<Vec<Share>, Denial> {
        let mut held = Vec::with_capacity(names.len());
        let outcome = self.gather(names, &mut held);
        if outcome.is_err() {
            self.give_back(held.drain(..));
        }
        outcome.map(|()| held)
    }

    fn gather(&mut self, names: &[impl AsRef<str>], held: &mut Vec<Share>) -> Result<(), Denial> {
        while held.len() < names.len() {
            if names.len() - held.len() > 1 {
                self.sweep(&names[held.len()..], held)?;
                self.pay_debts();
            }
            if let Some(name) = names.get(held.len()) {
                held.push(self.take_one(name.as_ref())?);
            }
            // An earlier name may have lapsed during the wait for a later one.
            let lapsed = |(at, share): (usize, &Share)| Some((at, share.lease.remaining().err()?));
            if let Some((at, error)) = held.iter().enumerate().find_map(lapsed) {
                self.budget.wait_end.left().ok_or(error)?;
                self.give_back(held.drain(at..));
            }
        }
        Ok(())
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
                Entry::Passed(share) => passed.push(Some(share)),
                Entry::Queued(mut attempt) => match self.poll(&mut attempt, false, now) {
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
        let mut won = passed
            .into_iter()
            .map(|share| share.or_else(|| granted.next()?));
        held.extend(won.by_ref().map_while(|share| share));
        self.give_back(won.flatten());
        outcome
    }

    /// Sends the calls together and concludes their attempts. Returns the share that each won,
    /// and any failure that waiting will not mend.
    pub fn ask_together(
        &mut self,
        asks: Vec<(Attempt<'_>, Arc<Call>)>,
    ) -> (Vec<Option<Share>>, Result<(), Denial>) {
        let (attempts, calls): (Vec<_>, Vec<_>) = asks.into_iter().unzip();
        let tries = self
            .engine
            .store
            .insist(&calls, &mut self.budget.within(Duration::MAX));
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

    pub fn give_back(&mut self, shares: impl Iterator<Item = Share>) {
        shares.for_each(|share| self.engine.leave(&share, &mut self.debts));
    }
}

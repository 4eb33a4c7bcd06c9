//! Gives leases back: to a waiting thread if there is one, otherwise to Redis.

use std::sync::Arc;
use std::time::Duration;

use super::budget::Budget;
use super::store::Outcome;
use super::{Engine, wake_head};
use crate::base::clock::Moment;
use crate::base::error::{Error, LossReason};
use crate::base::id::Id;
use crate::base::signal::Event;
use crate::local::{Lease, Share};
use crate::protocol::{Operation, Reply};
use crate::transport::Call;

/// Something in Redis that no guard owns.
pub(super) enum Debt {
    Lease(Arc<Lease>),
    /// A place in the queue, or a grant whose reply may have been lost.
    Stray {
        name: Box<str>,
        id: Id,
        lease: Duration,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Release,
    /// Also record the run as done.
    Finish,
}

impl Engine {
    /// Ends a guard. It is an error if any of its leases was lost, or Redis could not be told.
    pub fn release(&self, shares: &[Share], ending: Ending) -> Result<(), Error> {
        let outcome = Share::check_all(shares);
        let debts = self.leave(shares);
        if debts.is_empty() {
            return outcome;
        }
        let ending = if outcome.is_ok() { ending } else { Ending::Release };
        let paid = self.pay(debts, ending, self.store.budget());
        outcome.and(paid)
    }

    /// Takes a guard's loss event off its leases. A loss that the timer has yet to see fires it.
    pub fn unwatch(&self, shares: &[Share], event: &Arc<Event>) {
        shares.iter().for_each(|share| share.lease.unwatch(event));
        if Share::check_all(shares).is_err() {
            self.renewer.losses.fire(event);
        }
    }

    /// Takes a guard out of its lines. Returns the leases that no other thread takes on.
    pub(super) fn leave(&self, shares: &[Share]) -> Vec<Debt> {
        let mut debts = Vec::new();
        for share @ Share { lease, .. } in shares {
            self.renewer.losses.announce(lease);
            note!(Debug, "lock {:?} released, token {}", lease.name, share.token());
            let effects = self.lines.with(&lease.name, |line| line.leave(lease, Moment::now()));
            self.apply(effects, &mut debts);
        }
        debts
    }

    /// For debts that no caller is waiting to hear about.
    pub(super) fn pay_quietly(&self, debts: Vec<Debt>, budget: Budget) {
        if !debts.is_empty()
            && let Err(error) = self.pay(debts, Ending::Release, budget)
        {
            note!(Debug, "a release failed: {error}");
        }
    }

    /// Whatever cannot be done within `budget` goes on in the background.
    fn pay(&self, debts: Vec<Debt>, ending: Ending, mut budget: Budget) -> Result<(), Error> {
        let mut outcome = Ok(());
        let (mut urgent, mut calls) = (Vec::new(), Vec::new());
        for debt in debts {
            let mut operation = Operation::Free;
            let mut lost = None;
            if let Debt::Lease(lease) = &debt {
                // First, or a renewal that crosses the release would read as a loss.
                self.renewer.forget(lease);
                lost = lease.remaining().err();
                if ending == Ending::Finish && lease.terms.remember.is_some() {
                    operation = Operation::Finish(&lease.terms);
                }
            }
            let call = self.store.protocol.call(debt.name(), debt.id(), operation);
            // A lease is often lost because Redis is out of reach, so nobody waits for this.
            if let Some(error) = lost {
                self.defer(&debt, call);
                outcome = outcome.and(Err(error));
            } else {
                urgent.push(debt);
                calls.push(call);
            }
        }
        let replies = self.store.insist(&calls, &mut budget);
        for ((debt, call), reply) in urgent.iter().zip(calls).zip(replies) {
            outcome = outcome.and(self.conclude_debt(debt, call, ending, reply));
        }
        outcome
    }

    fn conclude_debt(
        &self,
        debt: &Debt,
        call: Arc<Call>,
        ending: Ending,
        outcome: Outcome,
    ) -> Result<(), Error> {
        // Without pub/sub, nothing else would tell a thread of this client that is next.
        if matches!(outcome.reply, Ok(Reply::Applied { others_next: false } | Reply::Granted(_))) {
            wake_head(&self.lines, debt.name());
        }
        // A repeated release finds nothing, but a repeated finish finds its own mark.
        let explained = outcome.repeated && ending == Ending::Release;
        match (outcome.reply, debt) {
            (Err(fault), _) => {
                self.defer(debt, call);
                Err(fault.error)
            }
            (Ok(Reply::Absent), Debt::Lease(lease)) if !explained => {
                lease.lose(LossReason::Gone);
                self.renewer.losses.announce(lease);
                lease.remaining().map(drop)
            }
            _ => Ok(()),
        }
    }

    fn defer(&self, debt: &Debt, call: Arc<Call>) {
        let lasts = match debt {
            Debt::Lease(lease) => lease.terms.lease.max(lease.end().since(Moment::now())),
            Debt::Stray { lease, .. } => *lease,
        };
        self.renewer.deliver(debt.id(), call, lasts);
    }
}

impl Debt {
    fn name(&self) -> &str {
        match self {
            Self::Lease(lease) => &lease.name,
            Self::Stray { name, .. } => name,
        }
    }

    pub fn id(&self) -> Id {
        match self {
            Self::Lease(lease) => lease.id,
            Self::Stray { id, .. } => *id,
        }
    }
}

//! Changes to a hold in progress: extending it, and downgrading it.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::budget::Budget;
use super::renew::record_renewal;
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::terms::{Mode, span_covering};
use crate::local::{Lease, Share};
use crate::protocol::Operation;

impl Engine {
    pub fn extend(&self, shares: &[Share], mode: Mode, needed: Duration) -> Result<(), Error> {
        Share::check_all(shares)?;
        if shares.iter().any(|share| Moment::now() + needed > share.lease.limit()) {
            return Err(Error::config(format!("extending by {needed:?} would pass max_hold")));
        }
        let span = span_covering(needed);
        self.alter(shares, mode, Operation::Renew(span), span, &mut self.store.budget())
    }

    /// Makes the holds of a guard shared, or fails and ends the guard.
    pub fn downgrade(&self, shares: &[Share]) -> Result<(), Error> {
        let mut budget = self.store.budget();
        let terms = shares[0].lease.terms.in_mode(Mode::Shared);
        let operation = Operation::Downgrade(&terms);
        let outcome = Share::check_all(shares).and_then(|()| {
            self.alter(shares, Mode::Shared, operation, Duration::ZERO, &mut budget)
        });
        if outcome.is_err() {
            self.pay_quietly(self.leave(shares), budget.step());
        }
        outcome
    }

    /// Runs `operation`, which keeps each entry for `span`, on every lease of a guard.
    pub(super) fn alter(
        &self,
        shares: &[Share],
        mode: Mode,
        operation: Operation<'_>,
        span: Duration,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        let leases = || shares.iter().map(|share| &share.lease);
        leases().for_each(|lease| _ = self.seal(lease, mode, budget));
        let call = |lease: &Arc<Lease>| self.store.protocol.call(&lease.name, lease.id, operation);
        let calls: Vec<_> = leases().map(call).collect();
        let mut failure = Ok(());
        for (lease, outcome) in leases().zip(self.store.insist(&calls, budget)) {
            match outcome.reply {
                Ok(reply) => record_renewal(lease, &reply, outcome.asked_at, span),
                Err(fault) => failure = Err(fault.error),
            }
            self.renewer.losses.announce(lease);
        }
        Share::check_all(shares).and(failure)
    }

    /// Keeps `lease` from other threads, and says whether it has no other guard.
    pub(super) fn seal(&self, lease: &Arc<Lease>, mode: Mode, budget: &Budget) -> bool {
        let (guards, effects) =
            self.lines.with(&lease.name, |line| line.seal(lease, mode, Moment::now()));
        let mut debts = Vec::new();
        self.apply(effects, &mut debts);
        self.pay_quietly(debts, budget.step());
        guards == 1
    }
}

//! Changes to a hold in progress: extending it, sharing it, and handing it to another process.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::acquire::{Denial, Quest, Wish};
use super::budget::Budget;
use super::release::Debt;
use super::renew::record_renewal;
use crate::base::clock::Moment;
use crate::base::error::{Error, LossReason};
use crate::base::id::Id;
use crate::base::terms::{Mode, Terms, span_covering};
use crate::local::{Lease, Share};
use crate::protocol::{Operation, Reply, Transfer};

impl Engine {
    pub fn extend(&self, shares: &[Share], mode: Mode, needed: Duration) -> Result<(), Error> {
        check(shares)?;
        if shares
            .iter()
            .any(|share| Moment::now() + needed > share.lease.limit())
        {
            return Err(Error::config(format!(
                "extending by {needed:?} would pass max_hold"
            )));
        }
        let span = span_covering(needed);
        self.alter(
            shares,
            mode,
            Operation::Renew(span),
            span,
            &mut self.store.budget(),
        )
    }

    /// Makes the holds of a guard shared, or fails and ends the guard.
    pub fn downgrade(&self, shares: &[Share]) -> Result<(), Error> {
        let mut budget = self.store.budget();
        let terms = Terms {
            mode: Mode::Shared,
            ..Terms::clone(&shares[0].lease.terms)
        };
        let operation = Operation::Share(&terms);
        let outcome = check(shares).and_then(|()| {
            self.alter(shares, Mode::Shared, operation, Duration::ZERO, &mut budget)
        });
        if outcome.is_err() {
            let mut debts = Vec::new();
            shares
                .iter()
                .for_each(|share| self.leave(share, &mut debts));
            self.pay_quietly(debts, budget.within(Duration::MAX));
        }
        outcome
    }

    /// Runs `operation`, which keeps each entry for `span`, on every lease of a guard.
    fn alter(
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
        check(shares).and(failure)
    }

    /// Keeps `lease` from other threads, and says whether it has no other guard.
    fn seal(&self, lease: &Arc<Lease>, mode: Mode, budget: &Budget) -> bool {
        let (guards, effects) = self
            .lines
            .with(&lease.name, |line| line.seal(lease, mode, Moment::now()));
        let mut debts = Vec::new();
        self.apply(effects, &mut debts);
        if !debts.is_empty() {
            self.pay_quietly(debts, budget.within(Duration::MAX));
        }
        guards == 1
    }

    /// Moves the holds of a guard to new ids that nobody renews, and ends the guard.
    pub fn hand_over(&self, shares: &[Share], mode: Mode) -> Result<Vec<Id>, Error> {
        let mut budget = self.store.budget();
        let terms = Terms {
            mode,
            ..Terms::clone(&shares[0].lease.terms)
        };
        let mut strays = Vec::new();
        let outcome =
            check(shares).and_then(|()| self.detach(shares, &terms, &mut strays, &mut budget));
        let mut debts = Vec::new();
        shares
            .iter()
            .for_each(|share| self.leave(share, &mut debts));
        if outcome.is_ok() {
            // A moved entry needs no release, but one that was copied from does.
            debts.retain(
                |debt| !matches!(debt, Debt::Lease(lease) if !self.renewer.is_keeping(lease)),
            );
        } else {
            debts.append(&mut strays);
        }
        self.pay_quietly(debts, budget.within(Duration::MAX));
        outcome
    }

    fn detach(
        &self,
        shares: &[Share],
        terms: &Terms,
        strays: &mut Vec<Debt>,
        budget: &mut Budget,
    ) -> Result<Vec<Id>, Error> {
        let mut ids: Vec<_> = shares.iter().map(|share| share.lease.id).collect();
        let mut shared = Vec::new();
        for (at, Share { lease, .. }) in shares.iter().enumerate() {
            match self.seal(lease, terms.mode, budget) {
                true => self.renewer.forget(lease),
                false => shared.push(at),
            }
        }
        // A copy is moved too: a late repeat of the copy must not bring a used ticket back.
        for (kind, chosen) in [
            (Transfer::Copy, shared),
            (Transfer::Move, (0..ids.len()).collect()),
        ] {
            let mut calls = Vec::new();
            for &at in &chosen {
                let (name, id) = (&shares[at].lease.name, self.ids.next());
                let from = std::mem::replace(&mut ids[at], id);
                strays.push(Debt::Stray {
                    name: name.clone(),
                    id,
                    lease: terms.lease,
                });
                calls.push(self.store.protocol.call(
                    name,
                    id,
                    Operation::Transfer { terms, from, kind },
                ));
            }
            for (at, outcome) in chosen.into_iter().zip(self.store.insist(&calls, budget)) {
                let reply = outcome.reply.map_err(|fault| fault.error)?;
                if !matches!(reply, Reply::Granted(_)) {
                    let lease = &shares[at].lease;
                    record_renewal(lease, &reply, outcome.asked_at, Duration::ZERO);
                    self.renewer.losses.announce(lease);
                    return Err(lease.remaining().err().unwrap_or(Error::unexpected(reply)));
                }
            }
        }
        Ok(ids)
    }

    /// Takes over the holds that [`hand_over`](Self::hand_over) left under `ids`.
    pub fn adopt(&self, holds: &[(String, Id)], terms: &Arc<Terms>) -> Result<Vec<Share>, Error> {
        let wish = Wish {
            terms,
            wait: Duration::ZERO,
            cancel: None,
        };
        let mut quest = Quest {
            engine: self,
            wish,
            budget: self.store.budget(),
            debts: Vec::new(),
        };
        let asks = holds.iter().map(|(name, from)| {
            let operation = Operation::Transfer {
                terms,
                from: *from,
                kind: Transfer::Adopt,
            };
            let attempt = quest.enter_to_ask(name);
            let call = self.store.protocol.call(name, attempt.id, operation);
            (attempt, call)
        });
        let asks = asks.collect();
        let (won, mut outcome) = quest.ask_together(asks);
        let mut shares: Vec<_> = won.into_iter().flatten().collect();
        if shares.len() < holds.len() {
            quest.give_back(shares.drain(..));
            outcome = outcome.and(Err(Error::lost(&holds[0].0, LossReason::TicketSpent).into()));
        }
        quest.pay_debts();
        outcome.map(|()| shares).map_err(Denial::into_error)
    }
}

/// Fails if any lease of a guard is lost.
pub(crate) fn check(shares: &[Share]) -> Result<(), Error> {
    shares
        .iter()
        .try_for_each(|share| share.lease.remaining().map(drop))
}

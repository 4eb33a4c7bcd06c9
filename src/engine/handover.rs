//! Moves holds between processes, by giving their entries new ids.

use std::mem;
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
use crate::base::terms::{Mode, Terms};
use crate::local::Share;
use crate::protocol::{Operation, Reply, Transfer};

struct Handover<'a> {
    engine: &'a Engine,
    shares: &'a [Share],
    terms: Terms,
    budget: Budget,
    /// The id that each hold has now.
    ids: Vec<Id>,
    /// Every new id, to release if the whole fails.
    strays: Vec<Debt>,
}

impl Engine {
    /// Moves the holds of a guard to new ids that nobody renews, and ends the guard.
    pub fn hand_over(&self, shares: &[Share], mode: Mode) -> Result<Vec<Id>, Error> {
        let mut handover = Handover {
            engine: self,
            shares,
            terms: shares[0].lease.terms.in_mode(mode),
            budget: self.store.budget(),
            ids: shares.iter().map(|share| share.lease.id).collect(),
            strays: Vec::new(),
        };
        let (alone, joined): (Vec<_>, Vec<_>) =
            (0..shares.len()).partition(|at| self.seal(&shares[*at].lease, mode, &handover.budget));
        alone.iter().for_each(|at| self.renewer.forget(&shares[*at].lease));
        // A copy is moved too: a late repeat of the copy must not bring a used ticket back.
        let outcome = Share::check_all(shares)
            .and_then(|()| handover.transfer(Transfer::Copy, &joined))
            .and_then(|()| handover.transfer(Transfer::Move, &[&alone[..], &joined].concat()));

        let mut debts = self.leave(shares);
        match outcome {
            // Those entries have new ids, so there is nothing to release under the old ones.
            Ok(()) => debts.retain(|debt| alone.iter().all(|at| shares[*at].lease.id != debt.id())),
            Err(_) => debts.append(&mut handover.strays),
        }
        self.pay_quietly(debts, handover.budget.step());
        outcome.map(|()| handover.ids)
    }

    /// Takes over the holds that [`hand_over`](Self::hand_over) left under these ids.
    pub fn adopt(&self, holds: &[(String, Id)], terms: &Arc<Terms>) -> Result<Vec<Share>, Error> {
        let wish = Wish { terms, wait: Duration::ZERO, cancel: None };
        let mut quest = Quest::new(self, wish, Moment::now());
        let asks = holds.iter().map(|(name, from)| {
            let operation = Operation::Transfer { terms, from: *from, kind: Transfer::Adopt };
            let attempt = quest.enter_to_ask(name);
            let call = self.store.protocol.call(name, attempt.id, operation);
            (attempt, call)
        });
        let asks = asks.collect();
        let (won, mut outcome) = quest.ask_together(asks);
        let shares: Vec<_> = won.into_iter().flatten().collect();
        if shares.len() < holds.len() {
            quest.give_back(&shares);
            outcome = outcome.and(Err(Error::lost(&holds[0].0, LossReason::TicketSpent).into()));
        }
        quest.pay_debts();
        outcome.map(|()| shares).map_err(Denial::into_error)
    }
}

impl Handover<'_> {
    /// Gives new ids to the holds at the `chosen` positions.
    fn transfer(&mut self, kind: Transfer, chosen: &[usize]) -> Result<(), Error> {
        let (engine, terms) = (self.engine, &self.terms);
        let mut calls = Vec::new();
        for &at in chosen {
            let (name, id) = (&self.shares[at].lease.name, engine.ids.next());
            let from = mem::replace(&mut self.ids[at], id);
            self.strays.push(Debt::Stray { name: name.clone(), id, lease: terms.lease });
            calls.push(engine.store.protocol.call(
                name,
                id,
                Operation::Transfer { terms, from, kind },
            ));
        }
        for (&at, outcome) in chosen.iter().zip(engine.store.insist(&calls, &mut self.budget)) {
            let reply = outcome.reply.map_err(|fault| fault.error)?;
            if !matches!(reply, Reply::Granted(_)) {
                let lease = &self.shares[at].lease;
                record_renewal(lease, &reply, outcome.asked_at, Duration::ZERO);
                lease.remaining()?;
                return Err(Error::unexpected(reply));
            }
        }
        Ok(())
    }
}

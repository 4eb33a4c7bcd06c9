//! The steps of one call's wait for one name: its place in the line here, and its id in Redis.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::acquire::{Denial, Quest};
use super::budget::backoff;
use super::release::Debt;
use crate::base::clock::Moment;
use crate::base::error::{Blocker, Error, LossReason};
use crate::base::id::Id;
use crate::base::signal::Signal;
use crate::local::{Arrival, Lease, Line, Share, Step};
use crate::protocol::{Operation, Refusal, Reply, STORED_WAITERS};
use crate::transport::{Call, Fault, Outlook};

/// A place in Redis lasts 400 ms, and is kept alive by retries.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Entrance<'a> {
    Passed(Share),
    Queued(Attempt<'a>),
}

/// Must end in [`Quest::conclude`].
pub(super) struct Attempt<'a> {
    pub name: &'a str,
    pub signal: Arc<Signal>,
    pub id: Id,
    ticket: Option<u64>,
    refusals: u32,
    in_line: bool,
    /// Whether the last call asked for a place.
    queued: bool,
    /// Whether Redis is known to keep a place for the id.
    placed: bool,
    /// Whether Redis may have granted the id something that no guard owns.
    in_doubt: bool,
}

impl Attempt<'_> {
    /// Notes whether a call with this id went unanswered.
    pub fn doubt(&mut self, unanswered: bool) {
        self.in_doubt |= unanswered;
    }
}

pub(super) enum Progress {
    Granted(Share),
    /// With the time to sleep.
    Refused(Blocker, Duration),
    Failed(Fault),
}

impl Quest<'_> {
    pub fn enter<'a>(&mut self, name: &'a str) -> Result<Entrance<'a>, Error> {
        self.check_cancelled(name)?;
        match self.engine.lines.with(name, |line| line.arrive(self.wish.terms, Moment::now())) {
            Arrival::MixedModes => Err(Error::MixedModes { name: name.to_owned() }),
            Arrival::Passed(share) => {
                self.note_pass(&share);
                Ok(Entrance::Passed(share))
            }
            Arrival::Queued(signal) => Ok(Entrance::Queued(self.attempt(name, signal))),
        }
    }

    /// For a call that has a claim of its own in Redis, and so takes no pass and waits for nobody.
    pub fn enter_to_ask<'a>(&self, name: &'a str) -> Attempt<'a> {
        self.attempt(name, self.engine.lines.with(name, |line| line.join(self.wish.terms, true)))
    }

    fn attempt<'a>(&self, name: &'a str, signal: Arc<Signal>) -> Attempt<'a> {
        Attempt {
            name,
            signal,
            id: self.engine.ids.next(),
            ticket: None,
            refusals: 0,
            in_line: true,
            queued: false,
            placed: false,
            in_doubt: false,
        }
    }

    pub fn poll(&mut self, attempt: &mut Attempt<'_>, last: bool, now: Moment) -> Step {
        let lines = &self.engine.lines;
        let (step, effects) =
            lines.with(attempt.name, |line| line.poll(&attempt.signal, last, now));
        self.engine.apply(effects, &mut self.debts);
        if let Step::Take(share) = &step {
            attempt.in_line = false;
            self.note_pass(share);
        }
        step
    }

    fn note_pass(&self, share: &Share) {
        self.engine.counters.passes.add(1);
        note!(Debug, "lock {:?} passed on, token {}", share.lease.name, share.token());
    }

    pub fn call(&self, attempt: &mut Attempt<'_>, queue: bool) -> Arc<Call> {
        attempt.queued = queue;
        let operation = Operation::Lock { terms: self.wish.terms, queue, ticket: attempt.ticket };
        self.engine.store.protocol.call(attempt.name, attempt.id, operation)
    }

    /// Takes in the reply to a [`call`](Self::call) that was sent after `asked_at`.
    pub fn absorb(
        &mut self,
        attempt: &mut Attempt<'_>,
        reply: Result<Reply, Fault>,
        asked_at: Moment,
    ) -> Result<Progress, Denial> {
        let name = attempt.name;
        match reply {
            Ok(Reply::Granted(token)) => Ok(self.accept(attempt, token, asked_at)),
            Ok(Reply::Refused(refusal)) => Ok(self.note_refusal(attempt, refusal)),
            Ok(Reply::AlreadyDone) => {
                attempt.placed = false;
                Err(Denial::AlreadyDone)
            }
            Ok(Reply::MixedModes) => Err(Error::MixedModes { name: name.to_owned() }.into()),
            Ok(Reply::Absent | Reply::Revoked) => {
                Err(Error::lost(name, LossReason::TicketSpent).into())
            }
            Ok(reply) => Err(Error::unexpected(reply).into()),
            Err(fault) => {
                attempt.doubt(fault.may_have_run);
                Ok(Progress::Failed(fault))
            }
        }
    }

    fn accept(&mut self, attempt: &mut Attempt<'_>, token: i64, asked_at: Moment) -> Progress {
        let (engine, name) = (self.engine, attempt.name);
        let lease = Arc::new(Lease::new(name, attempt.id, token, self.wish.terms, asked_at));
        // Checked under the line's mutex: a grant that has lapsed must not displace a newer one.
        let effects = engine.lines.with(name, |line| {
            let admit =
                |_| line.granted(&attempt.signal, &lease, engine.timing.turn, Moment::now());
            lease.remaining().ok().map(admit)
        });
        attempt.placed = false;
        attempt.in_doubt = effects.is_none();
        let Some(effects) = effects else {
            let cause =
                io::Error::new(io::ErrorKind::TimedOut, "the grant took longer than its lease");
            let address = engine.store.transport.address_of(&engine.store.protocol.key(name));
            let error = Error::Unreachable { address, source: cause.into() };
            return Progress::Failed(Fault::new(error, Outlook::Brief));
        };
        attempt.in_line = false;
        engine.renewer.keep(&lease);
        engine.apply(effects, &mut self.debts);
        engine.counters.grants.add(1);
        note!(Debug, "lock {name:?} granted, token {token}");
        Progress::Granted(Share { lease, pass: 0 })
    }

    fn note_refusal(&mut self, attempt: &mut Attempt<'_>, refusal: Refusal) -> Progress {
        let engine = self.engine;
        let queued = attempt.queued;
        attempt.placed = queued && refusal.ticket > 0;
        // A foreign key has no queue, but must not cost a waiter the ticket that it had.
        attempt.ticket = attempt.ticket.max(Some(refusal.ticket));
        let refused = |line: &mut Line| line.refused(&attempt.signal, queued, Moment::now());
        engine.apply(engine.lines.with(attempt.name, refused), &mut self.debts);
        if attempt.placed {
            engine.listen_for_hints();
        }
        let longest = engine.timing.retry_interval.min(LONGEST_PAUSE);
        let pause = match refusal.ahead {
            _ if !queued => Duration::ZERO,
            0 => backoff(attempt.refusals, longest),
            // So far back that Redis stores no place to keep alive.
            STORED_WAITERS.. => backoff(u32::MAX, LONGEST_PAUSE * 2),
            ahead => backoff(u32::MAX, (longest * ahead).min(LONGEST_PAUSE)),
        };
        attempt.refusals = attempt.refusals.saturating_add(1);
        let lapsed = refusal.lapses_in.saturating_add(Duration::from_millis(1));
        Progress::Refused(refusal.blocker, pause.min(lapsed))
    }

    /// Leaves the line, and owes Redis the release of whatever the id may still have there.
    pub fn conclude(&mut self, attempt: Attempt<'_>) {
        let Attempt { name, id, .. } = attempt;
        if attempt.in_line {
            let effects =
                self.engine.lines.with(name, |line| line.withdraw(&attempt.signal, Moment::now()));
            self.engine.apply(effects, &mut self.debts);
        }
        if attempt.placed || attempt.in_doubt {
            let lease = self.wish.terms.first_span();
            self.debts.push(Debt::Stray { name: name.into(), id, lease });
        }
    }
}

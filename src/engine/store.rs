//! Typed operations on Redis, retried within a budget.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::budget::Budget;
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::protocol::{Protocol, Reply};
use crate::transport::{Answer, Call, Fault, Timeouts, Transport};

pub(super) struct Store {
    pub protocol: Protocol,
    pub transport: Transport,
    pub io_timeout: Duration,
}

/// How a call ended after its retries.
pub(super) struct Outcome {
    pub reply: Result<Reply, Fault>,
    /// From before the last try was sent.
    pub asked_at: Moment,
    /// Whether an earlier try may have run unseen.
    pub repeated: bool,
}

impl Store {
    /// One try of each call.
    pub fn send(
        &self,
        calls: &[Arc<Call>],
        deadline: Moment,
    ) -> impl Iterator<Item = Result<Reply, Fault>> + use<> {
        self.transport.send(calls, deadline).into_iter().map(typed)
    }

    /// Repeats the calls that fail, for as long as `budget` allows.
    pub fn insist(&self, calls: &[Arc<Call>], budget: &mut Budget) -> Vec<Outcome> {
        let asked_at = Moment::now();
        let outcome = |reply| Outcome { reply, asked_at, repeated: false };
        let mut outcomes: Vec<_> =
            self.send(calls, budget.deadline(asked_at)).map(outcome).collect();
        loop {
            let faults = outcomes.iter().filter_map(|outcome| outcome.reply.as_ref().err());
            let mildest = faults.min_by_key(|fault| fault.outlook);
            let Some(at) = mildest.and_then(|fault| budget.retry_at(fault)) else {
                return outcomes;
            };
            thread::sleep(at.since(Moment::now()));
            let failed = outcomes.iter_mut().zip(calls).filter(|(it, _)| it.reply.is_err());
            let (failed, again): (Vec<_>, Vec<_>) =
                failed.map(|(it, call)| (it, call.clone())).unzip();
            let asked_at = Moment::now();
            for (outcome, reply) in
                failed.into_iter().zip(self.send(&again, budget.deadline(asked_at)))
            {
                let unseen = outcome.reply.as_ref().is_err_and(|fault| fault.may_have_run);
                *outcome = Outcome { reply, asked_at, repeated: outcome.repeated || unseen };
            }
        }
    }

    /// Repeats a command that names no key, for as long as `budget` allows.
    pub fn retry<T>(
        &self,
        budget: &mut Budget,
        command: impl Fn(Moment) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        loop {
            let fault = match command(budget.deadline(Moment::now())) {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            let at = budget.retry_at(&fault).ok_or(fault.error)?;
            thread::sleep(at.since(Moment::now()));
        }
    }

    /// One try in the background. `then` must not block.
    pub fn submit(
        &self,
        call: Arc<Call>,
        timeouts: Timeouts,
        then: impl FnOnce(Result<Reply, Fault>, Moment) + Send + 'static,
    ) {
        self.transport.submit(call, timeouts, |answer, asked_at| then(typed(answer), asked_at));
    }

    pub fn budget(&self) -> Budget {
        Budget::immediate(self.io_timeout)
    }
}

fn typed(answer: Answer) -> Result<Reply, Fault> {
    Reply::parse(&answer?).map_err(|error| Fault::from(error).after_sending())
}

//! Sends many calls on one connection, in as few scripts and round trips as the server allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::{Cmd, RedisWrite, Value, cmd};

use super::fault::{Fault, Outlook, code};
use super::server::{Link, Server};
use super::{Answer, Call, Context};
use crate::base::clock::Moment;
use crate::base::error::Error;

/// The server does nothing else during a script, so one stays near a millisecond.
pub(super) const CALLS_PER_SCRIPT: usize = 256;

/// One command: the positions of its calls in the batch, and whether it carries the source.
struct Command {
    calls: Vec<usize>,
    with_source: bool,
}

struct Batch<'a> {
    server: &'a Server,
    context: &'a Context,
    link: &'a mut Link,
    calls: &'a [Arc<Call>],
    answers: Vec<Option<Answer>>,
    /// Whether the commands on the wire were packed for a server that enforces slots.
    by_slot: bool,
}

/// Answers each of `calls`, in order.
pub(super) fn exchange(
    server: &Server,
    link: &mut Link,
    calls: &[Arc<Call>],
    deadline: Moment,
) -> Vec<Answer> {
    // The policy may have been mended since it was read.
    let grants = || calls.iter().any(|call| call.settled_for.is_some());
    if server.eviction_policy().is_some()
        && grants()
        && let Err(fault) = server.look_again(link)
    {
        return vec![Err(fault.before_connecting()); calls.len()];
    }
    let mut batch = Batch {
        server,
        context: &server.context,
        answers: calls.iter().map(|call| server.admit(call).err().map(Err)).collect(),
        link,
        calls,
        by_slot: false,
    };
    let failure = batch.run().err();
    if batch.context.policy.min_replicas > 0 {
        batch.await_replicas(deadline, failure.as_ref());
    }
    let unanswered = || Err(failure.clone().expect("only a failure leaves calls unanswered"));
    let answers = batch.answers.into_iter();
    answers.map(|answer| answer.unwrap_or_else(unanswered)).collect()
}

impl Batch<'_> {
    fn run(&mut self) -> Result<(), Fault> {
        let admitted: Vec<_> =
            (0..self.calls.len()).filter(|at| self.answers[*at].is_none()).collect();
        let mut commands: Vec<_> = match self.slots_enforced() {
            true => split(&admitted, 1).collect(),
            false => split(&admitted, CALLS_PER_SCRIPT).collect(),
        };
        while !commands.is_empty() {
            self.by_slot = self.slots_enforced();
            let mut packed = Vec::new();
            commands.iter().for_each(|command| self.pack(command, &mut packed));
            self.context.counters.round_trips.add(1);
            self.link.connection.send(&packed)?;
            let mut again = Vec::new();
            for command in commands {
                if self.calls[command.calls[0]].asking {
                    self.link.connection.receive()?;
                }
                let reply = self.link.connection.receive()?;
                self.record(command, reply, &mut again);
            }
            commands = again;
        }
        Ok(())
    }

    fn slots_enforced(&self) -> bool {
        self.context.slots_enforced.load(Ordering::Relaxed)
    }

    fn pack(&self, command: &Command, packed: &mut Vec<u8>) {
        let script = &self.context.script;
        let calls = || command.calls.iter().map(|at| &*self.calls[*at]);
        let first = &self.calls[command.calls[0]];
        if first.asking {
            cmd("ASKING").write_packed_command(packed);
        }
        let companion = calls().any(|call| call.companion).then(|| match self.by_slot {
            true => script.companions.beside(&first.key),
            false => script.companions.first().into(),
        });
        let count = command.calls.len();
        let mut eval = Cmd::with_capacity(4 + 6 * count, 64 + 128 * count);
        match command.with_source {
            true => eval.arg("EVAL").arg(script.source),
            false => eval.arg("EVALSHA").arg(&script.sha),
        };
        eval.arg(count + usize::from(companion.is_some()));
        for key in calls().map(|call| &*call.key).chain(companion.as_deref()) {
            eval.arg(key);
        }
        for argument in calls().flat_map(|call| call.args.args_iter()) {
            if let redis::Arg::Simple(bytes) = argument {
                eval.write_arg(bytes);
            }
        }
        eval.write_packed_command(packed);
    }

    /// Records the reply to `command`, or adds to `again` a form of it that can succeed.
    fn record(&mut self, command: Command, reply: Value, again: &mut Vec<Command>) {
        let fault = match reply {
            Value::Array(replies) if replies.len() == command.calls.len() => {
                for (at, reply) in command.calls.into_iter().zip(replies) {
                    self.answers[at] = Some(match reply {
                        Value::ServerError(error) => Err(self.refused(error)),
                        reply => Ok(reply),
                    });
                }
                return;
            }
            Value::Int(all) => {
                return command
                    .calls
                    .iter()
                    .for_each(|at| self.answers[*at] = Some(Ok(Value::Int(all))));
            }
            Value::ServerError(error) => match code(&error) {
                "NOSCRIPT" if !command.with_source => {
                    return again.push(Command { with_source: true, ..command });
                }
                "CROSSSLOT" if !self.by_slot || command.calls.len() > 1 => {
                    self.context.slots_enforced.store(true, Ordering::Relaxed);
                    return again.extend(split(&command.calls, 1));
                }
                // One key's trouble, found before the script ran, must not touch the others.
                "NOPERM" | "MOVED" if command.calls.len() > 1 => {
                    return again.extend(split(&command.calls, 1));
                }
                // Scripts do not roll back.
                "ERR" | "WRONGTYPE" => self.refused(error).after_sending(),
                _ => self.refused(error),
            },
            reply => Fault::from(Error::unexpected(reply)).after_sending(),
        };
        for at in command.calls {
            self.answers[at] = Some(Err(fault.clone()));
        }
    }

    fn refused(&mut self, error: redis::ServerError) -> Fault {
        // The address may lead to the new primary by now, but these sockets never will.
        if code(&error) == "READONLY" {
            self.server.retire(self.link);
        }
        Fault::refused(error)
    }

    /// Turns each durable write into a fault unless enough replicas have it.
    fn await_replicas(&mut self, deadline: Moment, failure: Option<&Fault>) {
        let wrote = |at: &usize| {
            self.calls[*at].durable && matches!(self.answers[*at], Some(Ok(Value::Int(1..))))
        };
        let writes: Vec<_> = (0..self.calls.len()).filter(wrote).collect();
        if writes.is_empty() {
            return;
        }
        if let Some(fault) = failure.cloned().or_else(|| self.wait(deadline).err()) {
            for at in writes {
                self.answers[at] = Some(Err(fault.clone().after_sending()));
            }
        }
    }

    fn wait(&mut self, deadline: Moment) -> Result<(), Fault> {
        let required = self.context.policy.min_replicas;
        // The rest of the batch waits too, and the caller needs time to undo. Zero means for ever.
        let patience = (deadline.since(Moment::now()) / 2)
            .min(self.context.dialer.io_timeout / 4)
            .max(Duration::from_millis(1));
        self.context.counters.round_trips.add(1);
        let mut wait = cmd("WAIT");
        wait.arg(required).arg(patience.as_millis() as u64);
        let acknowledged = self.link.connection.query(&wait)?;
        if acknowledged >= required {
            return Ok(());
        }
        let error = Error::NotReplicated { required, acknowledged };
        Err(Fault::new(error, Outlook::Slow))
    }
}

fn split(calls: &[usize], size: usize) -> impl Iterator<Item = Command> {
    calls.chunks(size).map(|calls| Command { calls: calls.to_vec(), with_source: false })
}

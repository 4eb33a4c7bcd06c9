//! Keys, typed operations and the Lua script that runs them. No threads, no pools.

mod entry;
#[cfg(test)]
mod model_test;
mod reply;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, RedisWrite, cmd};

pub(crate) use self::reply::{PASSES_PER_GRANT, Refusal, Reply};
use crate::base::id::Id;
use crate::base::limits::RESERVED;
use crate::base::terms::Terms;
use crate::transport::{Call, Script, SlotKeys};

const SOURCE: &str = concat!(
    include_str!("common.lua"),
    include_str!("entries.lua"),
    include_str!("verbs.lua"),
    include_str!("batch.lua"),
);

/// The places that a key records, as in `verbs.lua`.
pub(crate) const STORED_WAITERS: u32 = 32;

/// Something to do to one name, on behalf of one [`Id`].
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    /// Take the name, or if `queue` is set keep a place. `ticket` comes from an earlier refusal.
    Lock {
        terms: &'a Terms,
        queue: bool,
        ticket: Option<u64>,
    },
    /// Hold it for at least this long from now.
    Renew(Duration),
    /// Give up the hold or the place.
    Free,
    /// Give up the hold, and record the work as done.
    Finish(&'a Terms),
    /// Change an exclusive hold to these shared terms.
    Downgrade(&'a Terms),
    /// Take over the hold of `from`.
    Transfer {
        terms: &'a Terms,
        from: Id,
        kind: Transfer,
    },
    /// Refuse its renewals from now on.
    Revoke,
    Inspect,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transfer {
    /// A holder renames its own entry.
    Move,
    /// A reader gets an entry of its own beside the one that it shares.
    Copy,
    /// A move that gives someone new the lock, and so counts as a grant.
    Adopt,
}

/// Turns operations into calls, for one client.
pub(crate) struct Protocol {
    pub prefix: String,
    pub recover_stale_keys: bool,
    /// The client's default lease, which it takes other clients to use too.
    pub lease: Duration,
}

impl Protocol {
    pub fn script(&self) -> Script {
        Script {
            source: SOURCE,
            sha: redis::Script::new(SOURCE).get_hash().to_owned(),
            companions: SlotKeys::new(format!("{}{RESERVED}fence:", self.prefix)),
            witness: format!("{}{RESERVED}server", self.prefix),
        }
    }

    pub fn call(&self, name: &str, id: Id, operation: Operation<'_>) -> Arc<Call> {
        let mut call = Call {
            key: self.key(name),
            args: Cmd::with_capacity(5, 128),
            companion: false,
            settled_for: None,
            durable: false,
            asking: false,
        };
        let mut options = String::new();
        let (verb, span, terms) = match operation {
            Operation::Lock { terms, queue, ticket } => {
                options.push_str(if queue { "queue " } else { "" });
                options.push_str(if terms.remember.is_some() { "once " } else { "" });
                if self.recover_stale_keys {
                    let _ = write!(options, "stale={} ", terms.lease.as_millis());
                }
                if let Some(ticket @ 1..) = ticket {
                    let _ = write!(options, "{ticket:016}");
                }
                call.companion = true;
                self.mark_as_grant(&mut call, terms);
                (if ticket.is_some() { "retry" } else { "lock" }, terms.first_span(), Some(terms))
            }
            Operation::Transfer { terms, from, kind } => {
                options = from.to_string();
                (call.companion, call.durable) = (true, true);
                if kind == Transfer::Adopt {
                    self.mark_as_grant(&mut call, terms);
                }
                let verb = if kind == Transfer::Copy { "copy" } else { "move" };
                (verb, terms.first_span(), Some(terms))
            }
            Operation::Renew(span) => {
                call.durable = true;
                ("renew", span, None)
            }
            Operation::Finish(terms) => ("finish", terms.remember.unwrap_or_default(), Some(terms)),
            Operation::Downgrade(terms) => ("downgrade", Duration::ZERO, Some(terms)),
            Operation::Free => ("free", Duration::ZERO, None),
            Operation::Revoke => ("revoke", Duration::ZERO, None),
            Operation::Inspect => ("inspect", Duration::ZERO, None),
        };
        call.args.arg(verb).write_arg_fmt(id);
        if !matches!(operation, Operation::Free) {
            call.args.arg(span.as_nanos().div_ceil(1_000_000) as u64);
            match terms {
                Some(terms) => call.args.write_arg_fmt(entry::Claim(terms)),
                None => call.args.write_arg(b""),
            }
            call.args.arg(options);
        }
        Arc::new(call)
    }

    /// A server that has forgotten a lease must not grant its name before that lease has run out.
    fn mark_as_grant(&self, call: &mut Call, terms: &Terms) {
        call.settled_for = Some(terms.lease.max(self.lease));
        call.durable = true;
    }

    /// One step of a scan for the keys of the names that begin with `start`.
    pub fn scan(&self, start: &str, cursor: u64) -> Cmd {
        let mut pattern = String::new();
        for character in self.prefix.chars().chain(start.chars()) {
            if matches!(character, '*' | '?' | '[' | ']' | '\\') {
                pattern.push('\\');
            }
            pattern.push(character);
        }
        pattern.push('*');
        cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000).take()
    }

    pub fn key(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    /// The name whose key this is, if it is one.
    pub fn name_of<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        let name = str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?;
        Some(name).filter(|name| !name.is_empty() && !name.starts_with(RESERVED))
    }
}

/// The channel on which the script tells `client` the key of a lock that it can now take.
pub(crate) fn hint_channel(client: u64) -> String {
    format!("redlatch:{client:016x}")
}

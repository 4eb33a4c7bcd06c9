//! Failures, sorted by what a caller can do about them.

use std::io;

use redis::{RedisError, ServerError};

use super::target::Address;
use crate::base::error::Error;

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub error: Error,
    pub outlook: Outlook,
    /// The call may have run, or may still run later.
    pub may_have_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outlook {
    /// The next try may well work: a stale socket, a slot in migration.
    Brief,
    /// It passes with time, so it is worth a retry only to a caller who wants to wait.
    Slow,
    /// Someone has to act.
    Lasting,
}

impl Fault {
    pub fn new(error: Error, outlook: Outlook) -> Self {
        Self { error, outlook, may_have_run: false }
    }

    /// The same fault, for a call that had already left.
    pub fn after_sending(mut self) -> Self {
        self.may_have_run = true;
        self
    }

    /// The same fault, for a call that found no connection because of it.
    pub(super) fn before_connecting(self) -> Self {
        Self::new(self.error, self.outlook.max(Outlook::Slow))
    }

    /// A server that says, in effect, the error `code`.
    pub(super) fn unfit(code: &str, cause: &str) -> Self {
        let source = redis::make_extension_error(code.into(), Some(cause.into()));
        Self::new(Error::Refused { source }, Outlook::Brief)
    }

    pub(super) fn unreachable(
        at: &Address,
        cause: impl Into<RedisError>,
        outlook: Outlook,
    ) -> Self {
        let (address, source) = (at.to_string(), cause.into());
        Self::new(Error::Unreachable { address, source }, outlook)
    }

    pub(super) fn timed_out(at: &Address, what: &str) -> Self {
        let cause = io::Error::new(io::ErrorKind::TimedOut, what);
        Self::unreachable(at, cause, Outlook::Brief)
    }

    pub(super) fn refused(reply: ServerError) -> Self {
        let outlook = match code(&reply) {
            "TRYAGAIN" | "MOVED" | "ASK" | "NOSCRIPT" | "READONLY" | "BUSY" => Outlook::Brief,
            "LOADING" | "CLUSTERDOWN" | "MASTERDOWN" | "NOREPLICAS" | "UNBLOCKED" => Outlook::Slow,
            _ if reply.to_string().contains("max number of clients") => Outlook::Slow,
            _ => Outlook::Lasting,
        };
        let source = reply.into();
        Self::new(Error::Refused { source }, outlook)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error, Outlook::Lasting)
    }
}

/// The error's code. Redis 6.2 buries the code of a script's failed command in the text.
pub(super) fn code(reply: &ServerError) -> &str {
    let buried = |code: &&str| {
        let words = reply.details().unwrap_or_default().split(' ');
        let mut words = words.chain([reply.code()]);
        words.any(|word| word.strip_prefix('-') == Some(code))
    };
    let known = ["READONLY", "NOREPLICAS"].into_iter().find(buried);
    known.unwrap_or(reply.code())
}

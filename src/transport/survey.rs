//! What a server says about itself.

use std::sync::atomic::Ordering;

use redis::{InfoDict, cmd};

use super::Context;
use super::connection::Connection;
use super::fault::{Fault, Outlook};
use crate::base::error::Error;
use crate::base::id::random;

#[derive(Default)]
pub(super) struct Survey {
    /// Changes when the server restarts.
    run: Option<String>,
    /// Changes when it is promoted from a replica. The server forgets it in time.
    promotion: Option<String>,
    /// Its memory policy, if that can evict keys.
    pub evicts: Option<String>,
    pub info_denied: bool,
}

impl Survey {
    /// Fails for a server that is not a primary.
    pub fn take(connection: &mut Connection, context: &Context) -> Result<Self, Fault> {
        let Some::<InfoDict>(info) = optional(connection.query(&cmd("INFO")))? else {
            let run = witness(connection, context)?;
            return Ok(Self { run, info_denied: true, ..Self::default() });
        };
        let field = |name| info.get::<String>(name);
        if field("sentinel_masters").is_some() {
            let message = "the server is a Sentinel: use a redis+sentinel:// URL";
            return Err(Error::config(message).into());
        }
        if field("role").as_deref() == Some("slave") {
            return Err(Fault::unfit("READONLY", "the server is a read-only replica"));
        }
        Ok(Self {
            run: field("run_id"),
            promotion: field("master_replid2").filter(|id| id.contains(|digit| digit != '0')),
            evicts: field("maxmemory_policy").filter(|policy| policy != "noeviction"),
            info_denied: false,
        })
    }

    /// Whether this server may lack writes that the `known` one made.
    pub fn replaces(&self, known: &Self) -> bool {
        let restarted = self.run.is_some() && known.run.is_some() && self.run != known.run;
        restarted || self.promotion.is_some() && self.promotion != known.promotion
    }

    /// Keeps an earlier identity where this survey found none.
    pub fn or(self, known: Option<Self>) -> Self {
        let run = self.run.or(known.and_then(|known| known.run));
        Self { run, ..self }
    }
}

/// Without `INFO`, a random value in a key shows at least whether the data was lost.
fn witness(connection: &mut Connection, context: &Context) -> Result<Option<String>, Fault> {
    let key = &context.script.witness;
    if context.slots_enforced.load(Ordering::Relaxed) {
        return Ok(None);
    }
    optional(connection.query::<()>(cmd("SET").arg(key).arg(random()).arg("NX")))?;
    Ok(optional(connection.query(cmd("GET").arg(key)))?.flatten())
}

/// `None` for a command that the server denies.
fn optional<T>(answer: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match answer {
        Err(Fault { error: Error::Refused { source }, outlook: Outlook::Lasting, .. })
            if !matches!(source.code(), Some("NOAUTH" | "DENIED")) =>
        {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

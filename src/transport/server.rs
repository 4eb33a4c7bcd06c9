//! What is known about one server, and whether it can be trusted with new work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{InfoDict, cmd};

use super::Context;
use super::connection::Connection;
use super::fault::{Fault, Outlook};
use super::target::Address;
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::id::random;

pub(super) struct Server {
    pub address: Address,
    pub context: Arc<Context>,
    /// Pooled connections of an earlier generation are discarded unused.
    generation: AtomicU64,
    standing: Mutex<Standing>,
}

#[derive(Default)]
struct Standing {
    /// Whether the routing table lists this server.
    primary: bool,
    identity: Option<String>,
    /// The last moment at which a predecessor may have done work that this server never saw.
    changed_at: Option<Moment>,
    /// How long the last connection took to open.
    handshake: Duration,
}

/// A connection to a server that has been looked over.
pub(super) struct Link {
    pub connection: Connection,
    pub generation: u64,
    /// The server's memory policy, if it can evict keys and that is not allowed.
    evicts: Option<String>,
}

impl Server {
    pub fn new(address: Address, context: Arc<Context>) -> Self {
        Self {
            address,
            context,
            generation: AtomicU64::new(0),
            standing: Mutex::default(),
        }
    }

    /// A restart closes every socket, so looking at each new connection misses none.
    pub fn connect(&self, wanted_by: Moment) -> Result<Link, Fault> {
        // A handshake that hangs must make way for the caller's retry, but one that is merely as
        // slow as ever should finish, for the next caller.
        let began = Moment::now();
        let usual = began + self.standing.lock().handshake * 3;
        let mut connection = self
            .context
            .dialer
            .dial_by(&self.address, wanted_by.max(usual))?;
        let (identity, policy) = match optional(connection.query(&cmd("INFO")))? {
            Some(info) => (identity(&info)?, InfoDict::get(&info, "maxmemory_policy")),
            None => (self.witness(&mut connection)?, None),
        };
        Ok(Link {
            connection,
            generation: self.observe(identity, began.elapsed()),
            evicts: policy.filter(|policy| policy != "noeviction" && !self.context.allow_eviction),
        })
    }

    /// Without `INFO`, a random value in a key shows at least whether the data was lost.
    fn witness(&self, connection: &mut Connection) -> Result<Option<String>, Fault> {
        let key = &self.context.script.witness;
        if self.context.slots_enforced.load(Ordering::Relaxed) {
            return Ok(None);
        }
        optional(connection.query::<()>(cmd("SET").arg(key).arg(random()).arg("NX")))?;
        Ok(optional(connection.query(cmd("GET").arg(key)))?.flatten())
    }

    /// Returns the generation of the connection that saw `identity`.
    fn observe(&self, identity: Option<String>, handshake: Duration) -> u64 {
        let mut standing = self.standing.lock();
        standing.handshake = handshake;
        let known = identity.and_then(|identity| standing.identity.replace(identity));
        if known.is_none() || known == standing.identity {
            return self.generation();
        }
        standing.changed_at = standing.changed_at.max(Some(Moment::now()));
        let generation = self.generation.fetch_add(1, Ordering::AcqRel) + 1;
        drop(standing);
        log::warn!("Redis at {} restarted or was replaced", self.address);
        generation
    }

    pub fn is_identified(&self) -> bool {
        self.standing.lock().identity.is_some()
    }

    pub fn set_primary(&self, primary: bool, changed_at: Option<Moment>) {
        let mut standing = self.standing.lock();
        standing.primary = primary;
        standing.changed_at = standing.changed_at.max(changed_at);
    }

    /// Refuses work that needs a server which keeps its keys and has not changed for `period`.
    pub fn check_settled(&self, link: &mut Link, period: Duration) -> Result<(), Fault> {
        let address = || self.address.to_string();
        if let Some(policy) = link.evicts.clone() {
            // The next connection will see whether the policy has been mended.
            link.connection.broken = true;
            let address = address();
            return Err(Error::EvictionPolicy { address, policy }.into());
        }
        let standing = self.standing.lock();
        let (remaining, outlook) = match standing.changed_at.and_then(|at| (at + period).left()) {
            Some(remaining) => (remaining, Outlook::Slow),
            None if standing.primary => return Ok(()),
            // The routing table is about to say how this server came by the key.
            None => (period, Outlook::Brief),
        };
        let address = address();
        Err(Fault::new(
            Error::Recovering { address, remaining },
            outlook,
        ))
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// What broke one connection has probably broken its idle peers, and a retry should not have
    /// to find that out one by one.
    pub fn retire(&self, generation: u64) {
        self.generation.fetch_max(generation + 1, Ordering::AcqRel);
    }
}

/// `None` for a command that the server denies.
fn optional<T>(answer: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match answer {
        Err(Fault {
            error: Error::Refused { source },
            outlook: Outlook::Lasting,
            ..
        }) if !matches!(source.code(), Some("NOAUTH" | "DENIED")) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Changes when the server restarts, and when it is promoted from a replica.
fn identity(info: &InfoDict) -> Result<Option<String>, Fault> {
    let field = |name| info.get::<String>(name);
    if info.contains_key(&"sentinel_masters") {
        let message = "the server is a Sentinel: use a redis+sentinel:// URL";
        return Err(Error::config(message).into());
    }
    if field("role").as_deref() == Some("slave") {
        let cause = "the server is a read-only replica".to_owned();
        let source = redis::make_extension_error("READONLY".into(), Some(cause));
        return Err(Fault::new(Error::Refused { source }, Outlook::Slow));
    }
    Ok(field("run_id").map(|run| run + &field("master_replid2").unwrap_or_default()))
}

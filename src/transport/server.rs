//! What is known about one server, and whether it can be trusted with new work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Connection;
use super::fault::{Fault, Outlook};
use super::survey::Survey;
use super::target::Address;
use super::{Call, Context};
use crate::base::clock::Moment;
use crate::base::error::Error;

pub(super) struct Server {
    pub address: Address,
    pub context: Arc<Context>,
    /// Set whenever the server answers.
    pub heard: AtomicBool,
    /// Pooled connections of an earlier generation are discarded unused.
    generation: AtomicU64,
    standing: Mutex<Standing>,
}

#[derive(Default)]
struct Standing {
    /// Until when the routing table vouches that this is a primary, if it ever listed it.
    primary_until: Option<Moment>,
    last_survey: Option<Survey>,
    /// The last moment at which a predecessor may have done work that this server never saw.
    changed_at: Option<Moment>,
    /// How long the last connection took to open.
    handshake: Option<Duration>,
}

/// A connection to a server that has been looked over.
pub(super) struct Link {
    pub connection: Connection,
    pub generation: u64,
}

impl Server {
    pub fn new(address: Address, context: Arc<Context>) -> Self {
        Self {
            address,
            context,
            heard: AtomicBool::new(false),
            generation: AtomicU64::new(0),
            standing: Mutex::default(),
        }
    }

    /// Opens a connection for a caller who can wait for `patience`.
    pub fn connect(&self, patience: Duration) -> Result<Link, Fault> {
        let began = Moment::now();
        let patience = patience.max(self.ample_time());
        let mut connection = self.context.dialer.dial_within(&self.address, patience)?;
        // A restart closes every socket, so looking at each new connection misses none.
        let generation = self.look_over(&mut connection)?;
        self.standing.lock().handshake = Some(began.elapsed());
        Ok(Link { connection, generation })
    }

    /// Long enough for any exchange with this server that is merely as slow as usual.
    pub fn ample_time(&self) -> Duration {
        let handshake = self.standing.lock().handshake;
        handshake.map_or(self.context.dialer.io_timeout, |time| time * 3)
    }

    /// Checks that the server is still fit. If it is not, its address may lead to one that is.
    pub fn look_again(&self, link: &mut Link) -> Result<(), Fault> {
        let looked = self.look_over(&mut link.connection);
        looked.map(drop).inspect_err(|_| self.retire(link))
    }

    /// Asks the server about itself. Returns the generation that `connection` belongs to.
    fn look_over(&self, connection: &mut Connection) -> Result<u64, Fault> {
        let survey = Survey::take(connection, &self.context)?;
        let mut standing = self.standing.lock();
        let known = standing.last_survey.take();
        let (first, blind) = (known.is_none(), survey.info_denied);
        let changed = known.as_ref().is_some_and(|known| survey.replaces(known));
        standing.last_survey = Some(survey.or(known));
        if changed {
            standing.changed_at = standing.changed_at.max(Some(Moment::now()));
            self.generation.fetch_add(1, Ordering::AcqRel);
        }
        let generation = self.generation();
        drop(standing);

        let address = &self.address;
        if changed {
            note!(Warn, "Redis at {address} restarted or was replaced");
        } else if first && blind {
            note!(Info, "Redis at {address} denies INFO: eviction and some restarts go unnoticed");
        }
        Ok(generation)
    }

    pub fn set_primary(&self, until: Moment, changed_at: Option<Moment>) {
        let mut standing = self.standing.lock();
        standing.primary_until = Some(until);
        standing.changed_at = standing.changed_at.max(changed_at);
    }

    /// The server's memory policy, if it can evict keys and that is not allowed.
    pub fn eviction_policy(&self) -> Option<String> {
        let policy = self.standing.lock().last_survey.as_ref()?.evicts.clone();
        policy.filter(|_| !self.context.policy.allow_eviction)
    }

    /// Refuses a call that this server cannot be trusted with now.
    pub fn admit(&self, call: &Call) -> Result<(), Fault> {
        match call.settled_for {
            Some(period) => self.check_settled(period),
            None if call.durable => self.check_current(),
            None => Ok(()),
        }
    }

    /// A client that was suspended through a failover must hear of it before it acts.
    fn check_current(&self) -> Result<(), Fault> {
        match self.standing.lock().primary_until {
            Some(until) if until != Moment::NEVER && until.left().is_none() => {
                Err(Fault::timed_out(&self.address, "it is no longer known to be the primary"))
            }
            _ => Ok(()),
        }
    }

    /// Fails unless the server is the primary, keeps its keys, and has not changed for `period`.
    pub fn check_settled(&self, period: Duration) -> Result<(), Fault> {
        self.check_current()?;
        let address = || self.address.to_string();
        if let Some(policy) = self.eviction_policy() {
            let address = address();
            return Err(Error::EvictionPolicy { address, policy }.into());
        }
        let standing = self.standing.lock();
        let (remaining, outlook) = match standing.changed_at.and_then(|at| (at + period).left()) {
            Some(remaining) => (remaining, Outlook::Slow),
            None if standing.primary_until.is_some() => return Ok(()),
            // The routing table is about to say how this server came by the key.
            None => (period, Outlook::Brief),
        };
        let address = address();
        Err(Fault::new(Error::Recovering { address, remaining }, outlook))
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Discards `link` and every connection as old. What broke one has probably broken its idle
    /// peers, and a retry should not have to find that out one by one.
    pub fn retire(&self, link: &Link) {
        self.generation.fetch_max(link.generation + 1, Ordering::AcqRel);
    }
}

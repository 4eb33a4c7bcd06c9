//! All the ways to one server.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, cmd};

use super::fault::Fault;
use super::gate::Gate;
use super::lane::Lane;
use super::pool::Pool;
use super::server::Server;
use super::target::Address;
use super::{Answer, Call, Context};
use crate::base::clock::Moment;

/// Each node has threads and pools of its own, so a silent one delays no other.
pub(crate) struct Node {
    pub(super) server: Arc<Server>,
    pub(super) lane: Lane,
    gate: Gate,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Node {
    pub(super) fn start(address: Address, context: &Arc<Context>) -> Arc<Self> {
        let server = Arc::new(Server::new(address, context.clone()));
        Arc::new(Self {
            gate: Gate::new(Pool::new(server.clone(), context.policy.pool_size)),
            lane: Lane::start(Pool::new(server.clone(), 1)),
            server,
        })
    }

    pub(super) fn send(&self, calls: &[Arc<Call>], deadline: Moment) -> Vec<Answer> {
        self.gate.send(calls, deadline)
    }

    pub fn query<T: FromRedisValue>(&self, command: &Cmd, deadline: Moment) -> Result<T, Fault> {
        self.server.context.counters.round_trips.add(1);
        self.gate.pool.with_link(deadline, |link| link.connection.query(command))?
    }

    /// Whether a call that needs a server settled for `period` would run now. Loads the script.
    pub(super) fn probe(&self, period: Duration, deadline: Moment) -> Result<(), Fault> {
        let source = self.server.context.script.source;
        self.gate.pool.with_link(deadline, |link| {
            link.connection.query::<()>(cmd("EVAL").arg(source).arg(0))?;
            self.server.look_again(link)?;
            self.server.check_settled(period)
        })?
    }
}

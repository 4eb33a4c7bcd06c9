//! Gets script calls to the right server and back before a deadline. It knows nothing of locks.
//!
//! A call goes through `routes`, `node`, `gate` (in the background, `lane`), `pool`, `batch` and
//! `connection`. It is answered with a reply or a [`Fault`]. Redirections are followed here;
//! only the layers above retry.

mod batch;
mod cluster;
mod connection;
mod credentials;
mod crowd;
mod fault;
mod gate;
mod lane;
mod listener;
mod node;
mod pool;
mod routes;
mod sentinel;
mod server;
mod slots;
mod socket;
mod spin;
mod survey;
mod target;
#[cfg(feature = "tls")]
mod tls;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{iter, thread};

use redis::{Cmd, Value};

pub(crate) use self::connection::Dialer;
pub use self::credentials::Credentials;
pub(crate) use self::credentials::Login;
use self::crowd::Crowd;
pub(crate) use self::fault::{Fault, Outlook};
pub(crate) use self::lane::Timeouts;
use self::node::Node;
use self::routes::Routes;
pub(crate) use self::slots::SlotKeys;
pub use self::target::Target;
pub(crate) use self::target::{Location, Topology};
#[cfg(feature = "tls")]
pub(crate) use self::tls::TlsSettings;
use crate::base::clock::Moment;
use crate::base::stats::Counters;

/// A call that is sent round in circles gives up, and leaves the retry to its caller.
const MAX_REDIRECTS: u8 = 4;

/// One item of work for the script. Several are sent as one `EVALSHA`: their keys in order, then
/// the companion key if any needs it, then their arguments in order. The script answers with an
/// array of one reply each, or with one integer that answers them all.
#[derive(Clone)]
pub(crate) struct Call {
    pub key: String,
    pub args: Cmd,
    /// Whether the script also needs the companion key of this key's slot.
    pub companion: bool,
    /// If set, the call is sent only to a server that has been trustworthy for this long.
    pub settled_for: Option<Duration>,
    /// Whether a positive integer reply means a write that replicas must acknowledge.
    pub durable: bool,
    /// Whether the call follows an `ASK` redirection.
    pub asking: bool,
}

pub(crate) type Answer = Result<Value, Fault>;

/// The script that calls run, and the keys that go with it.
pub(crate) struct Script {
    pub source: &'static str,
    pub sha: String,
    pub companions: SlotKeys,
    /// A key whose value identifies a server that denies `INFO`.
    pub witness: String,
}

/// What a client chooses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub pool_size: u32,
    pub min_replicas: u32,
    pub allow_eviction: bool,
}

/// What every part of the transport shares.
struct Context {
    dialer: Dialer,
    script: Script,
    policy: Policy,
    counters: Arc<Counters>,
    crowd: Crowd,
    /// Set for a cluster, or once a server has refused keys of different slots.
    slots_enforced: AtomicBool,
}

pub(crate) struct Transport {
    routes: Arc<Routes>,
}

impl Transport {
    /// Never blocks: servers are found and met in the background.
    pub fn start(
        topology: Topology,
        dialer: Dialer,
        script: Script,
        policy: Policy,
        counters: Arc<Counters>,
    ) -> Self {
        let (crowd, slots_enforced) = (Crowd::new(), AtomicBool::new(false));
        let context = Context { dialer, script, policy, counters, crowd, slots_enforced };
        let routes = Routes::new(context, &topology);
        match topology {
            Topology::Single(address) => routes.install(vec![(0, address)], Moment::NEVER),
            Topology::Sentinel(sentinels) => sentinel::watch(&routes, sentinels),
            Topology::Cluster(seeds) => cluster::watch(&routes, seeds),
        }
        Self { routes }
    }

    /// Sends `calls` in one round trip to each server, and answers them in order.
    pub fn send(&self, calls: &[Arc<Call>], deadline: Moment) -> Vec<Answer> {
        let nodes = calls.iter().map(|call| self.routes.node_for(&call.key, deadline));
        let nodes: Vec<_> = match nodes.collect() {
            Ok(nodes) => nodes,
            Err(fault) => return vec![Err(fault); calls.len()],
        };
        if let [node, others @ ..] = &nodes[..]
            && others.iter().all(|other| other == node)
        {
            return self.send_to(node, calls, deadline);
        }
        let mut order: Vec<_> = (0..calls.len()).collect();
        order.sort_by_key(|at| Arc::as_ptr(&nodes[*at]));
        let groups: Vec<_> = order.chunk_by(|a, b| nodes[*a] == nodes[*b]).collect();
        let answers = in_parallel(&groups, |group| {
            let batch: Vec<_> = group.iter().map(|at| calls[*at].clone()).collect();
            self.send_to(&nodes[group[0]], &batch, deadline)
        });
        let mut answers: Vec<_> = order.iter().zip(answers.into_iter().flatten()).collect();
        answers.sort_by_key(|(at, _)| **at);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    fn send_to(&self, node: &Arc<Node>, calls: &[Arc<Call>], deadline: Moment) -> Vec<Answer> {
        let mut answers = node.send(calls, deadline);
        for (call, answer) in calls.iter().zip(&mut answers).filter(|(_, answer)| answer.is_err()) {
            self.follow(node.clone(), call, answer, deadline);
        }
        answers
    }

    fn follow(&self, mut node: Arc<Node>, call: &Call, answer: &mut Answer, deadline: Moment) {
        for _ in 0..MAX_REDIRECTS {
            let Some((next, call)) = self.routes.redirect(&node, call, answer) else {
                return;
            };
            *answer = next.send(&[call], deadline).remove(0);
            node = next;
        }
    }

    /// Sends `call` in the background, on a connection that callers cannot starve, and never
    /// blocks. `then` gets the answer and a moment from before the sending, and must not block.
    pub fn submit(
        &self,
        call: Arc<Call>,
        timeouts: Timeouts,
        then: impl FnOnce(Answer, Moment) + Send + 'static,
    ) {
        match self.routes.node_for(&call.key, Moment::LONG_AGO) {
            Ok(node) => {
                let routes = self.routes.clone();
                submit(routes, node, call, timeouts, MAX_REDIRECTS, Box::new(then));
            }
            Err(fault) => then(Err(fault), Moment::now()),
        }
    }

    /// The server that has `key`, for messages.
    pub fn address_of(&self, key: &str) -> String {
        let node = self.routes.node_for(key, Moment::LONG_AGO);
        node.map(|node| node.server.address.to_string()).unwrap_or_default()
    }

    /// Whether every primary would now run a call that needs it settled for `period`.
    pub fn probe(&self, period: Duration, deadline: Moment) -> Result<(), Fault> {
        let probes = in_parallel(&self.primaries(deadline)?, |node| node.probe(period, deadline));
        probes.into_iter().collect()
    }

    /// A handle on each primary, for commands that name no key.
    pub fn primaries(&self, deadline: Moment) -> Result<Vec<Arc<Node>>, Fault> {
        self.routes.primaries(deadline)
    }

    /// Passes each message on `channel` to `deliver`, as far as the server allows, from now
    /// until the transport is dropped.
    pub fn listen(&self, channel: String, deliver: impl Fn(&[u8]) + Send + 'static) {
        listener::start(&self.routes, channel, deliver);
    }
}

fn submit(
    routes: Arc<Routes>,
    node: Arc<Node>,
    call: Arc<Call>,
    timeouts: Timeouts,
    redirects: u8,
    then: lane::Completion,
) {
    let (from, sent) = (node.clone(), call.clone());
    let follow = move |mut answer, sent_at| match routes.redirect(&from, &sent, &mut answer) {
        Some((next, call)) if redirects > 0 => {
            submit(routes, next, call, timeouts, redirects - 1, then);
        }
        _ => then(answer, sent_at),
    };
    node.lane.submit(call, timeouts, Box::new(follow));
}

/// One server's silence must not use up the time of the others.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let Some((first, rest)) = items.split_first() else {
        return Vec::new();
    };
    thread::scope(|scope| {
        let others: Vec<_> = rest.iter().map(|item| scope.spawn(|| work(item))).collect();
        let joined = others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        iter::once(work(first)).chain(joined).collect()
    })
}

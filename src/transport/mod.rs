//! Gets script calls to the right server and back before a deadline. It knows nothing of locks.
//!
//! A call goes `routes` → `node` → `gate` (or `lane`, in the background) → `pool` → `batch` →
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
mod target;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use redis::{Cmd, Value};

pub(crate) use self::connection::Dialer;
pub use self::credentials::Credentials;
pub(crate) use self::credentials::Login;
pub(crate) use self::crowd::Crowd;
pub(crate) use self::fault::{Fault, Outlook};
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

/// What every part of the transport shares.
pub(crate) struct Context {
    pub dialer: Dialer,
    pub script: Script,
    pub pool_size: u32,
    pub min_replicas: u32,
    pub allow_eviction: bool,
    pub counters: Arc<Counters>,
    pub crowd: Crowd,
    /// Set for a cluster, or once a server has refused keys of different slots.
    pub slots_enforced: AtomicBool,
}

pub(crate) struct Transport {
    routes: Arc<Routes>,
}

impl Transport {
    /// Starts to connect in the background.
    pub fn start(topology: Topology, context: Context) -> Self {
        let routes = Routes::new(context, &topology);
        match topology {
            Topology::Single(address) => routes.install(vec![(0, address)]),
            Topology::Sentinel(sentinels) => sentinel::watch(&routes, sentinels),
            Topology::Cluster(seeds) => cluster::watch(&routes, seeds),
        }
        Self { routes }
    }

    /// Sends `calls` on this thread, in one round trip to each server, and answers them in order.
    pub fn send(&self, calls: &[Arc<Call>], deadline: Moment) -> Vec<Answer> {
        let node_for = |call: &Call| self.routes.node_for(&call.key, deadline);
        if let [call] = calls {
            return vec![node_for(call).and_then(|node| {
                let answer = node.send(calls, deadline).remove(0);
                self.follow(node, call, answer, deadline)
            })];
        }
        let mut answers = Vec::with_capacity(calls.len());
        let mut unsent = Vec::new();
        for (index, call) in calls.iter().enumerate() {
            answers.push(node_for(call).map(|node| {
                unsent.push((node, index));
                Value::Nil
            }));
        }
        unsent.sort_by_key(|(node, _)| Arc::as_ptr(node));
        for group in unsent.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            let batch: Vec<_> = group.iter().map(|(_, at)| calls[*at].clone()).collect();
            for ((node, at), answer) in group.iter().zip(group[0].0.send(&batch, deadline)) {
                answers[*at] = self.follow(node.clone(), &calls[*at], answer, deadline);
            }
        }
        answers
    }

    fn follow(&self, mut node: Arc<Node>, call: &Call, mut answer: Answer, end: Moment) -> Answer {
        for _ in 0..MAX_REDIRECTS {
            let Some((next, call)) = self.routes.redirect(&node, call, &mut answer) else {
                break;
            };
            answer = next.send(&[call], end).remove(0);
            node = next;
        }
        answer
    }

    /// Sends `call` in the background, on a connection that callers cannot starve, and never
    /// blocks. `then` must not block either.
    pub fn submit(
        &self,
        call: Arc<Call>,
        timeout: Duration,
        then: impl FnOnce(Answer) + Send + 'static,
    ) {
        match self.routes.node_for(&call.key, Moment::LONG_AGO) {
            Ok(node) => {
                let routes = self.routes.clone();
                submit(routes, node, call, timeout, MAX_REDIRECTS, Box::new(then));
            }
            Err(fault) => then(Err(fault)),
        }
    }

    /// The first address that the client was given, for messages.
    pub fn name(&self) -> String {
        self.routes.seeds[0].to_string()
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
    timeout: Duration,
    redirects: u8,
    then: lane::Completion,
) {
    let (from, sent) = (node.clone(), call.clone());
    let follow = move |mut answer| match routes.redirect(&from, &sent, &mut answer) {
        Some((next, call)) if redirects > 0 => {
            submit(routes, next, call, timeout, redirects - 1, then);
        }
        _ => then(answer),
    };
    node.lane.submit(call, timeout, Box::new(follow));
}

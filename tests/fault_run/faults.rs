//! The faults, and which of them may overlap.

use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::crew::Worker;
use crate::support::deployment::{Deployment, try_ask};
use crate::support::proxy::Proxy;
use crate::support::server::Server;
use crate::terms::{IO_TIMEOUT, LEASE, ms};

/// The worker that is never killed, so that its growth can be measured.
pub const SURVIVOR: u8 = 0;
/// Above the I/O timeout, so that some requests arrive after their sender has given up.
pub const LONGEST_DELAY: Duration = IO_TIMEOUT.saturating_mul(2);

/// A fault that strikes one worker, or that every worker should ride out unaided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientFault {
    Kill,
    Suspend,
    Cut,
    Swallow,
    SwallowReplies,
    DelayRequests,
    DelayReplies,
    DropReply,
    FlushScripts,
}

impl ClientFault {
    pub const ALL: [ClientFault; 9] = {
        use ClientFault::*;
        [
            Kill,
            Suspend,
            Cut,
            Swallow,
            SwallowReplies,
            DelayRequests,
            DelayReplies,
            DropReply,
            FlushScripts,
        ]
    };

    /// Causes the fault, lets it last for up to two leases, and ends it.
    pub fn strike(self, worker: &mut Worker, servers: &[&Server], rng: &mut Rng) {
        let length = LEASE.mul_f64(2.0 * rng.f64());
        let delay = LONGEST_DELAY.mul_f64(rng.f64());
        // Half of the network faults reach one node only.
        let proxies = worker.network.proxies();
        let only = rng.usize(..proxies.len());
        let proxies = if rng.bool() { proxies } else { &proxies[only..=only] };
        let disturb = |switch: &dyn Fn(&Proxy)| {
            proxies.iter().for_each(switch);
            thread::sleep(length);
            proxies.iter().for_each(Proxy::restore);
        };
        match self {
            ClientFault::Kill => worker.replace(),
            ClientFault::Suspend => worker.suspend_during(|| thread::sleep(length)),
            ClientFault::Cut => disturb(&Proxy::cut),
            ClientFault::Swallow => disturb(&Proxy::swallow),
            ClientFault::SwallowReplies => disturb(&Proxy::swallow_replies),
            ClientFault::DelayRequests => disturb(&|proxy| proxy.delay_requests(delay)),
            ClientFault::DelayReplies => disturb(&|proxy| proxy.delay(delay)),
            ClientFault::DropReply => disturb(&Proxy::close_at_next_reply),
            ClientFault::FlushScripts => {
                for server in servers {
                    try_ask::<()>(server, "SCRIPT FLUSH").expect("flush the scripts");
                }
            }
        }
        thread::sleep(ms(rng.u64(..600)));
    }
}

/// A fault that can lose what a primary knew.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerFault {
    Restart,
    CrashFailover,
    ForcedFailover,
}

impl ServerFault {
    pub fn all_for(deployment: &Deployment) -> &'static [ServerFault] {
        use ServerFault::*;
        match deployment {
            Deployment::Single(_) => &[Restart],
            _ => &[ForcedFailover, CrashFailover, Restart],
        }
    }

    /// Strikes the primary of `key`, and returns once the deployment is whole again.
    pub fn strike(self, deployment: &Deployment, key: &str) {
        match self {
            ServerFault::Restart => deployment.restart(key),
            ServerFault::CrashFailover => deployment.crash_failover(key),
            ServerFault::ForcedFailover => deployment.force_failover(key),
        }
    }

    /// Whether `fault` may happen at the same time. The checker excuses no overlap of holders, so
    /// the schedule leaves out the two cases in which only fencing is promised.
    pub fn may_overlap(self, fault: ClientFault) -> bool {
        match fault {
            // A client that starts just after data was lost cannot know of the leases before it.
            ClientFault::Kill => false,
            // The test's own command needs every server up.
            ClientFault::FlushScripts => false,
            // A suspended or cut-off client can go on using an old primary that is still alive.
            _ => self != ServerFault::ForcedFailover,
        }
    }
}

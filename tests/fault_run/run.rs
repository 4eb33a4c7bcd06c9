//! A deployment with workers on it, and the steps that a schedule is made of.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;

use crate::check::{Promise, Timeline, Violations, check};
use crate::crew::{History, Worker};
use crate::faults::{ClientFault, LONGEST_DELAY, SURVIVOR, ServerFault};
use crate::flawed::Flawed;
use crate::history::{Kind, Record, Time, between, now};
use crate::set::Resource;
use crate::support::deployment::{Deployment, ask};
use crate::support::server::Server;
use crate::support::wait::eventually;
use crate::terms::*;
use crate::worker::Orders;

/// How long a dead holder, dead waiters and calls still under way can stand in the way.
const CLEARING: Duration = ms(500).saturating_add(LEASE).saturating_add(LONGEST_DELAY);
/// How long clients take no new lock after a failover.
const PAUSE: Duration = ms(1000).saturating_add(LEASE);

pub struct Run {
    pub workers: Vec<Worker>,
    pub history: History,
    pub resource: Resource,
    pub found: Violations,
    pub client_faults: usize,
    /// The longest time from the end of a fault until every worker had held each of its names.
    pub slowest_recovery: Duration,
    pub data_losses: Vec<(Time, Time)>,
    pub deployment: Deployment,
    _keep: (Server, TempDir),
}

impl Run {
    pub fn start(deployment: Deployment, burst: u32, flawed: Option<Flawed>) -> Run {
        let resource_server = Server::start();
        let mailboxes = TempDir::new().expect("create a directory");
        let history = History::default();
        let (servers, sentinels) = nodes(&deployment);
        let ports: Vec<u16> = servers.iter().chain(sentinels).map(Server::port).collect();
        let start = |worker| {
            let orders = Orders {
                worker,
                burst,
                url: deployment.url(),
                resource_url: resource_server.url(),
                mailboxes: mailboxes.path().into(),
                flawed,
            };
            Worker::start(orders, &ports, &history)
        };
        Run {
            workers: (0..WORKERS).map(start).collect(),
            resource: Resource::connect(&resource_server.url()),
            found: Violations::default(),
            client_faults: 0,
            slowest_recovery: Duration::ZERO,
            data_losses: Vec::new(),
            history,
            deployment,
            _keep: (resource_server, mailboxes),
        }
    }

    /// Suspends a worker between its read and its write of the set, until another has written.
    pub fn stall_a_holder_of_the_set(&mut self) {
        let (workers, resource) = (&mut self.workers, &mut self.resource);
        let refused = resource.refused();
        eventually("a worker is caught holding the set", || {
            let Some(reader) = resource.reader() else {
                return false;
            };
            workers[usize::from(reader)].suspend_during(|| {
                let accepted = resource.accepted();
                let caught = resource.reader() == Some(reader);
                if caught {
                    eventually("the set changes hands", || resource.accepted() > accepted + 1);
                }
                caught
            });
            // Its write may have been on its way already; only a refusal shows that it was not.
            thread::sleep(ms(50));
            resource.refused() > refused
        });
        self.client_faults += 1;
    }

    /// Gives each worker `count` faults in a row, all workers at once.
    pub fn storm(&mut self, rng: &mut Rng, count: usize) {
        self.storm_during(rng, count, |_| true, |_| ());
        self.await_progress(CLEARING);
    }

    /// Causes `fault`, amid such client faults as may overlap it.
    pub fn lose_data(&mut self, rng: &mut Rng, fault: ServerFault) {
        let names = [DOCUMENT, POOL, JOB, BATON, SET, ACCOUNTS.start];
        let key = format!("lock:{}", spell(names[rng.usize(..names.len())]));
        let (delay, from, mut to) = (ms(rng.u64(..500)), now(), 0);
        self.storm_during(
            rng,
            2,
            |other| fault.may_overlap(other),
            |deployment| {
                thread::sleep(delay);
                log::info!("{fault:?} for the primary of {key}");
                fault.strike(deployment, &key);
                log::info!("the deployment is whole again");
                to = now();
            },
        );
        self.data_losses.push((from, to));
        self.await_progress(CLEARING + PAUSE);
        // The next storm starts new clients. The names that were just seen working may all lie on
        // other shards, so they do not show that the forgotten leases have run out.
        thread::sleep(PAUSE.saturating_sub(between(to, now())));
    }

    fn storm_during(
        &mut self,
        rng: &mut Rng,
        count: usize,
        allowed: impl Fn(ClientFault) -> bool,
        meanwhile: impl FnOnce(&Deployment),
    ) {
        // Dealt from a shuffled deck, so that even a short run sees every kind.
        let mut deck = ClientFault::ALL.repeat(count);
        deck.retain(|&fault| allowed(fault));
        deck.truncate(count * self.workers.len());
        rng.shuffle(&mut deck);
        self.client_faults += deck.len();

        let servers: &Vec<&Server> = &nodes(&self.deployment).0.iter().collect();
        thread::scope(|scope| {
            for (worker, hand) in self.workers.iter_mut().zip(deck.chunks(count)) {
                let mut rng = rng.fork();
                scope.spawn(move || {
                    for &fault in hand {
                        let spared = fault == ClientFault::Kill && worker.number() == SURVIVOR;
                        let fault = if spared { ClientFault::Suspend } else { fault };
                        log::info!("{fault:?} for worker {}", worker.number());
                        fault.strike(worker, servers, &mut rng);
                    }
                });
            }
            meanwhile(&self.deployment);
        });
    }

    /// With no fault in force, every worker must come to hold each of its names within `limit`.
    pub fn await_progress(&mut self, limit: Duration) {
        let names = |worker| steady_names(worker).into_iter().map(move |name| (worker, name));
        let mut pending: HashSet<(u8, Name)> = (0..WORKERS).flat_map(names).collect();
        let since = now();
        let all_held = |record: &Record| {
            if record.kind.is_hold() && record.from > since {
                pending.remove(&(record.worker, record.name));
            }
            pending.is_empty()
        };
        // A thread may be in a wait on another name, or be refused a few times by its own choice of
        // a short wait, so it gets the slack twice.
        if !self.history.watch(limit + 2 * SLACK, || (), all_held) {
            for (worker, name) in pending {
                let evidence = format!("worker {worker} got no {} after {since}", spell(name));
                self.found.add(Promise::NothingStuck, evidence);
            }
        }
        self.slowest_recovery = self.slowest_recovery.max(between(since, now()));
    }

    /// Ends the jobs. Every call must return, and every key but the token counters must go, though
    /// the clients live on. Returns the number of counters.
    pub fn wind_down(&mut self) -> usize {
        let mut busy = WORKERS;
        let all_idle = |record: &Record| {
            busy -= u8::from(record.kind == Kind::Idle);
            busy == 0
        };
        let stop = || self.workers.iter().for_each(Worker::wind_down);
        if !self.history.watch(CLEARING + 2 * SLACK, stop, all_idle) {
            let evidence = format!("{busy} workers have a call that never returned");
            self.found.add(Promise::Deadlines, evidence);
        }
        let idle = now();
        loop {
            let last_look = between(idle, now()) > CLEARING + SLACK;
            let primaries = self.deployment.primaries().into_iter();
            let keys = primaries.flat_map(|primary| ask::<Vec<String>>(primary, "KEYS *"));
            let (counters, left): (Vec<_>, Vec<_>) =
                keys.partition(|key| key.starts_with("lock:\0fence:"));
            if left.is_empty() {
                return counters.len();
            } else if last_look {
                self.found.add(Promise::NothingStuck, format!("keys left: {left:?}"));
                return counters.len();
            }
            thread::sleep(ms(50));
        }
    }

    /// Checks the history so far, which it leaves sorted. Returns the worst overrun of a deadline.
    pub fn check_history(&mut self, slack: Duration) -> Duration {
        let timeline = Timeline {
            suspensions: self.workers.iter().map(|worker| worker.suspensions.clone()).collect(),
            data_losses: self.data_losses.clone(),
            slack,
        };
        check(&mut self.history.records(), &timeline, &mut self.found)
    }
}

/// The servers that keep data, and the sentinels.
pub fn nodes(deployment: &Deployment) -> (&[Server], &[Server]) {
    match deployment {
        Deployment::Sentinel(sentinel) => (sentinel.servers(), sentinel.sentinels()),
        Deployment::Cluster(cluster) => (cluster.nodes(), &[]),
        _ => (std::slice::from_ref(deployment.primary_for("")), &[]),
    }
}

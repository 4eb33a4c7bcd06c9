//! A primary, two replicas and three sentinels.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::deployment::{
    QUICK_REPLICATION, addresses, ask, replicates, restart_empty, tell, try_ask, wait_for_all,
};
use super::server::Server;

/// The name under which the sentinels know the primary.
pub const SERVICE: &str = "locks";

/// Sentinels are this patient except during a crash failover, so that a stalled machine or a
/// suspended server never starts a failover that the test did not ask for.
const PATIENT_MS: u32 = 600_000;
const HASTY_MS: u32 = 300;

/// The servers of a Sentinel deployment. Roles change only through its methods.
pub struct Sentinel {
    sentinels: Vec<Server>,
    servers: Vec<Server>,
    primary_port: AtomicU16,
}

impl Sentinel {
    /// Starts all six, and waits until they know each other.
    pub fn start() -> Sentinel {
        let start = |_| Server::start_configured(&[], |_| QUICK_REPLICATION.to_owned());
        let servers: Vec<Server> = (0..3).map(start).collect();
        let mut this = Sentinel {
            sentinels: Vec::new(),
            primary_port: AtomicU16::new(servers[0].port()),
            servers,
        };
        this.attach_replicas();
        for _ in 0..3 {
            let sentinel = Server::start_configured(&["--sentinel"], |port| this.config(port));
            this.sentinels.push(sentinel);
        }
        this.settle();
        this
    }

    /// The `redis+sentinel://` URL.
    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/{SERVICE}", addresses(&self.sentinels))
    }

    /// The sentinels, in the order of the URL.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The primary and the replicas.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The server that the sentinels call primary.
    pub fn primary(&self) -> &Server {
        let port = self.primary_port.load(SeqCst);
        let primary = self.servers.iter().find(|server| server.port() == port);
        primary.expect("the primary is one of our servers")
    }

    /// The two other servers.
    pub fn replicas(&self) -> Vec<&Server> {
        let port = self.primary_port.load(SeqCst);
        self.servers.iter().filter(|s| s.port() != port).collect()
    }

    /// Kills the primary, waits until every sentinel names another, and starts it again.
    /// It calls itself primary until [`Sentinel::settle`].
    pub fn crash_failover(&self) {
        let old = self.primary();
        old.kill();
        self.set_patience(HASTY_MS);
        self.await_switch(|| ());
        self.set_patience(PATIENT_MS);
        restart_empty(old);
    }

    /// Runs `SENTINEL FAILOVER`, and waits until every sentinel names the new primary. The old one
    /// goes on as a primary until [`Sentinel::settle`], or for some ten seconds.
    pub fn force_failover(&self) {
        let (leader, old) = (&self.sentinels[0], self.primary().port());
        // It is refused while one is in progress, and can be given up if no replica looks fit.
        self.await_switch(|| {
            if idle_view(leader) == Some(old) {
                let _ = try_ask::<()>(leader, &format!("SENTINEL FAILOVER {SERVICE}"));
            }
        });
    }

    /// Waits until any failover has ended and both other servers replicate the primary.
    pub fn settle(&self) {
        let port = self.primary().port();
        wait_for_all(&self.sentinels, "the sentinels agree", |sentinel| {
            idle_view(sentinel) == Some(port)
        });
        self.attach_replicas();
    }

    /// Sentinels would do this too, but only after several seconds.
    fn attach_replicas(&self) {
        let primary = self.primary();
        for replica in self.replicas() {
            tell(replica, &format!("REPLICAOF 127.0.0.1 {}", primary.port()));
            tell(replica, "CONFIG REWRITE");
        }
        wait_for_all(self.replicas(), "it replicates", |r| replicates(r, primary));
    }

    fn await_switch(&self, nudge: impl Fn()) {
        let old = self.primary().port();
        let mut new = old;
        wait_for_all([&self.sentinels[0]], "there is a new primary", |_| {
            nudge();
            let named: Vec<u16> = self.sentinels.iter().map(named_primary).collect();
            new = named[0];
            new != old && named.iter().all(|&port| port == new)
        });
        self.primary_port.store(new, SeqCst);
    }

    fn set_patience(&self, ms: u32) {
        let line = format!("SENTINEL SET {SERVICE} down-after-milliseconds {ms}");
        self.sentinels.iter().for_each(|s| tell(s, &line));
    }

    /// Lists the sentinels that already run, which saves waiting for their announcements.
    fn config(&self, port: u16) -> String {
        let mut config = format!(
            "sentinel myid {port:040}\n\
             sentinel monitor {SERVICE} 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds {SERVICE} {PATIENT_MS}\n\
             sentinel failover-timeout {SERVICE} 4000\n",
            self.primary().port()
        );
        for peer in self.sentinels.iter().map(Server::port) {
            config += &format!("sentinel known-sentinel {SERVICE} 127.0.0.1 {peer} {peer:040}\n");
        }
        config
    }
}

fn named_primary(sentinel: &Server) -> u16 {
    let line = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
    ask::<(String, u16)>(sentinel, &line).1
}

/// The primary's port, if the sentinel knows all the others and sees nothing to act on.
fn idle_view(sentinel: &Server) -> Option<u16> {
    let view: HashMap<String, String> = ask(sentinel, &format!("SENTINEL MASTER {SERVICE}"));
    let complete = view["num-slaves"] == "2" && view["num-other-sentinels"] == "2";
    (complete && view["flags"] == "master").then(|| view["port"].parse().expect("a port"))
}

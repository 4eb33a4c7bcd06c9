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
/// A sentinel can take a second to connect to a new primary; with less it would fail over again.
const HASTY_MS: u32 = 1500;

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
        self.adopt_agreed(|sentinel| successor(sentinel, old));
        self.set_patience(PATIENT_MS);
        restart_empty(old);
    }

    /// Runs `SENTINEL FAILOVER`, and waits until every sentinel names the new primary. The old one
    /// goes on as a primary until [`Sentinel::settle`], or for some ten seconds.
    pub fn force_failover(&self) {
        let old = self.primary();
        // It is refused while one is in progress, and can be given up if no replica looks fit.
        wait_for_all([&self.sentinels[0]], "a replica is promoted", |leader| {
            if idle_view(leader) == Some(old.port()) {
                let _ = try_ask::<()>(leader, &format!("SENTINEL FAILOVER {SERVICE}"));
            }
            successor(leader, old).is_some()
        });
        self.adopt_agreed(|sentinel| successor(sentinel, old));
    }

    /// Waits until any failover has ended and both other servers replicate the primary.
    pub fn settle(&self) {
        self.adopt_agreed(idle_view);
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

    /// Waits until `view` gives the same port on every sentinel, and takes that as the primary's.
    fn adopt_agreed(&self, view: impl Fn(&Server) -> Option<u16>) {
        wait_for_all([&self.sentinels[0]], "the sentinels agree", |first| {
            let agreed = |&port: &u16| self.sentinels[1..].iter().all(|s| view(s) == Some(port));
            let port = view(first).filter(agreed);
            port.inspect(|&port| self.primary_port.store(port, SeqCst)).is_some()
        });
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

/// The port of the primary that the sentinel names, unless that is still `old`.
fn successor(sentinel: &Server, old: &Server) -> Option<u16> {
    let line = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {SERVICE}");
    let (_host, port): (String, u16) = ask(sentinel, &line);
    (port != old.port()).then_some(port)
}

/// The primary's port, if the sentinel knows all the others and sees nothing to act on.
fn idle_view(sentinel: &Server) -> Option<u16> {
    let view: HashMap<String, String> = ask(sentinel, &format!("SENTINEL MASTER {SERVICE}"));
    let complete = view["num-slaves"] == "2" && view["num-other-sentinels"] == "2";
    (complete && view["flags"] == "master").then(|| view["port"].parse().expect("a port"))
}

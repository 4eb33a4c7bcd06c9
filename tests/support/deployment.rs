//! One face for every topology, and what the replicated ones have in common.

use std::time::{Duration, Instant};
use std::{fs, thread};

use redis::{FromRedisValue, InfoDict};
use redlatch::{LockClient, LockClientBuilder};

use super::cluster::Cluster;
use super::sentinel::Sentinel;
use super::server::Server;
#[cfg(feature = "tls")]
use super::tls::Tls;

/// Running servers. Cause one fault at a time: each needs all servers up, and returns once all
/// are up again, agree on their roles and replicate.
pub enum Deployment {
    /// One server.
    Single(Server),
    /// One server behind TLS.
    #[cfg(feature = "tls")]
    Tls(Box<Tls>),
    /// A primary, two replicas and three sentinels.
    Sentinel(Sentinel),
    /// Three shards with a replica each.
    Cluster(Cluster),
}

impl Deployment {
    /// Starts [`Deployment::Single`].
    pub fn single() -> Deployment {
        Deployment::Single(Server::start())
    }

    /// Starts [`Deployment::Tls`].
    #[cfg(feature = "tls")]
    pub fn tls() -> Deployment {
        Deployment::Tls(Box::new(Tls::start()))
    }

    /// Starts [`Deployment::Sentinel`].
    pub fn sentinel() -> Deployment {
        Deployment::Sentinel(Sentinel::start())
    }

    /// Starts [`Deployment::Cluster`].
    pub fn cluster() -> Deployment {
        Deployment::Cluster(Cluster::start())
    }

    /// The URL for a client.
    pub fn url(&self) -> String {
        match self {
            Deployment::Single(server) => server.url(),
            #[cfg(feature = "tls")]
            Deployment::Tls(tls) => tls.url(),
            Deployment::Sentinel(sentinel) => sentinel.url(),
            Deployment::Cluster(cluster) => cluster.url(),
        }
    }

    /// A builder with default settings that can reach the deployment.
    pub fn builder(&self) -> LockClientBuilder {
        match self {
            #[cfg(feature = "tls")]
            Deployment::Tls(tls) => tls.builder(),
            _ => LockClient::builder(self.url()),
        }
    }

    /// The current primaries.
    pub fn primaries(&self) -> Vec<&Server> {
        match self {
            Deployment::Cluster(cluster) => cluster.primaries(),
            _ => vec![self.primary_for("")],
        }
    }

    /// The primary that owns `key`, prefix included.
    pub fn primary_for(&self, key: impl AsRef<[u8]>) -> &Server {
        match self {
            Deployment::Single(server) => server,
            #[cfg(feature = "tls")]
            Deployment::Tls(tls) => &tls.server,
            Deployment::Sentinel(sentinel) => sentinel.primary(),
            Deployment::Cluster(cluster) => cluster.primary(cluster.shard_of(key)),
        }
    }

    /// A new plain connection to the primary that owns `key`.
    pub fn connection_for(&self, key: impl AsRef<[u8]>) -> redis::Connection {
        self.primary_for(key).connection()
    }

    /// Restarts the primary of `key` without its data. It stays primary.
    pub fn restart(&self, key: &str) {
        restart_empty(self.primary_for(key));
        self.settle();
    }

    /// Kills the primary of `key`, and brings it back as a replica once another is elected.
    pub fn crash_failover(&self, key: &str) {
        match self {
            Deployment::Sentinel(sentinel) => sentinel.crash_failover(),
            Deployment::Cluster(cluster) => cluster.crash_failover(cluster.shard_of(key)),
            _ => panic!("one server cannot fail over"),
        }
        self.settle();
    }

    /// Promotes a replica without asking the primary of `key`, which later becomes a replica.
    pub fn force_failover(&self, key: &str) {
        match self {
            Deployment::Sentinel(sentinel) => sentinel.force_failover(),
            Deployment::Cluster(cluster) => cluster.force_failover(cluster.shard_of(key)),
            _ => panic!("one server cannot fail over"),
        }
        self.settle();
    }

    /// Waits until all servers agree on their roles and replicate.
    pub fn settle(&self) {
        match self {
            Deployment::Sentinel(sentinel) => sentinel.settle(),
            Deployment::Cluster(cluster) => cluster.settle(),
            _ => {}
        }
    }
}

/// Settings that make replicas sync at once and show that they have.
pub const QUICK_REPLICATION: &str =
    "repl-diskless-sync yes\nrepl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n";

/// Runs a command, given as words with spaces between, on a new connection.
#[track_caller]
pub fn ask<T: FromRedisValue>(server: &Server, line: &str) -> T {
    match try_ask(server, line) {
        Ok(reply) => reply,
        Err(error) => panic!("{line:.80}: {error}"),
    }
}

/// [`ask`], for a command whose reply does not matter.
#[track_caller]
pub fn tell(server: &Server, line: &str) {
    ask::<redis::Value>(server, line);
}

/// [`ask`], for a command that may be refused.
pub fn try_ask<T: FromRedisValue>(server: &Server, line: &str) -> redis::RedisResult<T> {
    let words: Vec<&str> = line.split_whitespace().collect();
    redis::Cmd::new().arg(words).query(&mut server.connection())
}

/// One field of `INFO`, or an empty string.
pub fn info(server: &Server, field: &str) -> String {
    let info: InfoDict = ask(server, "INFO");
    info.get(field).unwrap_or_default()
}

/// Restarts a server without the snapshot that replication leaves behind.
pub fn restart_empty(server: &Server) {
    server.kill();
    let _ = fs::remove_file(server.dir().join("dump.rdb"));
    server.restart();
}

/// Whether `replica` follows `primary`, and both say that the sync is done.
pub fn replicates(replica: &Server, primary: &Server) -> bool {
    let online = format!("port={},state=online", replica.port());
    ask::<String>(primary, "INFO replication").contains(&online)
        && info(replica, "master_link_status") == "up"
}

/// The addresses of `servers`, as a URL lists them.
pub fn addresses<'a>(servers: impl IntoIterator<Item = &'a Server>) -> String {
    let address = |server: &Server| format!("127.0.0.1:{}", server.port());
    let addresses: Vec<String> = servers.into_iter().map(address).collect();
    addresses.join(",")
}

/// Waits until `reached` is true of every server, and shows the log of one that never gets there.
/// The limit outlasts the 30 s for which a sentinel stands still after a stall.
#[track_caller]
pub fn wait_for_all<'a>(
    servers: impl IntoIterator<Item = &'a Server>,
    what: &str,
    mut reached: impl FnMut(&Server) -> bool,
) {
    let deadline = Instant::now() + Duration::from_secs(90);
    for server in servers {
        while !reached(server) {
            let in_time = Instant::now() < deadline;
            assert!(in_time, "timed out until {what}:\n{}", server.log());
            thread::sleep(Duration::from_millis(20));
        }
    }
}

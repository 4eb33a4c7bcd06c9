//! Redis as it is run in production: TLS, ACLs, replicas, Sentinel, Cluster and their failures.

mod acl;
mod cluster;
mod credentials;
mod eviction;
mod failover;
mod load;
mod replicas;
mod resharding;
mod sentinel;
mod startup;
#[cfg(feature = "tls")]
mod tls;

use crate::common::*;
use crate::support::cluster::{Cluster, slot_of};
use crate::support::deployment::{Deployment, ask, info, tell};
use crate::support::sentinel::{SERVICE, Sentinel};
use crate::support::server::Server;

/// Runs `test` on every case at once, because these tests mostly wait for servers.
/// A failure names the case as its thread.
fn side_by_side<T: Sync>(cases: &[(&str, T)], test: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for (name, case) in cases {
            let thread = thread::Builder::new().name((*name).to_owned());
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// Runs `test` on a fresh Sentinel deployment and on a fresh Cluster.
fn each_replicated(test: impl Fn(&Deployment) + Sync) {
    let cases: [(_, fn() -> _); 2] =
        [("sentinel", Deployment::sentinel), ("cluster", Deployment::cluster)];
    side_by_side(&cases, |start| test(&start()));
}

/// Takes and releases [`NAME`], and returns the token.
#[track_caller]
fn cycle(client: &LockClient) -> i64 {
    let guard = client.lock(NAME).unwrap();
    let token = guard.fencing_token();
    guard.unlock().unwrap();
    token
}

fn key_of(name: &str) -> String {
    format!("lock:{name}")
}

fn has_key(server: &Server, key: &str) -> bool {
    ask(server, &format!("EXISTS {key}"))
}

/// Waits until the renewer has moved the guard's deadline.
#[track_caller]
fn await_renewal(guard: &LockGuard) {
    let mut last = guard.remaining();
    eventually("a renewal", || {
        guard.check().unwrap();
        let now = guard.remaining();
        now > std::mem::replace(&mut last, now)
    });
}

/// The replicas of the primary that owns [`KEY`].
fn replicas_of(deployment: &Deployment) -> Vec<&Server> {
    match deployment {
        Deployment::Sentinel(sentinel) => sentinel.replicas(),
        Deployment::Cluster(cluster) => vec![cluster.replica(cluster.shard_of(KEY))],
        _ => Vec::new(),
    }
}

/// Waits until every replica of [`KEY`]'s primary has what was written so far.
fn await_replication(deployment: &Deployment) {
    let mut primary = deployment.connection_for(KEY);
    // WAIT covers only what came before a write on its own connection.
    query::<()>(&mut primary, &["SET", &format!("{{{KEY}}}marker"), "1"]);
    let replicas = replicas_of(deployment).len().to_string();
    query::<()>(&mut primary, &["WAIT", &replicas, "0"]);
}

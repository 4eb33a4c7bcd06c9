//! The ACL rules in the deployment guide, run as they are written there.

use super::*;

const GUIDE: &str = include_str!("../../../docs/deployment.md");

/// The guide's `ACL SETUSER` line for `user`, and the credentials that it sets.
pub fn documented(user: &str) -> (&'static str, Credentials) {
    let start = format!("ACL SETUSER {user} ");
    let line = GUIDE.lines().find(|line| line.starts_with(&start)).unwrap();
    let password = line.split(' ').find_map(|rule| rule.strip_prefix('>'));
    (line, Credentials::new(user, password.unwrap()))
}

/// Creates the documented user, with the rules that the guide's table adds for each of `uses`.
fn add_user(server: &Server, uses: &[&str]) -> Credentials {
    let (line, credentials) = documented("redlatch");
    tell(server, line);
    for name in uses {
        let start = format!("| {name} | `+");
        let row = GUIDE.lines().find_map(|line| line.strip_prefix(&start));
        let rules = row.unwrap().trim_end_matches("` |").replace('\\', "");
        tell(server, &format!("ACL SETUSER redlatch +{rules}"));
    }
    credentials
}

/// Also shows the refusals that the client works around.
fn refusals(server: &Server) -> Vec<redis::Value> {
    ask(server, "ACL LOG")
}

/// Uses every mode, and makes one client wait for another. Returns the one that waited.
fn exercise(builder: &LockClientBuilder, server: &Server) -> Result<LockClient, Error> {
    let (client, rival) = (builder.clone().build()?, builder.clone().build()?);
    client.lock_shared(NAME)?.unlock()?;
    client.semaphore(NAME, 2).lock()?.unlock()?;
    client.lock_all([NAME, "other"])?.unlock()?;
    client.lock(NAME)?.downgrade()?.unlock()?;
    client.run_once("once", LONG, |_| Ok::<_, Error>(()))?;
    rival.adopt(&client.lock(NAME)?.into_ticket()?)?.unlock()?;

    let _revoked = client.lock("stuck")?;
    let holder = rival.inspect("stuck")?.holders.remove(0);
    assert!(rival.revoke("stuck", &holder.id)? && rival.revoke_now("stuck", &holder.id)?);
    tell(server, &format!("SET {KEY} foreign"));
    let foreign = client.inspect(NAME);
    tell(server, &format!("DEL {KEY}"));
    assert!(foreign?.foreign.is_some());

    let guard = client.lock(NAME)?;
    guard.extend(LONG)?;
    let waiter = enqueue(&client, 1, rival.request(NAME));
    guard.unlock()?;
    waiter.join().unwrap()?.unlock()?;
    client.health_check()?;
    Ok(rival)
}

#[test]
fn the_documented_user_is_refused_nothing() {
    let rig = Rig::new();
    let builder = rig.builder().credentials(add_user(&rig.server, &[]));
    exercise(&builder, &rig.server).unwrap();

    let client = builder.clone().build().unwrap();
    let guard = client.request(NAME).lease(RENEWED).lock().unwrap();
    let waiter = enqueue(&client, 1, builder.build().unwrap().request(NAME));
    eventually("the waiter listens", || rig.listeners() > 0);
    await_renewal(&guard);
    guard.unlock().unwrap();
    waiter.join().unwrap().unwrap().unlock().unwrap();
    assert_eq!(refusals(&rig.server), []);
}

#[test]
fn every_documented_command_is_needed() {
    let rules = documented("redlatch").0.split(' ');
    let commands = rules.filter_map(|rule| rule.strip_prefix('+'));
    let cases: Vec<_> = commands.map(|command| (command, command)).collect();
    side_by_side(&cases, |command| {
        let server = Server::start();
        let builder = LockClient::builder(server.url()).credentials(add_user(&server, &[]));
        tell(&server, &format!("ACL SETUSER redlatch -{command}"));
        // The listener sends PING once it has been idle for some seconds.
        let _listening = exercise(&builder, &server);
        eventually("a refusal", || !refusals(&server).is_empty());
    });
}

#[test]
fn the_documented_additions_allow_a_database_and_a_listing() {
    let server = Server::start();
    let credentials = add_user(&server, &["`list`", "A database other than 0"]);
    let builder = LockClient::builder(format!("{}/3", server.url()));
    let client = builder.credentials(credentials).build().unwrap();
    let _guard = client.lock(NAME).unwrap();
    assert_eq!(client.list("").unwrap()[0].name, NAME);
    assert_eq!(refusals(&server), []);
}

#[test]
fn the_documented_additions_allow_a_cluster_and_acknowledgement() {
    let cluster = Cluster::start();
    for node in cluster.nodes() {
        add_user(node, &["Cluster", "`min_replicas`"]);
    }
    let builder = LockClient::builder(cluster.url()).credentials(documented("redlatch").1);
    let builder = builder.min_replicas(1).lease(LONG);
    exercise(&builder, cluster.primary(cluster.shard_of(KEY))).unwrap();

    let guard = builder.build().unwrap().lock(NAME).unwrap();
    let migration = cluster.begin_migration(slot_of(KEY));
    migration.carry(KEY);
    guard.unlock().unwrap();
    migration.finish();
    for node in cluster.nodes() {
        assert_eq!(refusals(node), []);
    }
}

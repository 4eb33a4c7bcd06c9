//! Names over slots and shards, in a cluster that stands still.

use super::*;
use crate::support::cluster::{SHARDS, own_every_slot};
use crate::support::deployment::addresses;

fn names(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("name-{n:03}")).collect()
}

fn names_on(cluster: &Cluster, shard: usize) -> Vec<String> {
    let mut names = names(100);
    names.retain(|name| cluster.shard_of(key_of(name)) == shard);
    names
}

#[test]
fn one_live_seed_leads_to_every_shard() {
    let (cluster, down, silent) = (Cluster::start(), Server::start(), Server::start());
    down.kill();
    silent.suspend();
    let seeds = addresses([&silent, &down, cluster.replica(0)]);
    let builder = LockClient::builder(format!("redis+cluster://{seeds}"));
    let client = within(secs(1), || builder.build()).unwrap();

    let guard = client.lock_all(names(100)).unwrap();
    for shard in 0..SHARDS {
        let name = &names_on(&cluster, shard)[0];
        assert!(has_key(cluster.primary(shard), &key_of(name)));
    }
    let listed = client.list("name-").unwrap().into_iter();
    assert_eq!(listed.map(|lock| lock.name).collect::<Vec<_>>(), names(100));
    guard.unlock().unwrap();

    let misled = LockClient::builder(cluster.primary(0).url()).build_lazy();
    let message = rejected(misled.unwrap().lock(&names_on(&cluster, 1)[0]));
    assert!(message.contains("redis+cluster://"), "{message}");
}

#[test]
fn braces_in_names_and_prefixes_are_just_characters() {
    let deployment = Deployment::cluster();
    let names = ["a", "{a}b", "a{}b", "}a{", "{a}", "{", "}", "{}", "{{a}}"];
    for prefix in ["lock:", "", "{app}:", "open{", "close}", "{}"] {
        let connect = || deployment.builder().key_prefix(prefix).build().unwrap();
        let (client, rival) = (connect(), connect());
        let guards = names.map(|name| client.try_lock(name).expect(prefix));
        for (name, guard) in names.into_iter().zip(guards) {
            let key = format!("{prefix}{name}");
            assert!(has_key(deployment.primary_for(&key), &key));
            busy(rival.try_lock(name));
            guard.extend(LONG).unwrap();
            guard.unlock().unwrap();
        }
        rival.lock_all(names).unwrap().unlock().unwrap();
    }
}

#[test]
fn one_endpoint_that_enforces_slots_shows_no_slot_error() {
    // Without INFO, nothing but an error tells the client about slots.
    let cases = [("announced", ""), ("hidden", "-info -cluster")];
    side_by_side(&cases, |denied| {
        let rig = Rig::with(&["--cluster-enabled", "yes"]);
        own_every_slot(&rig.server);
        let user = rig.user(format!("~* allchannels +@all {denied}").trim_end());
        let builder = rig.builder().credentials(user).lease(secs(2)).pool_size(2);
        let (client, names) = (builder.build().unwrap(), names(200));

        let guards = in_parallel(names.len(), |n| client.lock(&names[n]).unwrap());
        throughout(secs(3), "held", || guards.iter().all(LockGuard::is_held));
        assert_eq!(client.list("").unwrap().len(), names.len());
        guards.into_iter().for_each(|guard| guard.unlock().unwrap());
        client.lock_all(&names).unwrap().unlock().unwrap();
        rig.assert_no_keys();
    });
}

#[test]
fn a_silent_shard_does_not_delay_the_others() {
    let cluster = Cluster::start();
    // Whatever waited for the silent shard would take the whole of this timeout.
    let builder = LockClient::builder(cluster.url()).io_timeout(LONG);
    let client = builder.lease(secs(2)).pool_size(2).build().unwrap();
    let names: Vec<_> = (0..SHARDS).map(|s| names_on(&cluster, s)).collect();
    let guards: Vec<_> = names.iter().map(|n| client.lock(&n[0]).unwrap()).collect();

    cluster.primary(0).suspend();
    let stuck = names[0][1..9].iter().map(|name| {
        let request = client.request(name).wait_timeout(LONG);
        thread::spawn(move || request.lock())
    });
    let stuck: Vec<_> = stuck.collect();
    throughout(secs(3), "held on the other shards", || {
        for names in &names[1..] {
            within(ms(0), || client.lock(&names[1]).unwrap().unlock().unwrap());
        }
        guards[1..].iter().all(LockGuard::is_held)
    });
    assert!(!guards[0].is_held());

    cluster.primary(0).resume();
    for waiter in stuck {
        waiter.join().unwrap().unwrap().unlock().unwrap();
    }
}

#[test]
fn an_unlock_frees_the_other_shards_while_one_is_silent() {
    let cluster = Cluster::start();
    let builder = LockClient::builder(cluster.url()).io_timeout(LONG);
    let client = builder.lease(LONG).build().unwrap();
    let names: Vec<_> = (0..SHARDS).map(|s| names_on(&cluster, s).remove(0)).collect();
    let is_free = |shard: usize| !has_key(cluster.primary(shard), &key_of(&names[shard]));
    for silent in 0..SHARDS {
        let guard = client.lock_all(&names).unwrap();
        cluster.primary(silent).suspend();
        let unlock = thread::spawn(|| guard.unlock());
        let others_are_free = || (0..SHARDS).all(|shard| shard == silent || is_free(shard));
        within(ms(0), || eventually("the others are free", others_are_free));
        cluster.primary(silent).resume();
        unlock.join().unwrap().unwrap();
    }
}

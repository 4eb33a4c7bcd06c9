//! Restarts and failovers, after which a server may not know a lease that its holder trusts.

use super::load::Load;
use super::*;
use crate::support::deployment::{QUICK_REPLICATION, replicates};

type Fault = fn(&Deployment, &str);

const FAULTS: [(&str, Fault); 3] = [
    ("restart", Deployment::restart),
    ("crash failover", Deployment::crash_failover),
    ("forced failover", Deployment::force_failover),
];

/// The holder does not renew, so nothing tells it that its lease is forgotten.
fn assert_one_holder(builder: &LockClientBuilder, forget: impl FnOnce()) {
    let connect = || builder.clone().build().unwrap();
    let (client, rival) = (connect(), connect());
    let trusted = client.request(NAME).auto_renew(false).lock().unwrap();
    forget();
    let next = rival.try_lock_for(NAME, LONG / 2).unwrap();
    assert!(!trusted.is_held(), "two holders");
    assert!(next.fencing_token() > trusted.fencing_token());
}

fn assert_one_holder_across_each_fault(start: fn() -> Deployment) {
    side_by_side(&FAULTS, |fault| {
        let deployment = start();
        let old = deployment.primary_for(KEY);
        thread::scope(|scope| {
            assert_one_holder(&deployment.builder(), || {
                // To a client this is the same as a replica that never got the writes. The old
                // primary keeps them, since the rival may still ask it for a moment.
                await_replication(&deployment);
                for replica in replicas_of(&deployment) {
                    tell(replica, "CONFIG SET replica-read-only no");
                    tell(replica, "FLUSHALL");
                    tell(replica, "CONFIG SET replica-read-only yes");
                }
                // The rival starts at the promotion, while much of the lease is left.
                let fault = scope.spawn(|| fault(&deployment, KEY));
                while !fault.is_finished() && deployment.primary_for(KEY).port() == old.port() {
                    thread::sleep(ms(5));
                }
            });
        });
    });
}

#[test]
fn never_two_holders_across_a_restart() {
    side_by_side(&[("with INFO", "+info"), ("without", "-info")], |rule| {
        let acl = format!("user default on nopass ~* allchannels +@all {rule}");
        let server = Server::start_configured(&[], |_| acl.clone());
        let builder = LockClient::builder(server.url()).lease(secs(2));
        assert_one_holder(&builder, || server.restart());
    });
}

#[test]
fn never_two_holders_with_sentinel() {
    assert_one_holder_across_each_fault(Deployment::sentinel);
}

#[test]
fn never_two_holders_in_a_cluster() {
    assert_one_holder_across_each_fault(Deployment::cluster);
}

/// The client's lease is long, so the pause outlasts the test.
fn assert_holders_go_on(deployment: &Deployment, fault: Fault) {
    let client = deployment.builder().lease(LONG).build().unwrap();
    let [second, third] = [2, 3].map(|n| format!("{{{KEY}}}{n}"));
    let renewed = client.request(NAME).lease(secs(15)).lock().unwrap();
    let released = client.lock(&second).unwrap();
    await_replication(deployment);
    fault(deployment, KEY);

    let primary = deployment.primary_for(KEY);
    released.extend(LONG).unwrap();
    released.unlock().unwrap();
    assert!(!has_key(primary, &key_of(&second)));
    await_renewal(&renewed);
    assert_matches!(
        client.try_lock_for(&third, ms(100)),
        Err(Error::Recovering { address, remaining, .. })
            if address.ends_with(&format!(":{}", primary.port())) && *remaining > LONG / 2
    );
    renewed.unlock().unwrap();
    assert!(!has_key(primary, KEY));
}

#[test]
fn holders_renew_and_release_during_the_pause() {
    let restart_with_data: Fault = |deployment, key| {
        tell(deployment.primary_for(key), "SAVE");
        deployment.primary_for(key).restart();
    };
    thread::scope(|scope| {
        scope.spawn(|| assert_holders_go_on(&Deployment::single(), restart_with_data));
        side_by_side(&FAULTS[1..], |&fault| {
            each_replicated(|deployment| assert_holders_go_on(deployment, fault));
        });
    });
}

#[test]
fn a_graceful_cluster_failover_costs_no_holder_its_lock() {
    let fail_over: Fault = |deployment, key| {
        let Deployment::Cluster(cluster) = deployment else {
            panic!("not a cluster");
        };
        cluster.graceful_failover(cluster.shard_of(key));
        cluster.settle();
    };
    thread::scope(|scope| {
        scope.spawn(|| assert_holders_go_on(&Deployment::cluster(), fail_over));
        let deployment = Deployment::cluster();
        let failed_unlocks = Load::run(&patient(deployment.builder()).lease(secs(3)), |load| {
            fail_over(&deployment, KEY);
            load.await_progress();
        });
        assert_matches!(failed_unlocks[..], []);
    });
}

#[test]
fn a_server_that_forgets_its_old_promotion_causes_no_pause() {
    let start = |()| Server::start_configured(&[], |_| QUICK_REPLICATION.to_owned());
    let [server, former] = [(); 2].map(start);
    tell(&server, &format!("REPLICAOF 127.0.0.1 {}", former.port()));
    eventually("it replicates", || replicates(&server, &former));
    tell(&server, "REPLICAOF NO ONE");
    let client = patient(LockClient::builder(server.url())).build().unwrap();

    let remembers = || info(&server, "master_replid2").contains(|digit| digit != '0');
    assert!(remembers());
    tell(&server, "CONFIG SET repl-backlog-ttl 1");
    eventually("it forgets", || !remembers());
    tell(&server, "CLIENT KILL TYPE normal");
    client.try_lock(NAME).unwrap().unlock().unwrap();
}

#[test]
fn a_holder_learns_that_a_restart_forgot_it() {
    let rig = Rig::new();
    let guard = rig.client().request(NAME).lease(secs(4)).lock().unwrap();
    rig.server.restart();
    assert!(guard.wait_lost(LONG));
    assert_eq!(loss(guard.unlock()), LossReason::Gone);
    assert!(!has_key(&rig.server, KEY));
}

#[test]
fn the_sockets_to_a_demoted_primary_are_dropped() {
    each_replicated(|deployment| {
        let old = deployment.primary_for(KEY);
        let client = deployment.builder().lease(RENEWED).build().unwrap();
        await_renewal(&client.lock(NAME).unwrap());
        let sockets_that_ran_scripts = || {
            let list: String = ask(old, "CLIENT LIST");
            list.matches("cmd=eval").count()
        };
        assert!(sockets_that_ran_scripts() > 0);

        deployment.force_failover(KEY);
        assert_eq!(info(old, "role"), "slave");
        let _guard = client.lock(NAME).unwrap();
        assert!(has_key(deployment.primary_for(KEY), KEY));
        eventually("they are closed", || sockets_that_ran_scripts() == 0);
    });
}

#[test]
fn locking_goes_on_under_load_through_every_fault() {
    each_replicated(|deployment| {
        let failed_unlocks = Load::run(&deployment.builder().lease(RENEWED), |load| {
            for (_, fault) in FAULTS {
                fault(deployment, KEY);
                load.await_progress();
            }
        });
        for error in failed_unlocks {
            assert_matches!(
                error,
                Error::Lost { .. } | Error::Unreachable { .. } | Error::Refused { .. }
            );
        }
    });
}

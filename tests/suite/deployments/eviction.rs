//! Servers whose memory policy could drop a live lock.

use super::*;

fn set_policy(server: &Server, policy: &str) {
    tell(server, "CONFIG SET maxmemory 1gb");
    tell(server, &format!("CONFIG SET maxmemory-policy {policy}"));
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, server: &Server) {
    let port = format!(":{}", server.port());
    assert_matches!(result, Err(Error::EvictionPolicy { address, .. }) if address.ends_with(&port));
}

#[test]
fn an_evicting_server_is_refused_unless_allowed() {
    let rig = Rig::new();
    for policy in ["allkeys-lru", "volatile-ttl", "volatile-random"] {
        set_policy(&rig.server, policy);
        let message = rig.builder().build().unwrap_err().to_string();
        for part in [policy, "noeviction", "allow_eviction"] {
            assert!(message.contains(part), "{message}");
        }
        let lazy = rig.builder().build_lazy().unwrap();
        assert_refused(within(ms(0), || lazy.lock(NAME)), &rig.server);
        cycle(&rig.builder().allow_eviction(true).build().unwrap());

        set_policy(&rig.server, "noeviction");
        eventually("the fix is seen", || lazy.try_lock(NAME).is_ok());
    }
}

#[test]
fn the_health_check_sees_a_change_of_policy_and_its_repair_counts_at_once() {
    let rig = Rig::new();
    let client = rig.client();
    cycle(&client);
    set_policy(&rig.server, "allkeys-lru");
    assert_refused(client.health_check(), &rig.server);
    assert_refused(client.try_lock(NAME), &rig.server);
    set_policy(&rig.server, "noeviction");
    client.try_lock(NAME).unwrap().unlock().unwrap();
    client.health_check().unwrap();
}

#[test]
fn the_check_is_skipped_where_info_is_denied() {
    let rig = Rig::new();
    set_policy(&rig.server, "allkeys-lru");
    let user = rig.user("~* allchannels +@all -@dangerous");
    cycle(&rig.builder().credentials(user).build().unwrap());
}

#[test]
fn a_server_that_restarts_with_eviction_is_refused() {
    let server = Server::start();
    let client = LockClient::connect(server.url()).unwrap();
    cycle(&client);
    set_policy(&server, "allkeys-lru");
    tell(&server, "CONFIG REWRITE");
    server.restart();
    assert_refused(client.lock(NAME), &server);
}

#[test]
fn a_promoted_replica_that_evicts_is_refused() {
    each_replicated(|deployment| {
        for replica in replicas_of(deployment) {
            set_policy(replica, "allkeys-lru");
        }
        let client = deployment.builder().build().unwrap();
        cycle(&client);
        deployment.force_failover(KEY);
        let promoted = deployment.primary_for(KEY);
        assert_refused(client.lock(NAME), promoted);
        assert_refused(deployment.builder().build(), promoted);
    });
}

//! A server that is down, refuses, or has lost its data.

use crate::common::*;

fn next_token(client: &LockClient) -> i64 {
    client.lock(NAME).unwrap().fencing_token()
}

#[test]
fn busy_unreachable_and_refused_are_told_apart() {
    let rig = Rig::new();
    let client = rig.client();
    let _held = rig.client().lock(NAME).unwrap();
    assert_matches!(client.try_lock(NAME), Err(Error::Busy { name, .. }) if name == NAME);

    rig.user("~* +@all");
    let intruder = rig.builder().credentials(Credentials::new("app", "wrong"));
    let intruder = intruder.build_lazy().unwrap();
    assert_matches!(intruder.try_lock(NAME), Err(Error::Refused { .. }));

    rig.server.kill();
    let port = rig.server.port().to_string();
    assert_matches!(
        client.try_lock_for("free", ms(100)),
        Err(Error::Unreachable { address, .. }) if address.contains(&port)
    );
}

#[test]
fn a_refusal_that_cannot_pass_does_not_use_up_the_wait() {
    let rig = Rig::new();
    let builder = rig.builder().credentials(rig.user("~lock:mine:* +@all"));
    let client = builder.wait_timeout(LONG).build().unwrap();
    let result = within(Duration::ZERO, || client.lock(NAME));
    assert_matches!(result, Err(Error::Refused { .. }));
}

#[test]
fn tokens_rise_after_the_data_is_flushed_and_after_a_restart() {
    let rig = Rig::new();
    let client = rig.client();
    let first = next_token(&client);
    rig.run("FLUSHALL");
    let second = next_token(&client);
    rig.server.restart();
    let third = next_token(&rig.client());
    assert!(0 < first && first < second && second < third);
}

#[test]
fn tokens_rise_from_a_counter_that_is_ahead_of_the_clock() {
    let rig = Rig::new();
    let client = rig.client();
    let tomorrow = (rig.now_ms() + 86_400_000) * 1000 + 7;
    rig.run(&format!("SET lock:\0fence:0 {tomorrow}"));
    for step in 1..=3 {
        assert_eq!(next_token(&client), (tomorrow + step) * 1024);
    }
}

#[test]
fn a_holder_learns_that_its_key_was_flushed() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = rig.client();
        let extended = kind.request(&client).lock().unwrap();
        let unlocked = kind.request_for(&client, "other").lock().unwrap();
        rig.run("FLUSHALL");
        assert_eq!(loss(extended.extend(LONG * 2)), LossReason::Gone);
        assert!(!extended.is_held());
        assert_eq!(loss(unlocked.unlock()), LossReason::Gone);
        rig.assert_no_keys();
    });
}

#[test]
fn one_names_error_does_not_touch_the_others_in_a_shared_round_trip() {
    const CALLERS: usize = 24;
    let rig = Rig::new();
    let user = rig.user("~lock:[^d]* +@all");
    let client = rig.proxied(|builder| builder.credentials(user).io_timeout(secs(10)));
    rig.run("RPUSH lock:list item");
    rig.proxy.delay(ms(100));

    let before = rig.proxy.requests();
    let results = in_parallel(CALLERS, |index| match index {
        7 => client.try_lock("list"),
        13 => client.try_lock("denied"),
        _ => client.try_lock(format!("free-{index}")),
    });
    let round_trips = rig.proxy.requests() - before;
    assert!(round_trips <= CALLERS as u64 / 2, "{round_trips} trips");

    rig.proxy.restore();
    for (index, result) in results.into_iter().enumerate() {
        match index {
            7 => assert_matches!(busy(result), Blocker::Foreign(_)),
            13 => assert_matches!(result, Err(Error::Refused { .. })),
            _ => result.unwrap().unlock().unwrap(),
        }
    }
    assert_eq!(rig.keys(), ["lock:list"]);
}

#[test]
fn a_key_that_becomes_forbidden_does_not_cost_the_other_locks_their_renewal() {
    let rig = Rig::new();
    let builder = rig.builder().credentials(rig.user("~* +@all"));
    let client = builder.lease(RENEWED).build().unwrap();
    let [before, denied, after] = ["a", "denied", "z"].map(|name| client.lock(name).unwrap());
    rig.user("resetkeys ~lock:[^d]*");
    assert!(denied.wait_lost(LONG));
    assert!(!after.wait_lost(ms(200)));
    before.unlock().unwrap();
    after.unlock().unwrap();
}

#[test]
fn at_maxclients_calls_share_the_connection_that_is_open() {
    let rig = Rig::new();
    let client = rig.proxied(|builder| builder.pool_size(4));
    rig.proxy.delay(ms(2));
    rig.run("CONFIG SET maxclients 1");
    // The load outlasts `io_timeout`, so that a caller who is passed over fails.
    in_parallel(4, |index| {
        let request = client.request(index.to_string());
        let started = Instant::now();
        while started.elapsed() < ms(1500) {
            request.try_lock().unwrap().unlock().unwrap();
        }
    });
    assert_ne!(rig.info("rejected_connections").unwrap(), "0");
    rig.assert_no_keys();
}

//! Finding the primary through sentinels, and following it.

use super::*;
use crate::support::deployment::addresses;
use crate::support::proxy::Proxy;

/// Returns the primary, which the sentinels will not be able to demote.
fn stubborn_primary(deployment: &Sentinel) -> &Server {
    let primary = deployment.primary();
    tell(primary, "ACL SETUSER default -replicaof -slaveof");
    primary
}

/// Whether a lock taken now is stored on the server that the sentinels call primary.
fn locks_on_primary(client: &LockClient, deployment: &Sentinel) -> bool {
    let _guard = client.lock(NAME).unwrap();
    has_key(deployment.primary(), KEY)
}

#[test]
fn sentinels_have_their_own_credentials() {
    let deployment = Sentinel::start();
    let (line, for_sentinels) = acl::documented("redlatch-sentinel");
    let primary = deployment.primary();
    tell(primary, "ACL SETUSER app on >data ~* allchannels +@all");
    tell(primary, "ACL SETUSER default off");
    let mut admins = Vec::new();
    for sentinel in deployment.sentinels() {
        tell(sentinel, line);
        tell(sentinel, "ACL SETUSER watcher on >p@ss +@all");
        let mut admin = sentinel.connection();
        query::<()>(&mut admin, &["ACL", "SETUSER", "default", "off"]);
        admins.push(admin);
    }

    let for_data = Credentials::new("app", "data");
    let builder = LockClient::builder(deployment.url()).credentials(for_data.clone());
    let with = |credentials| builder.clone().sentinel_credentials(credentials).build();
    cycle(&with(for_sentinels).unwrap());
    for admin in &mut admins {
        let refusals = format!("{:?}", query::<redis::Value>(admin, &["ACL", "LOG"]));
        assert!(!refusals.contains("redlatch-sentinel"), "{refusals}");
    }
    assert_matches!(with(for_data), Err(Error::Refused { .. }));
    assert_matches!(builder.build(), Err(Error::Refused { .. }));

    let url = deployment.url().replace("://", "://app:data@");
    let url = format!("{url}/2?sentinel_username=watcher&sentinel_password=p%40ss");
    let client = LockClient::connect(url).unwrap();
    let shown = format!("{client:?}");
    assert!(!shown.contains("p@ss") && !shown.contains("p%40ss"));
    let _guard = client.lock(NAME).unwrap();
    let url = format!("redis://app:data@127.0.0.1:{}/2", primary.port());
    busy(LockClient::connect(url).unwrap().try_lock(NAME));
}

#[test]
fn a_switch_is_followed_while_the_old_primary_stays_one() {
    let deployment = Sentinel::start();
    let old = stubborn_primary(&deployment);
    let connect = |lease| LockClient::builder(deployment.url()).lease(lease).build();
    let (slow, quick) = (connect(LONG).unwrap(), connect(RENEWED).unwrap());
    let token = cycle(&quick);
    cycle(&slow);

    deployment.force_failover();
    within(secs(1), || {
        eventually("the old primary is left", || {
            matches!(slow.try_lock("probe"), Err(Error::Recovering { .. }))
        });
    });
    let mut landed = None;
    eventually("a lock on the new primary", || {
        let guard = quick.lock(NAME).unwrap();
        landed = has_key(deployment.primary(), KEY).then_some(guard);
        landed.is_some()
    });
    assert!(landed.unwrap().fencing_token() > token);
    assert_eq!(info(old, "role"), "master");
}

#[test]
fn sentinels_that_are_silent_or_down_are_passed_over() {
    let deployment = Sentinel::start();
    let (silent, down) = (Proxy::to(deployment.sentinels()[0].port()), Server::start());
    silent.swallow();
    down.kill();
    let rest = addresses([&down, &deployment.sentinels()[2]]);
    let hosts = format!("redis+sentinel://127.0.0.1:{},{rest}", silent.port());

    let builder = LockClient::builder(format!("{hosts}/{SERVICE}")).lease(RENEWED);
    let client = within(secs(1), || builder.build()).unwrap();
    client.try_lock(NAME).unwrap().unlock().unwrap();

    deployment.force_failover();
    eventually("a lock on the new primary", || locks_on_primary(&client, &deployment));

    let unknown = LockClient::connect(format!("{}-misspelt", deployment.url()));
    let text = full_text(&unknown.unwrap_err());
    assert!(text.contains("locks-misspelt"), "{text}");
}

#[test]
fn a_client_suspended_through_a_failover_leaves_the_old_primary_alone() {
    const LEASE: Duration = secs(9);
    let deployment = Sentinel::start();
    let old = stubborn_primary(&deployment);
    let [holder, taker] = [LEASE, RENEWED].map(|lease| Worker::at(&deployment.url(), lease));
    holder.send("read");
    holder.token();
    holder.suspend();
    taker.suspend();
    let (_, took) = timed(|| deployment.force_failover());
    // By then a renewal is due.
    thread::sleep((LEASE / 3).saturating_sub(took));

    let stored = |server| ask::<Option<String>>(server, &format!("GET {KEY}"));
    let before = stored(old);
    let untouched = || stored(old).is_none_or(|value| Some(value) == before);
    // The news must not win the race by luck.
    deployment.sentinels().iter().for_each(Server::suspend);
    taker.send("read");
    holder.resume();
    taker.resume();
    throughout(ms(300), "untouched", untouched);
    deployment.sentinels().iter().for_each(Server::resume);

    taker.token();
    let landed = stored(deployment.primary()).unwrap();
    assert!(landed.contains(&format!(" {} ", taker.pid())), "{landed}");
    assert!(untouched());
}

fn assert_locking_outlasts_the_sentinels(io_timeout: Duration, stop: fn(&Server)) {
    let deployment = Sentinel::start();
    let builder = LockClient::builder(deployment.url()).io_timeout(io_timeout);
    let client = builder.build().unwrap();
    let guard = client.lock("held").unwrap();
    deployment.sentinels().iter().for_each(stop);
    throughout(secs(2), "held", || {
        within(secs(2), || cycle(&client));
        guard.is_held()
    });
    await_renewal(&guard);
}

#[test]
fn locking_goes_on_with_every_sentinel_down_or_silent() {
    let cases: [(_, fn(&Server)); 2] = [("down", Server::kill), ("silent", Server::suspend)];
    side_by_side(&cases, |&stop| assert_locking_outlasts_the_sentinels(secs(1), stop));
}

#[test]
fn a_long_io_timeout_does_not_prolong_the_wait_for_silent_sentinels() {
    assert_locking_outlasts_the_sentinels(secs(4), Server::suspend);
}

#[test]
fn a_sentinel_that_is_reset_to_the_old_primary_moves_no_client_back() {
    let deployment = Sentinel::start();
    let old = stubborn_primary(&deployment);
    let builder = patient(LockClient::builder(deployment.url()));
    let client = builder.lease(RENEWED).build().unwrap();
    deployment.force_failover();
    let on_primary = || locks_on_primary(&client, &deployment);
    eventually("a lock on the new primary", on_primary);

    let reset = &deployment.sentinels()[0];
    tell(reset, &format!("SENTINEL REMOVE {SERVICE}"));
    tell(reset, &format!("SENTINEL MONITOR {SERVICE} 127.0.0.1 {} 2", old.port()));
    throughout(ms(600), "on the new primary", || {
        // A move in either direction would start a pause.
        client.try_lock(NAME).is_ok() && on_primary()
    });
}

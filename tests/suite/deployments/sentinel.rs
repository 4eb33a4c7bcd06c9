//! Finding the primary through sentinels, and following it.

use super::*;
use crate::support::deployment::addresses;
use crate::support::proxy::Proxy;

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
    let old = deployment.primary();
    tell(old, "ACL SETUSER default -replicaof -slaveof");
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
    eventually("a lock on the new primary", || {
        let _guard = client.lock(NAME).unwrap();
        has_key(deployment.primary(), KEY)
    });

    let unknown = LockClient::connect(format!("{}-misspelt", deployment.url()));
    let text = full_text(&unknown.unwrap_err());
    assert!(text.contains("locks-misspelt"), "{text}");
}

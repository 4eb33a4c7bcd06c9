//! Addresses, users and databases.

use redis::IntoConnectionInfo;

use crate::common::*;

/// Checks that `client` keeps its locks in database `db` of the rig's server.
#[track_caller]
fn assert_locks_in(rig: &Rig, db: u8, client: Result<LockClient, Error>) {
    let guard = client.unwrap().lock(NAME).unwrap();
    rig.run(&format!("SELECT {db}"));
    assert_eq!(rig.keys(), [KEY]);
    guard.extend(LONG).unwrap();
    guard.unlock().unwrap();
    rig.assert_no_keys();
}

#[test]
fn a_target_is_a_url_or_connection_info() {
    let rig = Rig::new();
    let url = format!("{}/2", rig.server.url());
    let info = url.as_str().into_connection_info().unwrap();
    assert_locks_in(&rig, 2, LockClient::connect(url.as_str()));
    assert_locks_in(&rig, 2, LockClient::connect(&url));
    assert_locks_in(&rig, 2, LockClient::connect(url));
    assert_locks_in(&rig, 2, LockClient::connect(info));
}

#[test]
fn a_url_carries_user_password_and_database() {
    let rig = Rig::new();
    rig.run("ACL SETUSER app on >p@ss/w:rd ~* +@all");
    rig.run("CONFIG SET requirepass plain");
    let connect = |login: &str, db: u8| {
        let port = rig.server.port();
        LockClient::connect(format!("redis://{login}127.0.0.1:{port}/{db}"))
    };
    assert_locks_in(&rig, 0, connect(":plain@", 0));
    assert_locks_in(&rig, 5, connect("app:p%40ss%2Fw%3Ard@", 5));
    for (login, db) in [("", 0), (":wrong@", 0), ("app:plain@", 0), (":plain@", 99)] {
        let result = within(Duration::ZERO, || connect(login, db));
        assert_matches!(result, Err(Error::Refused { .. }));
    }
}

#[test]
fn a_unix_socket_works_with_user_password_and_database() {
    let rig = Rig::with(&["--unixsocket", "redis.sock"]);
    let path = rig.server.dir().join("redis.sock");
    let connect =
        |scheme, query| LockClient::connect(format!("{scheme}://{}{query}", path.display()));
    assert_locks_in(&rig, 0, connect("unix", ""));

    rig.user("~* +@all");
    rig.run("CONFIG SET requirepass other");
    let login = "?db=3&user=app&pass=app-secret";
    assert_locks_in(&rig, 3, connect("unix", login));
    assert_locks_in(&rig, 3, connect("redis+unix", login));
    assert_matches!(connect("unix", "?pass=wrong"), Err(Error::Refused { .. }));
}

#[test]
fn an_absent_server_fails_the_build_at_once_and_is_named() {
    let rig = Rig::new();
    rig.server.kill();
    let socket = rig.server.dir().join("absent.sock").display().to_string();
    let tcp = format!("127.0.0.1:{}", rig.server.port());
    for (scheme, address) in [("redis", tcp), ("unix", socket)] {
        let url = format!("{scheme}://{address}");
        let error = within(Duration::ZERO, || LockClient::connect(url)).unwrap_err();
        assert_matches!(error, Error::Unreachable { .. } if error.to_string().contains(&address));
        assert!(std::error::Error::source(&error).is_some());
    }
}

#[test]
fn databases_and_prefixes_keep_equal_names_apart() {
    let rig = Rig::new();
    let builders = [
        rig.builder(),
        rig.builder().key_prefix("other/"),
        rig.builder().key_prefix(""),
        LockClient::builder(format!("{}/1", rig.server.url())),
    ];
    let _guards = builders.map(|builder| builder.build().unwrap().try_lock(NAME).unwrap());
    assert_eq!(rig.keys(), ["job", "lock:job", "other/job"]);
}

#[test]
fn an_uncontended_cycle_costs_two_round_trips() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = rig.proxied(|builder| builder.io_timeout(LONG));
        let before = (rig.proxy.requests(), client.stats().round_trips);
        for _ in 0..50 {
            kind.request(&client).lock().unwrap().unlock().unwrap();
        }
        assert_eq!(rig.proxy.requests() - before.0, 100);
        assert_eq!(client.stats().round_trips - before.1, 100);
        assert_eq!(rig.proxy.connections(), 1);
    });
}

#[test]
fn many_threads_share_a_small_pool() {
    let rig = Rig::new();
    let client = rig.proxied(|builder| builder.pool_size(2).io_timeout(LONG));
    rig.proxy.delay(ms(10));
    let before = rig.proxy.requests();
    in_parallel(32, |index| {
        for _ in 0..5 {
            client.lock(index.to_string()).unwrap().unlock().unwrap();
        }
    });
    assert!(rig.proxy.requests() - before < 32 * 5);
    assert!(rig.proxy.connections() <= 2);
    rig.assert_no_keys();
}

//! Bad input gets a clear error at once, and extreme input is honoured.

use crate::common::*;

const YEAR: Duration = secs(365 * 86_400);
const BAD_LEASES: [Duration; 5] =
    [Duration::ZERO, Duration::from_micros(500), ms(9), secs(366 * 86_400), Duration::MAX];

#[track_caller]
fn assert_names<T: std::fmt::Debug>(subject: &str, result: Result<T, Error>) {
    let message = rejected(result);
    assert!(message.contains(subject), "{message:?} lacks {subject:?}");
}

#[test]
fn bad_urls_are_rejected() {
    let urls = [
        "",
        "127.0.0.1",
        "http://127.0.0.1",
        "redis://",
        "redis://127.0.0.1:port",
        "redis://127.0.0.1:99999",
        "redis://127.0.0.1/zero",
        "redis://127.0.0.1/-1",
        "redis://[::1",
        "unix://",
        "redis+sentinel://127.0.0.1:1",
        "redis+sentinel:///service",
        "redis+cluster://",
        "redis+cluster://127.0.0.1:1/3",
    ];
    for url in urls {
        let result = LockClient::builder(url).build_lazy();
        assert!(matches!(result, Err(Error::Config { .. })), "{url}: {result:?}");
    }
}

#[test]
fn misplaced_credentials_are_rejected_and_not_shown() {
    let rig = Rig::new();
    let host = format!("127.0.0.1:{}", rig.server.port());
    let socket = rig.server.dir().join("redis.sock").display().to_string();
    for url in [
        format!("redis+cluster://{host},password=hunter2"),
        format!("redis+cluster://:hunter2@{host},:hunter2@{host}"),
        format!("unix://{socket}?pass=hunter2#hunter2&db=2"),
        format!("unix://app:hunter2@localhost{socket}"),
    ] {
        let builder = LockClient::builder(&url);
        let error = builder.clone().build_lazy().expect_err(&url);
        let shown = format!("{builder:?} {}", full_text(&error));
        assert!(!shown.contains("hunter2"), "{shown}");
        assert_names("credentials", Err::<(), _>(error));
    }
}

#[test]
fn senseless_settings_are_rejected_by_name() {
    let rig = Rig::new();
    let builder = || rig.builder();
    for lease in BAD_LEASES {
        assert_names("lease", builder().lease(lease).build());
    }
    assert_names("max_hold", builder().max_hold(Duration::ZERO).build());
    assert_names("pool_size", builder().pool_size(0).build());
    assert_names("pool_size", builder().pool_size(1025).build());
    assert_names("io_timeout", builder().io_timeout(Duration::ZERO).build());
    assert_names("retry_interval", builder().retry_interval(Duration::ZERO).build());
    assert_names("prefix", builder().key_prefix("p".repeat(257)).build());
}

#[test]
fn huge_settings_work_or_are_rejected_without_a_panic() {
    let rig = Rig::new();
    let setters = [
        LockClientBuilder::wait_timeout,
        LockClientBuilder::retry_interval,
        LockClientBuilder::io_timeout,
        LockClientBuilder::max_hold,
        LockClientBuilder::turn,
    ];
    for set in setters {
        match set(rig.builder(), Duration::MAX).build() {
            Ok(client) => {
                let guard = rig.client().lock(NAME).unwrap();
                busy(within(ms(30), || client.try_lock_for(NAME, ms(30))));
                guard.unlock().unwrap();
                client.lock(NAME).unwrap().unlock().unwrap();
            }
            error => drop(rejected(error)),
        }
    }
}

#[test]
fn bad_requests_are_rejected_without_a_round_trip() {
    let rig = Rig::new();
    let client = rig.client();
    let scripts = rig.scripts_run();
    for name in ["", "\0fence:0", &"n".repeat(1025)] {
        assert_names("name", client.lock(name));
        assert_names("name", client.lock_shared(name));
        assert_names("name", client.lock_all(["fine", name]));
        assert_names("name", client.inspect(name));
        assert_names("name", client.revoke(name, "0".repeat(32)));
    }
    let request = || client.request(NAME);
    for lease in BAD_LEASES {
        assert_names("lease", request().lease(lease).lock());
    }
    assert_names("max_hold", request().max_hold(ms(9)).lock());
    assert_names("label", request().label("l".repeat(257)).lock());
    assert_names("name", client.lock_all([""; 0]));
    assert_names("name", client.lock_all((0..1001).map(|n| n.to_string())));
    assert_names("permit", client.semaphore(NAME, 3).permits(0).lock());
    assert_names("permit", client.semaphore(NAME, 3).permits(4).lock());
    assert_names("permit", request().permits(2).lock());
    assert_names("shared", client.semaphore(NAME, 3).shared().lock());
    assert_names("limit", client.semaphore(NAME, 0).lock());
    let work = |_: &LockGuard| -> Result<(), Error> { panic!("ran") };
    assert_names("remember", client.run_once(NAME, Duration::MAX, work));
    assert_eq!(rig.scripts_run(), scripts);
}

#[test]
fn unusual_names_are_keys_as_they_stand() {
    let rig = Rig::new();
    let client = rig.client();
    let longest = "n".repeat(1024);
    for name in ["two words", "a\r\nb", "a\0b", "名前", "*", "%d", "{x}", &longest] {
        let guard = client.lock(name).unwrap();
        assert_eq!(guard.name(), name);
        assert!(rig.query::<bool>(&["EXISTS", &format!("lock:{name}")]));
        assert_matches!(client.list("").unwrap()[..], [only] if only.name == name);
        guard.unlock().unwrap();
    }
}

#[test]
fn leases_are_kept_exactly() {
    let rig = Rig::new();
    let client = rig.client();
    for lease in [ms(500), ms(61_234), YEAR] {
        let before = rig.now_ms();
        let request = client.request(NAME).lease(lease).auto_renew(false);
        let guard = request.lock().unwrap();
        let (value, after) = (rig.value().unwrap(), rig.now_ms());
        let deadline: i64 = value.split(' ').nth(2).unwrap().parse().unwrap();
        let granted = deadline - lease.as_millis() as i64;
        assert!((before..=after + 1).contains(&granted), "{value}");
        assert!(guard.remaining() <= lease - lease / 100 - ms(2));
    }
}

#[test]
fn a_wait_of_zero_tries_once_and_the_longest_wait_lasts() {
    let rig = Rig::new();
    let (holder, client) = (rig.client(), rig.client());
    let guard = holder.try_lock_for(NAME, Duration::ZERO).unwrap();
    let scripts = rig.scripts_run();
    busy(client.try_lock_for(NAME, Duration::ZERO));
    assert_eq!(rig.scripts_run(), scripts + 1);
    assert!(holder.inspect(NAME).unwrap().waiters.is_empty());

    let waiter = enqueue(&holder, 1, client.request(NAME).wait_timeout(Duration::MAX));
    guard.unlock().unwrap();
    waiter.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_senseless_extension_leaves_the_hold_as_it_was() {
    let rig = Rig::new();
    let guard = rig.client().lock(NAME).unwrap();
    rejected(guard.extend(Duration::MAX));
    assert_matches!(guard.extend(Duration::ZERO), Ok(()) | Err(Error::Config { .. }));
    assert!((LONG / 2..LONG).contains(&guard.remaining()));
    guard.extend(YEAR).unwrap();
    assert!(ms(rig.query(&["PTTL", KEY])) > YEAR - LONG);
    guard.unlock().unwrap();
}

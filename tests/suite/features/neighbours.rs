//! Keys left by the timestamp locks that people move from.

use crate::common::*;

fn recovering(rig: &Rig) -> LockClient {
    rig.builder().recover_stale_keys(true).build().unwrap()
}

/// A timestamp older than the lease.
fn stale(rig: &Rig) -> String {
    (rig.now_ms() - 2 * LONG.as_millis() as i64).to_string()
}

#[test]
fn a_stale_key_is_kept_by_default_and_the_error_says_that_it_has_no_expiry() {
    let rig = Rig::new();
    let stale = stale(&rig);
    rig.query::<()>(&["SET", KEY, &stale]);
    let error = rig.client().try_lock(NAME).unwrap_err();
    assert_matches!(error, Error::Busy { .. } if error.to_string().contains("no expiry"));
    assert_eq!(rig.value(), Some(stale));
}

#[test]
fn exactly_one_of_the_racing_clients_recovers_a_stale_key() {
    let rig = Rig::new();
    let clients = [(); 6].map(|()| recovering(&rig));
    rig.query::<()>(&["SET", KEY, &stale(&rig)]);
    let results = in_parallel(clients.len(), |index| clients[index].try_lock(NAME));
    assert_eq!(results.iter().flatten().count(), 1);
    assert!(rig.query::<i64>(&["PTTL", KEY]) > 0);
}

#[test]
fn a_waiter_recovers_a_key_once_it_is_older_than_the_lease() {
    let rig = Rig::new();
    let request = recovering(&rig).request(NAME).lease(BRIEF);
    let written = rig.now_ms();
    rig.query::<()>(&["SET", KEY, &written.to_string()]);
    let _guard = within(BRIEF, || request.lock().unwrap());
    assert!(rig.now_ms() - written >= BRIEF.as_millis() as i64);
}

#[test]
fn a_short_max_hold_does_not_make_a_key_stale_sooner() {
    let rig = Rig::new();
    rig.run(&format!("SET {KEY} {}", rig.now_ms() - 10_000));
    let request = recovering(&rig).request(NAME).max_hold(secs(5));
    assert_matches!(busy(request.try_lock()), Blocker::Foreign(_));
    request.lease(secs(9)).try_lock().unwrap().unlock().unwrap();
}

#[test]
fn recovery_spares_whatever_is_not_a_stale_timestamp() {
    let rig = Rig::new();
    let (client, stale, now) = (recovering(&rig), stale(&rig), rig.now_ms());
    let spared = [
        format!("{stale} PX 60000"),
        format!("{stale}x"),
        format!("{stale}.5"),
        format!("-{stale}"),
        now.to_string(),
        (now * 2).to_string(),
        (now / 1000).to_string(),
        "42".into(),
        "1e12".into(),
    ];
    for value in spared {
        rig.run(&format!("SET {KEY} {value}"));
        assert_matches!(busy(client.try_lock(NAME)), Blocker::Foreign(_));
        assert_eq!(rig.value().as_deref(), value.split(' ').next());
    }
}

#[test]
fn a_set_nx_client_and_this_library_never_overlap() {
    let rig = Rig::new();
    let (client, resource) = (rig.client(), Mutex::new(()));
    let work = || {
        let _inside = resource.try_lock().expect("both are inside");
        thread::sleep(Duration::from_micros(200));
    };
    in_parallel(3, |index| {
        for _ in 0..30 {
            if index == 0 {
                let set = ["SET", KEY, "theirs", "NX", "PX", "60000"];
                eventually("SET NX wins", || rig.query(&set));
                work();
                assert_eq!(rig.value().unwrap(), "theirs");
                rig.run("DEL lock:job");
            } else {
                let _guard = client.lock(NAME).unwrap();
                work();
            }
            thread::sleep(ms(1));
        }
    });
}

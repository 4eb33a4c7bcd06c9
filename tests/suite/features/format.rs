//! The stored format, which other versions and people with `redis-cli` rely on.

use crate::common::*;

const ID: &str = "0123456789abcdef0123456789abcdef";

/// Stores one entry by hand. It began five seconds ago and ends `left_ms` from now.
fn store(rig: &Rig, state: &str, mode: &str, left_ms: i64) -> String {
    let now = rig.now_ms();
    let (deadline, stamp) = (now + left_ms, (now - 5000) * 1000);
    let value = format!("redlatch1\n{state} {ID} {deadline} {stamp} {mode} web-1 4242 by hand");
    rig.query::<()>(&["SET", KEY, &value, "PX", "60000"]);
    value
}

#[test]
fn a_hold_is_stored_as_one_readable_line() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.request(NAME).label("two words").lock().unwrap();
    let holder = client.inspect(NAME).unwrap().holders.remove(0);
    assert!(holder.id.len() == 32 && holder.id.chars().all(|c| c.is_ascii_hexdigit()));

    let value = rig.value().unwrap();
    let deadline = value.split(' ').nth(2).unwrap();
    let (id, stamp) = (holder.id, guard.fencing_token() / 1024);
    let (host, pid) = (holder.host, std::process::id());
    let line = format!("hold {id} {deadline} {stamp} exclusive {host} {pid} two words");
    assert_eq!(value, format!("redlatch1\n{line}"));
    assert_eq!(rig.query::<i64>(&["GET", "lock:\0fence:0"]), stamp);
    assert_eq!(rig.query::<usize>(&["DBSIZE"]), 2);
}

#[test]
fn holders_written_by_hand_are_honoured() {
    let rig = Rig::new();
    let client = rig.client();
    let entries = [
        ("hold", "exclusive", Kind::Exclusive),
        ("revoked", "exclusive", Kind::Exclusive),
        ("hold", "shared", Kind::Shared),
        ("hold", "permits:2/3", Kind::Permits),
    ];
    for (state, mode, kind) in entries {
        let value = store(&rig, state, mode, 30_000);
        let Blocker::Holder(holder) = busy(kind.rival(&client).try_lock()) else {
            panic!("{value} names no holder");
        };
        assert_eq!((holder.id.as_str(), holder.mode), (ID, kind.mode()));
        assert_eq!((holder.host.as_str(), holder.pid), ("web-1", 4242));
        assert_eq!(holder.label, "by hand");
        assert_eq!(holder.revoked, state == "revoked");
        assert!(!holder.this_process);
        assert!((secs(5)..secs(15)).contains(&holder.age));
        assert!((secs(20)..=secs(30)).contains(&holder.time_left));
        assert_eq!(rig.value(), Some(value));
    }
}

#[test]
fn a_waiter_and_a_done_mark_written_by_hand_are_honoured() {
    let rig = Rig::new();
    let client = rig.client();
    store(&rig, "wait", "exclusive", 30_000);
    assert_matches!(busy(client.try_lock(NAME)), Blocker::Queue);
    assert_matches!(
        client.inspect(NAME).unwrap().waiters[..],
        [waiter] if waiter.pid == 4242 && waiter.label == "by hand" && waiter.waited >= secs(5)
    );

    store(&rig, "done", "exclusive", 30_000);
    let outcome = client.run_once(NAME, LONG, |_| Ok::<_, Error>(()));
    assert_eq!(outcome.unwrap(), RunOnce::AlreadyDone);
}

#[test]
fn an_entry_past_its_deadline_counts_for_nothing_though_the_key_exists() {
    let rig = Rig::new();
    let client = rig.client();
    for state in ["hold", "revoked", "wait", "done"] {
        store(&rig, state, "exclusive", -1);
        assert!(client.list("").unwrap().is_empty());
        client.try_lock(NAME).unwrap().unlock().unwrap();
        rig.assert_no_keys();
    }
}

#[test]
fn another_version_or_a_damaged_value_is_a_foreign_key() {
    let rig = Rig::new();
    let client = rig.client();
    let lapsed = store(&rig, "hold", "exclusive", -1);
    let values = [
        lapsed.replace("redlatch1", "redlatch2"),
        lapsed.replace("redlatch1", "redlatch10"),
        "redlatch1 is what I call my cat".into(),
        "redlatch1\nhold nonsense".into(),
    ];
    for value in values {
        rig.query::<()>(&["SET", KEY, &value]);
        let result = client.try_lock_for(NAME, ms(20));
        assert_eq!(rig.value(), Some(value));
        assert_matches!(busy(result), Blocker::Foreign(_));
    }
}

#[test]
fn a_label_cannot_forge_an_entry() {
    let rig = Rig::new();
    let client = rig.client();
    let label = format!("x\nhold {ID} 99999999999999 1 exclusive web-1 1 forged");
    match client.request(NAME).label(label).lock() {
        Ok(guard) => {
            assert_eq!(client.inspect(NAME).unwrap().holders.len(), 1);
            guard.unlock().unwrap();
        }
        refusal => drop(rejected(refusal)),
    }
    rig.assert_no_keys();
}

//! Inspecting, listing and revoking locks, and a client's counters.

use crate::common::*;

fn only_holder(client: &LockClient) -> Holder {
    let mut holders = client.inspect(NAME).unwrap().holders;
    assert_eq!(holders.len(), 1);
    holders.remove(0)
}

fn listed(client: &LockClient, prefix: &str) -> Vec<String> {
    let locks = client.list(prefix).unwrap();
    locks.into_iter().map(|lock| lock.name).collect()
}

#[test]
fn inspect_shows_the_holder_and_the_line() {
    let rig = Rig::new();
    let operator = rig.client();
    let free = operator.inspect(NAME).unwrap();
    assert!(!free.is_held() && free.mode().is_none() && free.waiters.is_empty());
    assert_eq!(rig.query::<usize>(&["DBSIZE"]), 0);

    let started = Instant::now();
    let guard = rig.client().request(NAME).label("backup é").lock().unwrap();
    let reader = rig.client().request(NAME).shared().label("report");
    let reader = enqueue(&operator, 1, reader);
    throughout(ms(100), "waiting", || !reader.is_finished());
    guard.extend(LONG).unwrap();

    let info = operator.inspect(NAME).unwrap();
    assert_eq!((&*info.name, info.mode()), (NAME, Some(Mode::Exclusive)));
    assert!(info.is_held() && info.foreign.is_none() && info.done_for.is_none());
    let (holder, waiter) = (&info.holders[0], &info.waiters[0]);
    assert_eq!((&*holder.label, holder.pid), ("backup é", std::process::id()));
    assert!(!holder.host.is_empty() && holder.this_process && !holder.revoked);
    assert!((LONG / 2..LONG * 2).contains(&holder.time_left));
    assert_eq!((&*waiter.label, waiter.mode), ("report", Mode::Shared));
    assert_eq!((&waiter.host, waiter.pid), (&holder.host, holder.pid));
    for elapsed in [holder.age, waiter.waited] {
        assert!((ms(98)..started.elapsed() + ms(2)).contains(&elapsed));
    }
    drop(guard);
    reader.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_foreign_key_is_shown_as_such_and_cannot_be_revoked() {
    let rig = Rig::new();
    let operator = rig.client();
    rig.run("SET lock:job theirs PX 60000");
    let info = operator.inspect(NAME).unwrap();
    assert!(info.is_held() && info.holders.is_empty());
    assert!((LONG / 2..=LONG).contains(&info.foreign.unwrap().time_left.unwrap()));
    assert!(!operator.revoke_now(NAME, "0".repeat(32)).unwrap());
    assert_eq!(rig.value().unwrap(), "theirs");
}

#[test]
fn a_line_longer_than_what_is_stored_is_served_to_the_end() {
    let rig = Rig::new();
    let operator = rig.client();
    let guard = operator.lock(NAME).unwrap();
    thread::scope(|scope| {
        for _ in 0..40 {
            let request = rig.client().request(NAME).wait_timeout(LONG);
            scope.spawn(move || request.lock().unwrap().unlock().unwrap());
        }
        eventually("all are waiting", || rig.listeners() == 40);
        await_waiters(&operator, 32);
        guard.unlock().unwrap();
    });
    rig.assert_no_keys();
}

#[test]
fn list_takes_its_prefix_literally() {
    let rig = Rig::new();
    let client = rig.builder().key_prefix("[p]*:").build().unwrap();
    let names = ["a*", "a?", "a[b]", "a\\", "ab", "b"];
    let _guard = client.lock_all(names).unwrap();
    rig.run("SET p:ab outside");
    assert_eq!(listed(&client, ""), names);
    assert_eq!(listed(&client, "a"), names[..5]);
    for name in names {
        assert_eq!(listed(&client, name), [name]);
    }
    assert!(listed(&client, "c").is_empty());
}

#[test]
fn list_scans_many_locks_without_the_keys_command() {
    let rig = Rig::new();
    let builder = rig.builder().credentials(rig.user("~* +@all -keys"));
    let client = builder.build().unwrap();
    let names: Vec<_> = (0..3000).map(|index| format!("{index:04}")).collect();
    let lock = |names| client.lock_all(names).unwrap();
    let _guards: Vec<_> = names.chunks(1000).map(lock).collect();
    assert_eq!(listed(&client, ""), names);
    assert_eq!(listed(&client, "29").len(), 100);
}

#[test]
fn a_revoked_holder_keeps_others_out_until_it_lapses_or_leaves() {
    let rig = Rig::new();
    let operator = rig.client();
    let guard = rig.client().lock(NAME).unwrap();
    assert!(!operator.revoke(NAME, "0".repeat(32)).unwrap());
    assert!(!only_holder(&operator).revoked);

    assert!(operator.revoke(NAME, &only_holder(&operator).id).unwrap());
    assert!(only_holder(&operator).revoked);
    busy(operator.try_lock(NAME));
    assert_eq!(loss(guard.extend(LONG * 2)), LossReason::Revoked);
    assert!(only_holder(&operator).time_left <= LONG);
    drop(guard);
    operator.lock(NAME).unwrap().unlock().unwrap();
}

#[test]
fn a_revocation_or_deletion_is_noticed_during_a_long_extension() {
    let reasons = [LossReason::Revoked, LossReason::Gone];
    in_parallel(reasons.len(), |index| {
        let rig = Rig::new();
        let operator = rig.client();
        let guard = rig.client().request(NAME).lease(RENEWED).lock().unwrap();
        guard.extend(LONG).unwrap();
        match reasons[index] {
            LossReason::Gone => rig.run("DEL lock:job"),
            _ => assert!(operator.revoke(NAME, &only_holder(&operator).id).unwrap()),
        }
        assert!(guard.wait_lost(RENEWED + SLACK));
        assert_eq!(loss(guard.check()), reasons[index]);
    });
}

#[test]
fn the_runbooks_script_revokes_one_holder() {
    let page = include_str!("../../../docs/deployment.md");
    let (_, command) = page.split_once("redis-cli EVAL \"").unwrap();
    let (quoted, args) = command.split_once('"').unwrap();
    assert!(args.starts_with(" 1 lock:report <id>\n"));
    // All that a shell does to this text.
    assert!(!quoted.contains(['$', '`', '!']));
    let script = quoted.replace(r"\\", r"\");

    let rig = Rig::new();
    let operator = rig.client();
    let stuck = rig.client().request(NAME).shared().lease(RENEWED);
    let stuck = stuck.lock().unwrap();
    let id = only_holder(&operator).id;
    let healthy = rig.client().lock_shared(NAME).unwrap();
    assert_eq!(rig.query::<u8>(&["EVAL", &script, "1", KEY, &id]), 1);
    assert!(rig.query::<i64>(&["PTTL", KEY]) > 0);

    assert!(stuck.wait_lost(RENEWED + SLACK));
    assert_eq!(loss(stuck.check()), LossReason::Revoked);
    healthy.extend(LONG * 2).unwrap();
    healthy.unlock().unwrap();
    within(RENEWED, || drop(operator.lock(NAME).unwrap()));
}

#[test]
fn revoke_now_removes_one_holder_at_once() {
    let rig = Rig::new();
    let operator = rig.client();
    let stuck = rig.client().lock_shared(NAME).unwrap();
    let id = only_holder(&operator).id;
    let healthy = rig.client().lock_shared(NAME).unwrap();

    assert!(operator.revoke_now(NAME, &id).unwrap());
    assert!(!operator.revoke_now(NAME, &id).unwrap());
    assert_ne!(only_holder(&operator).id, id);
    healthy.unlock().unwrap();
    let _writer = operator.try_lock(NAME).unwrap();
    assert_matches!(stuck.unlock(), Err(Error::Lost { .. }));
}

#[test]
fn stats_count_what_a_client_and_its_clones_did() {
    let rig = Rig::new();
    let client = rig.client();
    client.clone().lock(NAME).unwrap().unlock().unwrap();
    let _held = rig.client().lock(NAME).unwrap();
    busy(client.try_lock(NAME));
    let (_, waited) = timed(|| busy(client.try_lock_for(NAME, ms(100))));
    let lost = client.lock("other").unwrap();
    rig.run("DEL lock:other");
    loss(lost.extend(LONG));
    loss(lost.unlock());

    let stats = client.stats();
    assert_eq!((stats.grants, stats.passes), (2, 0));
    assert_eq!((stats.busy, stats.lost), (2, 1));
    assert!(stats.round_trips >= 6, "{stats:?}");
    assert!((ms(90)..waited + SLACK).contains(&stats.time_waited));
}

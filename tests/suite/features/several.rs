//! Several names at once.

use crate::common::*;

#[test]
fn names_are_merged_and_sorted_and_each_has_a_token() {
    let rig = Rig::new();
    let client = rig.client();
    let earlier = client.lock("b").unwrap().fencing_token();
    let guard = client.lock_all(["c", "a", "b", "a"]).unwrap();
    assert_eq!(rig.keys(), ["lock:a", "lock:b", "lock:c"]);
    assert!(guard.fencing_tokens().map(|(name, _)| name).eq(["a", "b", "c"]));
    assert_eq!(guard.name(), "a");
    assert_eq!(guard.fencing_token_for("a"), Some(guard.fencing_token()));
    assert!(guard.fencing_token_for("b").unwrap() > earlier);
    assert_eq!(guard.fencing_token_for("d"), None);
    guard.unlock().unwrap();
    rig.assert_no_keys();
}

#[test]
fn one_busy_name_leaves_none_of_the_others_held() {
    let rig = Rig::new();
    let (holder, client) = (rig.client(), rig.client());
    for taken in ["a", "b", "c"] {
        let _guard = holder.lock(taken).unwrap();
        for wait in [Duration::ZERO, ms(50)] {
            let result = client.request_all(["a", "b", "c"]).wait_timeout(wait).lock();
            assert_matches!(result, Err(Error::Busy { name, .. }) if name == taken);
            assert_matches!(holder.list("").unwrap()[..], [only] if only.name == taken);
        }
    }
}

#[test]
fn one_deadline_covers_all_names() {
    let rig = Rig::new();
    let names: Vec<_> = (10..30).map(|index| index.to_string()).collect();
    // The names come free one by one, each well within the wait of the one before.
    for (index, name) in names.iter().enumerate() {
        rig.run(&format!("SET lock:{name} theirs PX {}", 250 * (index + 1)));
    }
    let request = rig.client().request_all(names).wait_timeout(ms(400));
    busy(within(ms(400), || request.lock()));
}

#[test]
fn overlapping_sets_in_any_order_neither_deadlock_nor_overlap() {
    let rig = Rig::new();
    let clients = [rig.client(), rig.client(), rig.client()];
    let accounts = [(); 5].map(Mutex::new);
    in_parallel(9, |index| {
        let mut random = fastrand::Rng::with_seed(index as u64);
        for _ in 0..30 {
            let mut chosen = [0, 1, 2, 3, 4];
            random.shuffle(&mut chosen);
            let chosen = &chosen[..random.usize(1..=4)];
            let names = chosen.iter().map(usize::to_string);
            let _guard = clients[index % 3].lock_all(names).unwrap();
            let enter = |&account: &usize| accounts[account].try_lock().unwrap();
            let _inside: Vec<_> = chosen.iter().map(enter).collect();
            thread::yield_now();
        }
    });
    eventually("no key is left", || rig.keys().is_empty());
}

#[test]
fn names_taken_early_are_still_held_after_a_wait_longer_than_the_lease() {
    let rig = Rig::new();
    let client = rig.client();
    rig.run(&format!("SET lock:b theirs PX {}", RENEWED.as_millis() + 200));
    let request = client.request_all(["a", "b"]).lease(RENEWED);
    let guard = request.auto_renew(false).lock().unwrap();
    assert_eq!(client.list("").unwrap().len(), 2);
    guard.unlock().unwrap();
}

#[test]
fn losing_one_name_loses_the_guard_once_and_frees_the_rest() {
    let rig = Rig::new();
    let request = rig.client().request_all(["a", "b", "c"]).lease(RENEWED);
    let (guard, losses) = (request.lock().unwrap(), Losses::default());
    losses.watch(&guard);
    rig.run("DEL lock:b");
    assert!(guard.wait_lost(LONG));
    assert_matches!(guard.unlock(), Err(Error::Lost { name, .. }) if name == "b");
    eventually("the rest is freed", || rig.keys().is_empty());
    eventually("the callback runs", || losses.count() > 0);
    assert_eq!(losses.count(), 1);
}

#[test]
fn several_names_can_be_shared() {
    let rig = Rig::new();
    let read = |names| rig.client().request_all(names).shared().try_lock().unwrap();
    let _readers = [read(["a", "b"]), read(["b", "c"])];
    for name in ["a", "b", "c"] {
        busy(rig.client().try_lock(name));
    }
}

#[test]
fn free_names_cost_the_same_round_trips_however_many() {
    let rig = Rig::new();
    let client = rig.client();
    let cost = |count: usize| {
        let before = client.stats().round_trips;
        let guard = client.lock_all((0..count).map(|n| n.to_string())).unwrap();
        assert_eq!(rig.keys().len(), count);
        guard.unlock().unwrap();
        client.stats().round_trips - before
    };
    cost(1);
    assert_eq!([2, 100, 1000].map(cost), [2; 3]);
    rig.assert_no_keys();
}

#[test]
fn a_guard_that_had_to_wait_gets_its_whole_term() {
    const TERM: Duration = secs(4);
    in_parallel(2, |index| {
        let rig = Rig::new();
        let (holder, request) = (rig.client(), rig.client().request_all(["a", NAME]));
        let request = match index {
            0 => request.max_hold(TERM),
            _ => request.lease(TERM).auto_renew(false),
        };
        let blocker = holder.lock(NAME).unwrap();
        let waiter = enqueue(&holder, 1, request);
        throughout(ms(400), "waiting", || !waiter.is_finished());
        let freed = Instant::now();
        blocker.unlock().unwrap();

        let guard = waiter.join().unwrap().unwrap();
        for left in [guard.remaining(), ms(rig.query(&["PTTL", "lock:a"]))] {
            assert!(left + freed.elapsed() > TERM - TERM / 50, "{left:?} left");
        }
    });
}

#[test]
fn many_busy_names_cost_a_few_grants_each() {
    let rig = Rig::new();
    let (holder, client) = (rig.client(), rig.client());
    let names: Vec<_> = (10..70).map(|index| index.to_string()).collect();
    let taken = names.iter().step_by(2).map(|name| holder.lock(name).unwrap());
    let taken: Vec<_> = taken.collect();
    let request = client.request_all(&names).wait_timeout(LONG);
    let waiter = thread::spawn(move || request.lock());
    for guard in taken {
        eventually("it waits for this name", || {
            !holder.inspect(guard.name()).unwrap().waiters.is_empty()
        });
    }
    let _guard = waiter.join().unwrap().unwrap();
    let grants = client.stats().grants;
    assert!(grants <= 3 * names.len() as u64, "{grants} grants");
}

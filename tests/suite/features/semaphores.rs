//! Permits.

use crate::common::*;

#[test]
fn permits_are_counted_up_to_the_limit() {
    let rig = Rig::new();
    let (one, other) = (rig.client(), rig.client());
    let take = |client: &LockClient, count| client.semaphore(NAME, 5).permits(count).try_lock();
    let three = take(&one, 3).unwrap();
    busy(take(&one, 3));
    busy(take(&other, 3));
    let _singles = [&one, &other].map(|client| client.semaphore(NAME, 5).try_lock().unwrap());
    busy(take(&other, 1));
    three.unlock().unwrap();
    busy(take(&other, 4));
    take(&other, 3).unwrap().unlock().unwrap();
}

#[test]
fn contending_threads_never_exceed_the_limit() {
    let rig = Rig::new();
    let (clients, in_use) = ([rig.client(), rig.client()], AtomicUsize::new(0));
    let peaks = in_parallel(12, |index| {
        let count = 1 + index % 3;
        let request = clients[index % 2].semaphore(NAME, 4).permits(count as u32);
        let hold = |_| {
            let _guard = request.lock().unwrap();
            in_use.fetch_add(count, SeqCst);
            thread::sleep(ms(1));
            in_use.fetch_sub(count, SeqCst)
        };
        (0..20).map(hold).max().unwrap()
    });
    assert_eq!(peaks.into_iter().max(), Some(4));
    eventually("no key is left", || rig.keys().is_empty());
}

#[test]
fn releasing_an_expired_permit_is_a_loss_and_adds_no_capacity() {
    let rig = Rig::new();
    let permit = rig.client().semaphore(NAME, 2);
    let _kept = permit.lock().unwrap();
    let expired = lapsing(permit.clone());
    let _heir = permit.lock().unwrap();
    assert_eq!(loss(expired.unlock()), LossReason::Expired);
    busy(permit.wait_timeout(ms(100)).lock());
}

#[test]
fn small_requests_do_not_overtake_a_large_one() {
    let rig = Rig::new();
    let client = rig.client();
    let small = client.semaphore(NAME, 3);
    let guard = small.lock().unwrap();
    let large = enqueue(&client, 1, rig.client().semaphore(NAME, 3).permits(3));
    busy(small.try_lock());
    guard.unlock().unwrap();
    large.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn each_caller_is_checked_against_its_own_limit() {
    let rig = Rig::new();
    let client = rig.client();
    let (old, new) = (client.semaphore(NAME, 2), client.semaphore(NAME, 3));
    let [first, _second] = [(); 2].map(|()| old.try_lock().unwrap());
    busy(old.try_lock());
    let third = new.try_lock().unwrap();
    busy(new.try_lock());
    first.unlock().unwrap();
    busy(old.try_lock());
    third.unlock().unwrap();
    old.try_lock().unwrap().unlock().unwrap();
}

#[test]
fn a_semaphore_and_a_lock_on_one_name_are_an_error_at_once() {
    let rig = Rig::new();
    let client = rig.client();
    for other in [client.clone(), rig.client()] {
        for lock in [Kind::Exclusive, Kind::Shared] {
            for (first, second) in [(lock, Kind::Permits), (Kind::Permits, lock)] {
                let _guard = first.request(&client).lock().unwrap();
                let result = within(Duration::ZERO, || second.request(&other).lock());
                assert_matches!(result, Err(Error::MixedModes { name, .. }) if name == NAME);
            }
        }
    }
}

#[test]
fn the_largest_limit_does_not_overflow() {
    let rig = Rig::new();
    let take = |count| rig.client().semaphore(NAME, u32::MAX).permits(count).try_lock();
    let _most = take(u32::MAX - 1).unwrap();
    busy(take(2));
    take(1).unwrap().unlock().unwrap();
}

#[test]
fn a_name_has_a_thousand_holders_at_most() {
    let rig = Rig::new();
    let permit = rig.client().semaphore(NAME, 5000);
    let _first = permit.lock().unwrap();
    // Copies of the first entry stand in for 998 more holders, which are slow to take one by one.
    let mut value = rig.value().unwrap();
    let terms = value.splitn(3, ' ').last().unwrap().to_owned();
    value.extend((0..998).map(|id| format!("\nhold {id:032x} {terms}")));
    rig.query::<()>(&["SET", KEY, &value, "KEEPTTL"]);

    let last = permit.try_lock().unwrap();
    assert_matches!(busy(permit.try_lock()), Blocker::HolderLimit);
    last.unlock().unwrap();
    permit.try_lock().unwrap().unlock().unwrap();
}

#[test]
fn a_waiter_with_a_lower_limit_is_not_overtaken() {
    let rig = Rig::new();
    let client = rig.client();
    let wide = client.semaphore(NAME, 10);
    for waiting in [rig.client(), client.clone()] {
        let guards = [(); 2].map(|()| wide.try_lock().unwrap());
        let narrow = enqueue(&client, 1, waiting.semaphore(NAME, 2));
        busy(wide.try_lock());
        busy(rig.client().semaphore(NAME, 10).try_lock());
        drop(guards);
        narrow.join().unwrap().unwrap().unlock().unwrap();
    }
}

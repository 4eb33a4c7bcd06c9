//! Passing a lease between the threads of one client.

use crate::common::*;

/// The longest turn that the tests ask for; it makes passing certain.
const TURN: Duration = secs(1);

/// Unlocks `guard` once `request` has had time to queue behind it, and returns the next guard.
fn hand_over(guard: LockGuard, request: LockRequest) -> LockGuard {
    let waiter = thread::spawn(move || request.lock());
    throughout(ms(60), "waiting", || !waiter.is_finished());
    guard.unlock().unwrap();
    waiter.join().unwrap().unwrap()
}

/// Hands over from `first` to `second` until that is a pass, which a slow thread can miss.
fn passed(client: &LockClient, first: &LockRequest, second: &LockRequest) -> (Losses, LockGuard) {
    for _ in 0..10 {
        let (guard, losses) = (first.lock().unwrap(), Losses::default());
        losses.watch(&guard);
        let passes = client.stats().passes;
        let next = hand_over(guard, second.clone());
        if client.stats().passes > passes {
            return (losses, next);
        }
    }
    panic!("the lease was never passed");
}

/// Runs 8 threads through 25 short holds each.
fn crowd(client: &LockClient) -> Stats {
    let last_token = Mutex::new(0);
    in_parallel(8, |_| {
        for _ in 0..25 {
            let guard = client.lock(NAME).unwrap();
            let mut last_token = last_token.try_lock().unwrap();
            assert!(guard.fencing_token() > *last_token);
            *last_token = guard.fencing_token();
            thread::sleep(Duration::from_micros(100));
        }
    });
    client.stats()
}

#[test]
fn contending_threads_pass_the_lease_without_round_trips() {
    let rig = Rig::new();
    let stats = crowd(&rig.builder().turn(TURN).build().unwrap());
    assert_eq!(stats.grants + stats.passes, 200);
    assert!(stats.passes > 100 && stats.round_trips < 200, "{stats:?}");
    rig.assert_no_keys();
}

#[test]
fn a_turn_of_zero_sends_every_grant_through_redis() {
    let rig = Rig::new();
    let stats = crowd(&rig.builder().turn(Duration::ZERO).build().unwrap());
    assert_eq!((stats.grants, stats.passes), (200, 0));
}

#[test]
fn tokens_keep_rising_when_a_turn_has_more_passes_than_a_grant_has_tokens() {
    let rig = Rig::new();
    let client = rig.builder().turn(TURN).build().unwrap();
    let tokens = Mutex::new(Vec::new());
    in_parallel(4, |_| {
        for _ in 0..1500 {
            let guard = client.lock(NAME).unwrap();
            tokens.lock().unwrap().push(guard.fencing_token());
            thread::yield_now();
        }
    });
    let mut tokens = tokens.into_inner().unwrap();
    assert!(tokens.is_sorted_by(|a, b| a < b));
    // The low ten bits count passes, and must never carry into those that the server issued.
    tokens.dedup_by_key(|token| *token / 1024);
    assert_eq!(tokens.len() as u64, client.stats().grants);
}

#[test]
fn a_lease_is_not_passed_on_other_terms_or_after_an_extension() {
    let rig = Rig::new();
    let client = rig.builder().turn(TURN).build().unwrap();
    let plain = || client.request(NAME);

    let guard = hand_over(plain().lock().unwrap(), plain().lease(LONG / 2));
    assert!(ms(rig.query(&["PTTL", KEY])) <= LONG / 2);
    let guard = hand_over(guard, plain().label("second"));
    assert_eq!(client.inspect(NAME).unwrap().holders[0].label, "second");
    let guard = hand_over(guard, plain());
    guard.extend(LONG * 10).unwrap();
    let _guard = hand_over(guard, plain());
    assert!(ms(rig.query(&["PTTL", KEY])) <= LONG);
    assert_eq!(client.stats().passes, 0);
}

#[test]
fn a_passed_lease_is_renewed_and_its_loss_reaches_only_the_current_guard() {
    let rig = Rig::new();
    let client = rig.builder().turn(TURN).lease(RENEWED).build().unwrap();
    let request = client.request(NAME);
    let (earlier, guard) = passed(&client, &request, &request);
    assert!(!guard.wait_lost(RENEWED));

    let current = Losses::default();
    current.watch(&guard);
    rig.run("DEL lock:job");
    eventually("the callback runs", || current.count() == 1);
    assert_eq!(earlier.count(), 0);
}

#[test]
fn waiters_that_time_out_as_the_lease_is_passed_do_not_strand_it() {
    let rig = Rig::new();
    let client = rig.client();
    in_parallel(8, |index| {
        let mut random = fastrand::Rng::with_seed(index as u64);
        for _ in 0..300 {
            match client.try_lock_for(NAME, Duration::from_micros(random.u64(..400))) {
                Ok(_guard) => thread::sleep(Duration::from_micros(random.u64(..200))),
                refusal => drop(busy(refusal)),
            }
        }
    });
    within(ms(500), || eventually("no key", || rig.keys().is_empty()));
}

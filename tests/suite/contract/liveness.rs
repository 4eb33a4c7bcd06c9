//! Calls return on time, and nothing stays stuck.

use super::*;

pub fn a_wait_ends_at_its_deadline_and_leaves_the_line(case: &Case) {
    let (client, wait) = (case.client(), ms(200));
    let guard = case.kind.request(&client).lock().unwrap();
    let rivals = [case.kind.rival(&client), case.rival()];
    in_parallel(rivals.len(), |index| {
        let rival = rivals[index].clone().wait_timeout(wait);
        let work = |_: &LockGuard| -> Result<(), Error> { panic!("ran without the lock") };
        let (result, took) = within(wait, || timed(|| rival.with_lock(work)));
        busy(result);
        assert!(took >= wait, "gave up after {took:?}");
    });
    within(ms(500), || await_waiters(&client, 0));
    guard.unlock().unwrap();
    within(ms(500), || eventually("no key", || case.lock_keys().is_empty()));
}

pub fn cancelling_ends_a_wait_but_not_a_hold(case: &Case) {
    let (client, cancel) = (case.client(), CancelToken::new());
    let guard = case.request().cancel_on(&cancel).lock().unwrap();
    let rival = case.rival().wait_timeout(Duration::MAX).cancel_on(&cancel);
    let waiter = enqueue(&client, 1, rival);
    cancel.cancel();
    let result = within(Duration::ZERO, || waiter.join().unwrap());
    assert_matches!(result, Err(Error::Cancelled { .. }));
    await_waiters(&client, 0);
    guard.unlock().unwrap();
}

pub fn a_forgotten_guard_blocks_for_one_lease(case: &Case) {
    let client = case.client();
    for rival in [case.kind.rival(&client), case.rival()] {
        let started = Instant::now();
        std::mem::forget(lapsing(case.kind.request(&client)));
        let guard = within(BRIEF, || rival.lock().unwrap());
        assert!(started.elapsed() >= BRIEF - ms(10));
        guard.unlock().unwrap();
    }
}

pub fn max_hold_ends_renewal(case: &Case) {
    let (rival, max_hold) = (case.rival(), RENEWED + ms(200));
    let request = case.request().lease(RENEWED).max_hold(max_hold);
    let started = Instant::now();
    let guard = request.lock().unwrap();
    let _next = within(max_hold + RENEWED, || rival.lock().unwrap());
    assert!(started.elapsed() > RENEWED + ms(100));
    assert_eq!(loss(guard.check()), LossReason::MaxHold);
}

pub fn calls_return_in_time_when_no_primary_answers(deployment: &Deployment) {
    let (wait, io_timeout) = (ms(200), ms(500));
    let holds = Mutex::new(Vec::new());
    each_kind(|kind| {
        let builder = Case::new(deployment, kind).builder();
        let client = builder.io_timeout(io_timeout).build_lazy().unwrap();
        let guard = kind.request(&client).lock().unwrap();
        holds.lock().unwrap().push((kind, client, guard));
    });
    deployment.primaries().iter().for_each(|node| node.suspend());

    let unreachable = |limit, call: &mut dyn FnMut() -> Result<(), Error>| {
        assert_matches!(within(limit, call), Err(Error::Unreachable { .. }));
    };
    thread::scope(|scope| {
        for (kind, client, guard) in holds.into_inner().unwrap() {
            let request = kind.request_for(&client, "free").wait_timeout(wait);
            let mut guard = Some(guard);
            scope.spawn(move || unreachable(wait + io_timeout, &mut || request.lock().map(drop)));
            scope.spawn(move || unreachable(io_timeout, &mut || guard.take().unwrap().unlock()));
            scope.spawn(move || unreachable(io_timeout, &mut || client.list("").map(drop)));
        }
    });
}

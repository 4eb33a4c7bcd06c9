//! What a guard offers: closures, loss signals, cancellation and hold limits.

use crate::common::*;

#[derive(Debug)]
enum JobError {
    Lock(Error),
    Own,
}

impl From<Error> for JobError {
    fn from(error: Error) -> JobError {
        JobError::Lock(error)
    }
}

#[test]
fn a_guard_outlives_its_client_and_moves_between_threads() {
    fn shareable<T: Send + Sync + std::fmt::Debug + 'static>(value: T) -> T {
        value
    }
    let rig = Rig::new();
    let request = shareable(shareable(rig.client()).request(NAME)).lease(RENEWED);
    let guard = shareable(request.lock().unwrap());
    drop(request);
    assert!(!guard.wait_lost(RENEWED + ms(100)));
    shareable(thread::spawn(|| guard.unlock()).join().unwrap()).unwrap();
    rig.assert_no_keys();
}

#[test]
fn a_thread_cannot_reenter_and_is_told_that_it_holds_the_lock() {
    let rig = Rig::new();
    let client = rig.client();
    let _guard = client.request(NAME).label("nightly").lock().unwrap();
    let text = client.try_lock_for(NAME, ms(20)).unwrap_err().to_string();
    for part in [NAME, "this process", "nightly"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn with_lock_releases_and_reports_the_closures_error_before_a_loss() {
    let rig = Rig::new();
    let client = rig.client();
    let run = |result: Result<u8, JobError>, delete: bool| {
        let result = client.with_lock(NAME, |guard| {
            assert!(guard.is_held() && rig.value().is_some());
            if delete {
                rig.run("DEL lock:job");
            }
            result
        });
        rig.assert_no_keys();
        result
    };
    assert_matches!(run(Ok(7), false), Ok(7));
    assert_matches!(run(Err(JobError::Own), false), Err(JobError::Own));
    assert_matches!(run(Ok(7), true), Err(JobError::Lock(Error::Lost { .. })));
    assert_matches!(run(Err(JobError::Own), true), Err(JobError::Own));
}

#[test]
fn each_loss_callback_runs_once_even_if_it_comes_late() {
    let rig = Rig::new();
    let guard = lapsing(rig.client().request(NAME));
    let losses = Losses::default();
    losses.watch(&guard);
    losses.watch(&guard);
    assert!(within(BRIEF, || guard.wait_lost(Duration::MAX)));
    eventually("both callbacks run", || losses.count() == 2);
    losses.watch(&guard);
    assert_eq!(losses.count(), 3);
    drop(guard);
    throughout(ms(50), "three calls", || losses.count() == 3);
}

#[test]
fn a_loss_callback_may_use_the_client() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = lapsing(client.request(NAME));
    let (sender, retaken) = mpsc::channel();
    guard.on_lost(move || sender.send(client.lock(NAME)).unwrap());
    let retaken = retaken.recv_timeout(LONG).unwrap().unwrap();
    assert!(retaken.fencing_token() > guard.fencing_token());
}

#[test]
fn wait_lost_ends_on_timeout_and_on_cancel_while_the_hold_goes_on() {
    let rig = Rig::new();
    let cancel = CancelToken::new();
    let guard = rig.client().request(NAME).cancel_on(&cancel).lock().unwrap();
    let (lost, took) = timed(|| guard.wait_lost(ms(50)));
    assert!(!lost && took >= ms(50));
    thread::scope(|scope| {
        let leader = scope.spawn(|| guard.wait_lost(LONG));
        throughout(ms(50), "waiting", || !leader.is_finished());
        cancel.clone().cancel();
        assert!(!within(Duration::ZERO, || leader.join().unwrap()));
    });
    assert!(cancel.is_cancelled());
    guard.unlock().unwrap();
}

#[test]
fn a_cancelled_token_stops_a_request_before_it_takes_a_free_lock() {
    let rig = Rig::new();
    let cancel = CancelToken::new();
    cancel.cancel();
    let result = rig.client().request(NAME).cancel_on(&cancel).lock();
    assert_matches!(result, Err(Error::Cancelled { name, .. }) if name == NAME);
    rig.assert_no_keys();
}

#[test]
fn cancelling_one_thread_leaves_the_others_of_its_client_waiting() {
    let rig = Rig::new();
    let (holder, client) = (rig.client(), rig.client());
    let guard = holder.lock(NAME).unwrap();
    let (first, second) = (CancelToken::new(), CancelToken::new());
    let head = enqueue(&holder, 1, client.request(NAME).cancel_on(&first));
    let follower = enqueue(&holder, 1, client.request(NAME).cancel_on(&second));
    let patient = enqueue(&holder, 1, client.request(NAME));
    for (cancel, waiter) in [(second, follower), (first, head)] {
        throughout(ms(40), "waiting", || !waiter.is_finished());
        cancel.cancel();
        let result = within(Duration::ZERO, || waiter.join().unwrap());
        assert_matches!(result, Err(Error::Cancelled { .. }));
    }
    guard.unlock().unwrap();
    patient.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn the_builders_max_hold_applies_unless_the_request_has_its_own() {
    let rig = Rig::new();
    let client = rig.builder().max_hold(BRIEF).build().unwrap();
    let unlimited = client.request("other").max_hold(Duration::MAX);
    let unlimited = unlimited.lock().unwrap();
    let limited = client.lock(NAME).unwrap();
    assert!(limited.remaining() <= BRIEF);

    // The lease is far longer, yet others need not wait for it.
    within(BRIEF, || drop(rig.client().lock(NAME).unwrap()));
    assert_eq!(loss(limited.unlock()), LossReason::MaxHold);
    unlimited.unlock().unwrap();
}

#[test]
fn an_extension_cannot_pass_max_hold() {
    let rig = Rig::new();
    let request = rig.client().request(NAME).lease(secs(5)).max_hold(LONG);
    let guard = request.lock().unwrap();
    assert!(rejected(guard.extend(LONG * 2)).contains("max_hold"));
    guard.extend(LONG / 2).unwrap();
    assert!(guard.remaining() > LONG / 4);
}

//! Work that only the first to arrive does.

use crate::common::*;

fn succeed(_: &LockGuard) -> Result<u8, Error> {
    Ok(7)
}

#[track_caller]
fn run(client: &LockClient) -> RunOnce<u8> {
    client.run_once(NAME, LONG, succeed).unwrap()
}

#[test]
fn done_is_remembered_for_the_stated_time() {
    let rig = Rig::new();
    let client = rig.client();
    let started = Instant::now();
    let outcome = client.run_once(NAME, BRIEF, succeed);
    assert_eq!(outcome.unwrap(), RunOnce::Ran(7));
    within(BRIEF, || eventually("a rerun", || run(&client) == RunOnce::Ran(7)));
    assert!(started.elapsed() >= BRIEF - ms(2));

    assert_eq!(run(&rig.client()), RunOnce::AlreadyDone);
    let info = client.inspect(NAME).unwrap();
    assert!(!info.is_held() && (LONG / 2..=LONG).contains(&info.done_for.unwrap()));
    assert!(client.list("").unwrap().is_empty());
}

#[test]
fn a_caller_can_be_told_of_a_run_in_progress_or_wait_for_it() {
    let rig = Rig::new();
    let (runner, other) = (rig.client(), rig.client());
    thread::scope(|scope| {
        let outcome = runner.run_once(NAME, LONG, |_| {
            for client in [&runner, &other] {
                let request = client.request(NAME).wait_timeout(ms(30));
                assert_eq!(request.try_run_once(LONG, succeed)?, RunOnce::InProgress);
                busy(request.run_once(LONG, succeed));
            }
            await_waiters(&runner, 0);
            scope.spawn(|| assert_eq!(run(&runner), RunOnce::AlreadyDone));
            scope.spawn(|| assert_eq!(run(&other), RunOnce::AlreadyDone));
            eventually("a waiter", || !other.inspect(NAME).unwrap().waiters.is_empty());
            Ok::<_, Error>(())
        });
        assert_eq!(outcome.unwrap(), RunOnce::Ran(()));
    });
}

#[test]
fn after_an_error_or_a_panic_the_next_caller_runs_the_work() {
    let rig = Rig::new();
    let client = rig.client();
    let fail = |_: &LockGuard| Err::<(), Box<dyn std::error::Error>>("it failed".into());
    let error = client.run_once(NAME, LONG, fail).unwrap_err();
    assert_eq!(error.to_string(), "it failed");
    rig.assert_no_keys();

    let request = client.request(NAME);
    let panic = |_: &LockGuard| -> Result<(), Error> { panic!("the work failed") };
    let runner = thread::spawn(move || request.run_once(LONG, panic));
    runner.join().unwrap_err();
    rig.assert_no_keys();
    assert_eq!(run(&client), RunOnce::Ran(7));
}

#[test]
fn a_runner_that_lost_the_lock_cannot_record_done() {
    let rig = Rig::new();
    let (client, mut successor) = (rig.client(), None);
    let result = client.run_once(NAME, LONG, |_| {
        rig.run("DEL lock:job");
        successor = Some(rig.client().lock(NAME)?);
        Ok(())
    });
    assert_eq!(loss(result), LossReason::Gone);
    successor.unwrap().unlock().unwrap();
    assert_eq!(run(&client), RunOnce::Ran(7));
}

#[test]
fn a_lost_reply_to_the_done_mark_is_no_loss() {
    let rig = Rig::new();
    let outcome = rig.proxied(|builder| builder).run_once(NAME, LONG, |guard| {
        rig.proxy.close_at_next_reply();
        succeed(guard)
    });
    assert_eq!(outcome.unwrap(), RunOnce::Ran(7));
    assert_eq!(rig.proxy.discarded(), 1);
    assert_eq!(run(&rig.client()), RunOnce::AlreadyDone);
}

#[test]
fn a_plain_lock_ignores_and_keeps_the_done_mark() {
    let rig = Rig::new();
    let client = rig.client();
    assert_eq!(run(&client), RunOnce::Ran(7));
    let guard = client.try_lock(NAME).unwrap();
    assert_eq!(run(&rig.client()), RunOnce::AlreadyDone);
    guard.unlock().unwrap();
    assert_eq!(run(&client), RunOnce::AlreadyDone);
}

#[test]
fn done_is_reported_while_the_same_client_holds_a_plain_lock() {
    let rig = Rig::new();
    let client = rig.client();
    assert_eq!(run(&client), RunOnce::Ran(7));
    let _guard = client.lock(NAME).unwrap();
    let outcome = client.request(NAME).try_run_once(LONG, succeed);
    assert_eq!(outcome.unwrap(), RunOnce::AlreadyDone);
}

#[test]
fn a_full_server_still_records_done() {
    let rig = Rig::new();
    let client = rig.client();
    let outcome = client.run_once(NAME, LONG, |guard| {
        rig.run("CONFIG SET maxmemory 1");
        succeed(guard)
    });
    assert_eq!(outcome.unwrap(), RunOnce::Ran(7));
    assert_eq!(run(&client), RunOnce::AlreadyDone);
}

#[test]
fn only_an_exclusive_hold_of_one_name_can_run_once() {
    let rig = Rig::new();
    for kind in [Kind::Shared, Kind::Permits, Kind::Several] {
        rejected(kind.request(&rig.client()).run_once(LONG, succeed));
    }
}

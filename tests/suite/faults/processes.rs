//! Holders and waiters in other processes, which are killed and suspended.

use crate::common::*;

/// Starts workers that stand in line one after another, each to lock and unlock once.
fn line_of_workers(rig: &Rig, count: usize) -> Vec<Worker> {
    let observer = rig.client();
    let join = |place| {
        let worker = Worker::start(rig, LONG);
        worker.send("cycle");
        await_waiters(&observer, place);
        worker
    };
    (1..=count).map(join).collect()
}

/// When the server granted `token`, by its own clock.
fn granted_at(token: i64) -> Duration {
    Duration::from_micros(token as u64 / 1024)
}

#[test]
fn processes_get_the_lock_in_arrival_order() {
    let rig = Rig::new();
    let guard = rig.client().lock(NAME).unwrap();
    let workers = line_of_workers(&rig, 6);
    let line = rig.client().inspect(NAME).unwrap().waiters;
    assert!(line.iter().map(|w| w.pid).eq(workers.iter().map(|w| w.pid())));
    guard.unlock().unwrap();
    let tokens: Vec<_> = workers.iter().map(Worker::token).collect();
    assert!(tokens.is_sorted(), "{tokens:?}");
}

#[test]
fn many_dead_waiters_block_for_half_a_second_in_all() {
    at_best(ms(500), || {
        let rig = Rig::new();
        let guard = rig.client().lock(NAME).unwrap();
        let mut workers = line_of_workers(&rig, 21);
        let survivor = workers.pop().unwrap();
        let (value, now) = (rig.value().unwrap(), rig.now_ms());
        for place in value.lines().filter(|line| line.starts_with("wait ")) {
            let deadline: i64 = place.split(' ').nth(2).unwrap().parse().unwrap();
            assert!(deadline <= now + 500, "at {now}: {place}");
        }

        drop(workers);
        let all_dead = ms(rig.now_ms() as u64);
        guard.unlock().unwrap();
        let token = within(ms(500), || survivor.token());
        rig.assert_no_keys();
        granted_at(token) - all_dead
    });
}

#[test]
fn a_suspended_waiter_misses_its_turn_and_queues_again() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.lock(NAME).unwrap();
    let sleeper = line_of_workers(&rig, 1).remove(0);
    sleeper.suspend();
    guard.unlock().unwrap();
    let overtaker = within(ms(500), || client.lock(NAME).unwrap());

    sleeper.resume();
    await_waiters(&client, 1);
    let token = overtaker.fencing_token();
    overtaker.unlock().unwrap();
    assert!(sleeper.token() > token);
}

#[test]
fn a_waiter_whose_place_lapsed_gets_it_back() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.lock(NAME).unwrap();
    let workers = line_of_workers(&rig, 2);
    workers[0].suspend();
    await_waiters(&client, 1);
    workers[0].resume();
    await_waiters(&client, 2);
    guard.unlock().unwrap();
    assert!(workers[0].token() < workers[1].token());
}

#[test]
fn a_holder_that_exits_without_releasing_blocks_for_the_rest_of_its_lease() {
    let rig = Rig::new();
    let (client, lease) = (rig.client(), secs(1));
    at_best(lease + ms(30), || {
        let holder = Worker::start(&rig, lease);
        holder.send("lock\nexit");
        let first = holder.token();
        let next = within(lease, || client.lock(NAME).unwrap());
        let blocked = granted_at(next.fencing_token()) - granted_at(first);
        assert!(blocked >= lease - ms(1), "{blocked:?}");
        blocked
    });
}

#[test]
fn a_holder_suspended_past_its_lease_stays_lost() {
    let rig = Rig::new();
    let sleeper = Worker::holding(&rig, BRIEF, "lock");
    sleeper.suspend();
    rig.client().lock(NAME).unwrap().unlock().unwrap();
    sleeper.send("held");
    sleeper.resume();
    assert_eq!(sleeper.receive(), "false");
    throughout(BRIEF, "absent", || rig.value().is_none());
    assert_eq!(sleeper.ask("held"), "false");
    assert!(sleeper.ask("unlock").starts_with("Lost"));
}

#[test]
fn a_short_suspension_during_a_call_is_not_an_error() {
    let rig = Rig::new();
    let worker = Worker::holding(&rig, LONG, "lock");
    // The stop interrupts the read of the reply.
    rig.run("CLIENT PAUSE 60000 WRITE");
    worker.send("unlock");
    eventually("the release is waiting", || rig.info("blocked_clients").unwrap() != "0");
    worker.suspend();
    worker.resume();
    rig.run("CLIENT UNPAUSE");
    assert_eq!(worker.receive(), "unlocked");
}

#[test]
fn a_dead_reader_with_a_short_lease_does_not_shorten_a_longer_one() {
    let rig = Rig::new();
    let client = rig.client();
    let reader = client.lock_shared(NAME).unwrap();
    drop(Worker::holding(&rig, BRIEF, "read"));
    busy(rig.client().try_lock_for(NAME, BRIEF * 2));
    assert_eq!(client.inspect(NAME).unwrap().holders.len(), 1);
    reader.unlock().unwrap();
}

#[test]
fn a_live_holders_renewal_does_not_keep_a_dead_one_alive() {
    in_parallel(2, |index| {
        let command = ["read", "permit"][index];
        let rig = Rig::new();
        let client = rig.client();
        let [live, dead] = [(); 2].map(|()| Worker::holding(&rig, RENEWED, command));
        drop(dead);
        within(RENEWED, || {
            eventually("the dead holder lapses", || {
                let holders = client.inspect(NAME).unwrap().holders;
                holders.iter().map(|holder| holder.pid).eq([live.pid()])
            });
        });
        let _heir = Worker::holding(&rig, LONG, command);
        assert_eq!(live.ask("unlock"), "unlocked");
    });
}

#[test]
fn work_whose_process_crashed_is_run_by_the_next_caller() {
    let rig = Rig::new();
    let client = rig.client();
    let runner = Worker::holding(&rig, RENEWED, "run-for-ever");
    let work = |_: &LockGuard| Ok::<_, Error>("again");
    let outcome = client.request(NAME).try_run_once(LONG, work);
    assert_eq!(outcome.unwrap(), RunOnce::InProgress);
    drop(runner);
    let outcome = within(RENEWED, || client.run_once(NAME, LONG, work));
    assert_eq!(outcome.unwrap(), RunOnce::Ran("again"));
}

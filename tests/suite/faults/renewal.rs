//! Renewal goes on when it should, and only then.

use crate::common::*;
use crate::support::proxy::Proxy;

/// Long enough to survive one failed renewal on a busy machine.
const LEASE: Duration = secs(2);

/// Checks that the hold outlives the validity that it has now.
#[track_caller]
fn assert_renewed(guard: &LockGuard) {
    let lost = guard.wait_lost(guard.remaining() + ms(100));
    assert!(!lost, "{:?}", guard.check());
}

/// Waits until the end of the hold has moved.
#[track_caller]
fn await_renewal(guard: &LockGuard) {
    let old_validity = guard.remaining() + ms(100);
    let started = Instant::now();
    eventually("a renewal", || {
        guard.check().unwrap();
        started.elapsed() + guard.remaining() > old_validity
    });
}

#[test]
fn locks_dropped_at_once_leave_no_key_no_renewal_and_no_callback() {
    let rig = Rig::new();
    let client = rig.builder().lease(ms(300)).build().unwrap();
    let losses = Losses::default();
    let stalls = in_parallel(4, |thread| {
        let stalled = |round: &usize| {
            let name = format!("name-{}", (thread + round) % 7);
            let guard = client.lock(name).unwrap();
            losses.watch(&guard);
            let remaining = guard.remaining();
            timed(|| drop(guard)).1 + ms(50) >= remaining
        };
        (0..500).filter(stalled).count()
    });
    eventually("no key is left", || rig.keys().is_empty());
    let scripts = rig.scripts_run();
    throughout(ms(400), "idle", || rig.scripts_run() == scripts);
    // Only a thread that was off the processor for a whole lease may have lost its lock.
    assert!(losses.count() <= stalls.iter().sum());
}

#[test]
fn a_renewal_that_times_out_or_is_reset_is_retried_in_time() {
    assert_survives_a_failed_renewal(await_renewal);
}

#[test]
fn a_renewal_whose_connection_fails_to_open_is_retried_in_time() {
    assert_survives_a_failed_renewal(|_| ());
}

/// Fails the first renewal after `prepare`, on a client whose `io_timeout` exceeds its lease.
fn assert_survives_a_failed_renewal(prepare: impl Fn(&LockGuard) + Sync) {
    let faults = [Proxy::drop_next_reply, Proxy::close_at_next_reply];
    in_parallel(faults.len(), |index| {
        let rig = Rig::new();
        let client = rig.proxied(|builder| builder.lease(LEASE).io_timeout(LEASE * 2));
        let guard = client.lock(NAME).unwrap();
        prepare(&guard);
        faults[index](&rig.proxy);
        assert_renewed(&guard);
        assert_eq!(rig.proxy.discarded(), 1);
        busy(rig.client().try_lock(NAME));
        guard.unlock().unwrap();
    });
}

#[test]
fn a_lost_reply_to_a_long_leases_renewal_does_not_cost_a_short_lease() {
    at_best(0, || {
        let rig = Rig::new();
        let client = rig.proxied(|builder| builder.io_timeout(secs(4)));
        let long = client.request("long").lease(ms(4500)).lock().unwrap();
        // This opens the connection that renewals use.
        await_renewal(&client.request(NAME).lease(RENEWED).lock().unwrap());
        rig.proxy.drop_next_reply();
        eventually("the reply is lost", || rig.proxy.discarded() == 1);
        let short = client.request(NAME).lease(ms(900)).lock().unwrap();
        let lost = short.wait_lost(secs(1));
        long.check().unwrap();
        u8::from(lost)
    });
}

#[test]
fn renewal_survives_a_link_that_turns_slow_but_stays_within_io_timeout() {
    let rig = Rig::new();
    let client = rig.proxied(|builder| builder.io_timeout(secs(2)));
    await_renewal(&client.request(NAME).lease(RENEWED).lock().unwrap());
    let guard = client.request(NAME).lease(secs(5)).lock().unwrap();
    rig.proxy.delay(ms(1100));
    await_renewal(&guard);
}

#[test]
fn a_cancelled_wait_on_a_slow_link_does_not_discard_the_other_connections() {
    let rig = Rig::new();
    let holder = rig.client();
    let _held = holder.lock(NAME).unwrap();
    // Longer than a cancelled wait stays to give up its place, so that costs its own connection.
    rig.proxy.delay(ms(300));
    let user = rig.user("~* &* +@all");
    let client = rig.proxied(|builder| builder.credentials(user).io_timeout(secs(10)));
    let kept = client.request("kept").lease(secs(4)).lock().unwrap();
    let cancel = CancelToken::new();
    let waiter = enqueue(&holder, 1, client.request(NAME).cancel_on(&cancel));
    await_renewal(&kept);

    let script_runners = || -> Vec<String> {
        let list: String = rig.query(&["CLIENT", "LIST"]);
        let lines =
            list.lines().filter(|line| line.contains("cmd=eval") && line.contains("user=app"));
        lines.map(|line| line.split(' ').take(1).collect()).collect()
    };
    let before = script_runners();
    cancel.cancel();
    assert_matches!(waiter.join().unwrap(), Err(Error::Cancelled { .. }));
    await_renewal(&kept);
    let after = script_runners();
    assert!(after.iter().any(|id| before.contains(id)), "{before:?}, then {after:?}");
}

#[test]
fn a_renewal_refused_by_a_busy_server_is_retried_in_time() {
    let rig = Rig::with(&["--lua-time-limit", "10"]);
    let guard = rig.client().request(NAME).lease(LEASE).lock().unwrap();
    let mut connection = rig.server.connection();
    let endless = redis::cmd("EVAL").arg("while true do end").arg(0).clone();
    let script = thread::spawn(move || endless.exec(&mut connection));
    eventually("a renewal is overdue", || guard.remaining() < LEASE * 3 / 5);
    rig.run("SCRIPT KILL");
    script.join().unwrap().unwrap_err();
    assert_renewed(&guard);
    busy(rig.client().try_lock(NAME));
    guard.unlock().unwrap();
}

#[test]
fn waiters_on_a_small_pool_do_not_keep_a_holder_from_renewing_and_releasing() {
    let rig = Rig::new();
    let names: Vec<_> = (0..50).map(|index| format!("taken-{index}")).collect();
    let _taken = rig.client().lock_all(&names).unwrap();
    let client = rig.builder().pool_size(2).build().unwrap();
    let (guard, stop) = (client.request(NAME).lease(RENEWED), CancelToken::new());
    let guard = guard.lock().unwrap();
    thread::scope(|scope| {
        for name in &names {
            let request = client.request(name).cancel_on(&stop);
            scope.spawn(move || assert_matches!(request.lock(), Err(Error::Cancelled { .. })));
        }
        assert_renewed(&guard);
        guard.unlock().unwrap();
        assert_eq!(rig.value(), None);
        stop.cancel();
    });
}

#[test]
fn flushed_scripts_and_closed_connections_go_unnoticed() {
    let commands = ["SCRIPT FLUSH", "CLIENT KILL TYPE normal"];
    in_parallel(commands.len(), |index| {
        let rig = Rig::new();
        let client = rig.builder().lease(RENEWED).build().unwrap();
        let disturb = || rig.run(commands[index]);
        // Several connections are open, and each of them is closed.
        in_parallel(8, |index| drop(client.lock(index.to_string()).unwrap()));
        disturb();
        let guard = client.try_lock(NAME).unwrap();
        // The second time, renewal has a connection of its own to lose.
        for _ in 0..2 {
            disturb();
            await_renewal(&guard);
        }
        disturb();
        guard.extend(LONG).unwrap();
        disturb();
        assert!(client.inspect(NAME).unwrap().is_held());
        disturb();
        guard.unlock().unwrap();
        rig.assert_no_keys();
    });
}

#[test]
fn a_holder_that_panics_frees_the_lock() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = rig.client();
        let request = kind.request(&client);
        let work = |_: &LockGuard| -> Result<(), Error> { panic!("the work failed") };
        let holder = thread::spawn(move || request.with_lock(work));
        holder.join().unwrap_err();
        rig.assert_no_keys();
        kind.rival(&client).try_lock().unwrap().unlock().unwrap();
    });
}

#[test]
fn callbacks_that_panic_or_block_do_not_stop_renewal_or_loss_signals() {
    let rig = Rig::new();
    let client = rig.builder().lease(RENEWED).build().unwrap();
    let kept = client.lock(NAME).unwrap();
    let (entered, has_entered) = mpsc::channel();
    let (_unblock, blocked) = mpsc::channel::<()>();

    let panicking = lapsing(client.request("panics"));
    panicking.on_lost(|| panic!("the callback failed"));
    assert!(panicking.wait_lost(LONG));
    let blocking = lapsing(client.request("blocks"));
    blocking.on_lost(move || {
        entered.send(()).unwrap();
        let _ = blocked.recv();
    });
    has_entered.recv_timeout(LONG).unwrap();

    let later = lapsing(client.request("later"));
    assert_renewed(&kept);
    assert!(within(Duration::ZERO, || later.wait_lost(LONG)));
    for name in ["panics", "blocks"] {
        client.lock(name).unwrap().unlock().unwrap();
    }
    kept.unlock().unwrap();
}

#[test]
fn a_full_server_refuses_new_locks_but_renews_and_releases() {
    let rig = Rig::new();
    let (client, other) = (rig.client(), rig.client());
    let first = client.request(NAME).shared().lease(RENEWED).lock().unwrap();
    let second = other.lock_shared(NAME).unwrap();
    rig.run("CONFIG SET maxmemory 1");

    let error = client.try_lock("new").unwrap_err();
    assert_matches!(error, Error::Refused { .. } if full_text(&error).contains("memory"));
    assert_renewed(&first);
    first.unlock().unwrap();
    assert_eq!(client.inspect(NAME).unwrap().holders.len(), 1);
    second.unlock().unwrap();
    rig.assert_no_keys();
}

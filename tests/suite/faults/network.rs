//! Lost, late and slow traffic.

use std::net::TcpListener;

use crate::common::*;
use crate::support::proxy::Proxy;

const IO_TIMEOUT: Duration = ms(500);

fn impatient(rig: &Rig) -> LockClient {
    rig.proxied(|builder| builder.io_timeout(IO_TIMEOUT))
}

#[test]
fn a_lost_acquire_reply_costs_a_retry_and_one_unlock_frees_the_lock() {
    each_kind(|kind| {
        for lose_reply in [Proxy::drop_next_reply, Proxy::close_at_next_reply] {
            let rig = Rig::new();
            let client = impatient(&rig);
            lose_reply(&rig.proxy);
            let guard = kind.request(&client).lock().unwrap();
            assert_eq!(rig.proxy.discarded(), 1);
            assert_eq!(rig.client().inspect(NAME).unwrap().holders.len(), 1);
            guard.unlock().unwrap();
            rig.assert_no_keys();
        }
    });
}

#[test]
fn a_lost_release_reply_is_no_loss_and_spares_the_next_holder() {
    each_kind(|kind| {
        for lose_reply in [Proxy::drop_next_reply, Proxy::close_at_next_reply] {
            let rig = Rig::new();
            let (client, other) = (rig.proxied(|builder| builder), rig.client());
            let guard = kind.request(&client).lock().unwrap();
            let next = enqueue(&other, 1, kind.rival(&other));
            lose_reply(&rig.proxy);
            guard.unlock().unwrap();
            assert_eq!(rig.proxy.discarded(), 1);
            next.join().unwrap().unwrap().unlock().unwrap();
        }
    });
}

#[test]
fn a_late_reply_is_not_taken_for_the_answer_to_the_next_call() {
    let rig = Rig::new();
    let client = impatient(&rig);
    let _held = rig.client().lock("y").unwrap();
    rig.proxy.delay(IO_TIMEOUT + ms(50));
    assert_matches!(client.try_lock("x"), Err(Error::Unreachable { .. }));
    rig.proxy.restore();
    busy(client.try_lock_for("y", IO_TIMEOUT));
}

#[test]
fn a_grant_that_arrives_after_its_lease_gives_no_held_guard() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = rig.proxied(|builder| builder);
        rig.proxy.delay(ms(300));
        let result = kind.request(&client).lease(ms(200)).try_lock();
        assert!(!result.is_ok_and(|guard| guard.is_held()));
    });
}

#[test]
fn validity_counts_from_before_the_request_was_sent() {
    let rig = Rig::new();
    let client = rig.proxied(|builder| builder.io_timeout(secs(5)));
    rig.proxy.delay(ms(300));
    let guard = client.request(NAME).lease(secs(10)).lock().unwrap();
    assert!(guard.remaining() <= secs(10) - ms(102) - ms(300));
}

#[test]
fn a_grant_whose_caller_gave_up_is_released_long_before_its_lease_ends() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = impatient(&rig);
        rig.proxy.swallow_replies();
        let result = kind.request(&client).try_lock();
        assert_matches!(result, Err(Error::Unreachable { .. }));
        assert!(rig.proxy.discarded() > 0);
        rig.proxy.restore();
        eventually("the grant is given back", || rig.keys().is_empty());
    });
}

#[test]
fn a_request_that_arrives_after_its_caller_gave_up_blocks_for_one_lease_at_most() {
    let rig = Rig::new();
    let client = impatient(&rig);
    let before = rig.scripts_run();
    rig.proxy.delay_requests(IO_TIMEOUT * 2);
    let result = client.request(NAME).lease(BRIEF).try_lock();
    assert_matches!(result, Err(Error::Unreachable { .. }));
    eventually("the request arrives", || rig.scripts_run() > before);
    rig.proxy.restore();
    within(BRIEF, || drop(rig.client().lock(NAME).unwrap()));
}

#[test]
fn an_unlock_over_a_cut_link_fails_in_time_and_ends_renewal() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = impatient(&rig);
        let guard = kind.request(&client).lease(RENEWED).lock().unwrap();
        rig.proxy.cut();
        let result = within(IO_TIMEOUT, || guard.unlock());
        assert_matches!(result, Err(Error::Unreachable { .. }));
        rig.proxy.restore();
        within(RENEWED, || drop(kind.rival(&rig.client()).lock().unwrap()));
    });
}

#[test]
fn a_holder_whose_traffic_vanishes_reads_lost_before_a_rival_enters() {
    each_kind(|kind| {
        let rig = Rig::new();
        let client = rig.proxied(|builder| builder);
        let guard = kind.request(&client).lease(RENEWED).lock().unwrap();
        let losses = Losses::default();
        losses.watch(&guard);
        rig.proxy.swallow();

        let _rival = kind.rival(&rig.client()).lock().unwrap();
        assert!(!guard.is_held());
        assert_eq!(loss(guard.check()), LossReason::Expired);
        eventually("the callback runs", || losses.count() > 0);
        within(Duration::ZERO, || drop(guard));
        assert_eq!(losses.count(), 1);
    });
}

#[test]
fn a_listener_that_never_answers_gives_an_error_in_time() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let urls = [format!("redis://{address}"), format!("redis://user:secret@{address}/3")];
    in_parallel(urls.len(), |index| {
        let builder = LockClient::builder(&urls[index]).io_timeout(IO_TIMEOUT);
        let result = within(IO_TIMEOUT, || builder.clone().build());
        assert_matches!(result, Err(Error::Unreachable { .. }));

        let client = builder.build_lazy().unwrap();
        let result = within(ms(200) + IO_TIMEOUT, || client.try_lock_for(NAME, ms(200)));
        assert_matches!(result, Err(Error::Unreachable { .. }));
    });
}

#[test]
fn a_dripping_reply_cannot_stretch_a_deadline() {
    let rig = Rig::new();
    let client = impatient(&rig);
    // Each byte comes well inside the timeout; a whole reply takes several seconds.
    rig.proxy.drip(ms(200));
    let result = within(IO_TIMEOUT, || client.try_lock(NAME));
    assert_matches!(result, Err(Error::Unreachable { .. }));
    // This call has to connect, so it is the handshake that drips.
    let result = within(IO_TIMEOUT, || client.inspect(NAME));
    assert_matches!(result, Err(Error::Unreachable { .. }));
}

#[test]
fn a_reply_that_comes_in_pieces_is_understood() {
    let rig = Rig::new();
    let client = rig.proxied(|builder| builder.io_timeout(secs(20)));
    rig.proxy.drip(Duration::from_micros(100));
    let guard = client.lock(NAME).unwrap();
    let holders = client.inspect(NAME).unwrap().holders;
    assert_eq!(holders[0].fencing_token, guard.fencing_token());
    guard.unlock().unwrap();
}

#[test]
fn callers_that_outnumber_a_silent_pool_all_return_in_time_and_none_reads_busy() {
    let rig = Rig::new();
    let client = impatient(&rig);
    rig.proxy.swallow();
    // Several threads a name, so that some only follow the one that talks to Redis.
    in_parallel(48, |index| {
        let (name, wait) = (format!("name-{}", index % 16), ms(100) * (index as u32 % 5));
        let result = within(wait + IO_TIMEOUT, || client.try_lock_for(name, wait));
        assert_matches!(result, Err(Error::Unreachable { .. }));
    });
}

#[test]
fn a_waiting_call_outlasts_an_outage() {
    let rig = Rig::new();
    let client = impatient(&rig);
    rig.proxy.swallow();
    let waiter = thread::spawn(move || client.lock(NAME));
    eventually("two tries have failed", || rig.proxy.discarded() >= 2);
    rig.proxy.restore();
    waiter.join().unwrap().unwrap().unlock().unwrap();
}

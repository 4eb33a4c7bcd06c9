//! Hints that cut a sleep short, and waiting without them.

use crate::common::*;

const RETRY: Duration = ms(20);

/// Releases a lock that `client` is waiting for, and checks that its next try gets in.
fn assert_handover(holder: &LockClient, client: &LockClient, before_release: impl FnOnce()) {
    let guard = holder.lock(NAME).unwrap();
    let waiter = enqueue(holder, 1, client.request(NAME));
    before_release();
    guard.unlock().unwrap();
    let tries = client.stats().round_trips;
    let guard = within(RETRY, || waiter.join().unwrap().unwrap());
    // One try may have been under way at the release.
    assert!(client.stats().round_trips <= tries + 2);
    guard.unlock().unwrap();
}

#[test]
fn the_first_in_line_tries_once_in_every_retry_interval() {
    let rig = Rig::new();
    let client = rig.builder().retry_interval(RETRY).build().unwrap();
    let await_tries = |count| {
        let target = client.stats().round_trips + count;
        eventually("more tries", || client.stats().round_trips >= target);
    };
    assert_handover(&rig.client(), &client, || {
        // The first sleeps are shorter.
        await_tries(10);
        // Each try also takes a round trip, which is slow on a busy machine.
        at_best(RETRY * 15, || timed(|| await_tries(10)).1);
    });
}

#[test]
fn a_release_sends_a_hint_to_the_next_in_line_only() {
    let rig = Rig::new();
    let holder = rig.client();
    let guard = holder.lock(NAME).unwrap();
    let first = enqueue(&holder, 1, rig.client().request(NAME));
    eventually("the first listens", || rig.listeners() == 1);
    let channels: Vec<String> = rig.query(&["PUBSUB", "CHANNELS"]);
    let second = enqueue(&holder, 2, rig.client().request(NAME));

    let mut connection = rig.server.connection();
    let mut hints = connection.as_pubsub();
    hints.psubscribe("*").unwrap();
    guard.unlock().unwrap();
    let guard = first.join().unwrap().unwrap();
    rig.run("PUBLISH end now");
    let heard = std::iter::repeat_with(|| hints.get_message().unwrap().get_channel().unwrap());
    let heard: Vec<String> = heard.take_while(|channel| channel != "end").collect();
    assert_eq!(heard, channels);

    guard.unlock().unwrap();
    second.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_hint_cuts_a_sleep_short_but_grants_nothing() {
    let rig = Rig::new();
    let holder = rig.client();
    let guard = holder.lock(NAME).unwrap();
    let client = rig.builder().retry_interval(secs(1)).build().unwrap();
    let waiter = enqueue(&holder, 1, client.request(NAME).wait_timeout(LONG));
    eventually("the client listens", || rig.listeners() == 1);
    let [channel]: [String; 1] = rig.query(&["PUBSUB", "CHANNELS"]);

    // Left alone, it would wake only to keep its place: about ten times a second.
    let target = client.stats().round_trips + 50;
    within(Duration::ZERO, || {
        eventually("fifty retries", || {
            rig.query::<()>(&["PUBLISH", &channel, KEY]);
            client.stats().round_trips >= target
        });
    });
    assert!(!waiter.is_finished());
    guard.unlock().unwrap();
    waiter.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_release_before_the_waiter_has_subscribed_is_not_missed() {
    let rig = Rig::new();
    // The pool's connection is open, so only the listener has to connect.
    let (open, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let user = rig.user("~* &* +@all");
    open.send(()).unwrap();
    let client = rig.proxied(|builder| {
        builder.credentials_from(move || {
            let _ = gate.lock().unwrap().recv();
            Ok(user.clone())
        })
    });
    assert_handover(&rig.client(), &client, || assert_eq!(rig.listeners(), 0));
}

#[test]
fn a_killed_listener_costs_no_grant_and_comes_back() {
    let rig = Rig::new();
    let (holder, client) = (rig.client(), rig.client());
    let listening = || eventually("the client listens", || rig.listeners() == 1);
    assert_handover(&holder, &client, || {
        listening();
        rig.run("CLIENT KILL TYPE pubsub");
    });
    assert_handover(&holder, &client, listening);
}

#[test]
fn waiting_works_where_pub_sub_is_denied() {
    for rules in ["~* resetchannels +@all", "~* &* +@all -@pubsub"] {
        let rig = Rig::new();
        let builder = rig.builder().credentials(rig.user(rules));
        let [holder, client] = [(); 2].map(|()| builder.clone().build().unwrap());
        let connections = || -> u64 {
            let count = rig.info("total_connections_received");
            count.unwrap().parse().unwrap()
        };
        assert_handover(&holder, &client, || {
            let before = connections();
            throughout(ms(300), "calm", || connections() <= before + 5);
        });
        rig.assert_no_keys();
    }
}

#[test]
fn waiting_works_where_pub_sub_does_not_exist() {
    let rig = Rig::with(&[
        "--rename-command",
        "PUBLISH",
        "gone-publish",
        "--rename-command",
        "SUBSCRIBE",
        "gone-subscribe",
    ]);
    assert_handover(&rig.client(), &rig.client(), || ());
    rig.assert_no_keys();
}

#[test]
fn many_waiting_threads_load_the_server_as_one_does() {
    use rustix::time::{ClockId, clock_gettime};
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();

    isolated(many_waiting_threads_load_the_server_as_one_does, || {
        let rig = Rig::new();
        let _held = rig.client().lock(NAME).unwrap();
        let client = rig.client();
        let (scripts, cpu) = (rig.scripts_run(), cpu_time());
        let (_, waited) = timed(|| in_parallel(20, |_| busy(client.try_lock_for(NAME, secs(1)))));

        // Sleeps are jittered and start short, and each thread may try once as it gives up.
        let allowed = 3 * waited.as_millis() / RETRY.as_millis() + 40;
        let scripts = rig.scripts_run() - scripts;
        assert!(u128::from(scripts) <= allowed, "{scripts} in {waited:?}");
        let cpu = cpu_time() - cpu;
        assert!(cpu < waited / 4, "{cpu:?} of CPU in {waited:?}");
    });
}

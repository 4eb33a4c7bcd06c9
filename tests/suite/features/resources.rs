//! Threads, connections and memory do not grow, and end with the client. Read from `/proc`.

use crate::common::*;

fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn threads() -> usize {
    status("Threads:")
}

fn connections(rig: &Rig) -> usize {
    rig.info("connected_clients").unwrap().parse().unwrap()
}

#[test]
fn threads_and_connections_end_with_the_last_handle() {
    isolated(threads_and_connections_end_with_the_last_handle, || {
        let rig = Rig::new();
        let before = threads();
        let client = rig.client();

        // Start every kind of background work: the listener, renewal and a loss callback.
        rig.run("SET lock:job theirs PX 60000");
        busy(client.try_lock_for(NAME, ms(20)));
        rig.run("DEL lock:job");
        let other = rig.client();
        let guard = other.lock(NAME).unwrap();
        let waiter = enqueue(&other, 1, client.request(NAME).lease(RENEWED));
        eventually("the client listens", || rig.listeners() == 1);
        drop((guard, other));
        let (guard, losses) = (waiter.join().unwrap().unwrap(), Losses::default());
        losses.watch(&guard);
        rig.run("DEL lock:job");
        eventually("the callback runs", || losses.count() == 1);

        drop((client, guard));
        within(secs(1), || {
            eventually("the threads end", || threads() == before);
            eventually("the connections close", || connections(&rig) == 1);
        });
    });
}

#[test]
fn ten_thousand_locks_are_renewed_by_a_few_threads() {
    isolated(ten_thousand_locks_are_renewed_by_a_few_threads, || {
        let rig = Rig::new();
        let before = threads();
        // A debug build on a busy machine manages only some thousands of renewals a second.
        let lease = secs(5);
        let client = rig.builder().lease(lease).build().unwrap();
        let lock = |index: usize| client.lock(index.to_string()).unwrap();
        let lock_share = |thread| (thread..10_000).step_by(50).map(lock).collect::<Vec<_>>();
        let guards = in_parallel(50, lock_share);
        rig.query::<()>(&["RPUSH", "list", "item"]);
        rig.run("RENAME list lock:5000");

        let few_threads = || threads() <= before + 8;
        eventually("the callers have ended", few_threads);
        throughout(lease * 5, "a few threads", few_threads);
        let lost = guards.iter().flatten().filter(|guard| !guard.is_held());
        assert_eq!(lost.map(LockGuard::name).take(5).collect::<Vec<_>>(), ["5000"]);
        // The pool's, the one for renewal, and the rig's own.
        assert!(connections(&rig) <= 8 + 2);
        thread::scope(|scope| {
            for share in guards {
                scope.spawn(|| drop(share));
            }
        });
        eventually("only the list is left", || rig.keys() == ["lock:5000"]);
    });
}

#[test]
fn memory_does_not_grow_with_the_names_used() {
    isolated(memory_does_not_grow_with_the_names_used, || {
        let rig = Rig::new();
        let (client, cancel) = (rig.client(), CancelToken::new());
        // Long names make anything that is kept per name show: 2 MB a round.
        let resident_kb_after = |round: usize| {
            for index in 0..2000 {
                let request = client.request(format!("{round}-{index:01000}"));
                request.cancel_on(&cancel).lock().unwrap().unlock().unwrap();
            }
            status("VmRSS:")
        };
        let (first, second) = (resident_kb_after(1), resident_kb_after(2));
        assert!(second < first + 1000, "from {first} KB to {second} KB");
        assert_eq!(rig.query::<usize>(&["DBSIZE"]), 1);
    });
}

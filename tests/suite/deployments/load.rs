//! Clients that contend without end, and check exclusion and token order at every grant.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Weak;

use super::*;

/// Between them they lie on every shard of a fresh cluster.
pub const NAMES: [&str; 4] = [NAME, "a", "b", "c"];
const CLIENTS: usize = 3;
const THREADS: usize = 2 * CLIENTS;

#[derive(Default)]
pub struct Load {
    /// The latest holder of each name, and its token.
    latest: Mutex<HashMap<String, (Weak<LockGuard>, i64)>>,
    /// How often each thread has been through all names.
    rounds: [AtomicUsize; THREADS],
    failed_unlocks: Mutex<Vec<Error>>,
    stop: AtomicBool,
}

impl Load {
    /// Runs `faults` under load. Every `lock` must succeed; returns the errors of `unlock`.
    pub fn run(builder: &LockClientBuilder, faults: impl FnOnce(&Load)) -> Vec<Error> {
        let connect = |_| builder.clone().wait_timeout(LONG / 2).build().unwrap();
        let clients: [LockClient; CLIENTS] = std::array::from_fn(connect);
        let load = Load::default();
        thread::scope(|scope| {
            for (rounds, client) in load.rounds.iter().zip(clients.iter().cycle()) {
                scope.spawn(|| load.then_stop(|| load.contend(client, rounds)));
            }
            load.then_stop(|| {
                load.await_progress();
                faults(&load);
            });
        });
        load.failed_unlocks.into_inner().unwrap()
    }

    /// Waits until every thread has held every name again.
    pub fn await_progress(&self) {
        let goals = self.rounds.each_ref().map(|done| done.load(SeqCst) + 2);
        for (rounds, goal) in self.rounds.iter().zip(goals) {
            eventually("progress under load", || {
                assert!(!self.stop.load(SeqCst), "a contender failed");
                rounds.load(SeqCst) >= goal
            });
        }
    }

    /// A panic must stop the other threads too, or the scope would never end.
    fn then_stop(&self, work: impl FnOnce()) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.stop.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn contend(&self, client: &LockClient, rounds: &AtomicUsize) {
        while !self.stop.load(SeqCst) {
            for name in NAMES {
                self.hold(client.lock(name).unwrap());
            }
            self.hold(client.lock_all(&NAMES[..2]).unwrap());
            rounds.fetch_add(1, SeqCst);
        }
    }

    fn hold(&self, guard: LockGuard) {
        let guard = Arc::new(guard);
        self.check(&guard);
        thread::sleep(ms(2));
        // Others borrow the guard only under this mutex.
        let latest = self.latest.lock().unwrap();
        let guard = Arc::into_inner(guard).unwrap();
        drop(latest);
        if let Err(error) = guard.unlock() {
            self.failed_unlocks.lock().unwrap().push(error);
        }
    }

    fn check(&self, guard: &Arc<LockGuard>) {
        let mut latest = self.latest.lock().unwrap();
        // A thread that stalled past its lease has been overtaken, rightly.
        if !guard.is_held() {
            return;
        }
        for (name, token) in guard.fencing_tokens() {
            let entry = (Arc::downgrade(guard), token);
            let (other, earlier) = latest.insert(name.to_owned(), entry).unwrap_or_default();
            let overlap = other.upgrade().is_some_and(|other| other.is_held());
            assert!(!overlap, "two holders of {name}");
            assert!(token > earlier, "{name}: token {token} after {earlier}");
        }
    }
}

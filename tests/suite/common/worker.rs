//! A lock client in another process, driven by one-line commands.

use std::ops::Deref;

use super::*;
use crate::support::child::{self, Child};

/// Works on [`NAME`]; see [`serve`] for the commands. Dropping it kills the process.
pub struct Worker(Child);

impl Worker {
    pub fn start(rig: &Rig, lease: Duration) -> Worker {
        Worker::at(&rig.server.url(), lease)
    }

    pub fn at(url: &str, lease: Duration) -> Worker {
        let role = format!("{url} {}", lease.as_millis());
        let child = Child::spawn(another_process_is_excluded_and_named, &role);
        assert_eq!(child.receive(), "ready");
        Worker(child)
    }

    /// Starts a worker and has it take the lock by `command`.
    pub fn holding(rig: &Rig, lease: Duration, command: &str) -> Worker {
        let worker = Worker::start(rig, lease);
        worker.send(command);
        worker.token();
        worker
    }

    /// Waits for a grant, and returns its token.
    #[track_caller]
    pub fn token(&self) -> i64 {
        let answer = self.receive();
        answer.parse().expect(&answer)
    }
}

impl Deref for Worker {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

fn serve(role: &str) {
    let (url, lease) = role.split_once(' ').unwrap();
    let builder = patient(LockClient::builder(url)).lease(ms(lease.parse().unwrap()));
    let client = builder.wait_timeout(LONG).build().unwrap();
    let mut held = None;
    child::answer("ready");
    for command in std::io::stdin().lines() {
        let mut keep = |guard: LockGuard| held.insert(guard).fencing_token().to_string();
        let answer = match command.unwrap().as_str() {
            "lock" => client.lock(NAME).map(keep),
            "read" => client.lock_shared(NAME).map(keep),
            "permit" => client.semaphore(NAME, 2).lock().map(keep),
            "cycle" => client.with_lock(NAME, |guard| Ok(guard.fencing_token().to_string())),
            "held" => Ok(held.as_ref().unwrap().is_held().to_string()),
            "unlock" => held.take().unwrap().unlock().map(|()| "unlocked".into()),
            "exit" => std::process::exit(0),
            "run-for-ever" => {
                let outcome = client.run_once(NAME, LONG, |guard| {
                    child::answer(guard.fencing_token());
                    Ok(guard.wait_lost(LONG))
                });
                outcome.map(|outcome| format!("{outcome:?}"))
            }
            ticket => client.adopt(&ticket.parse().unwrap()).map(&mut keep),
        };
        child::answer(answer.unwrap_or_else(|error| format!("{error:?}")));
    }
}

/// Also the entry point of every worker.
#[test]
fn another_process_is_excluded_and_named() {
    if let Some(role) = child::role() {
        return serve(&role);
    }
    let rig = Rig::new();
    let (client, worker) = (rig.client(), Worker::holding(&rig, LONG, "lock"));
    assert_matches!(
        busy(client.try_lock(NAME)),
        Blocker::Holder(holder) if holder.pid == worker.pid() && !holder.this_process
    );
    assert_eq!(worker.ask("unlock"), "unlocked");
    client.try_lock(NAME).unwrap().unlock().unwrap();
}

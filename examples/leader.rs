//! A leader loop on 3 processes. The leader steps down when it loses the lock, here to an operator
//! who revokes it, and on SIGTERM, when it hands over without waiting for its lease to run out.
//!
//! `scripts/with-redis cargo run --example leader`

mod common;

use std::thread;
use std::time::Duration;

use common::{Result, Setup, Workers};
use redlatch::{CancelToken, Error, LockClient};
use rustix::process::Signal;
use signal_hook::{consts::SIGTERM, iterator::Signals};

const CANDIDATES: usize = 3;
const NAME: &str = "leader";

fn main() -> Result {
    common::run(depose_each_leader, campaign)
}

fn campaign(setup: &Setup, _task: &str) -> Result {
    let shutdown = cancel_on_sigterm()?;
    let election = LockClient::connect(&setup.redis_url)?
        .request(NAME)
        .lease(Duration::from_secs(2))
        .wait_timeout(Duration::MAX)
        .cancel_on(&shutdown);

    while !shutdown.is_cancelled() {
        let guard = match election.lock() {
            Ok(guard) => guard,
            Err(Error::Cancelled { .. }) => break,
            Err(error) => return Err(error.into()),
        };
        println!("leading in term {}", guard.fencing_token());

        // Loss and shutdown both cut the wait short.
        while !guard.wait_lost(Duration::from_millis(500)) && !shutdown.is_cancelled() {
            println!("doing the leader's work");
        }
        match guard.check() {
            Ok(()) => println!("stepping down: asked to stop"),
            Err(lost) => println!("stepping down: {lost}"),
        }
    }
    Ok(())
}

fn cancel_on_sigterm() -> Result<CancelToken> {
    let token = CancelToken::new();
    let mut signals = Signals::new([SIGTERM])?;
    let shutdown = token.clone();
    thread::spawn(move || signals.forever().for_each(|_| shutdown.cancel()));
    Ok(token)
}

fn depose_each_leader(setup: &Setup) -> Result {
    let operator = LockClient::connect(&setup.redis_url)?;
    let candidates = Workers::spawn(setup, CANDIDATES, "campaign")?;
    let mut terms = Vec::new();
    let mut next_leader = || -> Result<u32> {
        let (pid, term) = candidates.wait_for("leading in term ")?;
        terms.push(term.parse::<i64>()?);
        Ok(pid)
    };

    next_leader()?;
    for holder in operator.inspect(NAME)?.holders {
        println!("revoking the lock of {}", holder.pid);
        operator.revoke(NAME, &holder.id)?;
    }

    // Each candidate now leads once, so the revoked one must have stepped down and stood again.
    for _ in 0..CANDIDATES {
        let leader = next_leader()?;
        println!("sending SIGTERM to {leader}");
        common::send_signal(leader, Signal::TERM)?;
    }
    candidates.finish()?;

    assert!(terms.is_sorted_by(|a, b| a < b), "terms fell: {terms:?}");
    assert!(!operator.inspect(NAME)?.is_held(), "the lock was left held");
    println!("{} terms, each higher than the last", terms.len());
    Ok(())
}

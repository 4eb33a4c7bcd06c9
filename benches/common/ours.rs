//! One cycle of each of redlatch's features.

use std::sync::Arc;
use std::time::Duration;

use redlatch::{Error, LockClient, LockGuard, RunOnce};

use super::contender::{Locker, Name};

const REMEMBER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    Exclusive,
    Shared,
    /// One permit of `limit`, while `taken` others stay held.
    Permit {
        limit: u32,
        taken: u32,
    },
    /// This many names at once.
    Several(usize),
    /// Run-once on a name never seen before.
    RunFresh,
    /// Run-once on a name that is already done.
    RunDone,
    /// Lock, print a ticket, parse it and adopt it.
    Ticket,
    /// Inspect a name that is held.
    Inspect,
}

pub fn lockers(client: LockClient, feature: Feature, names: usize) -> Box<dyn Fn() -> Locker> {
    let prepared = (0..names).flat_map(|index| feature.prepare(&client, &Name::new(index)));
    let standing: Arc<[LockGuard]> = prepared.collect();
    Box::new(move || {
        let (client, standing) = (client.clone(), standing.clone());
        Box::new(move |name, held| {
            let _held_while_any_locker_lives = &standing;
            loop {
                match feature.cycle(&client, name.text(), held) {
                    // The peers never give up either.
                    Err(Error::Busy { .. }) => {}
                    outcome => return outcome.expect("a cycle of redlatch"),
                }
            }
        })
    })
}

impl Feature {
    /// Puts a name in the state that the cycle expects, and returns the guards that keep it so.
    fn prepare(self, client: &LockClient, name: &Name) -> Vec<LockGuard> {
        let name = name.text();
        let guards = match self {
            Self::Permit { limit, taken } => {
                (0..taken).map(|_| client.semaphore(name, limit).lock()).collect()
            }
            Self::RunDone => client.run_once(name, REMEMBER, |_| Ok(())).map(|_| Vec::new()),
            Self::Inspect => client.lock(name).map(|guard| vec![guard]),
            _ => Ok(Vec::new()),
        };
        guards.expect("prepare a name")
    }

    fn cycle(self, client: &LockClient, name: &str, held: &mut dyn FnMut()) -> Result<(), Error> {
        let guard = match self {
            Self::Exclusive => client.lock(name)?,
            Self::Shared => client.lock_shared(name)?,
            Self::Permit { limit, .. } => client.semaphore(name, limit).lock()?,
            Self::Several(count) => client.lock_all((0..count).map(|n| format!("{name}/{n}")))?,
            Self::Ticket => {
                let printed = client.lock(name)?.into_ticket()?.to_string();
                client.adopt(&printed.parse()?)?
            }
            Self::RunFresh => {
                let name = format!("{name}/{}", fastrand::u64(..));
                let outcome = client.run_once(name, REMEMBER, |_| {
                    held();
                    Ok::<_, Error>(())
                })?;
                assert_eq!(outcome, RunOnce::Ran(()));
                return Ok(());
            }
            Self::RunDone => {
                let outcome = client.run_once(name, REMEMBER, |_| Ok::<_, Error>(()))?;
                assert_eq!(outcome, RunOnce::AlreadyDone);
                held();
                return Ok(());
            }
            Self::Inspect => {
                assert!(client.inspect(name)?.is_held());
                held();
                return Ok(());
            }
        };
        held();
        guard.unlock()
    }
}

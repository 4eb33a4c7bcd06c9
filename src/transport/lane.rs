//! A thread and a connection for one server's background calls.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::batch::{self, CALLS_PER_SCRIPT};
use super::pool::Pool;
use super::{Answer, Call};
use crate::base::clock::Moment;
use crate::base::spawn;

pub(super) type Completion = Box<dyn FnOnce(Answer) + Send>;

struct Errand {
    call: Arc<Call>,
    timeout: Duration,
    then: Completion,
}

/// The thread ends when this is dropped.
pub(super) struct Lane(Sender<Errand>);

impl Lane {
    pub fn start(pool: Pool) -> Self {
        let (sender, errands) = mpsc::channel();
        spawn("renew", move || run(&pool, &errands));
        Self(sender)
    }

    pub fn submit(&self, call: Arc<Call>, timeout: Duration, then: Completion) {
        // The thread receives for as long as this sender lives.
        let _ = self.0.send(Errand {
            call,
            timeout,
            then,
        });
    }
}

fn run(pool: &Pool, errands: &Receiver<Errand>) {
    while let Ok(first) = errands.recv() {
        let mut timeout = first.timeout;
        let mut taken = vec![first];
        for errand in errands.try_iter().take(CALLS_PER_SCRIPT - 1) {
            timeout = timeout.min(errand.timeout);
            taken.push(errand);
        }
        let calls: Vec<_> = taken.iter().map(|errand| errand.call.clone()).collect();
        let deadline = Moment::now() + timeout;
        match pool.with_link(deadline, |link| {
            batch::exchange(&pool.server, link, &calls, deadline)
        }) {
            Ok(answers) => {
                for (errand, answer) in taken.into_iter().zip(answers) {
                    (errand.then)(answer);
                }
            }
            // A backlog must not outlive its purpose, one timeout after another.
            Err(fault) => {
                taken.extend(errands.try_iter());
                taken
                    .into_iter()
                    .for_each(|errand| (errand.then)(Err(fault.clone())));
            }
        }
    }
}

//! Shares round trips: whoever gets a connection sends all that is waiting.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::batch::{self, CALLS_PER_SCRIPT};
use super::crowd::Crowd;
use super::fault::Fault;
use super::pool::Pool;
use super::server::Link;
use super::{Answer, Call};
use crate::base::clock::Moment;
use crate::base::signal::Signal;

/// After this many round trips in a row with no other caller about, a thread counts as alone.
const LONE_STREAK: u32 = 16;

pub(super) struct Gate {
    pub pool: Pool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Caller>>,
    /// Threads that have a connection, or are getting one. At most the pool's size.
    senders: u32,
    /// Whether a sender has yet to take the queue, in which case nobody else need become one.
    gathering: bool,
    /// Callers whose calls are on the wire.
    in_flight: usize,
    lone_streak: u32,
}

struct Caller {
    calls: Vec<Arc<Call>>,
    delivery: Mutex<Delivery>,
    signal: Signal,
}

enum Delivery {
    Waiting,
    Answered(Vec<Answer>),
    Left,
}

impl Gate {
    pub fn new(pool: Pool) -> Self {
        Self { pool, state: Mutex::default() }
    }

    /// Answers each of `calls` by `deadline`, having sent them or had another thread send them.
    pub fn send(&self, calls: &[Arc<Call>], deadline: Moment) -> Vec<Answer> {
        let fail = |fault: Fault| vec![Err(fault); calls.len()];
        let mut state = self.state.lock();
        if self.has_vacancy(&state) {
            return self.lead(state, calls, deadline).unwrap_or_else(fail);
        }
        let me = Arc::new(Caller {
            calls: calls.to_vec(),
            delivery: Mutex::new(Delivery::Waiting),
            signal: Signal::new(),
        });
        state.queue.push_back(me.clone());
        drop(state);
        loop {
            self.crowd().yield_briefly(&me.signal);
            me.signal.sleep_until(deadline);
            let expired = deadline.left().is_none();
            if let Some(answers) = self.collect(&me, expired) {
                return answers;
            }
            let mut state = self.state.lock();
            let position = state.queue.iter().position(|caller| Arc::ptr_eq(caller, &me));
            let timed_out = || Fault::timed_out(&self.pool.server.address, "timed out");
            match position {
                None if expired => return fail(timed_out().after_sending()),
                Some(position) if expired => {
                    state.queue.remove(position);
                    self.promote(state);
                    return fail(timed_out());
                }
                Some(position) if self.has_vacancy(&state) => {
                    state.queue.remove(position);
                    return self.lead(state, calls, deadline).unwrap_or_else(fail);
                }
                _ => {}
            }
        }
    }

    fn has_vacancy(&self, state: &State) -> bool {
        !state.gathering && state.senders < self.pool.server.context.policy.pool_size
    }

    /// Wakes the longest waiter if it can become a sender.
    fn promote(&self, state: MutexGuard<'_, State>) {
        let next = state.queue.front().filter(|_| self.has_vacancy(&state)).cloned();
        drop(state);
        if let Some(next) = next {
            next.signal.raise();
        }
    }

    fn lead(
        &self,
        mut state: MutexGuard<'_, State>,
        own: &[Arc<Call>],
        deadline: Moment,
    ) -> Result<Vec<Answer>, Fault> {
        state.senders += 1;
        state.gathering = true;
        drop(state);
        self.crowd().linger(|| {
            let state = self.state.lock();
            (1 + state.queue.len(), state.in_flight)
        });
        let sent = self.pool.with_link(deadline, |link| self.send_queue(link, own, deadline));

        let mut state = self.state.lock();
        state.senders -= 1;
        match &sent {
            Ok((others, _)) => state.in_flight -= 1 + others.len(),
            Err(_) => state.gathering = false,
        }
        self.promote(state);
        let (others, mut answers) = sent?;
        let mut theirs = answers.drain(own.len()..);
        for caller in others {
            self.deliver(&caller, theirs.by_ref().take(caller.calls.len()).collect());
        }
        drop(theirs);
        Ok(answers)
    }

    fn crowd(&self) -> &Crowd {
        &self.pool.server.context.crowd
    }

    fn send_queue(
        &self,
        link: &mut Link,
        own: &[Arc<Call>],
        deadline: Moment,
    ) -> (Vec<Arc<Caller>>, Vec<Answer>) {
        let mut state = self.state.lock();
        let count = state.queue.len().min(CALLS_PER_SCRIPT - 1);
        let others: Vec<_> = state.queue.drain(..count).collect();
        state.in_flight += 1 + count;
        // With other callers about, they have better use for the core.
        let alone = state.in_flight == 1 && self.crowd().waking() == 0;
        state.lone_streak = if alone { LONE_STREAK.min(state.lone_streak + 1) } else { 0 };
        if state.lone_streak == LONE_STREAK {
            link.connection.expect_quick_reply();
        }
        state.gathering = false;
        self.promote(state);
        let theirs = others.iter().flat_map(|caller| &caller.calls);
        let calls: Vec<_> = own.iter().chain(theirs).cloned().collect();
        (others, batch::exchange(&self.pool.server, link, &calls, deadline))
    }

    fn deliver(&self, caller: &Caller, answers: Vec<Answer>) {
        let mut delivery = caller.delivery.lock();
        if matches!(*delivery, Delivery::Waiting) {
            self.crowd().note_answered();
            *delivery = Delivery::Answered(answers);
            drop(delivery);
            caller.signal.raise();
        }
    }

    fn collect(&self, me: &Caller, leaving: bool) -> Option<Vec<Answer>> {
        let next = if leaving { Delivery::Left } else { Delivery::Waiting };
        let Delivery::Answered(answers) = mem::replace(&mut *me.delivery.lock(), next) else {
            return None;
        };
        self.crowd().note_awake();
        Some(answers)
    }
}

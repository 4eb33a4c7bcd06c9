//! What the threads of a worker do with the lock: a job for each way of using it.

use std::os::unix::net::UnixDatagram;
use std::thread;
use std::time::Duration;

use redlatch::{Error, LockGuard, LockRequest, RunOnce};

use crate::history::{Kind, Record, Recorder, now};
use crate::set::Resource;
use crate::terms::*;
use crate::worker::{CANCEL_PERIOD, Context};

const PATIENT: Duration = ms(600);
const BURST_PERIOD: Duration = ms(100);

/// One thread of a worker.
pub struct Actor<'a> {
    pub context: &'a Context<'a>,
    pub log: &'a mut Recorder,
}

impl Actor<'_> {
    /// A burst of short holds. Bursts start together, so that they contend.
    pub fn hammer(&mut self, name: Name) {
        let period = BURST_PERIOD.as_nanos() as u64;
        thread::sleep(Duration::from_nanos(period - now() % period));
        let request = self.request(name).wait_timeout(PATIENT);
        // Bounded in time too, or a slow network would hold its records back for seconds.
        let end = now() + 2 * period;
        for _ in (0..self.context.orders.burst).take_while(|_| now() < end) {
            let Some(guard) = self.call(name, PATIENT, || request.lock()) else {
                return;
            };
            self.hold(Kind::Exclusive, name, &guard, Duration::ZERO);
            self.release(name, guard);
        }
    }

    pub fn read(&mut self) {
        self.take_briefly(Kind::Shared, DOCUMENT, self.request(DOCUMENT).shared());
    }

    pub fn write(&mut self) {
        let Some(guard) = self.acquire(DOCUMENT, self.request(DOCUMENT)) else {
            return;
        };
        let written = self.hold(Kind::Exclusive, DOCUMENT, &guard, brief());
        let Some(written) = written.filter(|_| fastrand::bool()) else {
            return self.release(DOCUMENT, guard);
        };
        if let Some(guard) = self.call(DOCUMENT, Duration::ZERO, || guard.downgrade()) {
            // A downgrade leaves no gap, so the shared hold starts where the exclusive one ended.
            let mut hold = Record::new(Kind::Downgraded, DOCUMENT, guard.fencing_token());
            hold.from = written.to;
            self.watch(hold, &guard, brief());
            self.release(DOCUMENT, guard);
        }
    }

    pub fn use_permits(&mut self) {
        let permits = fastrand::u8(1..=PERMITS);
        let pool = self.context.client.semaphore(spell(POOL), PERMITS.into());
        if let Some(guard) = self.acquire(POOL, pool.permits(permits.into())) {
            let hold = Record::new(Kind::Permits, POOL, guard.fencing_token());
            self.watch(Record { permits, ..hold }, &guard, brief());
            self.release(POOL, guard);
        }
    }

    pub fn take_several(&mut self) {
        let mut names: Vec<Name> = ACCOUNTS.collect();
        fastrand::shuffle(&mut names);
        names.truncate(fastrand::usize(2..=3));
        let client = &self.context.client;
        let request = client.request_all(names.iter().map(|&name| spell(name)));
        let Some(guard) = self.acquire(names[0], request) else {
            return;
        };
        let token = |name| guard.fencing_token_for(spell(name)).expect("a token per name");
        let first = Record::new(Kind::Several, names[0], token(names[0]));
        if let Some(first) = self.watch(first, &guard, brief()) {
            for &name in &names[1..] {
                self.log.push(Record { name, value: token(name), ..first });
            }
        }
        self.release(names[0], guard);
    }

    /// Outlasts the first lease, by renewal or by `extend`.
    pub fn work_long(&mut self) {
        // Never past `LEASE`: the pause after data loss covers only leases of the client's length.
        let renewed = fastrand::bool();
        let request = self.request(REPORT).lease(LEASE / 2).auto_renew(renewed);
        let Some(guard) = self.acquire(REPORT, request) else {
            return;
        };
        let extended =
            !renewed && self.call(REPORT, Duration::ZERO, || guard.extend(LEASE)).is_some();
        let kind = if extended { Kind::Extended } else { Kind::Exclusive };
        self.hold(kind, REPORT, &guard, LEASE * 3 / 5);
        self.release(REPORT, guard);
    }

    pub fn run_once(&mut self) {
        let request = self.request(JOB).wait_timeout(PATIENT);
        let mut log = Recorder::default();
        let work = |guard: &LockGuard| {
            let mut actor = Actor { context: self.context, log: &mut log };
            let hold = actor.hold(Kind::RunOnce, JOB, guard, brief());
            // Some runs fail, and so leave the work to the next caller.
            let failure = Error::Cancelled { name: spell(JOB) };
            hold.filter(|_| fastrand::u8(..4) > 0).ok_or(failure)
        };
        // The call makes two trips that can time out: to acquire and to release.
        let outcome = self.log.call(JOB, PATIENT + IO_TIMEOUT, || match fastrand::bool() {
            true => request.run_once(REMEMBER, work),
            false => request.try_run_once(REMEMBER, work),
        });
        log.flush();
        if let Some(RunOnce::Ran(hold)) = tolerate(outcome) {
            self.log.push(Record { kind: Kind::Done, from: hold.to, ..hold });
        }
    }

    /// Sends one ticket to every worker. At most one of them may get the lock with it.
    pub fn hand_over(&mut self) {
        let Some(guard) = self.acquire(BATON, self.request(BATON)) else {
            return;
        };
        self.hold(Kind::Exclusive, BATON, &guard, brief());
        let token = guard.fencing_token();
        let Some(ticket) = self.call(BATON, Duration::ZERO, || guard.into_ticket()) else {
            return;
        };
        let (letter, post) = (format!("{token} {ticket}"), UnixDatagram::unbound());
        let post = post.expect("open a socket");
        post.set_nonblocking(true).expect("configure the socket");
        for worker in 0..WORKERS {
            // A dead or suspended worker misses its copy.
            let _ = post.send_to(letter.as_bytes(), self.context.orders.mailbox(worker));
        }
        thread::sleep(ms(200));
    }

    pub fn adopt(&mut self, mailbox: &UnixDatagram) {
        let mut letter = [0; 1024];
        let Ok(length) = mailbox.recv(&mut letter) else {
            return;
        };
        let letter = String::from_utf8_lossy(&letter[..length]);
        let (token, ticket) = letter.split_once(' ').expect("a token and a ticket");
        let ticket = ticket.parse().expect("a ticket");
        let client = &self.context.client;
        if let Some(guard) = self.call(BATON, Duration::ZERO, || client.adopt(&ticket)) {
            let token = token.parse().expect("a token");
            self.log.push(Record::new(Kind::TicketUsed, BATON, token));
            self.hold(Kind::Adopted, BATON, &guard, brief());
            self.release(BATON, guard);
        }
    }

    pub fn add_to_set(&mut self, resource: &mut Resource) {
        let request = self.request(SET).wait_timeout(PATIENT);
        if let Some(guard) = self.call(SET, PATIENT, || request.lock()) {
            let (worker, token) = (self.context.orders.worker, guard.fencing_token());
            let hold = Record::new(Kind::Exclusive, SET, token);
            let add = |log: &mut Recorder| resource.add(log, worker, token);
            self.log.hold(hold, || guard.is_held(), 1, add);
            self.release(SET, guard);
        }
    }

    /// Takes names that were never used before, so that anything kept per name shows as growth.
    pub fn create_users(&mut self) {
        for _ in 0..=self.context.orders.burst / 50 {
            let name = fastrand::u32(USERS);
            self.take_briefly(Kind::Exclusive, name, self.request(name));
        }
    }

    fn request(&self, name: Name) -> LockRequest {
        self.context.client.request(spell(name))
    }

    fn take_briefly(&mut self, kind: Kind, name: Name, request: LockRequest) {
        if let Some(guard) = self.acquire(name, request) {
            self.hold(kind, name, &guard, brief());
            self.release(name, guard);
        }
    }

    /// Waits in one of the four ways: not at all, briefly, until cancelled, or patiently.
    fn acquire(&mut self, name: Name, request: LockRequest) -> Option<LockGuard> {
        let (wait, request) = match fastrand::u8(..8) {
            0 => return self.call(name, Duration::ZERO, || request.try_lock()),
            1 => (ms(5), request.wait_timeout(ms(5))),
            2 => {
                let request = request.cancel_on(&self.context.cancel_token());
                // Cancelling does not interrupt a try that is on the wire.
                (CANCEL_PERIOD + IO_TIMEOUT, request.wait_timeout(Duration::MAX))
            }
            _ => (PATIENT, request.wait_timeout(PATIENT)),
        };
        self.call(name, wait, || request.lock())
    }

    fn hold(
        &mut self,
        kind: Kind,
        name: Name,
        guard: &LockGuard,
        time: Duration,
    ) -> Option<Record> {
        self.watch(Record::new(kind, name, guard.fencing_token()), guard, time)
    }

    /// Holds for `time`. It looks often, so that a guard that is lost midway is seen until then.
    fn watch(&mut self, hold: Record, guard: &LockGuard, time: Duration) -> Option<Record> {
        let steps = time.as_millis() as u32 / 10 + 1;
        let step = |_: &mut Recorder| thread::sleep(time / steps);
        self.log.hold(hold, || guard.is_held(), steps, step)
    }

    fn release(&mut self, name: Name, guard: LockGuard) {
        match fastrand::bool() {
            true => _ = self.call(name, Duration::ZERO, || guard.unlock()),
            false => self.log.call(name, Duration::ZERO, || drop(guard)),
        }
    }

    fn call<T>(
        &mut self,
        name: Name,
        wait: Duration,
        call: impl FnOnce() -> Result<T, Error>,
    ) -> Option<T> {
        tolerate(self.log.call(name, wait, call))
    }
}

/// Faults explain these errors, and no others.
fn tolerate<T>(result: Result<T, Error>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(
            Error::Busy { .. }
            | Error::Lost { .. }
            | Error::Cancelled { .. }
            | Error::Unreachable { .. }
            | Error::Recovering { .. },
        ) => None,
        Err(Error::Refused { source }) if is_passing(&source.to_string()) => None,
        Err(error) => panic!("unexpected error: {error:?}"),
    }
}

/// What a server says while its role or its slots are changing.
fn is_passing(refusal: &str) -> bool {
    let refusal = refusal.to_uppercase();
    let codes = ["READONLY", "LOADING", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "MOVED"];
    codes.iter().any(|code| refusal.contains(code))
}

fn brief() -> Duration {
    Duration::from_micros(fastrand::u64(..4000))
}

//! The measurements that are not a steady load: memory, hand-off, idle waiters and listing.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::common::clock::now;
use crate::common::contender::{Contender, Name};
use crate::common::endpoint::Endpoint;
use crate::common::histogram::Histogram;
use crate::common::workload::Workload;
use crate::figure::{Figure, Figures};
use crate::load;
use crate::scenario::Run;
use crate::worker::{self, Worker, nanos};

pub const HANDOFF_HOLD: Duration = Duration::from_millis(50);
/// The name that waiters wait for. No workload picks it.
const AWAITED: usize = 1_000_000;
/// Long enough for waiters to have joined the line and reached their longest sleep.
const SETTLE: Duration = Duration::from_secs(1);
/// With the default lease, every lock has been renewed by then.
const FIRST_RENEWAL: Duration = Duration::from_millis(2200);

pub fn held(run: &Run, locks: usize) -> Figures {
    let mut worker = Worker::start(run, 1).remove(0);
    worker.send(&[]);
    let sizes = worker.receive();
    let mut figures = Figures::from([(Figure::Threads, sizes[1] as f64)]);
    // Resident memory moves by pages, too coarsely for a few locks.
    if locks >= 1000 {
        figures.insert(Figure::BytesPerLock, sizes[0] as f64 / locks as f64);
    }
    figures
}

pub fn serve_held(endpoint: &Endpoint, locks: usize) {
    let client = endpoint.redlatch();
    let lock = |index| client.lock(Name::new(index).text()).expect("lock a free name");
    drop(lock(0));
    worker::report(&[]);
    let before = process_status("VmRSS:");
    let guards: Vec<_> = (0..locks).map(lock).collect();
    sleep(FIRST_RENEWAL);
    let kilobytes = process_status("VmRSS:").saturating_sub(before);
    assert!(guards.iter().all(|guard| guard.is_held()), "a lock was lost");
    worker::report(&[kilobytes * 1024, process_status("Threads:")]);
}

fn process_status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("Linux's /proc");
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).expect("a number in /proc/self/status")
}

pub fn handoff(run: &Run, contender: Contender) -> Figures {
    let mut holder = contender.locker(&run.site.endpoint);
    let mut waiter = Worker::start(run, 1).remove(0);
    let mut hand_over = || {
        let mut released = Duration::ZERO;
        holder(&Name::new(AWAITED), &mut || {
            // A random head start keeps the release out of step with a waiter's fixed retries.
            let head_start = Duration::from_micros(fastrand::u64(..20_000));
            sleep(head_start);
            waiter.send(&[]);
            sleep(HANDOFF_HOLD - head_start);
            released = now();
        });
        granted_after(&mut waiter, released)
    };
    // The first wait opens redlatch's connection for hints.
    hand_over();
    sample(run.length, hand_over)
}

pub fn ping(run: &Run, idle: Duration) -> Figures {
    let mut connection = run.site.endpoint.connection();
    sample(run.length, || {
        sleep(idle);
        let sent = now();
        redis::cmd("PING").exec(&mut *connection).expect("PING");
        now() - sent
    })
}

fn sample(length: Duration, mut once: impl FnMut() -> Duration) -> Figures {
    let mut times = Histogram::default();
    let end = now() + length;
    while now() < end {
        times.record(once());
    }
    load::waits(&times)
}

pub fn crowd(run: &Run, contender: Contender, waiters: usize) -> Figures {
    let mut holder = contender.locker(&run.site.endpoint);
    let mut other = [contender.locker(&run.site.endpoint)];
    let mut workers = Worker::start(run, waiters);
    let (mut figures, mut released) = (Figures::new(), Duration::ZERO);
    holder(&Name::new(AWAITED), &mut || {
        let workload = Workload::one_name(1).hold_us(0);
        if waiters > 0 {
            workers.iter_mut().for_each(|worker| worker.send(&[]));
            sleep(SETTLE);
            let (began, before) = (now(), run.site.cpu_used());
            sleep(run.length);
            let share = (run.site.cpu_used() - before) / (now() - began).as_secs_f64();
            figures.insert(Figure::ServerShare, share);
        }
        workload.warm_up(&mut other);
        let tally = workload.run_for(&mut other, run.length);
        figures.extend(load::rate_and_waits(&tally, run.length));
        released = now();
    });
    let last = workers.iter_mut().map(|worker| granted_after(worker, released)).max();
    figures.extend(last.map(|last| (Figure::Drain, last.as_secs_f64())));
    figures
}

/// At each order, waits for the awaited name, unlocks it and reports when it was granted.
pub fn serve_waiter(endpoint: &Endpoint, contender: Contender) {
    let mut locker = contender.locker(endpoint);
    let name = Name::new(AWAITED);
    let mut granted = Duration::ZERO;
    while worker::report(&[nanos(granted)]).is_some() {
        locker(&name, &mut || granted = now());
    }
}

fn granted_after(waiter: &mut Worker, released: Duration) -> Duration {
    let granted = Duration::from_nanos(waiter.receive()[0]);
    granted.checked_sub(released).expect("a waiter got a lock that was still held")
}

pub fn list(run: &Run, prefix: &str, locks: usize) -> Figures {
    let client = run.site.endpoint.redlatch();
    let names: Vec<_> = (0..locks).map(|index| Name::new(index).text().to_owned()).collect();
    // A long lease keeps renewals out of the measurement.
    let lock = |names| client.request_all(names).lease(Duration::from_secs(600)).lock();
    let guards: Result<Vec<_>, _> = names.chunks(1000).map(lock).collect();
    let _guards = guards.expect("lock free names");

    let (began, before) = (now(), run.site.cpu_used());
    let listed = client.list(prefix).expect("list the locks");
    let elapsed = now() - began;
    assert_eq!(listed.len(), names.iter().filter(|name| name.starts_with(prefix)).count());
    Figures::from([
        (Figure::Elapsed, elapsed.as_secs_f64()),
        (Figure::ServerCpu, run.site.cpu_used() - before),
    ])
}

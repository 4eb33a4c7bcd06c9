//! Runs a workload in worker processes that start together, and sums up what they did.

use std::time::Duration;

use crate::common::clock::{cpu_used, now};
use crate::common::contender::Contender;
use crate::common::endpoint::Endpoint;
use crate::common::histogram::Histogram;
use crate::common::workload::{Tally, Workload};
use crate::figure::{Figure, Figures};
use crate::scenario::Run;
use crate::worker::{self, Worker, nanos};

/// Time for the order to reach every thread, so that none starts ahead of the others.
const NOTICE: Duration = Duration::from_millis(20);

pub fn measure(run: &Run, contender: Contender, workload: Workload) -> Figures {
    let mut workers = Worker::start(run, workload.processes);
    let server_before = run.site.cpu_used();
    let begin = now() + NOTICE;
    let order = [begin, begin + run.length].map(nanos);
    workers.iter_mut().for_each(|worker| worker.send(&order));

    let (mut total, mut client_nanos, mut round_trips) = (Tally::default(), 0, 0);
    for worker in &mut workers {
        let line = worker.receive();
        let ([cpu, trips, longest], rest) = line.split_first_chunk().expect("a worker's result");
        let (grants, buckets) = rest.split_at(workload.threads);
        let waits =
            Histogram { buckets: buckets.to_vec(), longest: Duration::from_nanos(*longest) };
        total = total.merge(Tally { grants: grants.to_vec(), waits });
        client_nanos += cpu;
        round_trips += trips;
    }
    let server_cpu = run.site.cpu_used() - server_before;

    // The costs include each thread's last cycle, which ends after the run.
    let cycles = total.waits.count() as f64;
    let mut figures = rate_and_waits(&total, run.length);
    figures.extend([
        (Figure::Jain, jain(&total.grants)),
        (Figure::ClientCpu, client_nanos as f64 / 1e9 / cycles),
    ]);
    if contender != Contender::Mutex {
        figures.insert(Figure::ServerCpu, server_cpu / cycles);
    }
    if round_trips > 0 {
        // To hundredths: a renewal now and then is no part of a cycle.
        figures.insert(Figure::RoundTrips, (round_trips as f64 / cycles * 100.0).round() / 100.0);
    }
    figures
}

pub fn serve(endpoint: &Endpoint, contender: Contender, workload: Workload) {
    let mut team = contender.connect(endpoint, workload.threads, workload.names);
    workload.warm_up(&mut team.lockers);
    let trips_before = team.round_trips();
    let mut cpu_before = Duration::ZERO;
    let tally = workload.run(&mut team.lockers, || {
        let order = worker::report(&[]).expect("the order to start");
        cpu_before = cpu_used();
        Duration::from_nanos(order[0])..Duration::from_nanos(order[1])
    });
    let cpu = cpu_used() - cpu_before;
    let sums = [nanos(cpu), team.round_trips() - trips_before, nanos(tally.waits.longest)];
    worker::report(&[&sums[..], &tally.grants, &tally.waits.buckets].concat());
}

pub fn rate_and_waits(tally: &Tally, length: Duration) -> Figures {
    let mut figures = waits(&tally.waits);
    figures.insert(Figure::Rate, tally.rate(length));
    figures
}

pub fn waits(waits: &Histogram) -> Figures {
    Figures::from([
        (Figure::P50, waits.quantile(0.5).as_secs_f64()),
        (Figure::P99, waits.quantile(0.99).as_secs_f64()),
        (Figure::Longest, waits.longest.as_secs_f64()),
    ])
}

/// Jain's index: 1 if every thread got as many grants, 1/n if one of n got them all.
fn jain(grants: &[u64]) -> f64 {
    let sum = grants.iter().sum::<u64>() as f64;
    let squares: f64 = grants.iter().map(|&count| (count as f64).powi(2)).sum();
    sum * sum / (grants.len() as f64 * squares).max(1.0)
}

//! Time per acquisition against the number of threads, on one name and on many.

#[allow(dead_code, reason = "shared with the other benchmark")]
mod common;
#[path = "../tests/support/server.rs"]
mod server;

use std::time::Duration;

use common::contender::{EVERYONE, Locker};
use common::endpoint::Endpoint;
use common::workload::{THREAD_COUNTS, Workload};
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};

const SAMPLE: Duration = Duration::from_millis(200);

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(SAMPLE)
        .measurement_time(SAMPLE * 15)
        .configure_from_args();
    let server = server::Server::start();
    let endpoint = Endpoint::plain(server.url());
    sweep(&mut criterion, &endpoint, "one-name", Workload::one_name);
    sweep(&mut criterion, &endpoint, "many-names", Workload::many_names);
    criterion.final_summary();
}

fn sweep(
    criterion: &mut Criterion,
    endpoint: &Endpoint,
    title: &str,
    shape: fn(usize) -> Workload,
) {
    let mut group = criterion.benchmark_group(title);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1));
    for threads in THREAD_COUNTS {
        let workload = shape(threads);
        for contender in EVERYONE {
            // Connected on first use, so that a filter skips the set-up too.
            let mut team = None;
            group.bench_function(BenchmarkId::new(contender.to_string(), threads), |bencher| {
                let team = team.get_or_insert_with(|| {
                    let mut team = contender.connect(endpoint, threads, workload.names);
                    workload.warm_up(&mut team.lockers);
                    team
                });
                bencher.iter_custom(|cycles| time(&workload, &mut team.lockers, cycles));
            });
        }
    }
    group.finish();
}

/// How long `cycles` take at the rate seen over one sample. Counting them out instead would, with
/// many threads and a slow lock, time little but the threads' start and end.
fn time(workload: &Workload, lockers: &mut [Locker], cycles: u64) -> Duration {
    let rate = workload.run_for(lockers, SAMPLE).rate(SAMPLE);
    // A sample without a grant counts as one with a single grant.
    Duration::from_secs_f64(cycles as f64 / rate.max(1.0 / SAMPLE.as_secs_f64()))
}

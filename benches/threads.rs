//! Time per acquisition against the number of threads, on one name and on many.

#[allow(dead_code, reason = "shared with the other benchmark")]
mod common;
#[path = "../tests/support/server.rs"]
mod server;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use common::clock::now;
use common::contender::{EVERYONE, Locker};
use common::endpoint::Endpoint;
use common::workload::{THREAD_COUNTS, Workload};
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let server = server::Server::start();
    let endpoint = Endpoint::plain(server.url());
    sweep(&mut criterion, &endpoint, "one-name", Workload::one_name);
    sweep(
        &mut criterion,
        &endpoint,
        "many-names",
        Workload::many_names,
    );
    criterion.final_summary();
}

fn sweep(
    criterion: &mut Criterion,
    endpoint: &Endpoint,
    title: &str,
    shape: fn(usize) -> Workload,
) {
    let mut group = criterion.benchmark_group(title);
    group
        .sampling_mode(SamplingMode::Flat)
        .throughput(Throughput::Elements(1));
    for threads in THREAD_COUNTS {
        let workload = shape(threads);
        for contender in EVERYONE {
            // Connected on first use, so that a filter skips the set-up too.
            let mut team = None;
            group.bench_function(
                BenchmarkId::new(contender.to_string(), threads),
                |bencher| {
                    let team = team.get_or_insert_with(|| {
                        let mut team = contender.connect(endpoint, threads, workload.names);
                        workload.warm_up(&mut team.lockers);
                        team
                    });
                    bencher.iter_custom(|cycles| time(&workload, &mut team.lockers, cycles));
                },
            );
        }
    }
    group.finish();
}

/// How long the threads take over `cycles` between them. The clock stops at the next grant,
/// and not when the last sleeper has woken to find the run over.
fn time(workload: &Workload, lockers: &mut [Locker], cycles: u64) -> Duration {
    let grants = AtomicU64::new(0);
    let taken = OnceLock::new();
    workload.run(lockers, now, |elapsed| {
        let running = grants.fetch_add(1, Ordering::Relaxed) < cycles;
        if !running {
            taken.get_or_init(|| elapsed);
        }
        running
    });
    taken.into_inner().expect("the run has ended")
}

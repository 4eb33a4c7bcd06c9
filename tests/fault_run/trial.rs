//! The trial of redlatch on one deployment: rounds of faults, then every check.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::check::{Promise, of_kind};
use crate::crew::Usage;
use crate::faults::{SURVIVOR, ServerFault};
use crate::history::{Kind, Record};
use crate::run::{Run, nodes};
use crate::support::cluster::SLOTS;
use crate::support::deployment::Deployment;
use crate::terms::{POOL_SIZE, ms};

/// For the processes to start, on which nothing is promised.
const START_UP: Duration = ms(30_000);

/// How much one deployment goes through.
pub struct Plan {
    pub seed: u64,
    pub faults: usize,
    pub acquisitions: usize,
    /// How many faults each worker gets in one storm.
    pub storm: usize,
    /// How many times in a row a thread takes a hot name.
    pub burst: u32,
    /// How far past its deadline the scheduler may carry a call.
    pub slack: Duration,
}

/// Prints what happened, and returns whether every promise was kept.
pub fn passes(deployment: Deployment, plan: &Plan) -> bool {
    let started = Instant::now();
    let mut rng = Rng::with_seed(plan.seed);
    let server_faults = ServerFault::all_for(&deployment);
    let mut run = Run::start(deployment, plan.burst, None);
    let usage = |run: &Run| run.workers[usize::from(SURVIVOR)].usage();

    await_every_mode(&mut run);
    run.await_progress(START_UP);
    run.slowest_recovery = Duration::ZERO;
    run.stall_a_holder_of_the_set();
    run.storm(&mut rng, plan.storm);
    let warm = usage(&run);
    for (round, &fault) in server_faults.iter().cycle().enumerate() {
        run.lose_data(&mut rng, fault);
        // Even the shortest run has both kinds of failover.
        if fault == ServerFault::ForcedFailover && round == 0 {
            continue;
        }
        let (faults, acquisitions) = totals(&run);
        log::info!("{faults} faults, {acquisitions} acquisitions, {:?}", usage(&run));
        if (faults >= plan.faults && acquisitions >= plan.acquisitions) || !run.found.0.is_empty() {
            break;
        }
        run.stall_a_holder_of_the_set();
        run.storm(&mut rng, plan.storm);
    }
    let worn = usage(&run);
    let counters = run.wind_down();

    let (faults, acquisitions) = totals(&run);
    let (losses, took) = (run.data_losses.len(), started.elapsed());
    println!("  {faults} faults ({losses} of a primary), {acquisitions} acquisitions, {took:.0?}");
    let (slack, recovery) = (plan.slack, run.slowest_recovery);
    let late = run.check_history(slack);
    println!(
        "  latest call: {late:.0?} past its deadline (slack {slack:?}); slowest recovery: {recovery:.1?}"
    );
    print_modes(&run.history.records());
    check_sets(&mut run);
    check_counters(&mut run, counters);
    match warm.zip(worn) {
        Some((warm, worn)) => check_usage(&mut run, warm, worn),
        None => println!("  memory, threads and connections need /proc, and were not measured"),
    }
    run.found.print();
    run.found.0.is_empty()
}

fn totals(run: &Run) -> (usize, usize) {
    let acquisitions =
        run.history.records().iter().filter(|record| record.is_acquisition()).count();
    (run.client_faults + run.data_losses.len(), acquisitions)
}

/// A mode that was never granted would pass every other check.
fn await_every_mode(run: &mut Run) {
    let mut unseen = Kind::HOLDS.to_vec();
    let all_seen = |record: &Record| {
        unseen.retain(|&kind| kind != record.kind);
        unseen.is_empty()
    };
    if !run.history.watch(START_UP, || (), all_seen) {
        run.found.add(Promise::EveryModeWorks, format!("never granted: {unseen:?}"));
    }
}

fn print_modes(history: &[Record]) {
    let counts = Kind::HOLDS.map(|kind| format!("{} {kind:?}", of_kind(history, kind).count()));
    println!("  holds: {}", counts.join(", "));
}

fn check_sets(run: &mut Run) {
    let history = run.history.records();
    let (lost, added) = run.resource.losses(Kind::AddedFenced, &history);
    let refused = run.resource.refused();
    println!("  set with fencing: {lost} of {added} updates lost, {refused} stale writes refused");
    if lost > 0 {
        run.found.add(Promise::Fencing, format!("the fenced set lost {lost} updates"));
    }
    let (lost, added) = run.resource.losses(Kind::AddedUnfenced, &history);
    println!("  set without fencing: {lost} of {added} updates lost");
}

fn check_counters(run: &mut Run, counters: usize) {
    let per_slot = matches!(run.deployment, Deployment::Cluster(_));
    if counters > if per_slot { SLOTS.into() } else { 1 } {
        run.found.add(Promise::NothingGrows, format!("{counters} token counters"));
    }
}

fn check_usage(run: &mut Run, warm: Usage, worn: Usage) {
    let (servers, sentinels) = nodes(&run.deployment);
    let figures = [
        // Stacks and buffers go on reaching new peaks for a while.
        ("KB of memory", warm.memory_kb, worn.memory_kb, warm.memory_kb + 1024),
        // A server's threads may outlive its time as a primary.
        ("threads", warm.threads, worn.threads, warm.threads + servers.len() + 2),
        // Connections open on demand, so the bound is absolute: a pool, renewal and hints for each
        // server, one for each sentinel, and the worker's own streams and sockets.
        (
            "descriptors",
            warm.descriptors,
            worn.descriptors,
            servers.len() * (POOL_SIZE as usize + 2) + sentinels.len() + 8,
        ),
    ];
    let changes = figures.map(|(unit, before, after, most)| {
        let change = format!("{before} -> {after} {unit}");
        if after > most {
            run.found.add(Promise::NothingGrows, change.clone());
        }
        change
    });
    println!("  the worker that was never killed: {}", changes.join(", "));
}

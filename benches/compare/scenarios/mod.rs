//! Every scenario, with its targets.

mod build;
mod features;

use std::time::Duration;

use self::build::{at_least, at_most, describe, far, in_group, race, row, table, uncontended};
use crate::chart;
use crate::common::contender::{BARE_20MS, Contender, EVERYONE, REDLATCH};
use crate::common::workload::{THREAD_COUNTS, Workload};
use crate::figure::Figure::*;
use crate::probes::HANDOFF_HOLD;
use crate::scenario::{Kind, Scenario};
use crate::site::Place;

const BARE: &str = "bare-1ms";

pub fn all() -> Vec<Scenario> {
    let mut all = in_group("core", 1.0, [loads(), probes()].into_iter().flatten());
    all.extend(in_group("shapes", 0.4, shapes()));
    all.extend(in_group("features", 0.3, features::all()));
    #[cfg(feature = "tls")]
    all.extend(deployed("tls", Place::Tls));
    all.extend(deployed("cluster", Place::Cluster));
    all.extend(in_group(chart::GROUP, 1.0, [sweep()]));
    all
}

fn loads() -> Vec<Scenario> {
    let many = Workload::many_names(64);
    let mut loads = single_name_loads();
    loads.extend([
        uncontended("many", many).aiming(
            [at_least(Rate, 2.0), at_most(ServerCpu, 0.5)]
                .into_iter()
                .flat_map(|target| [target.clone().times(BARE), target.times_best_peer()]),
        ),
        far(uncontended("many-far", many))
            .aiming([at_least(Rate, 0.9).times(BARE), at_least(Rate, 0.9).times_best_peer()]),
    ]);
    loads
}

/// These targets hold on every deployment.
fn single_name_loads() -> Vec<Scenario> {
    let hot = Workload::one_name(64);
    let faster = |times| at_least(Rate, times).times_best_peer();
    let prompt = || at_most(Longest, 0.25).times_best_peer();
    let ahead = |times| [faster(times), prompt(), at_least(Jain, 0.95)];
    vec![
        uncontended("lone", Workload::one_name(1).hold_us(0))
            .aiming([at_most(RoundTrips, 2.0), at_least(Rate, 0.9).times(BARE)]),
        race("hot", hot).aiming(ahead(15.0)),
        race("hot-4x16", Workload { processes: 4, threads: 16, ..hot }).aiming(ahead(12.0)),
        race("hot-100us", hot.hold_us(100)).aiming(ahead(1.7)),
        race("processes", Workload { processes: 16, threads: 1, ..hot.hold_us(1000) })
            .aiming([faster(1.0), prompt()]),
    ]
}

fn probes() -> Vec<Scenario> {
    let (few, lots) = ("10 locks", "10,000 locks");
    let held = [row(few, Kind::Held(10)), row(lots, Kind::Held(10_000))];
    let held = table("held", "locks held and renewed by a fresh process", held).aiming([
        at_most(BytesPerLock, 1000.0).in_row(lots),
        at_most(Threads, 1.0).in_row(lots).times(few),
    ]);

    let pings = [("PING back to back", Duration::ZERO), ("PING after 50 ms idle", HANDOFF_HOLD)];
    let on_redis = EVERYONE.into_iter().filter(|&who| who != Contender::Mutex);
    let rows = on_redis.map(|who| row(who, Kind::Handoff(who)));
    let rows = rows.chain(pings.map(|(label, idle)| row(label, Kind::Ping(idle))));
    let handoff = table("handoff", "release to grant in another process, 50 ms hold", rows)
        .aiming(pings.map(|(label, _)| at_most(P50, 3.0).times(label)));

    let (alone, crowded) = ("redlatch, 0 waiting", "redlatch, 200 waiting");
    let rows = [REDLATCH, BARE_20MS].into_iter().flat_map(|who| {
        [0, 200].map(|count| row(format!("{who}, {count} waiting"), Kind::Crowd(who, count)))
    });
    let title = "processes wait for a held name; rate and waits are of one thread on another";
    let crowd = table("crowd", title, rows).aiming(
        [
            at_most(ServerShare, 0.25),
            at_least(Rate, 0.8).times(alone),
            at_most(P99, 2.0).times(alone),
        ]
        .map(|target| target.in_row(crowded)),
    );

    let memory_is_readable = cfg!(target_os = "linux");
    memory_is_readable.then_some(held).into_iter().chain([handoff, crowd]).collect()
}

/// Workloads that the library was not tuned for. It should merely not fall behind.
fn shapes() -> Vec<Scenario> {
    let hot = Workload::one_name;
    let thinking = |workload, micros| Workload { think: Duration::from_micros(micros), ..workload };
    let shapes = [
        race("think", thinking(hot(16), 1000)),
        race("think-4x4", thinking(Workload { processes: 4, ..hot(4) }, 1000)),
        race("16-names", Workload { names: 16, ..hot(64) }),
        race("16-names-4x16", Workload { names: 16, processes: 4, ..hot(16) }),
        uncontended("many-4", Workload::many_names(4)),
        uncontended("many-16", Workload::many_names(16)),
        far(race("hot-far", hot(64))),
    ];
    let aimed = shapes.map(|mut shape| {
        // The article's loop is far from the best peer here, and slow to wind down.
        shape.rows.retain(|row| !row.is_by("article"));
        shape.aiming([at_least(Rate, 0.9).times_best_peer()])
    });
    aimed.into()
}

/// The core loads again, beside the bare loop on the same deployment.
fn deployed(group: &'static str, place: Place) -> Vec<Scenario> {
    let many = uncontended("many", Workload::many_names(64));
    let mut scenarios = single_name_loads();
    scenarios.push(many.aiming([at_least(Rate, 1.3).times(BARE)]));
    for scenario in &mut scenarios {
        scenario.name = format!("{group}-{}", scenario.name);
        scenario.place = place;
        scenario.rows.retain(|row| row.is_by("redlatch") || row.is_by("bare"));
    }
    in_group(group, 0.8, scenarios)
}

fn sweep() -> Scenario {
    let workloads =
        [Workload::one_name, Workload::many_names].map(|shape| THREAD_COUNTS.map(shape));
    let rows = workloads.into_iter().flatten().flat_map(|workload| {
        // On many names the mutex is far off the chart.
        let shown = move |&who: &Contender| workload.names == 1 || who != Contender::Mutex;
        let labelled =
            move |who| row(format!("{who}, {}", describe(workload)), Kind::Load(who, workload));
        EVERYONE.into_iter().filter(shown).map(labelled)
    });
    table(chart::GROUP, "rate against threads, drawn into docs/rate.svg", rows)
}

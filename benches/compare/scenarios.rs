//! Every scenario, with its targets.

use std::time::Duration;

use crate::chart;
use crate::common::contender::{BARE_1MS, BARE_20MS, Contender, EVERYONE, Feature, REDLATCH};
use crate::common::workload::{THREAD_COUNTS, Workload};
use crate::figure::Figure::{self, *};
use crate::figure::grouped;
use crate::probes::HANDOFF_HOLD;
use crate::scenario::{Kind, Row, Scenario};
use crate::site::Place;
use crate::target::{Bound, Target};

const BARE: &str = "bare-1ms";

pub fn all() -> Vec<Scenario> {
    let mut all = in_group("core", 1.0, [loads(), probes()].into_iter().flatten());
    all.extend(in_group("shapes", 0.5, shapes()));
    all.extend(in_group("features", 0.4, features()));
    #[cfg(feature = "tls")]
    all.extend(deployed("tls", Place::Tls));
    all.extend(deployed("cluster", Place::Cluster));
    all.extend(in_group(chart::GROUP, 1.0, [sweep()]));
    all
}

fn loads() -> Vec<Scenario> {
    let many = Workload::many_names(64);
    let halved = || at_most(ServerCpu, 0.5);
    let mut loads = single_name_loads();
    loads.extend([
        uncontended("many", many).aiming(
            [at_least(Rate, 2.0), halved()]
                .into_iter()
                .flat_map(|target| [target.clone().times(BARE), target.times_best_peer()]),
        ),
        far(uncontended("many-far", many)).aiming([
            at_least(Rate, 0.9).times(BARE),
            at_least(Rate, 0.9).times_best_peer(),
        ]),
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
        race(
            "hot-4x16",
            Workload {
                processes: 4,
                threads: 16,
                ..hot
            },
        )
        .aiming(ahead(12.0)),
        race("hot-100us", hot.hold_us(100)).aiming(ahead(1.7)),
        race(
            "processes",
            Workload {
                processes: 16,
                threads: 1,
                ..hot.hold_us(1000)
            },
        )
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

    let pings = [
        ("PING back to back", Duration::ZERO),
        ("PING after 50 ms idle", HANDOFF_HOLD),
    ];
    let on_redis = EVERYONE.into_iter().filter(|&who| who != Contender::Mutex);
    let rows = on_redis.map(|who| row(who, Kind::Handoff(who)));
    let rows = rows.chain(pings.map(|(label, idle)| row(label, Kind::Ping(idle))));
    let handoff = table(
        "handoff",
        "release to grant in another process, 50 ms hold",
        rows,
    )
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
    memory_is_readable
        .then_some(held)
        .into_iter()
        .chain([handoff, crowd])
        .collect()
}

/// Workloads that the library was not tuned for. It should merely not fall behind.
fn shapes() -> Vec<Scenario> {
    let hot = Workload::one_name;
    let thinking = |workload, micros| Workload {
        think: Duration::from_micros(micros),
        ..workload
    };
    let shapes = [
        race("think", thinking(hot(16), 1000)),
        race(
            "think-4x4",
            thinking(
                Workload {
                    processes: 4,
                    ..hot(4)
                },
                1000,
            ),
        ),
        race(
            "16-names",
            Workload {
                names: 16,
                ..hot(64)
            },
        ),
        race(
            "16-names-4x16",
            Workload {
                names: 16,
                processes: 4,
                ..hot(16)
            },
        ),
        uncontended("many-4", Workload::many_names(4)),
        uncontended("many-16", Workload::many_names(16)),
        far(race("hot-far", hot(64))),
    ];
    shapes
        .map(|shape| shape.aiming([at_least(Rate, 0.9).times_best_peer()]))
        .into()
}

fn features() -> Vec<Scenario> {
    let (one, many) = (Workload::one_name, Workload::many_names);
    let permit = |limit, taken| Feature::Permit { limit, taken };
    let on_1000 = |threads| Workload {
        names: 1000,
        ..many(threads)
    };

    let lone = one(1).hold_us(0);
    let modes = [
        ("exclusive", Feature::Exclusive),
        ("shared", Feature::Shared),
        ("permit of 2", permit(2, 0)),
        ("permit of 1,000", permit(1000, 0)),
        ("permit of 100, 99 taken", permit(100, 99)),
        ("permit of 1,000, 999 taken", permit(1000, 999)),
    ];
    let targets = modes[1..4].iter().flat_map(|(label, _)| {
        [
            at_most(RoundTrips, 2.0),
            at_least(Rate, 0.8).times("exclusive"),
        ]
        .map(|t| t.in_row(label))
    });
    let rows = modes.map(|(label, feature)| row(label, ours(feature, lone)));
    let modes = table("modes", "1 thread, one name, in each mode", rows).aiming(targets);

    let baseline = "bare-1ms on 100,000 names, 64 threads";
    let readers = THREAD_COUNTS.map(|n| using("shared", Feature::Shared, one(n).hold_us(0)));
    let rows = readers
        .into_iter()
        .chain([row(baseline, Kind::Load(BARE_1MS, many(64)))]);
    let shared = table("shared", "threads that read one name", rows).aiming([at_least(Rate, 2.0)
        .in_row("shared, 64 threads")
        .times(baseline)]);

    let rows = [
        (2, 4),
        (2, 256),
        (10, 16),
        (10, 64),
        (100, 256),
        (1000, 64),
        (1000, 256),
    ]
    .map(|(limit, threads)| {
        let label = format!("limit {}", grouped(limit.into()));
        using(&label, permit(limit, 0), one(threads).hold_us(1000))
    });
    let permits = table(
        "permits",
        "threads that take one permit each, 1 ms hold",
        rows,
    );

    let rows = [(2, 1), (10, 1), (100, 1), (2, 64), (100, 64), (10, 256)]
        .map(|(n, threads)| using(&format!("{n} names"), Feature::Several(n), many(threads)));
    let fixed = |label| {
        at_most(RoundTrips, 1.0)
            .in_row(label)
            .times("2 names, 1 thread")
    };
    let several = table("several", "several free names at once", rows)
        .aiming(["10 names, 1 thread", "100 names, 1 thread"].map(fixed));

    let scaled = |label, feature| [1, 16, 256].map(|n| using(label, feature, on_1000(n)));
    let rows = [
        scaled("fresh", Feature::RunFresh),
        scaled("already done", Feature::RunDone),
    ];
    let once = table(
        "run-once",
        "work that runs once a name",
        rows.into_iter().flatten(),
    );
    let rows = [1, 16, 256].map(|n| using("ticket", Feature::Ticket, many(n)));
    let tickets = table("tickets", "lock, print a ticket, adopt it and unlock", rows);
    let inspect = table(
        "inspect",
        "inspecting held names",
        scaled("inspect", Feature::Inspect),
    );

    let rows = [
        row("all of 100", Kind::List("", 100)),
        row("all of 100,000", Kind::List("", 100_000)),
        row("11 of 100,000", Kind::List("user:9999", 100_000)),
    ];
    let list = table("list", "one listing of held locks by prefix", rows);
    vec![
        modes, shared, permits, several, once, tickets, inspect, list,
    ]
}

/// The core loads again, beside the bare loop on the same deployment.
fn deployed(group: &'static str, place: Place) -> Vec<Scenario> {
    let many = uncontended("many", Workload::many_names(64));
    let mut scenarios = single_name_loads();
    scenarios.push(many.aiming([at_least(Rate, 1.3).times(BARE)]));
    for scenario in &mut scenarios {
        scenario.name = format!("{group}-{}", scenario.name);
        scenario.place = place;
        scenario
            .rows
            .retain(|row| row.is_by("redlatch") || row.is_by("bare"));
    }
    in_group(group, 1.0, scenarios)
}

fn sweep() -> Scenario {
    let workloads =
        [Workload::one_name, Workload::many_names].map(|shape| THREAD_COUNTS.map(shape));
    let rows = workloads.into_iter().flatten().flat_map(|workload| {
        // On many names the mutex is far off the chart.
        let shown = move |&who: &Contender| workload.names == 1 || who != Contender::Mutex;
        let labelled = move |who| {
            row(
                format!("{who}, {}", describe(workload)),
                Kind::Load(who, workload),
            )
        };
        EVERYONE.into_iter().filter(shown).map(labelled)
    });
    table(
        chart::GROUP,
        "rate against threads, drawn into docs/rate.svg",
        rows,
    )
}

/// Everyone on the same workload.
fn race(name: &str, workload: Workload) -> Scenario {
    let able = EVERYONE
        .into_iter()
        .filter(|&who| who != Contender::Mutex || workload.processes == 1);
    table(
        name,
        &describe(workload),
        able.map(|who| row(who, Kind::Load(who, workload))),
    )
}

/// Where threads seldom meet, a second retry interval and a mutex show nothing.
fn uncontended(name: &str, workload: Workload) -> Scenario {
    let mut scenario = race(name, workload);
    scenario
        .rows
        .retain(|row| !row.is_by("bare-20ms") && !row.is_by("mutex"));
    scenario
}

fn far(mut scenario: Scenario) -> Scenario {
    scenario.place = Place::Far;
    scenario.title += ", server 2 ms away";
    scenario.rows.retain(|row| !row.is_by("mutex"));
    scenario
}

fn describe(workload: Workload) -> String {
    let Workload {
        processes,
        threads,
        names,
        hold,
        think,
    } = workload;
    let mut text = format!("{}, {}", counted(threads, "thread"), counted(names, "name"));
    if processes > 1 {
        text = format!("{processes} processes x {text}");
    }
    for (span, what) in [(hold, "hold"), (think, "between holds")] {
        match span.as_micros() {
            0 => {}
            micros @ ..1000 => text += &format!(", {micros} µs {what}"),
            micros => text += &format!(", {} ms {what}", micros / 1000),
        }
    }
    text
}

fn counted(count: usize, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(count as f64),
        if count == 1 { "" } else { "s" }
    )
}

fn table(name: &str, title: &str, rows: impl IntoIterator<Item = Row>) -> Scenario {
    Scenario {
        group: "",
        name: name.to_owned(),
        title: title.to_owned(),
        place: Place::Near,
        share: 1.0,
        rows: rows.into_iter().collect(),
        targets: Vec::new(),
    }
}

fn in_group(
    group: &'static str,
    share: f64,
    scenarios: impl IntoIterator<Item = Scenario>,
) -> Vec<Scenario> {
    scenarios
        .into_iter()
        .map(|scenario| Scenario {
            group,
            share,
            ..scenario
        })
        .collect()
}

fn row(label: impl ToString, kind: Kind) -> Row {
    Row {
        label: label.to_string(),
        kind,
    }
}

fn ours(feature: Feature, workload: Workload) -> Kind {
    Kind::Load(Contender::Redlatch(feature), workload)
}

fn using(label: &str, feature: Feature, workload: Workload) -> Row {
    row(
        format!("{label}, {}", counted(workload.threads, "thread")),
        ours(feature, workload),
    )
}

fn at_least(figure: Figure, limit: f64) -> Target {
    Target::new(figure, Bound::AtLeast(limit))
}

fn at_most(figure: Figure, limit: f64) -> Target {
    Target::new(figure, Bound::AtMost(limit))
}

impl Scenario {
    fn aiming(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.targets.extend(targets);
        self
    }
}

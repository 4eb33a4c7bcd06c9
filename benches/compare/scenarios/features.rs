//! Each feature beyond the exclusive lock, small and large.

use super::build::{at_least, at_most, counted, row, table};
use crate::common::contender::{BARE_1MS, Contender, Feature};
use crate::common::workload::{THREAD_COUNTS, Workload};
use crate::figure::Figure::{Rate, RoundTrips};
use crate::figure::grouped;
use crate::scenario::{Kind, Row, Scenario};

pub fn all() -> Vec<Scenario> {
    let (one, many) = (Workload::one_name, Workload::many_names);
    let permit = |limit, taken| Feature::Permit { limit, taken };
    let on_1000 = |threads| Workload { names: 1000, ..many(threads) };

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
        [at_most(RoundTrips, 2.0), at_least(Rate, 0.8).times("exclusive")].map(|t| t.in_row(label))
    });
    let rows = modes.map(|(label, feature)| row(label, ours(feature, lone)));
    let modes = table("modes", "1 thread, one name, in each mode", rows).aiming(targets);

    let baseline = "bare-1ms on 100,000 names, 64 threads";
    let readers = THREAD_COUNTS.map(|n| using("shared", Feature::Shared, one(n).hold_us(0)));
    let rows = readers.into_iter().chain([row(baseline, Kind::Load(BARE_1MS, many(64)))]);
    let shared = table("shared", "threads that read one name", rows)
        .aiming([at_least(Rate, 2.0).in_row("shared, 64 threads").times(baseline)]);

    let rows = [(2, 4), (2, 256), (10, 16), (10, 64), (100, 256), (1000, 64), (1000, 256)].map(
        |(limit, threads)| {
            let label = format!("limit {}", grouped(limit.into()));
            using(&label, permit(limit, 0), one(threads).hold_us(1000))
        },
    );
    let permits = table("permits", "threads that take one permit each, 1 ms hold", rows);

    let rows = [(2, 1), (10, 1), (100, 1), (2, 64), (100, 64), (10, 256)]
        .map(|(n, threads)| using(&format!("{n} names"), Feature::Several(n), many(threads)));
    let fixed = |label| at_most(RoundTrips, 1.0).in_row(label).times("2 names, 1 thread");
    let several = table("several", "several free names at once", rows)
        .aiming(["10 names, 1 thread", "100 names, 1 thread"].map(fixed));

    let scaled = |label, feature| [1, 16, 256].map(|n| using(label, feature, on_1000(n)));
    let rows = [scaled("fresh", Feature::RunFresh), scaled("already done", Feature::RunDone)];
    let once = table("run-once", "work that runs once a name", rows.into_iter().flatten());
    let rows = [1, 16, 256].map(|n| using("ticket", Feature::Ticket, many(n)));
    let tickets = table("tickets", "lock, print a ticket, adopt it and unlock", rows);
    let inspect = table("inspect", "inspecting held names", scaled("inspect", Feature::Inspect));

    let rows = [
        row("all of 100", Kind::List("", 100)),
        row("all of 100,000", Kind::List("", 100_000)),
        row("11 of 100,000", Kind::List("user:9999", 100_000)),
    ];
    let list = table("list", "one listing of held locks by prefix", rows);
    vec![modes, shared, permits, several, once, tickets, inspect, list]
}

fn ours(feature: Feature, workload: Workload) -> Kind {
    Kind::Load(Contender::Redlatch(feature), workload)
}

fn using(label: &str, feature: Feature, workload: Workload) -> Row {
    row(format!("{label}, {}", counted(workload.threads, "thread")), ours(feature, workload))
}

//! Shorthand for writing scenarios down.

use crate::common::contender::{Contender, EVERYONE};
use crate::common::workload::Workload;
use crate::figure::{Figure, grouped};
use crate::scenario::{Kind, Row, Scenario};
use crate::site::Place;
use crate::target::{Bound, Target};

/// Everyone on the same workload.
pub fn race(name: &str, workload: Workload) -> Scenario {
    let able =
        EVERYONE.into_iter().filter(|&who| who != Contender::Mutex || workload.processes == 1);
    table(name, &describe(workload), able.map(|who| row(who, Kind::Load(who, workload))))
}

/// Where threads seldom meet, a second retry interval and a mutex show nothing.
pub fn uncontended(name: &str, workload: Workload) -> Scenario {
    let mut scenario = race(name, workload);
    scenario.rows.retain(|row| !row.is_by("bare-20ms") && !row.is_by("mutex"));
    scenario
}

pub fn far(mut scenario: Scenario) -> Scenario {
    scenario.place = Place::Far;
    scenario.title += ", server 2 ms away";
    scenario.rows.retain(|row| !row.is_by("mutex"));
    scenario
}

pub fn describe(workload: Workload) -> String {
    let Workload { processes, threads, names, hold, think } = workload;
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

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as f64), if count == 1 { "" } else { "s" })
}

pub fn table(name: &str, title: &str, rows: impl IntoIterator<Item = Row>) -> Scenario {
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

pub fn in_group(
    group: &'static str,
    share: f64,
    scenarios: impl IntoIterator<Item = Scenario>,
) -> Vec<Scenario> {
    scenarios.into_iter().map(|scenario| Scenario { group, share, ..scenario }).collect()
}

pub fn row(label: impl ToString, kind: Kind) -> Row {
    Row { label: label.to_string(), kind }
}

pub fn at_least(figure: Figure, limit: f64) -> Target {
    Target::new(figure, Bound::AtLeast(limit))
}

pub fn at_most(figure: Figure, limit: f64) -> Target {
    Target::new(figure, Bound::AtMost(limit))
}

impl Scenario {
    pub fn aiming(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.targets.extend(targets);
        self
    }
}

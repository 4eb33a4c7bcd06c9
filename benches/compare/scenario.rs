//! A scenario is one table: rows that are measured in turn on one deployment, and their targets.

use std::time::Duration;

use crate::common::contender::{Contender, REDLATCH};
use crate::common::workload::Workload;
use crate::figure::{Figures, medians};
use crate::options::Options;
use crate::site::{Place, Site};
use crate::target::Target;
use crate::{load, probes};

pub struct Scenario {
    pub group: &'static str,
    pub name: String,
    pub title: String,
    pub place: Place,
    /// The part of `--seconds` that one run lasts.
    pub share: f64,
    pub rows: Vec<Row>,
    pub targets: Vec<Target>,
}

pub struct Row {
    pub label: String,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Load(Contender, Workload),
    /// The size of a process that holds this many locks.
    Held(usize),
    /// From a release to the grant in another process.
    Handoff(Contender),
    /// A round trip after this long in silence.
    Ping(Duration),
    /// One thread on a free name, while this many processes wait for another.
    Crowd(Contender, usize),
    /// Listing a prefix while this many locks are held.
    List(&'static str, usize),
}

/// One measurement of one row.
pub struct Run<'a> {
    pub site: &'a Site,
    pub length: Duration,
    pub scenario: &'a Scenario,
    pub row: usize,
}

/// A row's medians over the rounds.
pub struct Measured<'a> {
    pub row: &'a Row,
    pub figures: Figures,
}

impl Scenario {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.group == name
    }

    pub fn measure(&self, options: &Options) -> Vec<Measured<'_>> {
        let chosen = (0..self.rows.len()).filter(|&row| options.includes(&self.rows[row]));
        let mut rows: Vec<_> = chosen.map(|row| (row, Vec::new())).collect();
        let site = Site::start(self.place);
        let length = options.length.mul_f64(self.share);
        // Rows alternate within a round, so that a slow spell of the machine falls on all alike.
        for _ in 0..options.rounds {
            for (row, rounds) in &mut rows {
                site.flush();
                rounds.push(Run { site: &site, length, scenario: self, row: *row }.measure());
            }
        }
        let measured = rows
            .iter()
            .map(|(row, rounds)| Measured { row: &self.rows[*row], figures: medians(rounds) });
        measured.collect()
    }
}

impl Row {
    /// Whether `name` is this row's contender, with or without its retry interval.
    pub fn is_by(&self, name: &str) -> bool {
        let full = self.kind.contender().map(|contender| contender.to_string());
        full.is_some_and(|full| full == name || full.split('-').next() == Some(name))
    }
}

impl Kind {
    pub fn contender(self) -> Option<Contender> {
        match self {
            Self::Load(who, _) | Self::Handoff(who) | Self::Crowd(who, _) => Some(who),
            Self::Held(_) | Self::List(..) => Some(REDLATCH),
            Self::Ping(_) => None,
        }
    }
}

impl Run<'_> {
    fn measure(&self) -> Figures {
        match self.scenario.rows[self.row].kind {
            Kind::Load(contender, workload) => load::measure(self, contender, workload),
            Kind::Held(locks) => probes::held(self, locks),
            Kind::Handoff(contender) => probes::handoff(self, contender),
            Kind::Ping(idle) => probes::ping(self, idle),
            Kind::Crowd(contender, waiters) => probes::crowd(self, contender, waiters),
            Kind::List(prefix, locks) => probes::list(self, prefix, locks),
        }
    }
}

//! Speed targets, and whether the measured figures meet them.

use crate::figure::{Figure, significant};
use crate::scenario::Measured;

#[derive(Clone)]
pub struct Target {
    /// The label of the row that is judged.
    row: String,
    figure: Figure,
    bound: Bound,
    base: Base,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// What the bound is a multiple of.
#[derive(Clone)]
enum Base {
    Absolute,
    /// The Redis peer that did best on this figure.
    BestPeer,
    Row(String),
}

pub struct Verdict {
    pub target: String,
    pub measured: String,
    pub met: bool,
}

impl Target {
    /// A bound on the figure itself, in the row `redlatch`.
    pub fn new(figure: Figure, bound: Bound) -> Self {
        Self { row: "redlatch".to_owned(), figure, bound, base: Base::Absolute }
    }

    pub fn in_row(self, label: &str) -> Self {
        Self { row: label.to_owned(), ..self }
    }

    pub fn times_best_peer(self) -> Self {
        Self { base: Base::BestPeer, ..self }
    }

    pub fn times(self, label: &str) -> Self {
        Self { base: Base::Row(label.to_owned()), ..self }
    }

    /// `None` if `--only` left out a row that this needs.
    pub fn judge(&self, results: &[Measured]) -> Option<Verdict> {
        let figure = self.figure;
        let labelled = |label: &str| results.iter().find(|result| result.row.label == label);
        let value = labelled(&self.row)?.figures[&figure];
        let (relation, limit, sign) = match self.bound {
            Bound::AtLeast(limit) => ("≥", limit, 1.0),
            Bound::AtMost(limit) => ("≤", limit, -1.0),
        };
        let base = match &self.base {
            Base::Absolute => None,
            Base::Row(label) => Some((labelled(label)?, label.as_str())),
            Base::BestPeer => {
                let is_peer = |r: &&Measured| r.row.kind.contender().is_some_and(|c| c.is_peer());
                let merit = |result: &Measured| sign * result.figures[&figure];
                let peers = results.iter().filter(is_peer);
                Some((peers.max_by(|a, b| merit(a).total_cmp(&merit(b)))?, "the best peer"))
            }
        };
        let (score, wanted, measured) = match base {
            None => (value, figure.format(limit), figure.format(value)),
            Some((base, called)) => {
                let ratio = value / base.figures[&figure];
                let measured = format!("{}x {}", significant(ratio), base.row.label);
                (ratio, format!("{limit}x {called}"), measured)
            }
        };
        Some(Verdict {
            target: format!("{}: {} {relation} {wanted}", self.row, figure.heading()),
            measured,
            met: sign * score >= sign * limit,
        })
    }
}

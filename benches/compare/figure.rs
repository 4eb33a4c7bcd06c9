//! What is measured, and how it is printed.

use std::collections::BTreeMap;

/// Times are in seconds and shares are fractions. The order is that of a table's columns.
pub type Figures = BTreeMap<Figure, f64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Rate,
    P50,
    P99,
    Longest,
    Jain,
    ServerCpu,
    ClientCpu,
    RoundTrips,
    ServerShare,
    Drain,
    BytesPerLock,
    Threads,
    Elapsed,
}

impl Figure {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::Longest => "longest wait",
            Self::Jain => "Jain",
            Self::ServerCpu => "server CPU",
            Self::ClientCpu => "client CPU",
            Self::RoundTrips => "round trips",
            Self::ServerShare => "server's share of a core",
            Self::Drain => "time to serve all",
            Self::BytesPerLock => "bytes per lock",
            Self::Threads => "threads",
            Self::Elapsed => "time",
        }
    }

    pub fn format(self, value: f64) -> String {
        match self {
            Self::Rate => format!("{}/s", grouped(value)),
            Self::Jain => format!("{value:.3}"),
            Self::RoundTrips => format!("{value:.2}"),
            Self::ServerShare => format!("{:.1}%", value * 100.0),
            Self::BytesPerLock | Self::Threads => grouped(value),
            _ if value < 1e-3 => format!("{} µs", significant(value * 1e6)),
            _ if value < 1.0 => format!("{} ms", significant(value * 1e3)),
            _ => format!("{} s", significant(value)),
        }
    }
}

/// About three significant digits.
pub fn significant(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

/// A whole number with commas between its thousands.
pub fn grouped(value: f64) -> String {
    match value.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", grouped((whole / 1000) as f64), whole % 1000),
    }
}

/// The median of each figure on its own.
pub fn medians(rounds: &[Figures]) -> Figures {
    let median = |figure| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[&figure]).collect();
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    };
    rounds[0].keys().map(|&figure| (figure, median(figure))).collect()
}

//! The command line.

use std::fmt::Write;
use std::time::Duration;

use crate::chart;
use crate::scenario::{Row, Scenario};

const USAGE: &str = "\
Usage: cargo bench --all-features --bench compare -- [options] [scenario or group]...

  --rounds N     each figure is the median of N rounds (default 3)
  --seconds S    the length of one run (default 1; some scenarios use a part of it)
  --only A,B     only these of: redlatch, article, bare, bare-1ms, bare-20ms, rslock, mutex

With none named, every scenario runs but `chart`, which rewrites docs/rate.svg.
";

pub struct Options {
    pub rounds: usize,
    pub length: Duration,
    pub help: bool,
    only: Vec<String>,
    filters: Vec<String>,
}

impl Options {
    pub fn parse(args: &[String], scenarios: &[Scenario]) -> Result<Self, String> {
        let mut options = Self {
            rounds: 3,
            length: Duration::from_secs(1),
            help: false,
            only: Vec::new(),
            filters: Vec::new(),
        };
        let mut args = args.iter().map(String::as_str);
        while let Some(arg) = args.next() {
            match arg {
                // Cargo adds this one.
                "--bench" => {}
                "--help" | "-h" | "--list" => options.help = true,
                "--rounds" => {
                    let rounds = args.next().and_then(|n| n.parse().ok()).filter(|&n| n > 0);
                    options.rounds = rounds.ok_or("--rounds needs a number from 1 up")?;
                }
                "--seconds" => {
                    let seconds = args.next().and_then(|s| s.parse().ok());
                    let seconds = seconds.filter(|s| (0.1..=300.0).contains(s));
                    options.length =
                        Duration::from_secs_f64(seconds.ok_or("--seconds needs 0.1 to 300")?);
                }
                "--only" => {
                    for name in args.next().unwrap_or_default().split(',') {
                        let mut rows = scenarios.iter().flat_map(|scenario| &scenario.rows);
                        if !rows.any(|row| row.is_by(name)) {
                            return Err(format!("No contender is called `{name}`."));
                        }
                        options.only.push(name.to_owned());
                    }
                }
                _ if scenarios.iter().any(|scenario| scenario.is_called(arg)) => {
                    options.filters.push(arg.to_owned());
                }
                _ => return Err(format!("No option, scenario or group is called `{arg}`.")),
            }
        }
        Ok(options)
    }

    pub fn selects(&self, scenario: &Scenario) -> bool {
        match &self.filters[..] {
            [] => scenario.group != chart::GROUP,
            filters => filters.iter().any(|filter| scenario.is_called(filter)),
        }
    }

    pub fn includes(&self, row: &Row) -> bool {
        self.only.is_empty()
            || row.kind.contender().is_none()
            || self.only.iter().any(|name| row.is_by(name))
    }
}

pub fn usage(scenarios: &[Scenario]) -> String {
    let mut text = USAGE.to_owned();
    for group in scenarios.chunk_by(|a, b| a.group == b.group) {
        let _ = writeln!(text, "\n{}", group[0].group);
        for scenario in group {
            let _ = writeln!(text, "  {:<19}{}", scenario.name, scenario.title);
        }
    }
    text
}

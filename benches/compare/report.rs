//! The Markdown that the benchmark prints.

use std::collections::BTreeSet;
use std::{fs, iter, thread};

use crate::options::Options;
use crate::scenario::{Measured, Scenario};
use crate::site::{Place, Site};
use crate::target::Verdict;

pub fn print_conditions(options: &Options) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
    println!(
        "{cores} cores ({}) shared by the clients and Redis {} on loopback. \
         Medians of {} rounds of up to {:?}.\n\
         Percentiles are of the wait for a lock. CPU and round trips are per acquisition, \
         and client CPU includes a hold that spins.",
        model.unwrap_or(std::env::consts::ARCH),
        Site::start(Place::Near).version(),
        options.rounds,
        options.length,
    );
}

pub fn print_scenario(scenario: &Scenario, results: &[Measured], verdicts: &[Verdict]) {
    println!("\n### {}: {}", scenario.name, scenario.title);
    let columns: BTreeSet<_> = results.iter().flat_map(|result| result.figures.keys()).collect();
    let headings: Vec<_> = iter::once("").chain(columns.iter().map(|c| c.heading())).collect();
    let rows = results.iter().map(|Measured { row, figures }| {
        let cells = columns.iter().map(|c| figures.get(c).map_or(String::new(), |&v| c.format(v)));
        iter::once(row.label.clone()).chain(cells).collect()
    });
    print_table(&headings, rows.collect());
    let rows = verdicts.iter().map(|verdict| {
        let met = if verdict.met { "met" } else { "MISSED" };
        vec![verdict.target.clone(), verdict.measured.clone(), met.to_owned()]
    });
    print_table(&["target", "measured", "verdict"], rows.collect());
}

pub fn print_summary(verdicts: &[(&Scenario, Verdict)]) {
    if verdicts.is_empty() {
        return;
    }
    let missed = verdicts.iter().filter(|(_, verdict)| !verdict.met);
    let rows: Vec<_> = missed
        .map(|(scenario, v)| vec![format!("{}, {}", scenario.name, v.target), v.measured.clone()])
        .collect();
    println!("\n### {} of {} targets met", verdicts.len() - rows.len(), verdicts.len());
    print_table(&["missed", "measured"], rows);
}

/// Padded, so that it can be read in a terminal too. Only the first column is aligned left.
fn print_table(headings: &[&str], mut rows: Vec<Vec<String>>) {
    if rows.is_empty() {
        return;
    }
    rows.insert(0, headings.iter().map(|&heading| heading.to_owned()).collect());
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..headings.len()).filter_map(widest).collect();
    let rule = widths.iter().enumerate().map(|(column, &width)| match column {
        0 => "-".repeat(width),
        _ => format!("{:->width$}", ":"),
    });
    rows.insert(1, rule.collect());
    println!();
    for row in rows {
        print!("| {:<1$} |", row[0], widths[0]);
        for (cell, width) in row.iter().zip(&widths).skip(1) {
            print!(" {cell:>width$} |");
        }
        println!();
    }
}

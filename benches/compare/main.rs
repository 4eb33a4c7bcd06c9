//! redlatch beside its peers, across processes, as Markdown tables with a verdict on each target.
//!
//! `cargo bench --all-features --bench compare -- --help` lists the scenarios and options.

mod chart;
#[path = "../common/mod.rs"]
mod common;
mod figure;
mod load;
mod options;
mod probes;
mod report;
mod scenario;
mod scenarios;
mod site;
#[path = "../../tests/support/mod.rs"]
mod support;
mod target;
mod worker;

use std::process::{self, ExitCode};
use std::{env, panic};

use options::Options;
use scenario::Scenario;

fn main() -> ExitCode {
    // A thread that dies while it holds a lock would leave the others waiting for it.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        process::exit(101);
    }));

    let scenarios = scenarios::all();
    let args: Vec<String> = env::args().skip(1).collect();
    if worker::serve_if_asked(&scenarios) {
        return ExitCode::SUCCESS;
    }
    if cfg!(debug_assertions) && args.is_empty() {
        println!("Figures from a debug build mean little: use `cargo bench`, or name a scenario.");
        return ExitCode::SUCCESS;
    }
    match Options::parse(&args, &scenarios) {
        Ok(options) if options.help => println!("{}", options::usage(&scenarios)),
        Ok(options) => run(&scenarios, &options),
        Err(message) => {
            eprintln!("{message}\n\n{}", options::usage(&scenarios));
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn run(scenarios: &[Scenario], options: &Options) {
    report::print_conditions(options);
    let mut verdicts = Vec::new();
    for scenario in scenarios.iter().filter(|scenario| options.selects(scenario)) {
        let results = scenario.measure(options);
        if results.is_empty() {
            continue;
        }
        let judged: Vec<_> = scenario.targets.iter().filter_map(|t| t.judge(&results)).collect();
        report::print_scenario(scenario, &results, &judged);
        verdicts.extend(judged.into_iter().map(|verdict| (scenario, verdict)));
        if scenario.group == chart::GROUP {
            chart::write(&results);
        }
    }
    report::print_summary(&verdicts);
}

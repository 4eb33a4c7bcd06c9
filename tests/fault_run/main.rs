//! The fault run. Worker processes use every mode of the lock while a seeded schedule kills and
//! suspends them, disturbs their traffic, and restarts and fails over the servers. A checker then
//! holds what they recorded against the library's promises.
//!
//! ```text
//! cargo test --test fault_run                                   # short
//! cargo test --release --test fault_run -- --long [--seed N]    # 1,000 faults, 10 million locks
//! ```
//!
//! `--percent N` scales the long run, a further argument selects tests by name, and `RUST_LOG=info`
//! prints the schedule. The seed fixes the faults, their order and their lengths, but not how
//! threads interleave with them.

mod check;
mod controls;
mod crew;
mod faults;
mod flawed;
mod history;
mod jobs;
mod network;
mod run;
mod set;
#[path = "../support/mod.rs"]
mod support;
mod terms;
mod trial;
mod worker;

use std::io::Write;
use std::process::{self, ExitCode};
use std::{env, panic};

use flawed::Flawed;
use support::deployment::Deployment;
use trial::Plan;

type Test = fn(&Plan) -> bool;

const TESTS: [(&str, Test); 6] = [
    ("checker_fails_forged_histories", |_| controls::forged_histories_are_caught()),
    ("checker_fails_the_articles_lock", |_| controls::is_caught(Flawed::Article)),
    ("checker_fails_a_lock_with_no_owner_check", |_| controls::is_caught(Flawed::NoOwnerCheck)),
    ("promises_hold_on_one_server", |plan| trial::passes(Deployment::single(), plan)),
    ("promises_hold_on_sentinel", |plan| trial::passes(Deployment::sentinel(), plan)),
    ("promises_hold_on_cluster", |plan| trial::passes(Deployment::cluster(), plan)),
];

const SHORT: Plan =
    Plan { seed: 1, faults: 0, acquisitions: 0, storm: 3, burst: 20, slack: terms::SLACK };
/// A third of the whole, for each of the three deployments.
const LONG: Plan = Plan {
    seed: 1,
    faults: 334,
    acquisitions: 3_333_334,
    storm: 6,
    burst: 400,
    // Less than an I/O timeout, so that a call that waits out one too many is caught. The long run
    // therefore needs a machine that is otherwise idle.
    slack: terms::ms(150),
};

fn main() -> ExitCode {
    // Stamped with the clock of the records, so that a violation can be found in the log.
    env_logger::Builder::from_default_env()
        .format(|out, record| {
            writeln!(
                out,
                "{:.6} [{}] {}",
                history::now() as f64 / 1e9,
                process::id(),
                record.args()
            )
        })
        .init();
    let args: Vec<String> = env::args().skip(1).collect();
    if let Some((flag, orders)) = args.split_first()
        && flag == worker::FLAG
    {
        worker::main(&worker::Orders::from_args(orders));
        return ExitCode::SUCCESS;
    }

    let has = |flag| args.iter().any(|arg| arg == flag);
    let tests = TESTS.iter().filter(|(name, _)| is_selected(name, &args));
    if has("--list") {
        tests.for_each(|(name, _)| println!("{name}: test"));
        return ExitCode::SUCCESS;
    }
    let mut plan = if has("--long") { LONG } else { SHORT };
    let number = |option| {
        let value = values(option, &args).last()?;
        Some(value.parse::<u64>().expect("--seed and --percent take a number"))
    };
    plan.seed = number("--seed").unwrap_or(plan.seed);
    let percent = number("--percent").unwrap_or(100) as usize;
    plan.faults = plan.faults * percent / 100;
    plan.acquisitions = plan.acquisitions * percent / 100;

    let (mut passed, mut failed) = (0, 0);
    for (name, test) in tests {
        println!("{name} (seed {})", plan.seed);
        let ok = panic::catch_unwind(|| test(&plan)).unwrap_or(false);
        println!("test {name} ... {}\n", if ok { "ok" } else { "FAILED" });
        *(if ok { &mut passed } else { &mut failed }) += 1;
    }
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(failed > 0))
}

/// Follows libtest, whose arguments `cargo test` gives to every test target.
fn is_selected(name: &str, args: &[String]) -> bool {
    const TAKE_A_VALUE: [&str; 9] = [
        "--percent",
        "--seed",
        "--skip",
        "--test-threads",
        "--color",
        "--format",
        "--logfile",
        "--shuffle-seed",
        "-Z",
    ];
    let has = |flag| args.iter().any(|arg| arg == flag);
    let matches = |filter: &str| {
        if has("--exact") { name == filter } else { name.contains(filter) }
    };
    let is_value = |index: usize| index > 0 && TAKE_A_VALUE.contains(&&*args[index - 1]);
    let filters: Vec<&str> = (0..args.len())
        .filter(|&index| !args[index].starts_with('-') && !is_value(index))
        .map(|index| &*args[index])
        .collect();
    !has("--ignored")
        && (filters.is_empty() || filters.into_iter().any(matches))
        && !values("--skip", args).any(matches)
}

/// The values of `option`, given as `option value` or `option=value`.
fn values<'a>(option: &'a str, args: &'a [String]) -> impl Iterator<Item = &'a str> {
    args.iter().enumerate().filter_map(move |(index, arg)| match arg.strip_prefix(option)? {
        "" => args.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

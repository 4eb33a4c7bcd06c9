//! Cron on several hosts: 3 processes wake for every tick, and each tick's job is done once.
//! The job fails the first time it is tried, so another process takes that tick over.
//!
//! `scripts/with-redis cargo run --example cron_tick`

mod common;

use std::fs::File;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use common::{Result, Setup, Workers};
use redlatch::{LockClient, RunOnce};

const TICKS: u32 = 5;
const PERIOD: Duration = Duration::from_millis(300);
/// Longer than any host can be late for a tick, or that host would run it again.
const REMEMBER: Duration = Duration::from_secs(60);

fn main() -> Result {
    common::run(run_hosts, follow_schedule)
}

fn follow_schedule(setup: &Setup, start_ms: &str) -> Result {
    let client = LockClient::connect(&setup.redis_url)?;
    let start = UNIX_EPOCH + Duration::from_millis(start_ms.parse()?);
    for tick in 1..=TICKS {
        let due = start + PERIOD * tick;
        thread::sleep(due.duration_since(SystemTime::now()).unwrap_or_default());

        // Named after the time it is due, on which hosts agree even when their clocks do not.
        let name = format!("report:{}", due.duration_since(UNIX_EPOCH)?.as_millis());
        match client.run_once(name, REMEMBER, |_guard| send_report(setup)) {
            Ok(RunOnce::Ran(())) => println!("ran tick {tick}"),
            Ok(_) => println!("skipped tick {tick}: already done"),
            Err(error) => println!("failed tick {tick}: {error}"),
        }
    }
    Ok(())
}

fn send_report(setup: &Setup) -> Result {
    thread::sleep(Duration::from_millis(20));
    let first_try = File::create_new(setup.dir.join("tried")).is_ok();
    if first_try {
        return Err("the mail server is down".into());
    }
    Ok(())
}

fn run_hosts(setup: &Setup) -> Result {
    let start_ms = UNIX_EPOCH.elapsed()?.as_millis().to_string();
    let lines = Workers::spawn(setup, 3, &start_ms)?.finish()?;

    for tick in 1..=TICKS {
        let ran = format!("ran tick {tick}");
        let runs = lines.iter().filter(|line| **line == ran).count();
        assert_eq!(runs, 1, "tick {tick} ran {runs} times");
    }
    println!("each of {TICKS} ticks ran once");
    Ok(())
}

//! A worker pool under a semaphore: 3 processes of 4 threads share a backend that has room for
//! 4 small jobs at a time. A large job takes the room of 3, and is not starved by the small ones.
//!
//! `scripts/with-redis cargo run --example worker_pool`

mod common;

use std::thread;
use std::time::Duration;

use common::{Result, Setup, Workers};
use redlatch::LockClient;
use rusqlite::Connection;

const PROCESSES: usize = 3;
const THREADS: usize = 4;
const CAPACITY: u32 = 4;
const JOB_SIZES: [u32; 5] = [1, 1, 3, 1, 1];

fn main() -> Result {
    common::run(run_pool, work)
}

fn work(setup: &Setup, _task: &str) -> Result {
    let client = LockClient::connect(&setup.redis_url)?;
    let room = client.semaphore("backend", CAPACITY);
    common::on_threads(THREADS, || {
        let backend = common::open_database(&setup.dir)?;
        for size in JOB_SIZES {
            let permits = room.clone().permits(size);
            permits.with_lock(|_guard| run_job(&backend, size))?;
        }
        Ok(())
    })
}

/// The backend enforces nothing. It only notes the highest load that it has seen.
fn run_job(backend: &Connection, size: u32) -> Result {
    let start = "UPDATE backend SET load = load + ?1, peak = max(peak, load + ?1)";
    let end = "UPDATE backend SET load = load - ?1, jobs = jobs + 1";
    backend.execute(start, [size])?;
    thread::sleep(Duration::from_millis(25));
    backend.execute(end, [size])?;
    Ok(())
}

fn run_pool(setup: &Setup) -> Result {
    let backend = common::open_database(&setup.dir)?;
    backend.execute_batch("CREATE TABLE backend AS SELECT 0 AS load, 0 AS peak, 0 AS jobs")?;

    Workers::spawn(setup, PROCESSES, "work")?.finish()?;

    let (jobs, peak): (u32, u32) =
        backend.query_row("SELECT jobs, peak FROM backend", [], |row| row.try_into())?;
    println!("{jobs} jobs done; the load peaked at {peak} of {CAPACITY}");
    assert_eq!(jobs as usize, PROCESSES * THREADS * JOB_SIZES.len());
    assert!(peak <= CAPACITY, "the backend was overloaded");
    Ok(())
}

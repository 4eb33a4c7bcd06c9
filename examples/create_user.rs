//! "Look up this user, and create the user if missing", raced by 4 processes of 16 threads on a
//! SQLite table with no unique constraint: first without a lock, then with one for each user.
//!
//! `scripts/with-redis cargo run --release --example create_user`

mod common;

use std::time::Instant;

use common::{Result, Setup, Workers};
use redlatch::LockClient;
use rusqlite::Connection;

const PROCESSES: usize = 4;
const THREADS: usize = 16;
const USERS: usize = 250;

fn main() -> Result {
    common::run(compare, sign_up_everyone)
}

/// The race: between the look-up and the insert, someone else can insert too.
fn create_if_missing(db: &Connection, name: &str) -> Result {
    let mut look_up = db.prepare_cached("SELECT 1 FROM users WHERE name = ?1")?;
    if !look_up.exists([name])? {
        db.execute("INSERT INTO users (name) VALUES (?1)", [name])?;
    }
    Ok(())
}

/// One process: its threads share a client, and each tries to create every user.
fn sign_up_everyone(setup: &Setup, mode: &str) -> Result {
    let client = LockClient::connect(&setup.redis_url)?;
    common::on_threads(THREADS, || {
        let db = common::open_database(&setup.dir)?;
        for user in 0..USERS {
            let name = format!("user:{user}");
            if mode == "locked" {
                client.with_lock(&name, |_guard| create_if_missing(&db, &name))?;
            } else {
                create_if_missing(&db, &name)?;
            }
        }
        Ok(())
    })
}

fn compare(setup: &Setup) -> Result {
    println!("{PROCESSES} processes of {THREADS} threads each sign up the same {USERS} users");
    race(setup, "unlocked")?;
    match race(setup, "locked")? {
        0 => Ok(()),
        duplicates => Err(format!("{duplicates} duplicates under the lock").into()),
    }
}

/// Runs the workers on an empty table, and returns the number of duplicates they made.
fn race(setup: &Setup, mode: &str) -> Result<u32> {
    let db = common::open_database(&setup.dir)?;
    db.execute_batch(
        "DROP TABLE IF EXISTS users;
         CREATE TABLE users (name TEXT NOT NULL);
         CREATE INDEX users_by_name ON users (name)",
    )?;

    let started = Instant::now();
    Workers::spawn(setup, PROCESSES, mode)?.finish()?;
    let rate = (PROCESSES * THREADS * USERS) as f64 / started.elapsed().as_secs_f64();

    let (users, duplicates): (u32, u32) = db.query_row(
        "SELECT count(DISTINCT name), count(*) - count(DISTINCT name) FROM users",
        [],
        |row| row.try_into(),
    )?;
    println!("{mode:>8}: {users} users, {duplicates:>4} duplicates, {rate:>7.0} sign-ups a second");
    assert_eq!(users as usize, USERS, "some users were never created");
    Ok(duplicates)
}

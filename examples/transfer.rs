//! A transfer between two SQLite accounts, with a fencing check. One process reads the balances and
//! is suspended past its lease; another transfers meanwhile. No lock can stop the first from
//! writing its stale balances when it wakes, but the database can, by the fencing token.
//!
//! `scripts/with-redis cargo run --example transfer`

mod common;

use std::process;
use std::time::Duration;

use common::{Result, Setup, Workers};
use redlatch::LockClient;
use rustix::process::Signal;

const FROM: &str = "account:alice";
const TO: &str = "account:bob";

fn main() -> Result {
    common::run(overtake, transfer_and_stall)
}

/// Moves `amount`, calling `pause` between the reads and the writes.
fn transfer(setup: &Setup, amount: i64, pause: impl FnOnce() -> Result) -> Result {
    let mut db = common::open_database(&setup.dir)?;
    let client = LockClient::connect(&setup.redis_url)?;
    let accounts = client.request_all([FROM, TO]).lease(Duration::from_secs(1));

    accounts.with_lock(|guard| {
        // Stamp before reading, so that no earlier holder can change what was read.
        let mut writes = Vec::new();
        for (name, token) in guard.fencing_tokens() {
            let stamp = "UPDATE accounts SET fence = ?2 WHERE name = ?1 AND fence <= ?2";
            one_row(db.execute(stamp, (name, token))?)?;
            let change = if name == FROM { -amount } else { amount };
            writes.push((name, token, balance(&db, name)? + change));
        }

        pause()?;

        let transaction = db.transaction()?;
        for write in writes {
            let update = "UPDATE accounts SET balance = ?3 WHERE name = ?1 AND fence = ?2";
            one_row(transaction.execute(update, write)?)?;
        }
        Ok(transaction.commit()?)
    })
}

/// An update that fails the fencing check is no SQL error: it just changes no row.
fn one_row(changed: usize) -> Result {
    match changed {
        1 => Ok(()),
        _ => Err("fenced off by a later holder".into()),
    }
}

fn balance(db: &rusqlite::Connection, name: &str) -> Result<i64> {
    let select = "SELECT balance FROM accounts WHERE name = ?1";
    Ok(db.query_row(select, [name], |row| row.get(0))?)
}

fn transfer_and_stall(setup: &Setup, _task: &str) -> Result {
    let outcome = transfer(setup, 10, || {
        println!("read the balances to move 10; now suspended");
        common::send_signal(process::id(), Signal::STOP)
    });
    match outcome {
        Ok(()) => println!("moved 10"),
        Err(error) => println!("refused: {error}"),
    }
    Ok(())
}

fn overtake(setup: &Setup) -> Result {
    let db = common::open_database(&setup.dir)?;
    db.execute_batch("CREATE TABLE accounts (name TEXT PRIMARY KEY, balance INT, fence INT)")?;
    let open_accounts = "INSERT INTO accounts VALUES (?1, 100, 0), (?2, 100, 0)";
    db.execute(open_accounts, [FROM, TO])?;

    let stalled = Workers::spawn(setup, 1, "stall")?;
    let (pid, _) = stalled.wait_for("read the balances")?;
    transfer(setup, 30, || Ok(()))?;
    println!("moved 30 once the lease of {pid} had run out; waking it");

    common::send_signal(pid, Signal::CONT)?;
    stalled.wait_for("refused: fenced off")?;
    stalled.finish()?;

    let balances = (balance(&db, FROM)?, balance(&db, TO)?);
    println!("balances: {balances:?}");
    assert_eq!(balances, (70, 130), "the stale write went through");
    Ok(())
}

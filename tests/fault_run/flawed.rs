//! Two locks that are known to be broken, to show that the checker can fail.

use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use redis::{Commands, Connection, ExistenceCheck, RedisResult, SetExpiry, SetOptions};

use crate::history::{Kind, Record, Recorder};
use crate::set::Resource;
use crate::terms::{LEASE, SET, ms};

const KEY: &str = "lock:set";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flawed {
    /// SETNX a timestamp, then set an expiry; clear a stale key; unlock by deleting. Its holder
    /// never learns that the lease has run out.
    Article,
    /// Takes the lock atomically and knows when its lease ends, so that its one fault is to unlock
    /// without checking the owner.
    NoOwnerCheck,
}

impl Flawed {
    pub const ALL: [Flawed; 2] = [Flawed::Article, Flawed::NoOwnerCheck];

    /// One turn of the set workload.
    pub fn add_to_set(
        self,
        redis: &mut Connection,
        resource: &mut Resource,
        log: &mut Recorder,
        worker: u8,
    ) -> RedisResult<()> {
        let (asked, token) = loop {
            let (asked, stamp) = (Instant::now(), wall_clock().as_millis() as i64);
            if self.try_lock(redis, stamp)? {
                break (asked, stamp);
            }
            thread::sleep(ms(2));
        };
        let is_held = || self == Flawed::Article || asked.elapsed() < LEASE.mul_f32(0.9);
        let hold = Record::new(Kind::Exclusive, SET, token);
        log.hold(hold, is_held, 1, |log| resource.add(log, worker, token));
        redis.del(KEY)
    }

    fn try_lock(self, redis: &mut Connection, stamp: i64) -> RedisResult<bool> {
        let lease = LEASE.as_millis() as i64;
        if self == Flawed::NoOwnerCheck {
            let options = SetOptions::default()
                .conditional_set(ExistenceCheck::NX)
                .with_expiration(SetExpiry::PX(lease as u64));
            return redis.set_options(KEY, stamp, options);
        }
        if redis.set_nx(KEY, stamp)? {
            redis.pexpire::<_, ()>(KEY, lease)?;
            return Ok(true);
        }
        let taken: Option<i64> = redis.get(KEY)?;
        if taken.is_some_and(|taken| stamp - taken > lease) {
            redis.del::<_, ()>(KEY)?;
        }
        Ok(false)
    }
}

fn wall_clock() -> Duration {
    UNIX_EPOCH.elapsed().expect("a clock set after 1970")
}

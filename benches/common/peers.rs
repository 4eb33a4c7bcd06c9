//! The locks that redlatch is measured against.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use redis::{Script, cmd};

use super::contender::Locker;
use super::endpoint::Endpoint;

/// No peer renews, so its lease must outlast the longest hold of any scenario.
const LEASE: Duration = Duration::from_secs(600);

const COMPARE_AND_DELETE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

pub fn article(endpoint: &Endpoint) -> Locker {
    let mut connection = endpoint.connection();
    Box::new(move |name, held| {
        let (redis, key) = (&mut *connection, name.key());
        while !cmd("SETNX").arg(key).arg(unix_millis()).query::<bool>(redis).expect("SETNX") {
            let stamp: Option<u64> = cmd("GET").arg(key).query(redis).expect("GET");
            if stamp.is_some_and(|stamp| stamp + (LEASE.as_millis() as u64) < unix_millis()) {
                cmd("DEL").arg(key).exec(redis).expect("DEL");
            }
            // What the article's code does, though its comment says 20 ms.
            sleep(Duration::from_nanos(20));
        }
        cmd("EXPIRE").arg(key).arg(LEASE.as_secs()).exec(redis).expect("EXPIRE");
        held();
        cmd("DEL").arg(key).exec(redis).expect("DEL");
    })
}

pub fn bare(endpoint: &Endpoint, retry: Duration) -> Locker {
    let mut connection = endpoint.connection();
    let release = Script::new(COMPARE_AND_DELETE);
    release.load(&mut *connection).expect("SCRIPT LOAD");
    Box::new(move |name, held| {
        let (redis, key) = (&mut *connection, name.key());
        let owner = fastrand::u128(..).to_le_bytes();
        let mut set = cmd("SET");
        set.arg(key).arg(&owner).arg("NX").arg("PX").arg(LEASE.as_millis() as u64);
        while !set.query::<bool>(redis).expect("SET") {
            sleep(retry);
        }
        held();
        let deleted: bool = release.key(key).arg(&owner).invoke(redis).expect("EVALSHA");
        assert!(deleted, "the bare loop lost {key}");
    })
}

/// All threads share one manager, and so one multiplexed connection, as the crate intends.
pub fn rslock(endpoint: &Endpoint, retry: Duration) -> impl Fn() -> Locker + use<> {
    // The runtime has only that connection's task to run.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = Arc::new(runtime.worker_threads(1).enable_all().build().expect("start tokio"));
    let mut manager = rslock::LockManager::from_clients(vec![endpoint.client()]);
    manager.set_retry(u32::MAX, retry);
    // It connects on first use.
    runtime.block_on(manager.query_redis_for_key_value(b"unused")).expect("connect rslock");
    move || {
        let (runtime, manager) = (runtime.clone(), manager.clone());
        Box::new(move |name, held| {
            let lock = runtime.block_on(manager.lock(name.key().as_bytes(), LEASE));
            let lock = lock.expect("lock with rslock");
            held();
            runtime.block_on(manager.unlock(&lock));
        })
    }
}

pub fn mutexes(names: usize) -> impl Fn() -> Locker {
    let mutexes: Arc<[Mutex<()>]> = (0..names).map(|_| Mutex::new(())).collect();
    move || {
        let mutexes = mutexes.clone();
        Box::new(move |name, held| {
            let _guard = mutexes[name.index()].lock();
            held();
        })
    }
}

fn unix_millis() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.expect("a clock past 1970").as_millis() as u64
}

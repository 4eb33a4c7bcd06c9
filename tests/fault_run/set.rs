//! Jepsen's workload for etcd's lock: under the lock, read a set, pause, and write it back with one
//! more element. The resource is a second server, which suffers no faults. It keeps two copies of
//! the set, and checks fencing tokens for one of them.

use std::collections::HashSet;
use std::thread;

use redis::{Commands, Connection, Script};

use crate::history::{Kind, Record, Recorder};
use crate::terms::{SET, ms};

/// Tokens are padded and compared as text, because Lua's numbers are too short for them.
const READ: &str = "
    if ARGV[1] >= (redis.call('GET', 'fence') or '') then redis.call('SET', 'fence', ARGV[1]) end
    redis.call('SET', 'reader', ARGV[2])
    return {redis.call('GET', 'fenced') or '', redis.call('GET', 'unfenced') or ''}";

const WRITE: &str = "
    redis.call('DEL', 'reader')
    redis.call('SET', 'unfenced', ARGV[3])
    if ARGV[1] ~= redis.call('GET', 'fence') then
        redis.call('INCR', 'refused')
        return false
    end
    redis.call('SET', 'fenced', ARGV[2])
    redis.call('INCR', 'accepted')
    return true";

pub struct Resource(Connection);

impl Resource {
    pub fn connect(url: &str) -> Resource {
        let connection = redis::Client::open(url).and_then(|client| client.get_connection());
        Resource(connection.expect("connect to the resource"))
    }

    /// Adds an element to both sets. Like any real client, it cannot know if it still holds the
    /// lock by the time its write arrives.
    pub fn add(&mut self, log: &mut Recorder, worker: u8, token: i64) {
        let token = format!("{token:020}");
        let read = Script::new(READ).arg(&token).arg(worker).invoke(&mut self.0);
        let (fenced, unfenced): (String, String) = read.expect("read the sets");

        thread::sleep(ms(15));

        let element: i64 = self.0.incr("elements", 1).expect("draw an element");
        let sets = [fenced, unfenced].map(|set| format!("{set} {element}"));
        let write = Script::new(WRITE).arg(&token).arg(&sets).invoke(&mut self.0);
        if write.expect("write the sets") {
            log.push(Record::new(Kind::AddedFenced, SET, element));
        }
        log.push(Record::new(Kind::AddedUnfenced, SET, element));
    }

    /// The worker that has read the sets and not yet written them.
    pub fn reader(&mut self) -> Option<u8> {
        self.0.get("reader").expect("ask the resource")
    }

    /// How many writes the fencing check has accepted.
    pub fn accepted(&mut self) -> u64 {
        self.get_or_default("accepted")
    }

    /// How many writes the fencing check has refused.
    pub fn refused(&mut self) -> u64 {
        self.get_or_default("refused")
    }

    /// Of the additions of one kind in `history`: how many are missing, and how many there were.
    pub fn losses(&mut self, kind: Kind, history: &[Record]) -> (usize, usize) {
        let key = if kind == Kind::AddedFenced { "fenced" } else { "unfenced" };
        let set: String = self.get_or_default(key);
        let kept: HashSet<i64> = set.split(' ').flat_map(str::parse).collect();
        let added = || history.iter().filter(|record| record.kind == kind);
        let lost = added().filter(|record| !kept.contains(&record.value));
        (lost.count(), added().count())
    }

    fn get_or_default<T: redis::FromRedisValue + Default>(&mut self, key: &str) -> T {
        let value: Option<T> = self.0.get(key).expect("ask the resource");
        value.unwrap_or_default()
    }
}

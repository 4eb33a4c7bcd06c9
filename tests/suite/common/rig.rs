//! One server, with a proxy in front of it and a connection to look behind the client's back.

use redis::{Connection, FromRedisValue};

use super::*;
use crate::support::proxy::Proxy;
use crate::support::server::Server;

/// Sends one command, which must succeed.
#[track_caller]
pub fn query<T: FromRedisValue>(connection: &mut Connection, command: &[&str]) -> T {
    let mut request = redis::cmd(command[0]);
    request.arg(&command[1..]).query(connection).unwrap()
}

pub struct Rig {
    pub proxy: Proxy,
    pub server: Server,
    admin: Mutex<Connection>,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with(&[])
    }

    pub fn with(args: &[&str]) -> Rig {
        let server = Server::start_with(args);
        Rig { proxy: Proxy::to(server.port()), admin: Mutex::new(server.connection()), server }
    }

    /// A direct client's builder.
    pub fn builder(&self) -> LockClientBuilder {
        patient(LockClient::builder(self.server.url()))
    }

    pub fn client(&self) -> LockClient {
        self.builder().build().unwrap()
    }

    /// A client behind the proxy whose one pooled connection is in place, so that the next reply
    /// is that of its next call.
    pub fn proxied(&self, set: impl FnOnce(LockClientBuilder) -> LockClientBuilder) -> LockClient {
        let builder = set(LockClient::builder(self.proxy.url()).lease(LONG).pool_size(1));
        let client = builder.build().unwrap();
        client.lock("warm-up").unwrap().unlock().unwrap();
        client
    }

    /// Adds a user with the given ACL rules, and returns the credentials.
    pub fn user(&self, rules: &str) -> Credentials {
        self.run(&format!("ACL SETUSER app on >app-secret {rules}"));
        Credentials::new("app", "app-secret")
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        query(&mut self.admin.lock().unwrap(), command)
    }

    /// Sends a command whose arguments have no spaces.
    #[track_caller]
    pub fn run(&self, command: &str) {
        self.query::<()>(&command.split(' ').collect::<Vec<_>>());
    }

    /// The stored value of [`NAME`].
    pub fn value(&self) -> Option<String> {
        self.query(&["GET", KEY])
    }

    /// The keys in the database, other than the library's counters.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.retain(|key| !key.contains('\0'));
        keys.sort();
        keys
    }

    #[track_caller]
    pub fn assert_no_keys(&self) {
        assert_eq!(self.keys(), [""; 0]);
    }

    /// The server's clock in milliseconds.
    pub fn now_ms(&self) -> i64 {
        let (seconds, micros): (i64, i64) = self.query(&["TIME"]);
        seconds * 1000 + micros / 1000
    }

    pub fn info(&self, field: &str) -> Option<String> {
        self.query::<redis::InfoDict>(&["INFO", "all"]).get(field)
    }

    /// How many scripts the server has run.
    pub fn scripts_run(&self) -> u64 {
        let calls = |field| {
            let stats = self.info(field)?;
            stats.split(['=', ',']).nth(1)?.parse::<u64>().ok()
        };
        calls("cmdstat_evalsha").unwrap_or(0) + calls("cmdstat_eval").unwrap_or(0)
    }

    /// How many clients listen for hints.
    pub fn listeners(&self) -> usize {
        let channels: Vec<String> = self.query(&["PUBSUB", "CHANNELS", "redlatch:*"]);
        channels.len()
    }
}

//! The worker processes as their parent sees them, and the history that they send it.

use std::io::{BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::history::{Record, Time, now};
use crate::network::Network;
use crate::support::server::Process;
use crate::terms::ms;
use crate::worker::{self, Orders};

/// Every record that has arrived so far.
#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Vec<Record>>>);

impl History {
    pub fn records(&self) -> MutexGuard<'_, Vec<Record>> {
        self.0.lock().unwrap()
    }

    /// Does `start`, then shows `done` each new record until it says true. False if `limit` passes.
    pub fn watch(
        &self,
        limit: Duration,
        start: impl FnOnce(),
        mut done: impl FnMut(&Record) -> bool,
    ) -> bool {
        let mut seen = self.records().len();
        start();
        let deadline = Instant::now() + limit;
        loop {
            let last_look = Instant::now() >= deadline;
            let records = self.records();
            if records[seen..].iter().any(&mut done) {
                return true;
            } else if last_look {
                return false;
            }
            seen = records.len();
            drop(records);
            thread::sleep(ms(10));
        }
    }
}

pub struct Worker {
    process: Option<Process>,
    orders: Orders,
    history: History,
    pub network: Network,
    /// Each span covers one suspension, from before it began until after it ended.
    pub suspensions: Vec<(Time, Time)>,
}

/// What a process takes from its machine.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub memory_kb: usize,
    pub threads: usize,
    pub descriptors: usize,
}

impl Worker {
    /// Starts a worker, which reaches the `nodes` of its orders' URL through a network of its own.
    pub fn start(mut orders: Orders, nodes: &[u16], history: &History) -> Worker {
        let network = Network::to(nodes);
        orders.url = network.url(&orders.url);
        let mut worker = Worker {
            process: None,
            orders,
            history: history.clone(),
            network,
            suspensions: Vec::new(),
        };
        worker.replace();
        worker
    }

    pub fn number(&self) -> u8 {
        self.orders.worker
    }

    /// Kills the process with SIGKILL, and starts another.
    pub fn replace(&mut self) {
        self.process = None;
        let mut command = Command::new(env::current_exe().expect("find the test binary"));
        command.arg(worker::FLAG).args(self.orders.to_args());
        // glibc's caches for each thread go on filling for minutes, and would mask a leak.
        let no_caches = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0";
        command.env("GLIBC_TUNABLES", no_caches);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command, None);
        let mut output = BufReader::new(process.child.stdout.take().expect("a piped stdout"));
        let (history, number) = (self.history.clone(), self.number());
        thread::spawn(move || {
            while let Some(record) = Record::read(&mut output, number) {
                history.records().push(record);
            }
        });
        self.process = Some(process);
    }

    pub fn suspend_during<T>(&mut self, action: impl FnOnce() -> T) -> T {
        let from = now();
        self.process().suspend();
        let result = action();
        self.process().resume();
        self.suspensions.push((from, now()));
        result
    }

    /// Tells the threads to finish their jobs.
    pub fn wind_down(&self) {
        let mut input = self.process().child.stdin.as_ref().expect("a piped stdin");
        writeln!(input).expect("write to the worker");
    }

    /// None on a system without `/proc`.
    pub fn usage(&self) -> Option<Usage> {
        let dir = format!("/proc/{}", self.process().child.id());
        let status = fs::read_to_string(format!("{dir}/status")).ok()?;
        let field = |name| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
        Some(Usage {
            memory_kb: field("RssAnon:")?,
            threads: field("Threads:")?,
            descriptors: fs::read_dir(format!("{dir}/fd")).ok()?.count(),
        })
    }

    fn process(&self) -> &Process {
        self.process.as_ref().expect("a running worker")
    }
}

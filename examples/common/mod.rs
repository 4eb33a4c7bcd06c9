//! What the examples share: a Redis to talk to, and copies of the program to play other hosts.
#![allow(dead_code)] // Each example uses a part.

#[path = "../../tests/support/server.rs"]
mod server;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Where an example and its workers meet.
pub struct Setup {
    pub redis_url: String,
    /// A scratch directory, removed when the example ends.
    pub dir: PathBuf,
}

/// Calls `lead` in the process that the user started, and `work` in each of its [`Workers`].
pub fn run(lead: fn(&Setup) -> Result, work: fn(&Setup, &str) -> Result) -> Result {
    env_logger::init();
    if let Ok(task) = env::var("EXAMPLE_TASK") {
        let redis_url = env::var("REDIS_URL")?;
        let dir = env::var("EXAMPLE_DIR")?.into();
        return work(&Setup { redis_url, dir }, &task);
    }
    let mut throwaway = None;
    let redis_url =
        env::var("REDIS_URL").unwrap_or_else(|_| throwaway.insert(server::Server::start()).url());
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path().into();
    lead(&Setup { redis_url, dir })
}

/// Opens the SQLite database that all processes of this run share.
pub fn open_database(dir: &Path) -> Result<rusqlite::Connection> {
    let db = rusqlite::Connection::open(dir.join("example.db"))?;
    db.busy_timeout(Duration::from_secs(30))?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")?;
    Ok(db)
}

/// Runs `work` on several threads at once, and returns the first error.
pub fn on_threads(count: usize, work: impl Fn() -> Result + Sync) -> Result {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

/// Copies of this program. What they print is shown and handed back. They are killed on drop.
pub struct Workers {
    children: Vec<Child>,
    lines: Receiver<(u32, String)>,
}

impl Workers {
    pub fn spawn(setup: &Setup, count: usize, task: &str) -> Result<Self> {
        let (sender, lines) = mpsc::channel();
        let children = Vec::new();
        let mut workers = Self { children, lines };
        for _ in 0..count {
            let mut child = Command::new(env::current_exe()?)
                .env("EXAMPLE_TASK", task)
                .env("EXAMPLE_DIR", &setup.dir)
                .env("REDIS_URL", &setup.redis_url)
                .stdout(Stdio::piped())
                .spawn()?;
            let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
            let (pid, sender) = (child.id(), sender.clone());
            thread::spawn(move || {
                for line in output.lines().map_while(|line| line.ok()) {
                    println!("[{pid}] {line}");
                    let _ = sender.send((pid, line));
                }
            });
            workers.children.push(child);
        }
        Ok(workers)
    }

    /// Skips to the next line that starts with `start`. Returns its writer's pid and the rest.
    pub fn wait_for(&self, start: &str) -> Result<(u32, String)> {
        while let Ok((pid, line)) = self.lines.recv_timeout(Duration::from_secs(20)) {
            if let Some(rest) = line.strip_prefix(start) {
                return Ok((pid, rest.to_owned()));
            }
        }
        Err(format!("no worker said {start:?}").into())
    }

    /// Waits for every worker to succeed, and returns the lines not yet read.
    pub fn finish(mut self) -> Result<Vec<String>> {
        for child in &mut self.children {
            let status = child.wait()?;
            if !status.success() {
                return Err(format!("worker {} failed: {status}", child.id()).into());
            }
        }
        Ok(self.lines.iter().map(|(_, line)| line).collect())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub fn send_signal(pid: u32, signal: Signal) -> Result {
    let pid = Pid::from_raw(pid.try_into()?).ok_or("not a process id")?;
    Ok(kill_process(pid, signal)?)
}

//! Worker processes: this program run again for one row, exchanging lines of numbers by pipe.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use crate::common::endpoint::Endpoint;
use crate::scenario::{Kind, Run, Scenario};
use crate::{load, probes};

const FLAG: &str = "--worker";

/// The parent's end. The process is killed on drop.
pub struct Worker {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Worker {
    /// Returns once each has connected and said so.
    pub fn start(run: &Run, count: usize) -> Vec<Self> {
        let mut workers: Vec<_> = (0..count).map(|_| Self::spawn(run)).collect();
        for worker in &mut workers {
            worker.receive();
        }
        workers
    }

    fn spawn(run: &Run) -> Self {
        let endpoint = &run.site.endpoint;
        // Linux still finds this program here if a rebuild has replaced its file meanwhile.
        let program = match cfg!(target_os = "linux") {
            true => "/proc/self/exe".into(),
            false => env::current_exe().expect("the path of this program"),
        };
        let mut child = Command::new(program)
            .args([FLAG, &run.scenario.name, &run.row.to_string(), &endpoint.url])
            .args(&endpoint.ca)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("start a worker");
        let output = BufReader::new(child.stdout.take().expect("a piped output"));
        Self { child, output }
    }

    pub fn send(&mut self, numbers: &[u64]) {
        write_line(self.child.stdin.as_mut().expect("a piped input"), numbers);
    }

    pub fn receive(&mut self) -> Vec<u64> {
        read_line(&mut self.output).expect("a worker ended early")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Plays the worker's part and returns true, if this process was started as one.
pub fn serve_if_asked(scenarios: &[Scenario]) -> bool {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let [FLAG, name, row, url, ref ca @ ..] = args[..] else {
        return false;
    };
    let endpoint = Endpoint { url: url.to_owned(), ca: ca.first().map(|&ca| ca.to_owned()) };
    let scenario = scenarios.iter().find(|scenario| scenario.name == name).expect("a scenario");
    match scenario.rows[row.parse::<usize>().expect("a row number")].kind {
        Kind::Load(contender, workload) => load::serve(&endpoint, contender, workload),
        Kind::Held(locks) => probes::serve_held(&endpoint, locks),
        Kind::Handoff(who) | Kind::Crowd(who, _) => probes::serve_waiter(&endpoint, who),
        Kind::Ping(_) | Kind::List(..) => unreachable!("the parent measures these alone"),
    }
    true
}

/// The worker's end: sends a line, and waits for the next order. `None` once the parent is gone.
pub fn report(numbers: &[u64]) -> Option<Vec<u64>> {
    write_line(&mut io::stdout(), numbers);
    read_line(&mut io::stdin().lock())
}

/// A time as it is sent. [`Duration::from_nanos`] reads it.
pub fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn write_line(pipe: &mut impl Write, numbers: &[u64]) {
    let words: Vec<_> = numbers.iter().map(u64::to_string).collect();
    pipe.write_all((words.join(" ") + "\n").as_bytes()).expect("write to a pipe");
}

fn read_line(pipe: &mut impl BufRead) -> Option<Vec<u64>> {
    let line = pipe.lines().next()?.expect("read from a pipe");
    Some(line.split_whitespace().map(|word| word.parse().expect("a number")).collect())
}

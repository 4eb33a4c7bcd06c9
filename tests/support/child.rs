//! Copies of the running test binary, to talk to by line, kill and suspend.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use super::server::Process;

const ROLE: &str = "REDLATCH_TEST_CHILD";
/// Sets a child's answers apart from what the test runner prints.
const MARK: &str = "answer: ";

/// A child process, killed on drop.
pub struct Child {
    process: Process,
    answers: Receiver<String>,
}

impl Child {
    /// Runs the `#[test]` function `test` alone in a new process, where [`role`] is `role`.
    pub fn spawn(test: impl Fn(), role: &str) -> Child {
        Child::spawn_with(test, role, &[])
    }

    /// [`Child::spawn`], with further environment variables.
    pub fn spawn_with(test: impl Fn(), role: &str, variables: &[(&str, &str)]) -> Child {
        let path = std::any::type_name_of_val(&test);
        let (_crate, test) = path.split_once("::").expect("the path of a function");
        let mut command = Command::new(env::current_exe().expect("find the test binary"));
        command
            .args([test, "--exact", "--nocapture", "--test-threads=1"])
            .env(ROLE, role)
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command, None);
        let output = BufReader::new(process.child.stdout.take().expect("a piped stdout"));
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if let Some((_, answer)) = line.split_once(MARK) {
                    let _ = sender.send(answer.to_owned());
                }
            }
        });
        Child { process, answers }
    }

    /// Writes a line to the child's standard input.
    pub fn send(&self, line: &str) {
        let mut input = self.process.child.stdin.as_ref().expect("a piped stdin");
        writeln!(input, "{line}").expect("write to the child");
    }

    /// Waits for the next line that the child passes to [`answer`].
    #[track_caller]
    pub fn receive(&self) -> String {
        let answer = self.answers.recv_timeout(Duration::from_secs(60));
        answer.expect("the child did not answer")
    }

    /// Sends a line and waits for the answer.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        self.send(line);
        self.receive()
    }

    /// The child's process id.
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Freezes the child with SIGSTOP.
    pub fn suspend(&self) {
        self.process.suspend();
    }

    /// Undoes [`Child::suspend`].
    pub fn resume(&self) {
        self.process.resume();
    }

    /// Kills the child with SIGKILL.
    pub fn kill(self) {}
}

/// What the parent gave to [`Child::spawn`], if this process is a child.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

/// Sends a line to the parent.
pub fn answer(line: impl std::fmt::Display) {
    println!("{MARK}{line}");
}

/// Runs `body` in a process of its own, for a test that looks at process-wide state such as
/// threads or the logger. `test` is the calling test.
pub fn isolated(test: impl Fn(), body: impl FnOnce()) {
    if role().is_some() {
        body();
        answer("passed");
    } else {
        assert_eq!(Child::spawn(test, "isolated").receive(), "passed");
    }
}

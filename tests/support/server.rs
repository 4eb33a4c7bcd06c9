//! A real `redis-server` on loopback, which lives no longer than its owner.
#![allow(dead_code, reason = "each target that includes this uses a part of it")]

use std::hash::{BuildHasher, RandomState};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

const HOST: &str = "127.0.0.1";
const PATIENCE: Duration = Duration::from_secs(30);

/// A TCP port that no other user of this harness takes, in any process, until this is dropped.
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the claim: it is exclusive and ends with the process.
    _claim: UdpSocket,
}

impl Port {
    /// Claims a free port. It and its cluster bus port (10,000 higher) lie below the ephemeral
    /// range, so that no outgoing connection takes them while a server is down.
    pub fn claim() -> Port {
        let random = RandomState::new();
        let free = |port: u16| TcpListener::bind((HOST, port)).is_ok();
        (0..1000)
            .find_map(|attempt| {
                let number = 10_000 + (random.hash_one(attempt) % 10_000) as u16;
                let _claim = UdpSocket::bind((HOST, number)).ok()?;
                (free(number) && free(number + 10_000)).then_some(Port { number, _claim })
            })
            .expect("no free loopback port")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

/// A process that is killed on drop, or when its parent ends without running destructors.
pub struct Process {
    /// The process itself.
    pub child: Child,
    watchdog: Child,
}

impl Process {
    /// Starts `command`. If the parent dies first, `scratch` is removed too.
    pub fn spawn(command: &mut Command, scratch: Option<&Path>) -> Process {
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {:?}: {error}", command.get_program());
        });
        // `read` returns when our end of the pipe closes, however we end.
        let watchdog = Command::new("sh")
            .args(["-c", r#"read _; kill -9 "$0"; [ -z "$1" ] || rm -rf "$1""#])
            .arg(child.id().to_string())
            .args(scratch)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("start the watchdog");
        Process { child, watchdog }
    }

    /// Sends SIGSTOP, and returns once the process has stopped.
    pub fn suspend(&self) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).expect("send SIGSTOP");
        waitpid(Some(pid), WaitOptions::UNTRACED).expect("wait for the stop");
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).expect("send SIGCONT");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog goes first, so that it never signals a pid that was reused.
        for process in [&mut self.watchdog, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

/// A server without persistence, run from `REDIS_SERVER` or else `redis-server`.
pub struct Server {
    process: Mutex<Option<Process>>,
    args: Vec<String>,
    port: Port,
    dir: TempDir,
}

impl Server {
    /// Starts a server with default settings.
    pub fn start() -> Server {
        Server::start_with(&[])
    }

    /// Starts a server with further arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(args: &[&str]) -> Server {
        Server::start_configured(args, |_| String::new())
    }

    /// Also appends `config(port)` to the configuration file, as sentinels and TLS need.
    pub fn start_configured(args: &[&str], config: impl Fn(u16) -> String) -> Server {
        let mut log = String::new();
        for _ in 0..5 {
            let server = Server {
                process: Mutex::new(None),
                args: args.iter().map(|&arg| arg.to_owned()).collect(),
                port: Port::claim(),
                dir: TempDir::with_prefix("redlatch-").expect("create a directory"),
            };
            let (port, extra) = (server.port(), config(server.port()));
            let text = format!("bind {HOST}\nport {port}\nsave \"\"\n{extra}\n");
            fs::write(server.dir().join("redis.conf"), text).expect("write redis.conf");
            if server.launch() {
                return server;
            }
            log = server.log();
        }
        panic!("the server did not start:\n{log}");
    }

    /// The URL of the server, without credentials.
    pub fn url(&self) -> String {
        format!("redis://{HOST}:{}", self.port())
    }

    /// The port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The id of the running process.
    pub fn pid(&self) -> u32 {
        self.running(|process| process.child.id())
    }

    /// The server's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has printed since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// A new plain connection, not authenticated.
    pub fn connection(&self) -> redis::Connection {
        self.try_connection().expect("connect to the server")
    }

    /// Kills the server with SIGKILL, if it runs.
    pub fn kill(&self) {
        *self.process() = None;
    }

    /// Kills the server if it runs, and starts it again on the same port and directory.
    pub fn restart(&self) {
        self.kill();
        let started = (0..5).any(|_| self.launch());
        assert!(started, "the server did not restart:\n{}", self.log());
    }

    /// Freezes the server: its sockets stay open and nothing answers.
    pub fn suspend(&self) {
        self.running(Process::suspend);
    }

    /// Undoes [`Server::suspend`].
    pub fn resume(&self) {
        self.running(Process::resume);
    }

    /// Returns false if the process exits instead of listening, as it does when its port is taken.
    fn launch(&self) -> bool {
        let binary = env::var_os("REDIS_SERVER").unwrap_or_else(|| "redis-server".into());
        let log = fs::File::create(self.log_path()).expect("create the log");
        let mut command = Command::new(binary);
        command
            .arg(self.dir().join("redis.conf"))
            .args(&self.args)
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("share the log"))
            .stdout(log);
        let mut process = Process::spawn(&mut command, Some(self.dir()));

        // The log shows readiness even where TLS or a password keeps us from asking.
        let started = Instant::now();
        let ready = |log: String| log.contains("Ready to accept") || log.contains("Sentinel ID is");
        while !ready(self.log()) {
            if process.child.try_wait().expect("poll the server").is_some() {
                return false;
            }
            assert!(started.elapsed() < PATIENCE, "not ready:\n{}", self.log());
            thread::sleep(Duration::from_millis(2));
        }
        let ours = process.child.id();
        *self.process() = Some(process);
        self.answering_pid().is_none_or(|pid| pid == ours)
    }

    fn answering_pid(&self) -> Option<u32> {
        let mut connection = self.try_connection().ok()?;
        let info: redis::InfoDict = redis::cmd("INFO").query(&mut connection).ok()?;
        info.get("process_id")
    }

    fn try_connection(&self) -> redis::RedisResult<redis::Connection> {
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join("redis.log")
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn running<T>(&self, action: impl FnOnce(&Process) -> T) -> T {
        action(self.process().as_ref().expect("the server is not running"))
    }
}

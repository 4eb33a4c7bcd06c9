//! A loopback TCP proxy that cuts, swallows, delays and drips traffic on command.
#![allow(dead_code, reason = "each target that includes this uses a part of it")]

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const HOST: &str = "127.0.0.1";

/// Forwards connections to a loopback port. Switches apply to open and new connections alike,
/// and add up until [`Proxy::restore`].
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    faults: Faults,
    links: HashMap<u64, Arc<Link>>,
    accepted: u64,
    requests: u64,
    discarded: u64,
    stopped: bool,
}

#[derive(Default)]
struct Faults {
    cut: bool,
    requests: Treatment,
    replies: Treatment,
    next_reply: Option<Treatment>,
}

/// What happens to one chunk of bytes.
#[derive(Clone, Copy, Default)]
struct Treatment {
    swallow: bool,
    close: bool,
    delay: Duration,
    drip: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
}

struct Chunk {
    bytes: Vec<u8>,
    due: Instant,
    drip: Duration,
}

impl Proxy {
    /// Starts a proxy in front of `port`.
    pub fn to(port: u16) -> Proxy {
        let listener = TcpListener::bind((HOST, 0)).expect("bind the proxy");
        let shared = Arc::new(Shared::default());
        Proxy {
            port: listener.local_addr().expect("the proxy's address").port(),
            shared: shared.clone(),
            acceptor: Some(thread::spawn(move || accept(&listener, port, &shared))),
        }
    }

    /// The URL that leads through the proxy.
    pub fn url(&self) -> String {
        format!("redis://{HOST}:{}", self.port)
    }

    /// The port that the proxy listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes the open connections once; new ones work.
    pub fn reset(&self) {
        self.shared.state().links.values().for_each(|l| l.close());
    }

    /// Closes the open connections, and each new one as it arrives.
    pub fn cut(&self) {
        self.shared.state().faults.cut = true;
        self.reset();
    }

    /// Turns every switch off. A stream that lost bytes stays silent, as it cannot be resumed.
    pub fn restore(&self) {
        self.shared.state().faults = Faults::default();
    }

    /// Discards traffic both ways and leaves the sockets open.
    pub fn swallow(&self) {
        let faults = &mut self.shared.state().faults;
        faults.requests.swallow = true;
        faults.replies.swallow = true;
    }

    /// Lets requests reach the server and discards its replies.
    pub fn swallow_replies(&self) {
        self.shared.state().faults.replies.swallow = true;
    }

    /// Adds `delay` to each round trip, by holding every reply that long from its arrival.
    /// Throughput is not limited.
    pub fn delay(&self, delay: Duration) {
        self.shared.state().faults.replies.delay = delay;
    }

    /// Holds every request for `delay`. It is delivered even if its sender has hung up by then.
    pub fn delay_requests(&self, delay: Duration) {
        self.shared.state().faults.requests.delay = delay;
    }

    /// Delivers replies one byte at a time, `gap` apart.
    pub fn drip(&self, gap: Duration) {
        self.shared.state().faults.replies.drip = gap;
    }

    /// Discards the next reply on any connection, and leaves that connection open and silent.
    pub fn drop_next_reply(&self) {
        self.treat_next_reply(|reply| reply.swallow = true);
    }

    /// Discards the next reply on any connection, and closes that connection.
    pub fn close_at_next_reply(&self) {
        self.treat_next_reply(|reply| reply.close = true);
    }

    /// Holds the next reply on any connection for `delay`.
    pub fn delay_next_reply(&self, delay: Duration) {
        self.treat_next_reply(|reply| reply.delay = delay);
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.shared.state().links.len()
    }

    /// How many writes of clients have arrived: the round trips, while requests are small.
    pub fn requests(&self) -> u64 {
        self.shared.state().requests
    }

    /// How many chunks the switches have discarded.
    pub fn discarded(&self) -> u64 {
        self.shared.state().discarded
    }

    fn treat_next_reply(&self, change: impl FnOnce(&mut Treatment)) {
        change(self.shared.state().faults.next_reply.insert(<_>::default()));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.cut();
        // A connection wakes the acceptor, which then sees that it must stop.
        if TcpStream::connect((HOST, self.port)).is_ok() {
            let _ = self.acceptor.take().map(JoinHandle::join);
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Decides the fate of the chunk that has just arrived, and counts it.
    fn treatment(&self, direction: Direction) -> Treatment {
        let state = &mut *self.state();
        let faults = &mut state.faults;
        let treatment = match direction {
            Direction::Requests => faults.requests,
            Direction::Replies => faults.next_reply.take().unwrap_or(faults.replies),
        };
        state.requests += u64::from(direction == Direction::Requests);
        state.discarded += u64::from(treatment.swallow || treatment.close);
        treatment
    }
}

impl Link {
    fn open(client: TcpStream, port: u16) -> io::Result<Arc<Link>> {
        let server = TcpStream::connect((HOST, port))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        Ok(Arc::new(Link { client, server }))
    }

    fn ends(&self, direction: Direction) -> (&TcpStream, &TcpStream) {
        match direction {
            Direction::Requests => (&self.client, &self.server),
            Direction::Replies => (&self.server, &self.client),
        }
    }

    fn close(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

fn accept(listener: &TcpListener, port: u16, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        let mut state = shared.state();
        if state.stopped {
            return;
        }
        if state.faults.cut {
            continue;
        }
        let Ok(link) = Link::open(client, port) else {
            continue;
        };
        state.accepted += 1;
        let id = state.accepted;
        state.links.insert(id, link.clone());
        for direction in [Direction::Requests, Direction::Replies] {
            let (link, shared) = (link.clone(), shared.clone());
            thread::spawn(move || {
                pump(&link, direction, &shared);
                link.close();
                shared.state().links.remove(&id);
            });
        }
    }
}

/// Copies one direction until it ends and all that was held back has been delivered.
fn pump(link: &Link, direction: Direction, shared: &Shared) {
    let (mut from, mut to) = link.ends(direction);
    let mut buffer = vec![0; 64 * 1024];
    let mut silent = false;
    thread::scope(|scope| {
        // A second thread does the waiting, so that reading goes on. Most links never need it.
        let mut delay_line = None;
        loop {
            let bytes = match from.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(length) => &buffer[..length],
            };
            let treatment = shared.treatment(direction);
            silent |= treatment.swallow;
            let (delay, drip) = (treatment.delay, treatment.drip);
            let open = if treatment.close {
                false
            } else if silent {
                true
            } else if delay_line.is_none() && (delay + drip).is_zero() {
                to.write_all(bytes).is_ok()
            } else {
                let line = delay_line.get_or_insert_with(|| {
                    let (line, chunks) = mpsc::channel();
                    scope.spawn(move || chunks.iter().try_for_each(|chunk| deliver(&chunk, to)));
                    line
                });
                let (bytes, due) = (bytes.to_vec(), Instant::now() + delay);
                line.send(Chunk { bytes, due, drip }).is_ok()
            };
            if !open {
                return;
            }
        }
    });
}

fn deliver(chunk: &Chunk, mut to: &TcpStream) -> io::Result<()> {
    thread::sleep(chunk.due.saturating_duration_since(Instant::now()));
    if chunk.drip.is_zero() {
        return to.write_all(&chunk.bytes);
    }
    chunk.bytes.iter().try_for_each(|&byte| {
        thread::sleep(chunk.drip);
        to.write_all(&[byte])
    })
}

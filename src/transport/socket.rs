//! A socket whose reads and writes all end by one deadline.
//!
//! The redis crate's `Connection` has a timeout per system call instead, which a reply that
//! trickles in can stretch without limit, and it gives up when a suspended process resumes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::time::Duration;

use socket2::{SockAddr, Type};

use super::spin::Spin;
use super::target::Address;
use crate::base::clock::Moment;

/// Short, because the kernel rounds long timeouts up by more.
const STEP: Duration = Duration::from_millis(50);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

pub(super) struct Socket {
    inner: socket2::Socket,
    pub deadline: Moment,
    /// Whether the next read may poll before it sleeps.
    pub eager: bool,
    /// The timeout that the socket keeps until the deadline is nearer, which saves setting it
    /// for each call.
    pub step: Duration,
    spin: Spin,
    timeout: Duration,
}

impl Socket {
    pub fn connect(address: &Address, patience: Duration) -> io::Result<Self> {
        let candidates = match address {
            Address::Unix(path) => vec![SockAddr::unix(path)?],
            Address::Tcp(host, port) => {
                let resolved = (host.as_str(), *port).to_socket_addrs()?;
                resolved.map(SockAddr::from).collect()
            }
        };
        let deadline = Moment::now() + patience;
        let mut failure = io::Error::other("the host name has no address");
        for (tried, candidate) in candidates.iter().enumerate() {
            let share = time_left(deadline)? / (candidates.len() - tried) as u32;
            match open(candidate, share.max(SHORTEST_TIMEOUT)) {
                Ok(inner) => {
                    return Ok(Self {
                        inner,
                        deadline,
                        eager: false,
                        step: STEP,
                        spin: Spin::with_credit(Duration::from_millis(1)),
                        timeout: Duration::ZERO,
                    });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// A server on the same host can answer in less time than it takes to sleep and wake.
    #[cfg(unix)]
    fn poll(&self, buffer: &mut [u8]) -> Option<usize> {
        use rustix::net::{RecvFlags, recv};
        const LONGEST_POLL: Duration = Duration::from_micros(100);
        if !self.spin.is_worthwhile() {
            return None;
        }
        let began = Moment::now();
        while began.elapsed() < LONGEST_POLL {
            if let Ok((length, _)) = recv(&self.inner, &mut *buffer, RecvFlags::DONTWAIT) {
                self.spin.succeeded();
                return Some(length);
            }
        }
        self.spin.failed(began);
        None
    }

    fn until_deadline(
        &mut self,
        mut transfer: impl FnMut(&mut socket2::Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let timeout = time_left(self.deadline)?.clamp(SHORTEST_TIMEOUT, self.step);
            if timeout != self.timeout {
                self.inner.set_read_timeout(Some(timeout))?;
                self.inner.set_write_timeout(Some(timeout))?;
                self.timeout = timeout;
            }
            use ErrorKind::{Interrupted, TimedOut, WouldBlock};
            match transfer(&mut self.inner) {
                Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

fn open(address: &SockAddr, timeout: Duration) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect_timeout(address, timeout)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
    }
    Ok(socket)
}

fn time_left(deadline: Moment) -> io::Result<Duration> {
    let timed_out = || io::Error::new(ErrorKind::TimedOut, "timed out");
    deadline.left().ok_or_else(timed_out)
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        if std::mem::take(&mut self.eager)
            && let Some(length) = self.poll(buffer)
        {
            return Ok(length);
        }
        self.until_deadline(|socket| socket.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.until_deadline(|socket| socket.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A socket, perhaps under TLS.
pub(super) trait Stream: Read + Write + Send {
    fn socket(&mut self) -> &mut Socket;
}

impl Stream for Socket {
    fn socket(&mut self) -> &mut Socket {
        self
    }
}

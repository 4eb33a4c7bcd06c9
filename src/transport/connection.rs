//! One logged-in connection that speaks the Redis protocol.

use std::io;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Parser, Value, cmd};

use super::Answer;
use super::credentials::{Credentials, Login};
use super::fault::{Fault, Outlook};
use super::socket::{Socket, Stream};
use super::target::Address;
use crate::base::clock::Moment;
use crate::base::error::Error;

/// How to open connections.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub login: Option<Login>,
    pub database: i64,
    pub io_timeout: Duration,
    #[cfg(feature = "tls")]
    pub tls: Option<std::sync::Arc<rustls::ClientConfig>>,
}

impl Dialer {
    pub fn deadline(&self) -> Moment {
        Moment::now() + self.io_timeout
    }

    pub(super) fn dial(&self, address: &Address) -> Result<Connection, Fault> {
        self.dial_within(address, self.io_timeout)
    }

    /// The connection in `kept`, or a new one, with a fresh `io_timeout` on it.
    pub(super) fn redial<'a>(
        &self,
        address: &Address,
        kept: &'a mut Option<Connection>,
    ) -> Result<&'a mut Connection, Fault> {
        let mut connection = kept.take().map_or_else(|| self.dial(address), Ok)?;
        connection.set_deadline(self.deadline());
        Ok(kept.insert(connection))
    }

    /// Leaves the rest of `patience`, up to one `io_timeout`, as the connection's deadline. It
    /// counts from when the credentials and the host's address are known: those waits cannot be
    /// cut short, so callers' threads never run this.
    pub(super) fn dial_within(
        &self,
        address: &Address,
        patience: Duration,
    ) -> Result<Connection, Fault> {
        let failed = |cause: io::Error| {
            // rustls reports a certificate that it rejects as invalid data.
            let outlook = match cause.kind() {
                io::ErrorKind::InvalidData => Outlook::Lasting,
                _ => Outlook::Slow,
            };
            Fault::unreachable(address, cause, outlook)
        };
        let credentials = self.login.as_ref().map(Login::credentials);
        let credentials = credentials.transpose().map_err(failed)?;
        let mut connection = Connection {
            stream: self.open(address, patience.min(self.io_timeout)).map_err(failed)?,
            parser: Parser::new(),
            address: address.clone(),
            broken: false,
        };
        if let Some(credentials) = credentials {
            connection.log_in(&credentials)?;
        }
        if self.database != 0 {
            connection.query::<()>(cmd("SELECT").arg(self.database))?;
        }
        Ok(connection)
    }

    fn open(&self, address: &Address, patience: Duration) -> io::Result<Box<dyn Stream>> {
        let socket = Socket::connect(address, patience)?;
        #[cfg(feature = "tls")]
        if let (Some(config), Address::Tcp(host, _)) = (&self.tls, address) {
            return super::tls::handshake(config, host, socket);
        }
        Ok(Box::new(socket))
    }
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
    pub address: Address,
    /// Set by any I/O error, after which a late reply could be taken for the next one.
    pub broken: bool,
}

impl Connection {
    pub fn set_deadline(&mut self, deadline: Moment) {
        self.stream.socket().deadline = deadline;
    }

    /// Lets a read sleep this long at a time, at the price of a less exact deadline.
    pub fn set_step(&mut self, step: Duration) {
        self.stream.socket().step = step;
    }

    /// Lets the wait for the next reply begin by polling.
    pub fn expect_quick_reply(&mut self) {
        self.stream.socket().eager = true;
    }

    pub fn send(&mut self, packed: &[u8]) -> Result<(), Fault> {
        let sent = self.stream.write_all(packed).and_then(|()| self.stream.flush());
        sent.map_err(|cause| self.fail(cause))
    }

    /// The next reply. An error from the server is a reply too.
    pub fn receive(&mut self) -> Answer {
        let reply = self.parser.parse_value(&mut self.stream);
        reply.map_err(|cause| self.fail(cause))
    }

    /// One round trip, with an error from the server as a fault.
    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Fault> {
        self.send(&command.get_packed_command())?;
        convert(self.receive()?)
    }

    fn fail(&mut self, cause: impl Into<redis::RedisError>) -> Fault {
        self.broken = true;
        let mut cause = cause.into();
        if !cause.is_io_error() {
            // The parser would quote what it read, and an echo of AUTH holds the password.
            cause = io::Error::other("the reply is not in the Redis protocol").into();
        }
        Fault::unreachable(&self.address, cause, Outlook::Brief).after_sending()
    }

    fn log_in(&mut self, credentials: &Credentials) -> Result<(), Fault> {
        let mut auth = cmd("AUTH");
        auth.arg(&credentials.user).arg(&credentials.password);
        self.send(&auth.get_packed_command())?;
        // The server's own words may repeat the password, as they do when AUTH is renamed.
        let reply = match self.receive()? {
            Value::ServerError(reply) => reply,
            _ => return Ok(()),
        };
        let text = reply.details().unwrap_or_default().to_owned();
        let outlook = Fault::refused(reply).outlook;
        let cause = if outlook != Outlook::Lasting {
            "the server takes no logins now"
        } else if text.starts_with("unknown command") {
            "the server does not know the AUTH command"
        } else if text.contains("without any password configured") {
            "a password was given, but the server has none"
        } else {
            "wrong user name or password"
        };
        let source = (redis::ErrorKind::AuthenticationFailed, cause).into();
        Err(Fault::new(Error::Refused { source }, outlook))
    }
}

pub(super) fn convert<T: FromRedisValue>(reply: Value) -> Result<T, Fault> {
    match reply {
        Value::ServerError(error) => Err(Fault::refused(error)),
        reply => Ok(T::from_redis_value(reply).map_err(Error::unexpected)?),
    }
}

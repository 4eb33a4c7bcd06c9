//! One pub/sub subscription, kept up on a thread of its own. Messages may be missed.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use redis::{Value, cmd};

use super::connection::{Connection, Dialer};
use super::fault::{Fault, Outlook};
use super::routes::Routes;
use super::target::Address;
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::id::random;
use crate::base::spawn;

/// No other thread can interrupt a read, so it ends this often to see if the client is gone.
const TICK: Duration = Duration::from_millis(400);
/// After this many quiet ticks the server is pinged; after twice as many it is given up.
const QUIET_TICKS: u32 = 8;
/// The ticks between two tries on a server that denies pub/sub.
const DENIED_TICKS: u32 = 150;

struct Listener<F> {
    routes: Weak<Routes>,
    dialer: Dialer,
    channel: String,
    deliver: F,
}

pub(super) fn start(
    routes: &Arc<Routes>,
    channel: String,
    deliver: impl Fn(&[u8]) + Send + 'static,
) {
    let dialer = routes.context.dialer.clone();
    let listener = Listener { routes: Arc::downgrade(routes), dialer, channel, deliver };
    spawn("listen", move || listener.run());
}

impl<F: Fn(&[u8])> Listener<F> {
    fn run(&self) {
        let mut rest = 0;
        while self.routes.strong_count() > 0 {
            let primaries = self.primaries();
            if rest == 0 && !primaries.is_empty() {
                // In a cluster every node hears every message.
                let address = &primaries[random() as usize % primaries.len()];
                if let Err(fault) = self.listen(address) {
                    note!(Debug, "waiting without wake-up hints: {}", fault.error);
                    rest = if fault.outlook == Outlook::Lasting { DENIED_TICKS } else { 0 };
                }
            }
            rest = rest.saturating_sub(1);
            thread::sleep(TICK);
        }
    }

    fn primaries(&self) -> Vec<Address> {
        let nodes = self.routes.upgrade().and_then(|it| it.primaries(Moment::LONG_AGO).ok());
        nodes.iter().flatten().map(|node| node.server.address.clone()).collect()
    }

    /// Delivers messages for as long as `address` is a primary.
    fn listen(&self, address: &Address) -> Result<(), Fault> {
        let mut connection = self.dialer.dial(address)?;
        connection.query::<()>(cmd("SUBSCRIBE").arg(&self.channel))?;
        connection.set_step(TICK);
        let mut quiet = 0;
        while self.primaries().contains(address) {
            quiet = if self.receive_for_a_tick(&mut connection)? { 0 } else { quiet + 1 };
            if quiet == QUIET_TICKS {
                connection.set_deadline(self.dialer.deadline());
                connection.send(&cmd("PING").get_packed_command())?;
            } else if quiet == 2 * QUIET_TICKS {
                return Err(Fault::timed_out(address, "the subscription fell silent"));
            }
        }
        Ok(())
    }

    /// Whether anything came. The parser keeps a message that the tick cuts in two.
    fn receive_for_a_tick(&self, connection: &mut Connection) -> Result<bool, Fault> {
        connection.set_deadline(Moment::now() + TICK);
        let mut heard = false;
        loop {
            match connection.receive() {
                Ok(reply) => {
                    heard = true;
                    if let Some([_, _, Value::BulkString(message)]) = reply.as_sequence() {
                        (self.deliver)(message);
                    }
                }
                Err(Fault { error: Error::Unreachable { source, .. }, .. })
                    if source.is_timeout() =>
                {
                    return Ok(heard);
                }
                Err(fault) => return Err(fault),
            }
        }
    }
}

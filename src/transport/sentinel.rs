//! Follows the primary that the sentinels name.
//!
//! After a forced failover the old primary goes on calling itself one for seconds, so only the
//! sentinels can tell. Each is polled on its own thread, so a silent one delays nothing.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use redis::Value;

use super::connection::{Connection, Dialer, convert};
use super::fault::Fault;
use super::routes::Routes;
use super::target::{Address, Sentinels};
use crate::base::error::Error;
use crate::base::spawn;

/// Well within the lag that `routes` allows for.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

struct Watch {
    routes: Weak<Routes>,
    dialer: Dialer,
    service: String,
    /// The epoch of the present table, and the sentinel that gave it.
    newest: Mutex<Option<(u64, Address)>>,
}

pub(super) fn watch(routes: &Arc<Routes>, sentinels: Sentinels) {
    let mut dialer = routes.context.dialer.clone();
    (dialer.login, dialer.database) = (sentinels.credentials.map(Into::into), 0);
    let watch = Arc::new(Watch {
        routes: Arc::downgrade(routes),
        dialer,
        service: sentinels.service,
        newest: Mutex::new(None),
    });
    for sentinel in sentinels.addresses {
        let watch = watch.clone();
        spawn("sentinel", move || watch.poll(&sentinel));
    }
}

impl Watch {
    fn poll(&self, sentinel: &Address) {
        let mut kept = None;
        loop {
            let connection = kept.take().map_or_else(|| self.dialer.dial(sentinel), Ok);
            let answer = connection.and_then(|connection| self.ask(kept.insert(connection)));
            let Some(routes) = self.routes.upgrade() else {
                return;
            };
            match answer {
                Ok((epoch, primary)) => {
                    // A sentinel that is behind cannot undo a switch, but may correct itself.
                    let mut newest = self.newest.lock();
                    if newest
                        .as_ref()
                        .is_none_or(|(best, from)| epoch > *best || from == sentinel)
                    {
                        *newest = Some((epoch, sentinel.clone()));
                        routes.install(vec![(0, primary)]);
                    }
                }
                Err(fault) => {
                    kept = None;
                    routes.report(sentinel, fault);
                }
            }
            drop(routes);
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// `MASTER` has the epoch, but names the old primary until every replica has been moved.
    /// One write carries both commands, so the sentinel answers them from one state.
    fn ask(&self, connection: &mut Connection) -> Result<(u64, Address), Fault> {
        let mut questions = redis::pipe();
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.service);
        }
        connection.set_deadline(self.dialer.deadline());
        connection.send(&questions.get_packed_pipeline())?;
        let (details, primary) = (connection.receive()?, connection.receive()?);
        if primary == Value::Nil {
            let (sentinel, service) = (&connection.address, &self.service);
            let message = format!("the sentinel at {sentinel} knows no service named {service:?}");
            return Err(Error::config(message).into());
        }
        let (host, port) = convert(primary)?;
        let details: HashMap<String, String> = convert(details)?;
        let epoch = details
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok());
        let epoch = epoch.ok_or_else(|| Error::unexpected("no config-epoch"))?;
        Ok((epoch, Address::Tcp(host, port)))
    }
}

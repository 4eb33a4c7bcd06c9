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
use super::routes::{NOTICE_LAG, Routes};
use super::target::{Address, Sentinels};
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::spawn;

/// Well within [`NOTICE_LAG`].
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// One failed poll may only mean that this process was suspended during it.
const FAILURES_TO_GIVE_UP: u32 = 2;
/// Locking stops while the view is stale but not yet given up, so slower polls do not count
/// as signs of life.
const SLOW_POLL: Duration = Duration::from_millis(450);

struct Watch {
    routes: Weak<Routes>,
    dialer: Dialer,
    service: String,
    views: Mutex<Vec<View>>,
}

/// What one sentinel last said.
#[derive(Default)]
struct View {
    /// The primary, and the epoch of the failover that made it one.
    primary: Option<(u64, Address)>,
    asked_at: Option<Moment>,
    failures: u32,
}

pub(super) fn watch(routes: &Arc<Routes>, sentinels: Sentinels) {
    let mut dialer = routes.context.dialer.clone();
    (dialer.login, dialer.database) = (sentinels.credentials.map(Into::into), 0);
    let watch = Arc::new(Watch {
        routes: Arc::downgrade(routes),
        dialer,
        service: sentinels.service,
        views: Mutex::new(sentinels.addresses.iter().map(|_| View::default()).collect()),
    });
    for (index, sentinel) in sentinels.addresses.into_iter().enumerate() {
        let watch = watch.clone();
        spawn("sentinel", move || watch.poll(index, &sentinel));
    }
}

impl Watch {
    fn poll(&self, index: usize, sentinel: &Address) {
        let (mut kept, mut dialer) = (None, self.dialer.clone());
        loop {
            let answer = dialer.redial(sentinel, &mut kept).and_then(|it| self.ask(it));
            let Some(routes) = self.routes.upgrade() else {
                return;
            };
            let mut views = self.views.lock();
            let was_blind = is_blind(&views);
            match answer {
                Ok(view) if view.asked_at.is_some_and(|at| at.elapsed() > SLOW_POLL) => {
                    views[index] = View { failures: views[index].failures, ..view };
                }
                Ok(view) => views[index] = view,
                Err(fault) => {
                    kept = None;
                    views[index].failures = views[index].failures.saturating_add(1);
                    if is_blind(&views) && !was_blind {
                        note!(
                            Warn,
                            "no sentinel answers, so a failover would go unnoticed: {}",
                            fault.error
                        );
                    }
                    routes.report(sentinel, fault);
                }
            }
            let relied_on =
                views[index].primary.is_some() && views[index].failures < FAILURES_TO_GIVE_UP;
            dialer.io_timeout =
                self.dialer.io_timeout.min(if relied_on { SLOW_POLL } else { Duration::MAX });
            install(&routes, &views);
            drop((views, routes));
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// `MASTER` has the epoch, but names the old primary until every replica has been moved.
    /// One write carries both commands, so the sentinel answers them from one state.
    fn ask(&self, connection: &mut Connection) -> Result<View, Fault> {
        let mut questions = redis::pipe();
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.service);
        }
        let asked_at = Some(Moment::now());
        connection.send(&questions.get_packed_pipeline())?;
        let (details, primary) = (connection.receive()?, connection.receive()?);
        if primary == Value::Nil {
            let (sentinel, service) = (&connection.address, &self.service);
            let message = format!("the sentinel at {sentinel} knows no service named {service:?}");
            return Err(Error::config(message).into());
        }
        let (host, port) = convert(primary)?;
        let details: HashMap<String, String> = convert(details)?;
        let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        let epoch = epoch.ok_or_else(|| Error::unexpected("no config-epoch"))?;
        Ok(View { primary: Some((epoch, Address::Tcp(host, port))), asked_at, failures: 0 })
    }
}

fn is_blind(views: &[View]) -> bool {
    views.iter().all(|view| view.failures >= FAILURES_TO_GIVE_UP)
}

/// The highest epoch wins, so a sentinel that is behind cannot undo a switch. The choice is good
/// only while it is fresh, unless no sentinel can be asked: their outage must not stop locking.
fn install(routes: &Routes, views: &[View]) {
    let newest = views
        .iter()
        .filter_map(|view| Some((view.primary.as_ref()?, view.failures == 0)))
        .max_by_key(|((epoch, _), answering)| (*epoch, *answering));
    let confirmed_at = views.iter().filter_map(|view| view.asked_at).max();
    if let (Some(((_, primary), _)), Some(confirmed_at)) = (newest, confirmed_at) {
        let until = if is_blind(views) { Moment::NEVER } else { confirmed_at + NOTICE_LAG };
        routes.install(vec![(0, primary.clone())], until);
    }
}

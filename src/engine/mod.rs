//! Takes, keeps and gives back leases. It knows nothing of sockets or key formats.
//!
//! | Word | Meaning | In |
//! |---|---|---|
//! | Quest | One call in progress, with its *wish* and its time *budget*. It runs the loop | `acquire` |
//! | Attempt | A quest's wait for one name: its place in the line here, and its id in Redis | `attempt` |
//! | Lease | One grant from Redis. Each guard has a *share* of one for each of its names | `local` |
//! | Debt | Something in Redis that no guard owns, and that must be released | `release` |
//!
//! `several`, `alter`, `handover` and `operate` build the other features from those. `renew` keeps
//! leases alive and `loss` reports their end. All reach Redis through `store`.

mod acquire;
mod alter;
mod attempt;
mod budget;
mod handover;
mod loss;
mod operate;
mod release;
mod renew;
mod several;
mod store;

use std::sync::{Arc, Once};
use std::time::Duration;

pub(crate) use self::acquire::{Denial, Wish};
pub(crate) use self::release::Ending;
use self::renew::Renewer;
use self::store::Store;
use crate::base::id::Ids;
use crate::base::stats::Counters;
use crate::local::{Effects, Lines};
use crate::protocol::{Protocol, hint_channel};
use crate::transport::Transport;

/// The timing settings of one client.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub wait_timeout: Duration,
    pub retry_interval: Duration,
    pub io_timeout: Duration,
    pub turn: Duration,
}

/// What a client, its clones and its guards share. Its threads end when it is dropped.
pub(crate) struct Engine {
    pub timing: Timing,
    pub counters: Arc<Counters>,
    store: Arc<Store>,
    lines: Arc<Lines>,
    renewer: Arc<Renewer>,
    ids: Ids,
    listening: Once,
}

impl Engine {
    pub fn start(
        timing: Timing,
        protocol: Protocol,
        transport: Transport,
        counters: Arc<Counters>,
    ) -> Self {
        let store = Arc::new(Store { protocol, transport, io_timeout: timing.io_timeout });
        Self {
            timing,
            renewer: Renewer::start(store.clone(), counters.clone()),
            counters,
            store,
            lines: Arc::default(),
            ids: Ids::new(),
            listening: Once::new(),
        }
    }

    /// From now on, a release elsewhere cuts short the sleep of whoever is next in line here.
    fn listen_for_hints(&self) {
        self.listening.call_once(|| {
            let (store, lines) = (Arc::downgrade(&self.store), self.lines.clone());
            self.store.transport.listen(hint_channel(self.ids.client), move |key| {
                if let Some(name) = store.upgrade().and_then(|store| store.protocol.name_of(key)) {
                    wake_head(&lines, name);
                }
            });
        });
    }

    /// Does what a line asked for, and adds the leases that must go back to Redis to `debts`.
    fn apply(&self, effects: Effects, debts: &mut Vec<release::Debt>) {
        if let Some(signal) = effects.wake {
            signal.raise();
        }
        effects.lost.iter().for_each(|lease| self.renewer.losses.announce(lease));
        debts.extend(effects.release.into_iter().map(release::Debt::Lease));
    }
}

fn wake_head(lines: &Lines, name: &str) {
    if let Some(head) = lines.with(name, |line| line.asking_head()) {
        head.raise();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.renewer.close();
    }
}

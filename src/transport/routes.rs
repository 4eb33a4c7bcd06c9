//! Which server has which keys. One server, or Sentinel's primary, has every slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::fault::Fault;
use super::node::Node;
use super::slots::slot;
use super::target::{Address, Topology};
use super::{Answer, Call, Context};
use crate::base::clock::Moment;
use crate::base::error::Error;

/// How much later than this client another may notice a failover, and go on using the old
/// primary until then.
pub(super) const NOTICE_LAG: Duration = Duration::from_secs(1);

pub(super) struct Routes {
    pub context: Arc<Context>,
    /// Set when a call suggests that the table is out of date.
    pub doubted: AtomicBool,
    cluster: bool,
    /// The addresses that the first table can come from.
    seeds: Vec<Address>,
    table: Mutex<Table>,
    changed: Condvar,
}

#[derive(Default)]
struct Table {
    /// The first slot of each range, ascending, and its primary. Empty until discovered.
    ranges: Vec<(u16, Arc<Node>)>,
    /// The primaries, and servers that calls were redirected to since the last table.
    nodes: HashMap<Address, Arc<Node>>,
    /// Why there is no table yet, by seed.
    failures: HashMap<Address, Fault>,
}

impl Routes {
    pub fn new(context: Context, topology: &Topology) -> Arc<Self> {
        let (seeds, cluster) = match topology {
            Topology::Single(address) => (vec![address.clone()], false),
            Topology::Sentinel(sentinels) => (sentinels.addresses.clone(), false),
            Topology::Cluster(seeds) => (seeds.clone(), true),
        };
        context.slots_enforced.store(cluster, Ordering::Relaxed);
        Arc::new(Self {
            context: Arc::new(context),
            doubted: AtomicBool::new(false),
            cluster,
            seeds,
            table: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn node_for(&self, key: &str, deadline: Moment) -> Result<Arc<Node>, Fault> {
        let slot = if self.cluster { slot(key) } else { 0 };
        let table = self.discovered(deadline)?;
        let after = table.ranges.partition_point(|(first, _)| *first <= slot);
        Ok(table.ranges[after.saturating_sub(1)].1.clone())
    }

    pub fn primaries(&self, deadline: Moment) -> Result<Vec<Arc<Node>>, Fault> {
        Ok(self.discovered(deadline)?.primaries())
    }

    /// The table, once there is one; or a fault, once every seed has failed or time is up.
    fn discovered(&self, deadline: Moment) -> Result<MutexGuard<'_, Table>, Fault> {
        let mut table = self.table.lock();
        while table.ranges.is_empty() {
            let hopeful = self.seeds.iter().find(|seed| !table.failures.contains_key(seed));
            if let (Some(_), Some(left)) = (hopeful, deadline.left()) {
                self.changed.wait_for(&mut table, left);
                continue;
            }
            let worst = table.failures.values().max_by_key(|fault| fault.outlook);
            return Err(match worst {
                Some(fault) => fault.clone().before_connecting(),
                None => Fault::timed_out(&self.seeds[0], "timed out looking for the primary"),
            });
        }
        Ok(table)
    }

    pub fn is_discovered(&self) -> bool {
        !self.table.lock().ranges.is_empty()
    }

    pub fn report(&self, seed: &Address, fault: Fault) {
        note!(Trace, "no topology from {seed}: {}", fault.error);
        let mut table = self.table.lock();
        if table.ranges.is_empty() {
            table.failures.insert(seed.clone(), fault);
            self.changed.notify_all();
        }
    }

    /// Replaces the table with `ranges`: the first slot of each, ascending, and its primary.
    /// They can be trusted to be primaries `until` then.
    pub fn install(&self, ranges: Vec<(u16, Address)>, until: Moment) {
        let mut table = self.table.lock();
        let before = table.primaries();
        table.ranges = ranges
            .into_iter()
            .map(|(first, address)| (first, table.node(address, &self.context)))
            .collect();
        let after = table.primaries();
        table.nodes.retain(|_, node| after.contains(node));
        table.failures.clear();

        // Resharding moves keys with their slots. A newcomer that arrives as a primary leaves
        // has taken its place, perhaps without its last writes.
        let mut changed_at = None;
        for departed in before.iter().filter(|node| !after.contains(node)) {
            departed.server.set_primary(Moment::LONG_AGO, None);
            changed_at = Some(Moment::now() + NOTICE_LAG);
        }
        let successor = |node: &&Arc<Node>| changed_at.is_some() && !before.contains(node);
        for node in &after {
            node.server.set_primary(until, changed_at.filter(|_| successor(&node)));
        }
        drop(table);

        self.changed.notify_all();
        for node in after.iter().filter(successor) {
            note!(Warn, "Redis failed over to {}", node.server.address);
        }
    }

    /// Where to send `call` next, if `answer` from `node` redirects it. Any fault casts doubt on
    /// the table, and a redirection outside a cluster is turned into advice.
    pub fn redirect(
        &self,
        node: &Node,
        call: &Call,
        answer: &mut Answer,
    ) -> Option<(Arc<Node>, Arc<Call>)> {
        let fault = answer.as_mut().err()?;
        self.doubted.store(true, Ordering::Relaxed);
        let Error::Refused { source } = &fault.error else {
            return None;
        };
        let (host, port) = source.redirect_node()?.0.rsplit_once(':')?;
        if !self.cluster {
            let message = "the server is one node of a cluster: use a redis+cluster:// URL";
            *fault = Error::config(message).into();
            return None;
        }
        let address = node.server.address.peer(host, port.parse().ok()?);
        let call = Call { asking: source.code() == Some("ASK"), ..call.clone() };
        Some((self.table.lock().node(address, &self.context), Arc::new(call)))
    }
}

impl Table {
    fn node(&mut self, address: Address, context: &Arc<Context>) -> Arc<Node> {
        let start = |address: &Address| Node::start(address.clone(), context);
        self.nodes.entry(address).or_insert_with_key(start).clone()
    }

    fn primaries(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.ranges.iter().map(|(_, node)| node.clone()).collect();
        nodes.sort_by_key(Arc::as_ptr);
        nodes.dedup();
        nodes
    }
}

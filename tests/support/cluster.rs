//! A Redis Cluster of three shards with a replica each.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::deployment::{
    QUICK_REPLICATION, addresses, ask, info, replicates, restart_empty, tell, wait_for_all,
};
use super::server::Server;

/// How many slots a cluster has.
pub const SLOTS: u16 = 16_384;
/// How many shards this one has.
pub const SHARDS: usize = 3;

/// Nodes are this patient unless a method here waits for their gossip, which runs at half the
/// timeout. So a stalled machine or a suspended node never takes the cluster down.
const PATIENT_MS: u32 = 600_000;
const HASTY_MS: u32 = 500;

/// The nodes of a cluster. Roles and slots change only through its methods.
pub struct Cluster {
    nodes: Vec<Server>,
    layout: Mutex<Layout>,
}

/// What every node should believe. Shard `n` is the nodes `2n` and `2n + 1`.
struct Layout {
    primary_of_shard: [usize; SHARDS],
    shard_of_slot: Vec<usize>,
}

/// A slot on its way to the next shard.
#[must_use = "the slot stays half migrated until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: usize,
    to: usize,
}

impl Cluster {
    /// Starts all six nodes, and waits until they serve every slot.
    pub fn start() -> Cluster {
        let config = format!(
            "{QUICK_REPLICATION}cluster-enabled yes\ncluster-node-timeout {PATIENT_MS}\n\
             cluster-replica-no-failover yes\ncluster-replica-validity-factor 0\n\
             cluster-allow-replica-migration no\n"
        );
        let start = |_| Server::start_configured(&[], |_| config.clone());
        let shard_of = |slot| usize::from(slot) * SHARDS / usize::from(SLOTS);
        let cluster = Cluster {
            nodes: (0..2 * SHARDS).map(start).collect(),
            layout: Mutex::new(Layout {
                primary_of_shard: std::array::from_fn(|shard| 2 * shard),
                shard_of_slot: (0..SLOTS).map(shard_of).collect(),
            }),
        };
        for (shard, primary) in cluster.primaries().into_iter().enumerate() {
            add_slots(primary, (0..SLOTS).filter(|&slot| shard_of(slot) == shard));
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            tell(node, &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            for earlier in &cluster.nodes[..index] {
                tell(node, &format!("CLUSTER MEET 127.0.0.1 {}", earlier.port()));
            }
        }
        cluster.set_patience(HASTY_MS);
        for shard in 0..SHARDS {
            let (id, replica) = (id(cluster.primary(shard)), cluster.replica(shard));
            wait_for_all([replica], "it knows its primary", |node| {
                ask::<String>(node, "CLUSTER NODES").contains(&id)
            });
            tell(replica, &format!("CLUSTER REPLICATE {id}"));
        }
        cluster.settle();
        cluster
    }

    /// The `redis+cluster://` URL, which lists every node.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}", addresses(&self.nodes))
    }

    /// The primaries and the replicas.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The primaries, in the order of their shards.
    pub fn primaries(&self) -> Vec<&Server> {
        (0..SHARDS).map(|shard| self.primary(shard)).collect()
    }

    /// The primary of a shard.
    pub fn primary(&self, shard: usize) -> &Server {
        &self.nodes[self.layout().primary_of_shard[shard]]
    }

    /// The replica of a shard.
    pub fn replica(&self, shard: usize) -> &Server {
        &self.nodes[self.layout().primary_of_shard[shard] ^ 1]
    }

    /// The shard that owns `key`, prefix included.
    pub fn shard_of(&self, key: impl AsRef<[u8]>) -> usize {
        self.layout().shard_of_slot[usize::from(slot_of(key))]
    }

    /// Kills a primary, waits until its replica is elected, and starts it again.
    /// Follow with [`Cluster::settle`].
    pub fn crash_failover(&self, shard: usize) {
        let (old, new) = (self.primary(shard), self.replica(shard));
        self.set_patience(HASTY_MS);
        tell(new, "CONFIG SET cluster-replica-no-failover no");
        old.kill();
        self.await_promotion(shard);
        tell(new, "CONFIG SET cluster-replica-no-failover yes");
        restart_empty(old);
    }

    /// Has a replica take over without its primary's consent. Follow with [`Cluster::settle`].
    pub fn force_failover(&self, shard: usize) {
        tell(self.replica(shard), "CLUSTER FAILOVER TAKEOVER");
        self.await_promotion(shard);
    }

    /// Has a primary hand over to its replica, losing no write. Follow with [`Cluster::settle`].
    pub fn graceful_failover(&self, shard: usize) {
        tell(self.replica(shard), "CLUSTER FAILOVER");
        self.await_promotion(shard);
    }

    /// Moves a slot and its keys to the next shard.
    pub fn move_slot(&self, slot: u16) {
        self.begin_migration(slot).finish();
    }

    /// Marks a slot as moving to the next shard, and moves no key yet.
    pub fn begin_migration(&self, slot: u16) -> Migration<'_> {
        let from = self.layout().shard_of_slot[usize::from(slot)];
        let to = (from + 1) % SHARDS;
        set_slot(self.primary(to), slot, "IMPORTING", self.primary(from));
        set_slot(self.primary(from), slot, "MIGRATING", self.primary(to));
        Migration { cluster: self, slot, from, to }
    }

    /// Waits until every node serves, all agree on roles and slots, and the replicas have synced.
    pub fn settle(&self) {
        self.set_patience(HASTY_MS);
        for shard in 0..SHARDS {
            let (replica, primary) = (self.replica(shard), self.primary(shard));
            wait_for_all([replica], "it replicates", |r| replicates(r, primary));
        }
        self.await_agreement();
        self.set_patience(PATIENT_MS);
    }

    fn await_promotion(&self, shard: usize) {
        let promoted = |node: &Server| info(node, "role") == "master";
        wait_for_all([self.replica(shard)], "it is promoted", promoted);
        self.layout().primary_of_shard[shard] ^= 1;
    }

    fn await_agreement(&self) {
        let ports: Vec<u16> = self.primaries().into_iter().map(Server::port).collect();
        let shards = self.layout().shard_of_slot.clone();
        let owners: Vec<u16> = shards.into_iter().map(|shard| ports[shard]).collect();
        wait_for_all(&self.nodes, "the nodes agree", |node| {
            let view: String = ask(node, "CLUSTER NODES");
            ask::<String>(node, "CLUSTER INFO").contains("cluster_state:ok")
                && !view.contains("fail ")
                && !view.contains("fail,")
                && view.matches("slave").count() == SHARDS
                && slot_owners(&view) == owners
        });
    }

    fn set_patience(&self, ms: u32) {
        let line = format!("CONFIG SET cluster-node-timeout {ms}");
        self.nodes.iter().for_each(|node| tell(node, &line));
    }

    fn layout(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Migration<'_> {
    /// The keys of the slot that have not moved yet.
    pub fn keys_left(&self) -> Vec<Vec<u8>> {
        let line = format!("CLUSTER GETKEYSINSLOT {} 1000", self.slot);
        ask(self.cluster.primary(self.from), &line)
    }

    /// Moves one key, if it still exists.
    pub fn carry(&self, key: impl AsRef<[u8]>) {
        let target = self.cluster.primary(self.to).port();
        redis::cmd("MIGRATE")
            .arg(("127.0.0.1", target, key.as_ref(), 0, 30_000))
            .exec(&mut self.cluster.primary(self.from).connection())
            .expect("migrate a key");
    }

    /// Moves the other keys, hands the slot over, and waits until every node knows.
    pub fn finish(self) {
        while let keys @ [_, ..] = &self.keys_left()[..] {
            keys.iter().for_each(|key| self.carry(key));
        }
        let (cluster, owner) = (self.cluster, self.cluster.primary(self.to));
        for shard in [self.to, self.from] {
            set_slot(cluster.primary(shard), self.slot, "NODE", owner);
        }
        cluster.layout().shard_of_slot[usize::from(self.slot)] = self.to;
        cluster.await_agreement();
    }
}

/// The slot of `key`, by the rule in the Cluster specification.
pub fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let length = key[open + 1..].iter().position(|&byte| byte == b'}')?;
        (length > 0).then(|| &key[open + 1..][..length])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

/// Makes a node with `cluster-enabled` a cluster of one, which owns every slot.
pub fn own_every_slot(node: &Server) {
    add_slots(node, 0..SLOTS);
    wait_for_all([node], "it serves", |node| {
        ask::<String>(node, "CLUSTER INFO").contains("cluster_state:ok")
    });
}

fn add_slots(node: &Server, slots: impl Iterator<Item = u16>) {
    let slots: Vec<String> = slots.map(|slot| slot.to_string()).collect();
    tell(node, &format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
}

fn set_slot(node: &Server, slot: u16, state: &str, peer: &Server) {
    let line = format!("CLUSTER SETSLOT {slot} {state} {}", id(peer));
    tell(node, &line);
}

fn id(node: &Server) -> String {
    ask(node, "CLUSTER MYID")
}

/// The port of each slot's owner, from the text of `CLUSTER NODES`.
fn slot_owners(view: &str) -> Vec<u16> {
    let mut owners = vec![0; usize::from(SLOTS)];
    for line in view.lines() {
        let port = line.split([':', '@']).nth(1).and_then(|p| p.parse().ok());
        for range in line.split(' ').skip(8) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            // Slots in migration are listed too, in brackets, and do not parse.
            if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse()) {
                owners[first..=last].fill(port.expect("a port"));
            }
        }
    }
    owners
}

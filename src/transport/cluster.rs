//! Keeps the routing table in step with a cluster's slots.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use redis::{Value, cmd};

use super::connection::{Connection, Dialer, convert};
use super::fault::Fault;
use super::routes::Routes;
use super::target::Address;
use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::spawn;

/// The least time between two refreshes, however many calls doubt the table.
const TICK: Duration = Duration::from_millis(50);
/// The most, so that an idle client also sees a failover soon after it happens.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

struct Layout {
    ranges: Vec<(u16, Address)>,
    /// Replicas and primaries: any of them can be asked next time.
    members: Vec<Address>,
}

pub(super) fn watch(routes: &Arc<Routes>, seeds: Vec<Address>) {
    // Every seed is asked at once, so a silent one cannot delay the start.
    for seed in &seeds[1..] {
        let seed = seed.clone();
        let (routes, dialer) = (Arc::downgrade(routes), routes.context.dialer.clone());
        spawn("cluster", move || {
            let layout = fetch(&dialer, &seed, &mut None);
            match (routes.upgrade().filter(|routes| !routes.is_discovered()), layout) {
                (Some(routes), Ok(layout)) => routes.install(layout.ranges, Moment::NEVER),
                (Some(routes), Err(fault)) => routes.report(&seed, fault),
                (None, _) => {}
            }
        });
    }
    let (routes, dialer) = (Arc::downgrade(routes), routes.context.dialer.clone());
    spawn("cluster", move || refresh(&routes, &dialer, &seeds));
}

fn refresh(routes: &Weak<Routes>, dialer: &Dialer, seeds: &[Address]) {
    let mut members = seeds.to_vec();
    let (mut source, mut kept) = (seeds[0].clone(), None);
    let mut due = Moment::LONG_AGO;
    while let Some(doubted) = routes.upgrade().map(|it| it.doubted.swap(false, Ordering::Relaxed)) {
        if doubted || due.left().is_none() {
            let layout = fetch(dialer, &source, &mut kept);
            let Some(routes) = routes.upgrade() else {
                return;
            };
            match layout {
                Ok(layout) => {
                    routes.install(layout.ranges, Moment::NEVER);
                    members = layout.members;
                    let unlisted: Vec<_> = seeds.iter().filter(|s| !members.contains(s)).collect();
                    members.extend(unlisted.into_iter().cloned());
                    due = Moment::now() + REFRESH_INTERVAL;
                }
                Err(fault) => {
                    routes.report(&source, fault);
                    let position = members.iter().position(|member| *member == source);
                    source = members[position.map_or(0, |at| at + 1) % members.len()].clone();
                    (kept, due) = (None, Moment::LONG_AGO);
                }
            }
        }
        thread::sleep(TICK);
    }
}

fn fetch(dialer: &Dialer, from: &Address, kept: &mut Option<Connection>) -> Result<Layout, Fault> {
    let connection = dialer.redial(from, kept)?;
    // A node that is cut off from the others still answers, from a view that never changes.
    let state: String = connection.query(cmd("CLUSTER").arg("INFO"))?;
    let rows: Vec<Vec<Value>> = connection.query(cmd("CLUSTER").arg("SLOTS"))?;
    if rows.is_empty() || !state.contains("cluster_state:ok") {
        let cause = format!("the node at {from} sees no working cluster");
        return Err(Fault::unfit("CLUSTERDOWN", &cause));
    }
    let (mut ranges, mut members) = (Vec::new(), Vec::new());
    for row in rows {
        let [first, _last, primary, replicas @ ..] = &row[..] else {
            return Err(Error::unexpected(row).into());
        };
        ranges.push((convert(first.clone())?, member(from, primary)?));
        for listed in replicas.iter().chain([primary]) {
            let address = member(from, listed)?;
            if !members.contains(&address) {
                members.push(address);
            }
        }
    }
    ranges.sort_by_key(|(first, _)| *first);
    Ok(Layout { ranges, members })
}

fn member(from: &Address, listed: &Value) -> Result<Address, Fault> {
    let Some([host, port, ..]) = listed.as_sequence() else {
        return Err(Error::unexpected(listed).into());
    };
    let host: Option<String> = convert(host.clone())?;
    Ok(from.peer(&host.unwrap_or_default(), convert(port.clone())?))
}

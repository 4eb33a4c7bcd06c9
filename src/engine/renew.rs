//! The timer that renews leases, declares them lost, and retries releases that went unanswered.
//!
//! It does no I/O: calls go to the transport's background lanes, so a silent server delays
//! neither a loss signal nor a renewal on another server.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::loss::Losses;
use super::store::Store;
use crate::base::clock::Moment;
use crate::base::error::LossReason;
use crate::base::id::Id;
use crate::base::signal::LONGEST_SLEEP;
use crate::base::stats::Counters;
use crate::base::{spawn, trim};
use crate::local::Lease;
use crate::protocol::{Operation, Reply};
use crate::transport::{Call, Fault, Outlook, Timeouts};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A release that has failed for this long is left to its lease.
const LONGEST_DELIVERY: Duration = Duration::from_secs(60);

pub(super) struct Renewer {
    pub losses: Losses,
    store: Arc<Store>,
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

#[derive(Clone)]
enum Task {
    /// Renew the lease when that is due, unless a renewal is `under_way`, and notice its end.
    Keep { lease: Arc<Lease>, under_way: bool },
    /// Send the call until it is answered.
    Deliver { call: Arc<Call>, until: Moment },
}

#[derive(Default)]
struct Schedule {
    tasks: HashMap<Id, (Moment, Task)>,
    order: BTreeSet<(Moment, Id)>,
    /// When the timer wakes by itself; `None` if it does not.
    alarm: Option<Moment>,
    /// The shortest lease ever kept, which no lost reply to another call may cost its renewal.
    shortest_lease: Option<Duration>,
    closed: bool,
}

impl Schedule {
    fn remove(&mut self, id: Id) -> Option<Task> {
        let (due, task) = self.tasks.remove(&id)?;
        self.order.remove(&(due, id));
        trim(&mut self.tasks);
        Some(task)
    }

    fn is_keeping(&self, id: Id) -> bool {
        matches!(self.tasks.get(&id), Some((_, Task::Keep { .. })))
    }
}

impl Renewer {
    pub fn start(store: Arc<Store>, counters: Arc<Counters>) -> Arc<Self> {
        let renewer = Arc::new(Self {
            losses: Losses::new(counters),
            store,
            schedule: Mutex::default(),
            changed: Condvar::new(),
        });
        let timer = renewer.clone();
        spawn("timer", move || timer.run());
        renewer
    }

    pub fn keep(&self, lease: &Arc<Lease>) {
        let (mut schedule, span) = (self.schedule.lock(), lease.terms.first_span());
        schedule.shortest_lease = Some(schedule.shortest_lease.map_or(span, |it| it.min(span)));
        self.plan(&mut schedule, lease, Moment::LONG_AGO);
    }

    pub fn forget(&self, lease: &Lease) {
        self.schedule.lock().remove(lease.id);
    }

    /// Sends `call` until it is answered, or the entry that it ends has had time to lapse.
    pub fn deliver(&self, id: Id, call: Arc<Call>, lasts: Duration) {
        let now = Moment::now();
        let until = now + lasts.min(LONGEST_DELIVERY);
        self.set(&mut self.schedule.lock(), id, now, Task::Deliver { call, until });
    }

    /// Ends the timer once it has nothing left to deliver.
    pub fn close(&self) {
        self.schedule.lock().closed = true;
        self.changed.notify_one();
    }

    fn plan(&self, schedule: &mut Schedule, lease: &Arc<Lease>, not_before: Moment) {
        let renewal = lease.renewal_due().unwrap_or(Moment::NEVER).max(not_before);
        let task = Task::Keep { lease: lease.clone(), under_way: false };
        self.set(schedule, lease.id, renewal.min(lease.end()), task);
    }

    fn set(&self, schedule: &mut Schedule, id: Id, due: Moment, task: Task) {
        if let Some((old, _)) = schedule.tasks.insert(id, (due, task)) {
            schedule.order.remove(&(old, id));
        }
        schedule.order.insert((due, id));
        if schedule.alarm.is_none_or(|alarm| due < alarm) {
            schedule.alarm = Some(due);
            self.changed.notify_one();
        }
    }

    fn run(self: &Arc<Self>) {
        let mut schedule = self.schedule.lock();
        loop {
            let next = schedule.order.first().copied();
            schedule.alarm = next.map(|(due, _)| due);
            match next.map(|(due, id)| (due.left(), id)) {
                Some((None, id)) => self.perform(&mut schedule, id),
                Some((Some(left), _)) => {
                    self.changed.wait_for(&mut schedule, left.min(LONGEST_SLEEP));
                }
                None if schedule.closed => return,
                None => self.changed.wait(&mut schedule),
            }
        }
    }

    fn perform(self: &Arc<Self>, schedule: &mut MutexGuard<'_, Schedule>, id: Id) {
        let now = Moment::now();
        match schedule.remove(id) {
            Some(Task::Keep { lease, under_way }) => {
                let Ok(left) = lease.remaining() else {
                    return MutexGuard::unlocked(schedule, || self.losses.announce(&lease));
                };
                if !under_way && lease.renewal_due().is_none_or(|due| due > now) {
                    return self.plan(schedule, &lease, now);
                }
                let task = Task::Keep { lease: lease.clone(), under_way: true };
                self.set(schedule, id, lease.end(), task);
                if !under_way {
                    MutexGuard::unlocked(schedule, || self.renew(lease, left));
                }
            }
            Some(Task::Deliver { call, until }) if now < until => {
                MutexGuard::unlocked(schedule, || self.send_delivery(id, call, until));
            }
            _ => {}
        }
    }

    fn renew(self: &Arc<Self>, lease: Arc<Lease>, left: Duration) {
        let span = lease.renewal_span(Moment::now());
        let call = self.store.protocol.call(&lease.name, lease.id, Operation::Renew(span));
        // Half of what is left, so that there is always time for another try.
        let timeouts = self.timeouts(left / 2);
        let renewer = self.clone();
        self.store.submit(call, timeouts, move |reply, asked_at| {
            renewer.renewed(&lease, reply, asked_at, span)
        });
    }

    fn timeouts(&self, longest: Duration) -> Timeouts {
        let hurried = self.schedule.lock().shortest_lease.map_or(longest, |lease| lease / 3);
        Timeouts { hurried, longest: longest.min(self.store.io_timeout) }
    }

    fn renewed(
        &self,
        lease: &Arc<Lease>,
        reply: Result<Reply, Fault>,
        asked_at: Moment,
        span: Duration,
    ) {
        if let Err(fault) = &reply {
            note!(Trace, "a renewal of lock {:?} failed: {}", lease.name, fault.error);
        }
        let mut schedule = self.schedule.lock();
        if !schedule.is_keeping(lease.id) {
            return;
        }
        let mut pause = Duration::ZERO;
        match reply {
            Ok(reply) => {
                lease.note_renewal(asked_at);
                record_renewal(lease, &reply, asked_at, span);
            }
            Err(_) => pause = RETRY_PAUSE.min(lease.terms.lease / 20),
        }
        if lease.remaining().is_ok() {
            return self.plan(&mut schedule, lease, Moment::now() + pause);
        }
        schedule.remove(lease.id);
        drop(schedule);
        self.losses.announce(lease);
    }

    fn send_delivery(self: &Arc<Self>, id: Id, call: Arc<Call>, until: Moment) {
        let renewer = self.clone();
        let timeouts = self.timeouts(self.store.protocol.lease / 3);
        // Keeps the timer from closing, and does nothing if it comes due.
        self.set(&mut self.schedule.lock(), id, until, Task::Deliver { call: call.clone(), until });
        self.store.submit(call.clone(), timeouts, move |reply, _| {
            let mut schedule = renewer.schedule.lock();
            if reply.is_err_and(|fault| fault.outlook != Outlook::Lasting) {
                let due = Moment::now() + RETRY_PAUSE;
                renewer.set(&mut schedule, id, due, Task::Deliver { call, until });
            } else {
                schedule.remove(id);
                renewer.changed.notify_one();
            }
        });
    }
}

/// Applies the reply to an [`Operation::Renew`] of `span` that was sent after `asked_at`.
pub(super) fn record_renewal(lease: &Lease, reply: &Reply, asked_at: Moment, span: Duration) {
    match reply {
        Reply::Applied { .. } => lease.prolong(asked_at, span),
        Reply::Revoked => lease.lose(LossReason::Revoked),
        _ => lease.lose(LossReason::Gone),
    }
}

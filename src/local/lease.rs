//! One grant from Redis, and how long it can be trusted.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::clock::Moment;
use crate::base::error::{Error, LossReason};
use crate::base::id::Id;
use crate::base::info::Holder;
use crate::base::signal::Event;
use crate::base::terms::{HOST, Mode, Terms, span_covering, trusted};

pub(crate) struct Lease {
    pub name: Box<str>,
    pub id: Id,
    pub first_token: i64,
    pub terms: Arc<Terms>,
    granted_at: Moment,
    state: Mutex<State>,
}

struct State {
    /// Redis keeps the entry at least this long.
    valid_until: Moment,
    /// When the grant or the last automatic renewal was asked for.
    renewed_at: Moment,
    /// When the present guard's `max_hold` ends.
    limit: Moment,
    /// Set once. The clock is read under the same mutex, so a late renewal cannot undo a loss
    /// that anyone has seen.
    lost: Option<LossReason>,
    announced: bool,
    /// The loss events of the guards that asked for one.
    watchers: Vec<Arc<Event>>,
}

/// One guard's use of a lease.
#[derive(Clone)]
pub(crate) struct Share {
    pub lease: Arc<Lease>,
    /// How many guards had the lease before this one.
    pub pass: u16,
}

impl Share {
    /// Fails if any lease of a guard is lost.
    pub fn check_all(shares: &[Self]) -> Result<(), Error> {
        shares.iter().try_for_each(|share| share.lease.remaining().map(drop))
    }

    pub fn token(&self) -> i64 {
        self.lease.first_token + i64::from(self.pass)
    }
}

impl State {
    fn end(&self) -> Moment {
        self.valid_until.min(self.limit)
    }

    fn remaining(&mut self) -> Result<Duration, LossReason> {
        match (self.lost, self.end().left()) {
            (Some(reason), _) => Err(reason),
            (None, Some(left)) => Ok(left),
            _ if self.limit <= self.valid_until => Err(*self.lost.insert(LossReason::MaxHold)),
            _ => Err(*self.lost.insert(LossReason::Expired)),
        }
    }
}

impl Lease {
    /// `asked_at` must be from before the request was sent.
    pub fn new(name: &str, id: Id, first_token: i64, terms: &Arc<Terms>, asked_at: Moment) -> Self {
        let granted_at = Moment::now();
        Self {
            name: name.into(),
            id,
            first_token,
            terms: terms.clone(),
            granted_at,
            state: Mutex::new(State {
                valid_until: asked_at + trusted(terms.first_span()),
                renewed_at: asked_at,
                limit: granted_at + terms.max_hold,
                lost: None,
                announced: false,
                watchers: Vec::new(),
            }),
        }
    }

    pub fn remaining(&self) -> Result<Duration, Error> {
        let remaining = self.state.lock().remaining();
        remaining.map_err(|reason| Error::lost(&self.name, reason))
    }

    pub(super) fn is_valid_at(&self, now: Moment) -> bool {
        let state = self.state.lock();
        state.lost.is_none() && now < state.end()
    }

    /// When it is lost unless something changes.
    pub fn end(&self) -> Moment {
        self.state.lock().end()
    }

    pub fn limit(&self) -> Moment {
        self.state.lock().limit
    }

    pub fn restart_max_hold(&self, now: Moment) {
        if self.terms.max_hold != Duration::MAX {
            let mut state = self.state.lock();
            if state.remaining().is_ok() {
                state.limit = now + self.terms.max_hold;
            }
        }
    }

    /// When to renew it, if ever. Two thirds of a lease leave time to retry. An extension does
    /// not put it off, because a renewal is also how a holder learns that it is gone.
    pub fn renewal_due(&self) -> Option<Moment> {
        let span = self.terms.first_span();
        // On a grid, so that many leases come due together and share a round trip.
        let due = || (self.state.lock().renewed_at + span / 3).round_down(span / 32);
        self.terms.auto_renew.then(due)
    }

    pub fn note_renewal(&self, asked_at: Moment) {
        self.state.lock().renewed_at = asked_at;
    }

    /// How much to ask for, so that the entry does not outlive `max_hold` by much.
    pub fn renewal_span(&self, now: Moment) -> Duration {
        span_covering(self.limit().since(now)).min(self.terms.lease)
    }

    /// Records that Redis, asked after `asked_at`, will keep the entry for `span`.
    pub fn prolong(&self, asked_at: Moment, span: Duration) {
        let mut state = self.state.lock();
        if state.remaining().is_ok() {
            state.valid_until = state.valid_until.max(asked_at + trusted(span));
        }
    }

    pub fn lose(&self, reason: LossReason) {
        let mut state = self.state.lock();
        if state.remaining().is_ok() {
            state.lost = Some(reason);
        }
    }

    /// If it is lost, and this is the first call since: why, and who wants to know.
    pub fn take_loss(&self) -> Option<(LossReason, Vec<Arc<Event>>)> {
        let mut state = self.state.lock();
        let reason = state.remaining().err()?;
        let first = !mem::replace(&mut state.announced, true);
        first.then(|| (reason, mem::take(&mut state.watchers)))
    }

    pub fn watch(&self, event: &Arc<Event>) {
        self.state.lock().watchers.push(event.clone());
    }

    pub fn unwatch(&self, event: &Arc<Event>) {
        self.state.lock().watchers.retain(|other| !Arc::ptr_eq(other, event));
    }

    pub(super) fn describe(&self, mode: Mode, now: Moment) -> Holder {
        Holder {
            id: self.id.to_string(),
            mode,
            host: HOST.clone(),
            pid: std::process::id(),
            label: self.terms.label.clone(),
            age: now.since(self.granted_at),
            time_left: self.end().since(now),
            fencing_token: self.first_token,
            revoked: false,
            this_process: true,
        }
    }
}

//! A lease as its line sees it: who is using it, and for how long it may still be passed on.

use std::sync::Arc;
use std::time::Duration;

use super::lease::{Lease, Share};
use crate::base::clock::Moment;
use crate::base::terms::{Mode, Terms};
use crate::protocol::PASSES_PER_GRANT;

const SLICES_PER_TURN: u32 = 20;

pub(super) struct Hold {
    pub lease: Arc<Lease>,
    /// The lease's own, unless it was downgraded.
    pub mode: Mode,
    /// Zero while parked; more than one only for readers.
    pub guards: u32,
    passes: u16,
    pub turn_end: Moment,
    slice: Duration,
    pub slice_end: Moment,
    /// Whether a running thread has retaken it since an heir last looked.
    pub retaken: bool,
}

impl Hold {
    /// With its first guard. A run-once lease has no turn, since Redis must see how each run ends.
    pub fn new(lease: &Arc<Lease>, turn: Duration, now: Moment) -> Self {
        let terms = &lease.terms;
        let longest =
            if terms.remember.is_some() { Duration::ZERO } else { terms.first_span() / 10 };
        let turn = turn.min(longest);
        let slice = turn / SLICES_PER_TURN;
        Self {
            lease: lease.clone(),
            mode: terms.mode,
            guards: 1,
            passes: 0,
            turn_end: now + turn,
            slice,
            slice_end: now + slice,
            retaken: false,
        }
    }

    pub fn begin_slice(&mut self, now: Moment) {
        self.slice_end = self.turn_end.min(now + self.slice);
    }

    pub fn is_open(&self, now: Moment) -> bool {
        now < self.turn_end && self.passes < PASSES_PER_GRANT - 1
    }

    pub fn suits(&self, terms: &Arc<Terms>, now: Moment) -> bool {
        self.lease.terms == *terms && self.lease.is_valid_at(now)
    }

    pub fn is_joinable(&self, now: Moment) -> bool {
        self.lease.terms.is_joinable() && self.guards > 0 && self.is_open(now)
    }

    pub fn pass(&mut self, now: Moment) -> Share {
        if self.guards == 0 {
            self.lease.restart_max_hold(now);
        }
        self.guards += 1;
        self.passes += 1;
        Share { lease: self.lease.clone(), pass: self.passes }
    }
}

//! The proof of holding a lock.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, mem};

use crate::base::clock::Moment;
use crate::base::error::Error;
use crate::base::limits::{EXTENSIONS, check_name, check_span};
use crate::base::signal::{CancelToken, Event, Signal};
use crate::base::terms::Mode;
use crate::engine::{Denial, Ending, Engine, Wish};
use crate::local::Share;
use crate::ticket::Ticket;

/// A held lock of any mode, on one name or several. It is renewed until it is dropped, and may
/// move between threads.
///
/// Dropping it unlocks, blocks for one `io_timeout` at most, and logs any failure. Call
/// [`unlock`](Self::unlock) to learn whether the lock was held all along.
#[must_use = "the lock is released when its guard is dropped"]
pub struct LockGuard {
    engine: Arc<Engine>,
    /// One for each name, sorted by name. Empty only once the guard has ended.
    shares: Vec<Share>,
    mode: Mode,
    cancel: Option<CancelToken>,
    loss: OnceLock<Arc<Event>>,
}

impl LockGuard {
    pub(crate) fn acquire(
        engine: &Arc<Engine>,
        names: &[impl AsRef<str>],
        wish: Wish<'_>,
    ) -> Result<Self, Denial> {
        names.iter().try_for_each(|name| check_name(name.as_ref()))?;
        let cancel = wish.cancel.cloned();
        Ok(Self::new(engine, engine.acquire(names, wish)?, cancel))
    }

    pub(crate) fn new(
        engine: &Arc<Engine>,
        shares: Vec<Share>,
        cancel: Option<CancelToken>,
    ) -> Self {
        let mode = shares[0].lease.terms.mode;
        Self { engine: engine.clone(), shares, mode, cancel, loss: OnceLock::new() }
    }

    /// The lock's name; with several, the first in sorted order.
    pub fn name(&self) -> &str {
        &self.shares[0].lease.name
    }

    /// A positive number, higher than that of every earlier guard on [`name`](Self::name) that
    /// conflicts with this one. A resource that refuses tokens below the highest it has seen is
    /// safe even from a holder that was suspended past its lease.
    ///
    /// Readers and permit holders that overlap have distinct tokens in no useful order, so only
    /// exclusive holders should raise a resource's fence.
    pub fn fencing_token(&self) -> i64 {
        self.shares[0].token()
    }

    /// The [fencing token](Self::fencing_token) for `name`, if this guard has that name.
    pub fn fencing_token_for(&self, name: impl AsRef<str>) -> Option<i64> {
        let found = self.shares.binary_search_by(|share| (*share.lease.name).cmp(name.as_ref()));
        found.ok().map(|at| self.shares[at].token())
    }

    /// Each name, in sorted order, with its [fencing token](Self::fencing_token).
    pub fn fencing_tokens(&self) -> impl Iterator<Item = (&str, i64)> {
        self.shares.iter().map(|share| (&*share.lease.name, share.token()))
    }

    /// Whether every name is still held. Once false, always false. No I/O.
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// [`is_held`](Self::is_held) as a `Result`: [`Error::Lost`] says why not.
    pub fn check(&self) -> Result<(), Error> {
        Share::check_all(&self.shares)
    }

    /// How long the lock is safe without a further renewal; zero if it is lost. No I/O.
    pub fn remaining(&self) -> Duration {
        let each = self.shares.iter().map(|share| share.lease.remaining().unwrap_or_default());
        each.min().unwrap_or_default()
    }

    /// Makes the lock last at least `span` from now, up to 365 days. It never shortens it, and
    /// refuses to go past [`max_hold`](crate::LockRequest::max_hold).
    pub fn extend(&self, span: Duration) -> Result<(), Error> {
        check_span("an extension", span, EXTENSIONS)?;
        self.engine.extend(&self.shares, self.mode, span)
    }

    /// Runs `callback` once if the lock is lost before the guard ends: on a background thread,
    /// or at once on this one if it is lost already.
    pub fn on_lost(&self, callback: impl FnOnce() + Send + 'static) {
        let loss = self.loss();
        // A loss that comes after this check finds the event in place, and fires it.
        if !self.is_held() {
            callback();
        } else if let Some(callback) = loss.defer(Box::new(callback)) {
            callback();
        }
    }

    /// Blocks until the lock is lost, `timeout` is over, or the request's
    /// [cancel token](crate::LockRequest::cancel_on) is cancelled. Returns whether it is lost.
    pub fn wait_lost(&self, timeout: Duration) -> bool {
        let end = Moment::now() + timeout;
        let signal = Arc::new(Signal::new());
        let _wakes_on_loss = self.loss().subscribe(&signal);
        let _wakes_on_cancel = self.cancel.as_ref().map(|token| token.0.subscribe(&signal));
        if self.is_held() && !self.cancel.as_ref().is_some_and(CancelToken::is_cancelled) {
            signal.sleep_until(end);
        }
        !self.is_held()
    }

    fn loss(&self) -> &Event {
        self.loss.get_or_init(|| {
            let event = Arc::default();
            self.shares.iter().for_each(|share| share.lease.watch(&event));
            event
        })
    }

    /// Turns an exclusive hold into a shared one, with no gap and the same token. Readers at the
    /// front of the queue enter. On an error the lock is released.
    pub fn downgrade(mut self) -> Result<Self, Error> {
        if self.mode != Mode::Exclusive {
            return Err(Error::config("only an exclusive guard can be downgraded"));
        }
        self.mode = Mode::Shared;
        if let Err(error) = self.engine.downgrade(&self.shares) {
            self.end();
            return Err(error);
        }
        Ok(self)
    }

    /// Leaves the lock held for another process to [`adopt`](crate::LockClient::adopt). Nobody
    /// renews it meanwhile, so the ticket is good for one lease, or until an earlier
    /// [`extend`](Self::extend) ends. On an error the lock is released.
    pub fn into_ticket(mut self) -> Result<Ticket, Error> {
        let shares = self.end();
        let ids = self.engine.hand_over(&shares, self.mode)?;
        let names = shares.iter().map(|share| share.lease.name.to_string());
        Ok(Ticket { mode: self.mode, holds: names.zip(ids).collect() })
    }

    /// Releases the lock. `Ok` means that Redis has freed it or a waiting thread is taking it.
    ///
    /// [`Error::Lost`] means that it was lost first. After any other error renewal has stopped,
    /// the release is retried in the background, and the lock lapses within its lease.
    pub fn unlock(mut self) -> Result<(), Error> {
        self.release(Ending::Release)
    }

    /// Runs `work` and unlocks, with `ending` if it succeeded.
    pub(crate) fn run<T, E: From<Error>>(
        mut self,
        work: impl FnOnce(&Self) -> Result<T, E>,
        ending: Ending,
    ) -> Result<T, E> {
        let value = work(&self)?;
        self.release(ending)?;
        Ok(value)
    }

    fn release(&mut self, ending: Ending) -> Result<(), Error> {
        let shares = self.end();
        self.engine.release(&shares, ending)
    }

    /// Takes the leases, whose later fate is no concern of this guard's callbacks.
    fn end(&mut self) -> Vec<Share> {
        if let Some(event) = self.loss.take() {
            self.engine.unwatch(&self.shares, &event);
        }
        mem::take(&mut self.shares)
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if self.shares.is_empty() {
            return;
        }
        match self.release(Ending::Release) {
            // A loss is logged when it is found.
            Ok(()) | Err(Error::Lost { .. }) => {}
            Err(error) => note!(Warn, "a dropped lock is left to the background: {error}"),
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard")
            .field("tokens", &self.fencing_tokens().collect::<Vec<_>>())
            .field("mode", &self.mode)
            .field("remaining", &self.remaining())
            .finish()
    }
}

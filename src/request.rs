//! The options for one kind of acquisition.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::limits::MAX_NAMES;
use crate::base::signal::CancelToken;
use crate::base::terms::{Mode, Terms};
use crate::engine::{Denial, Ending, Engine, Wish};
use crate::guard::LockGuard;

/// A name with options. It can be cloned and used many times; options are checked on use.
///
/// ```no_run
/// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
/// use std::time::Duration;
///
/// let nightly = client.request("report").label("nightly").max_hold(Duration::from_secs(3600));
/// let guard = nightly.lock()?;
/// # Ok::<(), redlatch::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a request does nothing until it is locked"]
pub struct LockRequest {
    engine: Arc<Engine>,
    /// Sorted and distinct.
    names: Vec<String>,
    terms: Arc<Terms>,
    wait: Duration,
    cancel: Option<CancelToken>,
    /// An option that does not go with the others.
    misuse: Option<&'static str>,
}

/// What became of a [`run_once`](LockRequest::run_once).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOnce<T> {
    /// This call did the work, and it is recorded as done.
    Ran(T),
    /// Someone did the work earlier.
    AlreadyDone,
    /// Someone else has the lock now. Only from [`try_run_once`](LockRequest::try_run_once).
    InProgress,
}

impl LockRequest {
    pub(crate) fn new(engine: &Arc<Engine>, terms: &Arc<Terms>, names: Vec<String>) -> Self {
        Self {
            engine: engine.clone(),
            names,
            terms: terms.clone(),
            wait: engine.timing.wait_timeout,
            cancel: None,
            misuse: None,
        }
    }

    fn change(mut self, change: impl FnOnce(&mut Terms)) -> Self {
        change(Arc::make_mut(&mut self.terms));
        self
    }

    pub(crate) fn in_mode(self, mode: Mode) -> Self {
        self.change(|terms| terms.mode = mode)
    }

    /// How long the lock outlives a holder that dies. From 10 ms to 365 days.
    pub fn lease(self, lease: Duration) -> Self {
        self.change(|terms| terms.lease = lease)
    }

    /// How long [`lock`](Self::lock) waits. `Duration::MAX` waits for ever.
    pub fn wait_timeout(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Whether the lease is renewed while the guard lives. On by default.
    pub fn auto_renew(self, renew: bool) -> Self {
        self.change(|terms| terms.auto_renew = renew)
    }

    /// The guard is lost after this long, so that a hung holder cannot keep the lock for ever.
    /// From 10 ms to 365 days, or `Duration::MAX` for no limit.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        self.change(|terms| terms.max_hold = max_hold)
    }

    /// Text of up to 256 bytes that others see in [`Error::Busy`] and
    /// [`inspect`](crate::LockClient::inspect).
    pub fn label(self, label: impl Into<String>) -> Self {
        self.change(|terms| terms.label = label.into())
    }

    /// Ends the wait with [`Error::Cancelled`] when `token` is cancelled. It also ends the
    /// guard's [`wait_lost`](LockGuard::wait_lost), but never the hold.
    pub fn cancel_on(self, token: &CancelToken) -> Self {
        Self { cancel: Some(token.clone()), ..self }
    }

    /// Asks for the read side: any number of shared holders, or one exclusive holder. Both kinds
    /// are served in order of arrival.
    pub fn shared(self) -> Self {
        match self.terms.mode {
            Mode::Permits { .. } => Self { misuse: Some("a semaphore cannot be shared"), ..self },
            _ => self.in_mode(Mode::Shared),
        }
    }

    /// Takes `count` permits of a [`semaphore`](crate::LockClient::semaphore) at once: from one,
    /// the default, up to its limit.
    pub fn permits(self, count: u32) -> Self {
        match self.terms.mode {
            Mode::Permits { limit, .. } => self.in_mode(Mode::Permits { count, limit }),
            _ => Self { misuse: Some("only a semaphore has permits"), ..self },
        }
    }

    /// Takes the lock, or fails with [`Error::Busy`] once the wait is over.
    pub fn lock(&self) -> Result<LockGuard, Error> {
        self.acquire(&self.terms, self.wait).map_err(Denial::into_error)
    }

    /// Takes the lock if that needs no wait, or fails with [`Error::Busy`].
    pub fn try_lock(&self) -> Result<LockGuard, Error> {
        self.acquire(&self.terms, Duration::ZERO).map_err(Denial::into_error)
    }

    /// Takes the lock, runs `work` and unlocks, also after a panic.
    ///
    /// An error from `work` wins. Otherwise, if the lock was lost meanwhile or cannot be released,
    /// that error is returned in place of the value.
    pub fn with_lock<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&LockGuard) -> Result<T, E>,
    ) -> Result<T, E> {
        self.lock()?.run(work, Ending::Release)
    }

    /// Runs `work` under the lock, unless it has succeeded anywhere in the last `remember`.
    ///
    /// It waits for a run in progress, and fails with [`Error::Busy`] if that outlasts the wait.
    /// Success is recorded in one step with the release, and only by the lock's owner. After an
    /// error from `work`, a panic, a crash or a lost lock, the next caller runs the work again. If
    /// Redis is unreachable after the work, that is the error, and the record is retried in the
    /// background.
    ///
    /// ```no_run
    /// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
    /// use redlatch::{Error, RunOnce};
    ///
    /// let day = std::time::Duration::from_secs(24 * 60 * 60);
    /// match client.request("invoices:2027-01").run_once(day, |_| Ok::<_, Error>(42))? {
    ///     RunOnce::Ran(sent) => println!("sent {sent}"),
    ///     _ => println!("another host sent them"),
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn run_once<T, E: From<Error>>(
        &self,
        remember: Duration,
        work: impl FnOnce(&LockGuard) -> Result<T, E>,
    ) -> Result<RunOnce<T>, E> {
        finish_run(self.claim_run(remember, self.wait), work)
    }

    /// As [`run_once`](Self::run_once), but reports [`RunOnce::InProgress`] instead of waiting.
    pub fn try_run_once<T, E: From<Error>>(
        &self,
        remember: Duration,
        work: impl FnOnce(&LockGuard) -> Result<T, E>,
    ) -> Result<RunOnce<T>, E> {
        match self.claim_run(remember, Duration::ZERO) {
            Err(Denial::Failed(Error::Busy { .. })) => Ok(RunOnce::InProgress),
            claim => finish_run(claim, work),
        }
    }

    fn claim_run(&self, remember: Duration, wait: Duration) -> Result<LockGuard, Denial> {
        if self.names.len() != 1 || self.terms.mode != Mode::Exclusive {
            return Err(Error::config("run_once needs an exclusive request for one name").into());
        }
        let terms = Terms { remember: Some(remember), ..Terms::clone(&self.terms) };
        self.acquire(&Arc::new(terms), wait)
    }

    fn acquire(&self, terms: &Arc<Terms>, wait: Duration) -> Result<LockGuard, Denial> {
        if let Some(misuse) = self.misuse {
            return Err(Error::config(misuse).into());
        }
        if !(1..=MAX_NAMES).contains(&self.names.len()) {
            let message = format!("a request needs between 1 and {MAX_NAMES} names");
            return Err(Error::config(message).into());
        }
        terms.check()?;
        let wish = Wish { terms, wait, cancel: self.cancel.as_ref() };
        LockGuard::acquire(&self.engine, &self.names, wish)
    }
}

fn finish_run<T, E: From<Error>>(
    claim: Result<LockGuard, Denial>,
    work: impl FnOnce(&LockGuard) -> Result<T, E>,
) -> Result<RunOnce<T>, E> {
    match claim {
        Ok(guard) => guard.run(work, Ending::Finish).map(RunOnce::Ran),
        Err(Denial::AlreadyDone) => Ok(RunOnce::AlreadyDone),
        Err(Denial::Failed(error)) => Err(error.into()),
    }
}

impl fmt::Debug for LockRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockRequest")
            .field("names", &self.names)
            .field("terms", &self.terms)
            .field("wait", &self.wait)
            .finish_non_exhaustive()
    }
}

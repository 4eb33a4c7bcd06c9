//! The handle that everything starts from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::id::Id;
use crate::base::info::LockInfo;
use crate::base::limits::{MAX_NAME_BYTES, MAX_NAMES, check_length, check_name};
use crate::base::stats::Stats;
use crate::base::terms::{Mode, Terms};
use crate::builder::LockClientBuilder;
use crate::engine::{Denial, Engine, Wish};
use crate::guard::LockGuard;
use crate::request::{LockRequest, RunOnce};
use crate::ticket::Ticket;
use crate::transport::Target;

/// Takes locks on one Redis deployment. Every call blocks its thread.
///
/// Clones are cheap. Build one client for the process and clone it: threads pass locks to each
/// other and share round trips only within one client.
///
/// A name is any text of 1 to 1,024 bytes that does not begin with a NUL byte. Locks are not
/// re-entrant: a thread that asks again for a name that it holds waits like any other.
#[derive(Clone)]
pub struct LockClient {
    engine: Arc<Engine>,
    terms: Arc<Terms>,
}

impl LockClient {
    /// Connects with the default settings. See [`Target`] for the forms of URL.
    pub fn connect(target: impl Into<Target>) -> Result<Self, Error> {
        Self::builder(target).build()
    }

    /// Starts from the default settings. See [`Target`] for the forms of URL.
    pub fn builder(target: impl Into<Target>) -> LockClientBuilder {
        LockClientBuilder::new(target.into())
    }

    pub(crate) fn new(engine: Engine, terms: Terms) -> Self {
        Self { engine: Arc::new(engine), terms: Arc::new(terms) }
    }

    /// Takes the lock, or fails with [`Error::Busy`] once the wait is over.
    pub fn lock(&self, name: impl AsRef<str>) -> Result<LockGuard, Error> {
        self.try_lock_for(name, self.engine.timing.wait_timeout)
    }

    /// Takes the lock if that needs no wait, or fails with [`Error::Busy`].
    pub fn try_lock(&self, name: impl AsRef<str>) -> Result<LockGuard, Error> {
        self.try_lock_for(name, Duration::ZERO)
    }

    /// Takes the lock, or fails with [`Error::Busy`] after `wait`.
    pub fn try_lock_for(&self, name: impl AsRef<str>, wait: Duration) -> Result<LockGuard, Error> {
        let wish = Wish { terms: &self.terms, wait, cancel: None };
        LockGuard::acquire(&self.engine, &[name], wish).map_err(Denial::into_error)
    }

    /// Runs `work` under the lock. See [`LockRequest::with_lock`].
    pub fn with_lock<T, E: From<Error>>(
        &self,
        name: impl AsRef<str>,
        work: impl FnOnce(&LockGuard) -> Result<T, E>,
    ) -> Result<T, E> {
        self.lock(name)?.run(work, crate::engine::Ending::Release)
    }

    /// Takes the read side of [`lock`](Self::lock). See [`LockRequest::shared`].
    pub fn lock_shared(&self, name: impl AsRef<str>) -> Result<LockGuard, Error> {
        self.request(name).shared().lock()
    }

    /// Takes several locks, all or nothing. See [`request_all`](Self::request_all).
    pub fn lock_all(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<LockGuard, Error> {
        self.request_all(names).lock()
    }

    /// Runs `work` unless someone has already. See [`LockRequest::run_once`].
    pub fn run_once<T, E: From<Error>>(
        &self,
        name: impl AsRef<str>,
        remember: Duration,
        work: impl FnOnce(&LockGuard) -> Result<T, E>,
    ) -> Result<RunOnce<T>, E> {
        self.request(name).run_once(remember, work)
    }

    /// A request for one name, whose options start from the client's.
    pub fn request(&self, name: impl AsRef<str>) -> LockRequest {
        LockRequest::new(&self.engine, &self.terms, vec![name.as_ref().to_owned()])
    }

    /// A request for 1 to 1,000 names, all or nothing, under one deadline.
    ///
    /// Duplicates are merged, and no order of names can deadlock. While it waits for one name,
    /// the request holds those that sort before it.
    ///
    /// ```no_run
    /// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
    /// let guard = client.request_all(["account:7", "account:3"]).lock()?;
    /// let token = guard.fencing_token_for("account:7");
    /// # Ok::<(), redlatch::Error>(())
    /// ```
    pub fn request_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> LockRequest {
        let mut distinct = std::collections::BTreeSet::new();
        for name in names {
            distinct.insert(name.as_ref().to_owned());
            if distinct.len() > MAX_NAMES {
                break;
            }
        }
        LockRequest::new(&self.engine, &self.terms, distinct.into_iter().collect())
    }

    /// A request for one of `limit` permits, or [several](LockRequest::permits).
    ///
    /// Each caller is checked against its own `limit`, so during a change of limit the larger one
    /// bounds the total. Requests are served in order, so neither a large one nor one with a lower
    /// limit is starved. A name has at most 1,000 holders at a time, whatever the limit.
    ///
    /// ```no_run
    /// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
    /// let guard = client.semaphore("exports", 10).permits(2).lock()?;
    /// # Ok::<(), redlatch::Error>(())
    /// ```
    pub fn semaphore(&self, name: impl AsRef<str>, limit: u32) -> LockRequest {
        self.request(name).in_mode(Mode::Permits { count: 1, limit })
    }

    /// Takes over the hold that [`LockGuard::into_ticket`] left, with a higher fencing token and
    /// this client's lease. A ticket that was used or has lapsed gives [`Error::Lost`].
    pub fn adopt(&self, ticket: &Ticket) -> Result<LockGuard, Error> {
        let terms = Arc::new(self.terms.in_mode(ticket.mode));
        let shares = self.engine.adopt(&ticket.holds, &terms)?;
        Ok(LockGuard::new(&self.engine, shares, None))
    }

    /// Who holds `name`, and who is waiting.
    pub fn inspect(&self, name: impl AsRef<str>) -> Result<LockInfo, Error> {
        check_name(name.as_ref())?;
        Ok(self.engine.inspect(&[name.as_ref()])?.remove(0))
    }

    /// The held locks whose names begin with `start`, sorted by name.
    ///
    /// This scans the whole database a page at a time, with one `io_timeout` for each step, so it
    /// is not a snapshot.
    pub fn list(&self, start: impl AsRef<str>) -> Result<Vec<LockInfo>, Error> {
        check_length("a name prefix", start.as_ref(), MAX_NAME_BYTES)?;
        self.engine.list(start.as_ref())
    }

    /// Refuses further renewals of the [`Holder`](crate::Holder) with this id, and says whether
    /// there was one. It reads as lost before anyone else enters, and lapses with its present
    /// lease or extension.
    pub fn revoke(&self, name: impl AsRef<str>, holder_id: impl AsRef<str>) -> Result<bool, Error> {
        self.end_holder(name.as_ref(), holder_id.as_ref(), false)
    }

    /// Removes the holder at once. If it is still running, it believes that it holds the lock
    /// until its next renewal, beside the next holder: prefer [`revoke`](Self::revoke).
    pub fn revoke_now(
        &self,
        name: impl AsRef<str>,
        holder_id: impl AsRef<str>,
    ) -> Result<bool, Error> {
        self.end_holder(name.as_ref(), holder_id.as_ref(), true)
    }

    fn end_holder(&self, name: &str, id: &str, at_once: bool) -> Result<bool, Error> {
        check_name(name)?;
        let id =
            Id::parse(id.trim()).ok_or_else(|| Error::config("a holder's id is 32 hex digits"))?;
        self.engine.revoke(name, id, at_once)
    }

    /// Checks, within one `io_timeout`, that every primary answers as one, runs scripts, cannot
    /// evict keys, and is not recovering from a restart or failover.
    pub fn health_check(&self) -> Result<(), Error> {
        self.engine.health_check()
    }

    /// The counters of this client and its clones. No I/O.
    pub fn stats(&self) -> Stats {
        self.engine.counters.snapshot()
    }
}

impl fmt::Debug for LockClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockClient")
            .field("lease", &self.terms.lease)
            .field("timing", &self.engine.timing)
            .finish_non_exhaustive()
    }
}

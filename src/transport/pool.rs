//! The r2d2 pool, with a manager of our own.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::fault::Fault;
use super::server::{Link, Server};
use crate::base::clock::Moment;

/// Shorter than the time after which common load balancers silently forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(180);
/// r2d2 does not wake a waiter when a broken connection makes room, so waiters ask again.
const RECHECK: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

struct Manager {
    server: Arc<Server>,
    /// How long the last caller could wait. A handshake that hangs must make way for its retry.
    patience: Arc<Mutex<Duration>>,
}

/// A failure to connect goes through the pool like a connection. The caller then has its typed
/// cause at once, where r2d2 would back off, retry for ever and report a string.
struct Dialled {
    link: Result<Link, Fault>,
    began: Moment,
}

impl r2d2::ManageConnection for Manager {
    type Connection = Dialled;
    type Error = Infallible;

    fn connect(&self) -> Result<Dialled, Infallible> {
        let (began, patience) = (Moment::now(), *self.patience.lock());
        let link = self.server.connect(patience);
        let link = link.map_err(Fault::before_connecting);
        Ok(Dialled { link, began })
    }

    fn is_valid(&self, _: &mut Dialled) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, dialled: &mut Dialled) -> bool {
        let sound =
            |link: &Link| !link.connection.broken && link.generation == self.server.generation();
        !dialled.link.as_ref().is_ok_and(sound)
    }
}

pub(super) struct Pool {
    inner: r2d2::Pool<Manager>,
    pub server: Arc<Server>,
    patience: Arc<Mutex<Duration>>,
}

impl Pool {
    /// Connections open on demand, on the pool's one thread.
    pub fn new(server: Arc<Server>, size: u32) -> Self {
        let thread = ScheduledThreadPool::builder()
            .num_threads(1)
            .thread_name_pattern("redlatch-connect")
            .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
            .build();
        let patience = Arc::<Mutex<_>>::default();
        let inner = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(0))
            .test_on_check_out(false)
            .idle_timeout(Some(IDLE_TIMEOUT))
            .max_lifetime(None)
            .thread_pool(Arc::new(thread))
            .build_unchecked(Manager { server: server.clone(), patience: patience.clone() });
        Self { inner, server, patience }
    }

    /// Lends a connection, with `deadline` set on it, to `work`.
    pub fn with_link<T>(
        &self,
        deadline: Moment,
        work: impl FnOnce(&mut Link) -> T,
    ) -> Result<T, Fault> {
        let asked = Moment::now();
        let mut failure = None;
        while let Some(left) = deadline.left() {
            *self.patience.lock() = left;
            let Ok(mut dialled) = self.inner.get_timeout(left.min(RECHECK)) else {
                continue;
            };
            let recent = dialled.began >= asked;
            match &mut dialled.link {
                Ok(link) if link.generation == self.server.generation() => {
                    return Ok(self.lend(link, deadline, left, work));
                }
                Err(fault) if recent => failure = Some(fault.clone()),
                _ => continue,
            }
            // A pool that cannot grow may still have a connection that is about to come back.
            drop(dialled);
            if self.inner.state().connections == 0 {
                break;
            }
            thread::sleep(PAUSE_AFTER_FAILURE);
        }
        let timed_out =
            || Fault::timed_out(&self.server.address, "timed out waiting for a connection");
        Err(failure.unwrap_or_else(timed_out))
    }

    fn lend<T>(
        &self,
        link: &mut Link,
        deadline: Moment,
        allowed: Duration,
        work: impl FnOnce(&mut Link) -> T,
    ) -> T {
        link.connection.set_deadline(deadline);
        let outcome = work(link);
        if !link.connection.broken {
            self.server.heard.store(true, Ordering::Relaxed);
        } else if deadline.left().is_some() || allowed >= self.server.context.dialer.io_timeout / 4
        {
            // Missing a very short deadline says nothing about the other connections.
            self.server.retire(link);
        }
        outcome
    }
}

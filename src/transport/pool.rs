//! The r2d2 pool, with a manager of our own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::fault::{Fault, Outlook};
use super::server::{Link, Server};
use crate::base::clock::Moment;

/// Shorter than the time after which common load balancers silently forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(180);
/// r2d2 does not wake a waiter when a broken connection makes room, so waiters ask again.
const RECHECK: Duration = Duration::from_millis(100);

struct Manager {
    server: Arc<Server>,
    /// The deadline of whoever last asked for a connection.
    wanted_by: Arc<Mutex<Moment>>,
}

/// A failed attempt goes through the pool like a connection. The caller then has its typed
/// cause at once, where r2d2 would back off, retry for ever and report a string.
struct Attempt {
    link: Result<Link, Fault>,
    began: Moment,
}

impl r2d2::ManageConnection for Manager {
    type Connection = Attempt;
    type Error = Infallible;

    fn connect(&self) -> Result<Attempt, Infallible> {
        let (began, wanted_by) = (Moment::now(), *self.wanted_by.lock());
        let link = self.server.connect(wanted_by).map_err(|fault| Fault {
            outlook: fault.outlook.max(Outlook::Slow),
            may_have_run: false,
            ..fault
        });
        Ok(Attempt { link, began })
    }

    fn is_valid(&self, _: &mut Attempt) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, attempt: &mut Attempt) -> bool {
        let Ok(link) = &attempt.link else { return true };
        if link.connection.broken {
            self.server.retire(link.generation);
        }
        link.generation != self.server.generation()
    }
}

pub(super) struct Pool {
    inner: r2d2::Pool<Manager>,
    pub server: Arc<Server>,
    wanted_by: Arc<Mutex<Moment>>,
}

impl Pool {
    /// Connections open on demand, on the pool's one thread.
    pub fn new(server: Arc<Server>, size: u32) -> Self {
        let thread = ScheduledThreadPool::builder()
            .num_threads(1)
            .thread_name_pattern("redlatch-connect")
            .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
            .build();
        let wanted_by = Arc::new(Mutex::new(Moment::NEVER));
        let inner = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(0))
            .test_on_check_out(false)
            .idle_timeout(Some(IDLE_TIMEOUT))
            .max_lifetime(None)
            .thread_pool(Arc::new(thread))
            .build_unchecked(Manager {
                server: server.clone(),
                wanted_by: wanted_by.clone(),
            });
        Self {
            inner,
            server,
            wanted_by,
        }
    }

    /// Starts to open a connection, unless one is idle.
    pub fn warm_up(&self) {
        *self.wanted_by.lock() = Moment::NEVER;
        drop(self.inner.get_timeout(Duration::ZERO));
    }

    /// Lends a connection, with `deadline` set on it, to `work`.
    pub fn with_link<T>(
        &self,
        deadline: Moment,
        work: impl FnOnce(&mut Link) -> T,
    ) -> Result<T, Fault> {
        let asked = Moment::now();
        while let Some(left) = deadline.left() {
            *self.wanted_by.lock() = deadline;
            let Ok(mut attempt) = self.inner.get_timeout(left.min(RECHECK)) else {
                continue;
            };
            let recent = attempt.began >= asked;
            match &mut attempt.link {
                Ok(link) if link.generation == self.server.generation() => {
                    link.connection.set_deadline(deadline);
                    return Ok(work(link));
                }
                Err(fault) if recent => return Err(fault.clone()),
                _ => {}
            }
        }
        Err(Fault::timed_out(
            &self.server.address,
            "timed out waiting for a connection",
        ))
    }
}

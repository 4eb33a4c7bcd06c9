//! Ways to cut a thread's sleep short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::Mutex;

use super::clock::Moment;

/// The system's timers stop during suspend, so long sleeps look at the clock this often.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// Wakes the thread that made it. A raise before the sleep is kept for it.
pub(crate) struct Signal {
    raised: AtomicBool,
    thread: Thread,
}

impl Signal {
    pub fn new() -> Self {
        Self { raised: AtomicBool::new(false), thread: thread::current() }
    }

    pub fn raise(&self) {
        if !self.raised.swap(true, Ordering::AcqRel) {
            self.thread.unpark();
        }
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Acquire)
    }

    pub fn sleep_until(&self, alarm: Moment) {
        while !self.raised.swap(false, Ordering::AcqRel)
            && let Some(left) = alarm.left()
        {
            thread::park_timeout(left.min(LONGEST_SLEEP));
        }
    }
}

pub(crate) type Callback = Box<dyn FnOnce() + Send>;

/// Something that happens once, such as a cancellation or a loss.
#[derive(Default)]
pub(crate) struct Event {
    fired: AtomicBool,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    sleepers: Vec<Arc<Signal>>,
    callbacks: Vec<Callback>,
}

impl Event {
    pub fn has_fired(&self) -> bool {
        self.fired.load(Ordering::Acquire)
    }

    /// Wakes the sleepers, and returns the callbacks for the caller to run.
    pub fn fire(&self) -> Vec<Callback> {
        self.fired.store(true, Ordering::Release);
        let audience = mem::take(&mut *self.audience.lock());
        audience.sleepers.iter().for_each(|signal| signal.raise());
        audience.callbacks
    }

    /// Keeps `callback` for [`fire`](Self::fire), or gives it back if that is past.
    pub fn defer(&self, callback: Callback) -> Option<Callback> {
        let mut audience = self.audience.lock();
        if self.has_fired() {
            return Some(callback);
        }
        audience.callbacks.push(callback);
        None
    }

    /// Raises `signal` on firing. Check [`has_fired`](Self::has_fired) after this, before sleeping.
    pub fn subscribe(&self, signal: &Arc<Signal>) -> Subscription<'_> {
        self.audience.lock().sleepers.push(signal.clone());
        Subscription(self, signal.clone())
    }
}

pub(crate) struct Subscription<'a>(&'a Event, Arc<Signal>);

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let sleepers = &mut self.0.audience.lock().sleepers;
        sleepers.retain(|signal| !Arc::ptr_eq(signal, &self.1));
    }
}

/// Ends waits from another thread, for a shutdown. It never ends a hold.
///
/// ```no_run
/// # let client = redlatch::LockClient::connect("redis://127.0.0.1")?;
/// let shutdown = redlatch::CancelToken::new();
/// let request = client.request("report").cancel_on(&shutdown);
/// let waiter = std::thread::spawn(move || request.lock());
/// shutdown.cancel();
/// # Ok::<(), redlatch::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(pub(crate) Arc<Event>);

impl CancelToken {
    /// A token that is not cancelled. Its clones share its state.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends every present and future wait that uses this token.
    pub fn cancel(&self) {
        self.0.fire();
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.has_fired()
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut token = f.debug_struct("CancelToken");
        token.field("cancelled", &self.is_cancelled()).finish()
    }
}

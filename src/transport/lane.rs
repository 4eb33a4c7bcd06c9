//! A thread and a connection for one server's background calls.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::batch::{self, CALLS_PER_SCRIPT};
use super::fault::Outlook;
use super::pool::Pool;
use super::{Answer, Call};
use crate::base::clock::Moment;
use crate::base::spawn;

/// However hurried a call is, giving up sooner than this would mostly waste a connection.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
/// How often to look at a server that callers leave alone, and at one that does not answer.
const IDLE_LOOK: Duration = Duration::from_secs(10);
const MISSING_LOOK: Duration = Duration::from_millis(200);

/// Takes the answer, and a moment from just before the call was sent.
pub(super) type Completion = Box<dyn FnOnce(Answer, Moment) + Send>;

/// How long a background call waits for its reply.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    /// While the server has been prompt: a lost reply holds up the calls behind it this long.
    pub hurried: Duration,
    pub longest: Duration,
}

struct Errand {
    call: Arc<Call>,
    timeouts: Timeouts,
    then: Completion,
}

/// The thread ends when this is dropped.
pub(super) struct Lane(Sender<Errand>);

struct Runner {
    pool: Pool,
    errands: Receiver<Errand>,
    /// Whether the last round trip ran short of time, so that the next gets all it can.
    set_back: bool,
}

impl Lane {
    pub fn start(pool: Pool) -> Self {
        let (sender, errands) = mpsc::channel();
        spawn("renew", move || Runner { pool, errands, set_back: false }.run());
        Self(sender)
    }

    pub fn submit(&self, call: Arc<Call>, timeouts: Timeouts, then: Completion) {
        // The thread receives for as long as this sender lives.
        let _ = self.0.send(Errand { call, timeouts, then });
    }
}

impl Runner {
    fn run(mut self) {
        let mut quiet = MISSING_LOOK;
        loop {
            match self.errands.recv_timeout(quiet) {
                Ok(first) => self.send(first),
                Err(RecvTimeoutError::Timeout) if self.keep_in_touch() => quiet = IDLE_LOOK,
                Err(RecvTimeoutError::Timeout) => quiet = MISSING_LOOK,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// A restart is noticed only by comparison, and its pause runs from then. So a server is met
    /// before it is needed, and looked at while the client is idle. Says if the next look can wait.
    fn keep_in_touch(&self) -> bool {
        let server = &self.pool.server;
        if server.heard.swap(false, Ordering::Relaxed) {
            return true;
        }
        let deadline = Moment::now() + self.patience();
        let looked = self.pool.with_link(deadline, |link| server.look_again(link)).flatten();
        server.heard.store(false, Ordering::Relaxed);
        !looked.is_err_and(|fault| fault.outlook != Outlook::Lasting)
    }

    fn patience(&self) -> Duration {
        let server = &self.pool.server;
        server.ample_time().max(LEAST_PATIENCE).min(server.context.dialer.io_timeout)
    }

    fn send(&mut self, first: Errand) {
        let mut taken = vec![first];
        taken.extend(self.errands.try_iter().take(CALLS_PER_SCRIPT - 1));
        let calls: Vec<_> = taken.iter().map(|errand| errand.call.clone()).collect();
        let each = || taken.iter().map(|errand| errand.timeouts);
        let longest = each().map(|it| it.longest).max().unwrap_or_default();
        let hurried = each().map(|it| it.hurried).min().unwrap_or_default();
        let hurried = hurried.max(self.patience()).min(longest);
        let timeout = if self.set_back { longest } else { hurried };

        // Connecting has a timeout of its own.
        let mut began = Moment::now();
        let answers = self.pool.with_link(began + longest, |link| {
            began = Moment::now();
            link.connection.set_deadline(began + timeout);
            batch::exchange(&self.pool.server, link, &calls, began + timeout)
        });
        // Waiting for replicas gives up at half time.
        self.set_back = began.elapsed() > hurried / 2;
        let answers = answers.unwrap_or_else(|fault| {
            // A backlog must not outlive its purpose, one timeout after another.
            taken.extend(self.errands.try_iter());
            vec![Err(fault); taken.len()]
        });
        for (errand, answer) in taken.into_iter().zip(answers) {
            (errand.then)(answer, began);
        }
    }
}

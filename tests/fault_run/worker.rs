//! A worker process. A line on its standard input ends its jobs; it then keeps its client until
//! it is killed, so that a renewal that should have stopped would show.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, mem, panic, thread};

use redlatch::{CancelToken, LockClient};

use crate::flawed::Flawed;
use crate::history::{Kind, Recorder};
use crate::jobs::Actor;
use crate::set::Resource;
use crate::terms::{IO_TIMEOUT, LEASE, POOL_SIZE, hot_names, ms};

/// The first argument of a worker process.
pub const FLAG: &str = "--worker";
pub const CANCEL_PERIOD: Duration = ms(20);

type Job = fn(&mut Actor);

static STOPPED: AtomicBool = AtomicBool::new(false);

/// What a worker is told on its command line.
#[derive(Clone)]
pub struct Orders {
    pub worker: u8,
    /// How many times in a row a thread takes a hot name.
    pub burst: u32,
    pub url: String,
    pub resource_url: String,
    pub mailboxes: PathBuf,
    /// The lock to use in place of ours.
    pub flawed: Option<Flawed>,
}

impl Orders {
    pub fn to_args(&self) -> [String; 6] {
        [
            self.worker.to_string(),
            self.burst.to_string(),
            self.url.clone(),
            self.resource_url.clone(),
            self.mailboxes.display().to_string(),
            format!("{:?}", self.flawed),
        ]
    }

    pub fn from_args(args: &[String]) -> Orders {
        let is_named = |flawed: &Flawed| args[5].contains(&format!("{flawed:?}"));
        Orders {
            worker: args[0].parse().expect("a worker's number"),
            burst: args[1].parse().expect("a burst length"),
            url: args[2].clone(),
            resource_url: args[3].clone(),
            mailboxes: args[4].clone().into(),
            flawed: Flawed::ALL.into_iter().find(is_named),
        }
    }

    /// The socket on which `worker` is sent tickets.
    pub fn mailbox(&self, worker: u8) -> PathBuf {
        self.mailboxes.join(worker.to_string())
    }
}

/// What the threads of a worker share.
pub struct Context<'a> {
    pub orders: &'a Orders,
    pub client: LockClient,
    cancel: Mutex<CancelToken>,
}

impl Context<'_> {
    /// A token that will be cancelled within [`CANCEL_PERIOD`].
    pub fn cancel_token(&self) -> CancelToken {
        self.cancel.lock().unwrap().clone()
    }

    fn spawn<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        mut job: impl FnMut(&mut Actor) + Send + 'scope,
    ) {
        scope.spawn(move || repeat(|log| job(&mut Actor { context: self, log })));
    }
}

pub fn main(orders: &Orders) {
    // A hook also sees a panic on one of the library's own threads.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print(info);
        Recorder::announce(Kind::Panicked);
    }));
    thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        STOPPED.store(true, Ordering::Relaxed);
    });
    match orders.flawed {
        Some(flawed) => use_flawed_lock(orders, flawed),
        None => use_every_mode(orders),
    }
}

fn use_every_mode(orders: &Orders) {
    let context = &Context { orders, client: connect(&orders.url), cancel: Mutex::default() };
    let mut resource = Resource::connect(&orders.resource_url);
    let mailbox = open_mailbox(orders);
    let jobs: [(usize, Job); 8] = [
        (2, |actor| actor.read()),
        (1, |actor| actor.write()),
        (3, |actor| actor.use_permits()),
        (2, |actor| actor.take_several()),
        (1, |actor| actor.work_long()),
        (1, |actor| actor.run_once()),
        (1, |actor| actor.hand_over()),
        (2, |actor| actor.create_users()),
    ];
    thread::scope(|outer| {
        outer.spawn(|| {
            loop {
                thread::sleep(CANCEL_PERIOD);
                mem::take(&mut *context.cancel.lock().unwrap()).cancel();
            }
        });
        thread::scope(|scope| {
            for name in hot_names(orders.worker).repeat(4) {
                context.spawn(scope, move |actor| actor.hammer(name));
            }
            for (threads, job) in jobs {
                (0..threads).for_each(|_| context.spawn(scope, job));
            }
            context.spawn(scope, |actor| actor.adopt(&mailbox));
            context.spawn(scope, |actor| actor.add_to_set(&mut resource));
        });
        Recorder::announce(Kind::Idle);
    });
}

fn use_flawed_lock(orders: &Orders, flawed: Flawed) {
    let redis = redis::Client::open(&*orders.url).and_then(|client| client.get_connection());
    let mut redis = redis.expect("connect to the server");
    let mut resource = Resource::connect(&orders.resource_url);
    repeat(|log| {
        let turn = flawed.add_to_set(&mut redis, &mut resource, log, orders.worker);
        turn.expect("talk to the server");
    });
}

fn repeat(mut job: impl FnMut(&mut Recorder)) {
    let mut log = Recorder::default();
    while !STOPPED.load(Ordering::Relaxed) {
        job(&mut log);
        log.flush();
        thread::sleep(ms(fastrand::u64(..60)));
    }
}

/// A busy machine can take longer than the short `IO_TIMEOUT` to answer, hence the retries.
fn connect(url: &str) -> LockClient {
    let builder = LockClient::builder(url).lease(LEASE).io_timeout(IO_TIMEOUT).pool_size(POOL_SIZE);
    let mut attempts =
        (0..20).map(|_| builder.clone().build().inspect_err(|_| thread::sleep(ms(50))));
    let client = attempts.find(Result::is_ok).unwrap_or_else(|| builder.clone().build());
    client.expect("connect")
}

fn open_mailbox(orders: &Orders) -> UnixDatagram {
    let path = orders.mailbox(orders.worker);
    // A killed worker leaves its socket behind.
    let _ = fs::remove_file(&path);
    let mailbox = UnixDatagram::bind(path).expect("open the mailbox");
    mailbox.set_read_timeout(Some(ms(100))).expect("configure the mailbox");
    mailbox
}

//! What is logged, at which level, and what never is.

use log::Level;

use crate::common::*;

const SECRET: &str = "hunter2-secret";

static RECORDS: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
static BROKEN: AtomicBool = AtomicBool::new(false);

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let line = (record.level(), record.args().to_string());
        RECORDS.lock().unwrap().push(line);
        if BROKEN.load(SeqCst) {
            // A panic that prints nothing.
            std::panic::resume_unwind(Box::new("the logger failed"));
        }
    }

    fn flush(&self) {}
}

/// Runs `body` in a process of its own, whose log it can read.
fn recorded(test: impl Fn(), body: impl FnOnce()) {
    isolated(test, || {
        log::set_logger(&Recorder).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
        body();
    });
}

fn lines_at(level: Level, about: &str) -> usize {
    let records = RECORDS.lock().unwrap();
    let wanted = |(at, line): &&(Level, String)| *at == level && line.contains(about);
    records.iter().filter(wanted).count()
}

#[track_caller]
fn assert_nothing_logged(forbidden: impl Fn(Level, &str) -> bool) {
    for (level, line) in RECORDS.lock().unwrap().clone() {
        assert!(!forbidden(level, &line), "{level}: {line:?}");
    }
}

#[test]
fn retries_log_at_trace_grants_at_debug_and_loss_at_warn() {
    recorded(retries_log_at_trace_grants_at_debug_and_loss_at_warn, || {
        let rig = Rig::new();
        let (holder, client) = (rig.client(), rig.client());
        let guard = holder.lock(NAME).unwrap();
        assert_eq!(lines_at(Level::Debug, NAME), 1);
        let waiter = enqueue(&holder, 1, client.request(NAME));
        eventually("retries are logged", || lines_at(Level::Trace, NAME) > 5);
        guard.unlock().unwrap();
        waiter.join().unwrap().unwrap().unlock().unwrap();
        assert_eq!(lines_at(Level::Debug, NAME), 4);
        assert_nothing_logged(|level, _| level <= Level::Info);

        let _lapsing = lapsing(client.request("lapses"));
        eventually("the loss is logged", || lines_at(Level::Warn, "lapses") > 0);

        // A drop has no other way to tell of a loss.
        let guard = client.lock("deleted").unwrap();
        rig.run("DEL lock:deleted");
        drop(guard);
        assert!(lines_at(Level::Warn, "deleted") > 0);
    });
}

#[test]
fn names_and_labels_cannot_forge_log_lines() {
    recorded(names_and_labels_cannot_forge_log_lines, || {
        let rig = Rig::new();
        let (name, label) = ("a\r\nERROR forged\x1b[2J", "b\nERROR forged\x1b[2J");
        let guard = rig.client().request(name).label(label).lock().unwrap();
        let refusal = rig.client().try_lock_for(name, ms(30)).unwrap_err();
        rig.run("FLUSHALL");
        let loss = guard.unlock().unwrap_err();
        log::error!("{refusal} {loss}");

        assert!(lines_at(Level::Debug, "forged") > 0);
        assert_nothing_logged(|_, line| line.contains(char::is_control));
    });
}

#[test]
fn a_logger_that_panics_stops_no_renewal_and_wedges_no_name() {
    recorded(a_logger_that_panics_stops_no_renewal_and_wedges_no_name, || {
        BROKEN.store(true, SeqCst);
        let rig = Rig::new();
        let (holder, client) = (rig.client(), rig.client());
        let kept = holder.request(NAME).lease(RENEWED).lock().unwrap();
        let _lapsing = lapsing(holder.request("lapses"));
        let waiter = enqueue(&holder, 1, client.request(NAME));
        eventually("the loss is logged", || lines_at(Level::Warn, "lapses") > 0);
        assert!(!kept.wait_lost(RENEWED));
        assert!(lines_at(Level::Trace, NAME) > 0);

        kept.unlock().unwrap();
        waiter.join().unwrap().unwrap().unlock().unwrap();
        client.try_lock(NAME).unwrap().unlock().unwrap();
    });
}

/// Logs every form of the builder, its client and their errors, and expects locking to fail.
fn log_failure(builder: LockClientBuilder) {
    log::info!("{builder:?} {builder:#?}");
    log::info!("{}", full_text(&builder.clone().build().unwrap_err()));
    let client = builder.build_lazy().unwrap();
    let error = client.try_lock_for(NAME, ms(30)).unwrap_err();
    log::info!("{client:?} {}", full_text(&error));
}

#[test]
fn no_password_appears_in_logs_errors_or_debug_output() {
    recorded(no_password_appears_in_logs_errors_or_debug_output, || {
        let rig = Rig::with(&["--unixsocket", "redis.sock"]);
        // This server quotes the arguments of the command that it does not know.
        let renamed = Rig::with(&["--rename-command", "AUTH", "LOGIN"]);
        let socket = rig.server.dir().join("redis.sock").display().to_string();
        let [host, quoting] = [&rig, &renamed].map(|r| format!("127.0.0.1:{}", r.server.port()));
        let long = SECRET.repeat(20);

        rig.run(&format!("ACL SETUSER app on >{SECRET} ~* +@all"));
        let url = format!("redis://app:{SECRET}@{host}");
        let client = LockClient::connect(&url).unwrap();
        let guard = client.lock(NAME).unwrap();
        log::info!("{client:?} {:?} {guard:?}", client.request(NAME));
        log::info!("{:?}", guard.into_ticket().unwrap());

        let malformed = [
            format!("redis://app:{SECRET}@{host}/not-a-number"),
            format!("redis://app:{SECRET}@127.0.0.1:not-a-port"),
            format!("redis://app:{SECRET}"),
            format!("redis://app:x/{SECRET}@{host}"),
            format!("bogus://app:{SECRET}@{host}"),
            format!("unix://{socket}?db=x&pass={SECRET}"),
        ];
        for builder in malformed.iter().map(LockClient::builder) {
            log::info!("{builder:?}");
            log::info!("{}", full_text(&builder.build_lazy().unwrap_err()));
        }

        let failing = [
            format!("redis://nobody:{SECRET}@{host}"),
            format!("redis://:{SECRET}@{quoting}"),
            format!("redis://app:{long}@{quoting}"),
            format!("redis://app:{SECRET}@{host}/99"),
            format!("unix://{socket}?user=nobody&pass={SECRET}"),
            format!("unix://{socket}.absent?pass={SECRET}"),
            format!("redis+cluster://nobody:{SECRET}@{host}"),
            format!("redis+sentinel://:{SECRET}@{quoting}/main?sentinel_password={SECRET}"),
        ];
        failing.iter().map(LockClient::builder).for_each(log_failure);
        let credentials = Credentials::new("nobody", SECRET);
        log::info!("{credentials:?}");
        log_failure(renamed.builder().credentials(credentials.clone()));
        log_failure(renamed.builder().credentials_from(move || Ok(credentials.clone())));
        rig.server.kill();
        log_failure(LockClient::builder(&url));
        let info = redis::IntoConnectionInfo::into_connection_info(url).unwrap();
        log_failure(LockClient::builder(info));

        assert_nothing_logged(|_, line| line.contains("hunter2"));
    });
}

//! Passwords that are given apart from the URL, and change.

use super::*;

/// A server that lets in only `app`, whose password is `app-secret`.
fn guarded() -> Rig {
    let rig = Rig::new();
    rig.user("~* +@all allchannels");
    rig.run("ACL SETUSER default off");
    rig
}

#[test]
fn credentials_can_be_given_apart_from_the_url() {
    let rig = guarded();
    let with = |password| rig.builder().credentials(Credentials::new("app", password));
    cycle(&with("app-secret").build().unwrap());
    for builder in [rig.builder(), with("wrong-secret")] {
        assert!(!format!("{builder:?}").contains("secret"));
        let error = builder.build().unwrap_err();
        assert_matches!(error, Error::Refused { .. });
        assert!(!full_text(&error).contains("secret"));
    }
}

#[test]
fn a_password_alone_is_for_the_default_user_and_beats_the_url() {
    let password = "p@ss/w:rd #1%";
    let server = Server::start_with(&["--requirepass", password]);
    let builder = LockClient::builder(format!("redis://:stale@127.0.0.1:{}", server.port()));
    let builder = builder.credentials(Credentials::password(password));
    cycle(&builder.build().unwrap());
}

#[test]
fn a_password_rotates_under_a_held_lock() {
    let rig = guarded();
    let password = Arc::new(Mutex::new("app-secret"));
    let current = password.clone();
    let fetch = move || Ok(Credentials::new("app", *current.lock().unwrap()));
    let client = rig.builder().credentials_from(fetch).build().unwrap();
    let guard = client.request("held").lease(secs(2)).lock().unwrap();
    await_renewal(&guard);

    rig.run("ACL SETUSER app >next-secret");
    *password.lock().unwrap() = "next-secret";
    rig.run("ACL SETUSER app <app-secret");
    rig.run("CLIENT KILL USER app");

    await_renewal(&guard);
    cycle(&client);
    guard.unlock().unwrap();
}

#[test]
fn a_failing_callback_is_reported_and_asked_again() {
    let rig = guarded();
    let sealed = Arc::new(AtomicBool::new(true));
    let is_sealed = sealed.clone();
    let builder = rig.builder().credentials_from(move || {
        if is_sealed.load(SeqCst) {
            return Err("the vault is sealed".into());
        }
        Ok(Credentials::new("app", "app-secret"))
    });
    let client = builder.build_lazy().unwrap();

    let error = client.try_lock(NAME).unwrap_err();
    assert_matches!(error, Error::Unreachable { .. });
    assert!(full_text(&error).contains("the vault is sealed"));
    sealed.store(false, SeqCst);
    cycle(&client);
}

#[test]
fn a_callback_that_hangs_does_not_hold_the_caller() {
    let rig = guarded();
    let (_release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let builder = rig.builder().io_timeout(ms(200)).credentials_from(move || {
        released.lock().unwrap().recv_timeout(secs(10))?;
        Ok(Credentials::new("app", "app-secret"))
    });
    let client = builder.build_lazy().unwrap();
    let outcome = within(ms(200), || client.try_lock(NAME));
    assert_matches!(outcome, Err(Error::Unreachable { .. }));
}

#[test]
fn a_callback_slower_than_io_timeout_still_gives_a_connection() {
    let rig = guarded();
    let asked = AtomicBool::new(false);
    let builder = rig.builder().io_timeout(ms(300)).credentials_from(move || {
        // So that the connection is opened for a caller, who has a deadline.
        if !asked.swap(true, SeqCst) {
            return Err("not yet".into());
        }
        thread::sleep(ms(400));
        Ok(Credentials::new("app", "app-secret"))
    });
    let _guard = builder.build_lazy().unwrap().lock(NAME).unwrap();
    assert_eq!(rig.keys(), [KEY]);
}

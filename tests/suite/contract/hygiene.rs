//! Nothing is left behind, and other people's keys are respected.

use super::*;

pub fn no_key_is_left_for_names_once_used(case: &Case) {
    let client = case.client();
    for index in 0..40 {
        let request = case.kind.request_for(&client, &format!("name-{index}"));
        request.lock().unwrap().unlock().unwrap();
    }
    assert_eq!(case.lock_keys(), [""; 0]);

    case.contend(|_, _| ());
    within(ms(500), || eventually("no key", || case.lock_keys().is_empty()));
}

pub fn a_foreign_key_blocks_and_is_left_alone(case: &Case) {
    let request = case.request().wait_timeout(ms(50));
    let writes: [(_, &[_]); 3] =
        [("SET", &["theirs", "NX", "PX", "60000"]), ("SET", &[""]), ("RPUSH", &["item"])];
    for (command, args) in writes {
        case.on_key::<()>(command, args);
        let (dump, expires) = (case.on_key::<Vec<u8>>("DUMP", &[]), args.contains(&"PX"));
        assert_matches!(
            busy(request.lock()),
            Blocker::Foreign(key) if key.time_left.is_some() == expires
        );
        assert_eq!(case.on_key::<Vec<u8>>("DUMP", &[]), dump);
        let expiry: i64 = case.on_key("PTTL", &[]);
        assert!(if expires { expiry > 30_000 } else { expiry == -1 });
        case.on_key::<()>("DEL", &[]);
    }

    case.on_key::<()>("SET", &["theirs", "NX", "PX", "100"]);
    within(ms(100), || drop(request.wait_timeout(LONG).lock().unwrap()));
}

pub fn a_hold_excludes_set_nx_clients(case: &Case) {
    let set_nx = || case.on_key::<bool>("SET", &["theirs", "NX", "PX", "60000"]);
    let guard = case.request().lock().unwrap();
    assert!(!set_nx());
    guard.unlock().unwrap();
    assert!(set_nx());

    // Nor does a holder that was overwritten take the key back, or delete it.
    case.on_key::<()>("DEL", &[]);
    let guard = case.request().lock().unwrap();
    case.on_key::<()>("SET", &["theirs"]);
    assert_eq!(loss(guard.unlock()), LossReason::Gone);
    assert_eq!(case.on_key::<String>("GET", &[]), "theirs");
    assert_eq!(case.on_key::<i64>("PTTL", &[]), -1);
}

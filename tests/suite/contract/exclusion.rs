//! Two conflicting guards never both report that they are held.

use super::*;

pub fn conflicting_guards_never_overlap(case: &Case) {
    let resource = std::sync::RwLock::new(());
    case.contend(|guard, shared| {
        assert!(guard.is_held());
        let _reading = shared.then(|| resource.try_read().expect("a writer is inside"));
        let _writing = (!shared).then(|| resource.try_write().expect("another is inside"));
        thread::sleep(Duration::from_micros(200));
    });
}

pub fn a_hold_refuses_rivals_until_it_is_released(case: &Case) {
    let client = case.client();
    for rival in [case.kind.rival(&client), case.rival()] {
        let guard = case.kind.request(&client).lock().unwrap();
        assert_matches!(
            rival.try_lock(),
            Err(Error::Busy { name, blocker: Blocker::Holder(holder), .. })
                if name == NAME && holder.mode == case.kind.mode() && holder.this_process
        );
        guard.unlock().unwrap();
        assert!(!case.on_key::<bool>("EXISTS", &[]));
        rival.try_lock().unwrap().unlock().unwrap();
    }
}

pub fn a_lapsed_guard_cannot_touch_its_successor(case: &Case) {
    let client = case.client();
    for rival in [case.kind.rival(&client), case.rival()] {
        let lapsed = lapsing(case.kind.request(&client));
        let successor = rival.lock().unwrap();
        assert!(!lapsed.is_held());
        assert_eq!(lapsed.remaining(), Duration::ZERO);

        let value: String = case.on_key("GET", &[]);
        let expiry: u64 = case.on_key("PTTL", &[]);
        assert_eq!(loss(lapsed.extend(LONG * 2)), LossReason::Expired);
        assert_eq!(loss(lapsed.unlock()), LossReason::Expired);
        // The release of a lost guard happens in the background.
        throughout(ms(60), "unchanged", || case.on_key::<String>("GET", &[]) == value);
        assert!((expiry / 2..=expiry).contains(&case.on_key("PTTL", &[])));
        successor.unlock().unwrap();
    }
}

pub fn renewal_outlasts_the_lease(case: &Case) {
    let rival = case.rival();
    let guard = case.request().lease(RENEWED).lock().unwrap();
    busy(rival.wait_timeout(RENEWED + ms(200)).lock());
    assert!(guard.remaining() <= RENEWED);
    guard.unlock().unwrap();
}

pub fn renewal_never_revives_an_entry(case: &Case) {
    let guard = case.request().lease(RENEWED).lock().unwrap();
    assert!(case.on_key::<bool>("DEL", &[]));
    assert!(guard.wait_lost(LONG));
    assert_eq!(loss(guard.check()), LossReason::Gone);
    assert_eq!(loss(guard.extend(LONG)), LossReason::Gone);
    assert!(!case.on_key::<bool>("EXISTS", &[]));
    assert_eq!(loss(guard.unlock()), LossReason::Gone);
}

pub fn nothing_shortens_an_extended_hold(case: &Case) {
    let guard = case.request().lease(RENEWED).lock().unwrap();
    guard.extend(LONG).unwrap();
    guard.extend(ms(10)).unwrap();
    throughout(RENEWED * 2 / 5, "extended", || guard.remaining() > LONG / 2);
    assert!(ms(case.on_key("PTTL", &[])) > LONG / 2);
    assert!(case.client().inspect(NAME).unwrap().holders[0].time_left > LONG / 2);
    guard.unlock().unwrap();
}

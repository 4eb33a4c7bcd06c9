//! Grants and renewals that count only once replicas have them.

use super::*;

#[test]
fn a_grant_needs_the_required_replicas() {
    each_replicated(|deployment| {
        let replicas = replicas_of(deployment);
        let all = replicas.len() as u32;
        let requiring = |count| {
            let builder = deployment.builder().lease(LONG).min_replicas(count);
            builder.build().unwrap()
        };
        let (strict, lenient) = (requiring(all), requiring(all - 1));
        let guard = strict.lock(NAME).unwrap();
        for replica in &replicas {
            let keys: Vec<String> = ask(replica, &format!("KEYS {KEY}"));
            assert_eq!(keys, [KEY]);
        }
        guard.unlock().unwrap();

        replicas[0].suspend();
        for wait in [ms(0), ms(1500)] {
            assert_matches!(
                within(wait + secs(1), || strict.try_lock_for(NAME, wait)),
                Err(Error::NotReplicated { required, acknowledged, .. })
                    if (*required, *acknowledged) == (all, all - 1)
            );
            let primary = deployment.primary_for(KEY);
            eventually("the grant is taken back", || !has_key(primary, KEY));
        }
        cycle(&lenient);
        replicas[0].resume();
        cycle(&strict);
    });
}

#[test]
fn a_renewal_needs_the_required_replicas() {
    each_replicated(|deployment| {
        let replicas = replicas_of(deployment);
        let builder = deployment.builder().min_replicas(replicas.len() as u32);
        let client = builder.build().unwrap();
        let take = |name: &str, lease| client.request(name).lease(lease).lock().unwrap();
        let (renewed, extended) = (take(NAME, secs(2)), take(&format!("{{{KEY}}}2"), LONG));
        await_renewal(&renewed);

        replicas[0].suspend();
        assert_matches!(extended.extend(LONG * 2), Err(Error::NotReplicated { .. }));
        assert!(extended.remaining() <= LONG);
        assert!(renewed.wait_lost(secs(2) + SLACK));
        // A release that replicas miss only keeps others waiting, so it needs none.
        extended.unlock().unwrap();
    });
}

#[test]
fn a_server_without_replicas_grants_nothing() {
    let rig = Rig::new();
    let client = rig.builder().min_replicas(1).build_lazy().unwrap();
    each_kind(|kind| {
        assert_matches!(
            kind.request_for(&client, &format!("{kind:?}")).try_lock(),
            Err(Error::NotReplicated { acknowledged: 0, .. })
        );
    });
    eventually("no key is left", || rig.keys().is_empty());
}

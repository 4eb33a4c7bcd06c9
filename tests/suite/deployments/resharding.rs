//! Slots that move. Clients have a lease longer than their wait, so any pause fails a test.

use super::load::Load;
use super::*;

fn connect(cluster: &Cluster) -> LockClient {
    let builder = LockClient::builder(cluster.url()).lease(LONG);
    builder.build().unwrap()
}

/// Whether `server` has ever answered with the error `code`.
fn answered(server: &Server, code: &str) -> bool {
    !info(server, &format!("errorstat_{code}")).is_empty()
}

#[test]
fn a_held_lock_moves_with_its_slot() {
    let cluster = Cluster::start();
    let (client, rival) = (connect(&cluster), connect(&cluster));
    let source = cluster.primary(cluster.shard_of(KEY));
    let guard = client.request(NAME).lease(secs(2)).lock().unwrap();
    let token = guard.fencing_token();

    cluster.move_slot(slot_of(KEY));
    busy(rival.try_lock(NAME));
    await_renewal(&guard);
    assert!(answered(source, "MOVED"));

    cluster.move_slot(slot_of(KEY));
    guard.unlock().unwrap();
    assert!(rival.try_lock(NAME).unwrap().fencing_token() > token);
}

#[test]
fn a_holder_renews_and_releases_in_a_half_migrated_slot() {
    let cluster = Cluster::start();
    let (client, rival) = (connect(&cluster), connect(&cluster));
    for (lock_moves, counter_moves) in [(false, false), (false, true), (true, false), (true, true)]
    {
        let source = cluster.primary(cluster.shard_of(KEY));
        tell(source, "CONFIG RESETSTAT");
        let guard = client.request(NAME).lease(secs(2)).lock().unwrap();
        let token = guard.fencing_token();
        let migration = cluster.begin_migration(slot_of(KEY));
        for key in migration.keys_left() {
            let is_lock = key == KEY.as_bytes();
            if (is_lock && lock_moves) || (!is_lock && counter_moves) {
                migration.carry(key);
            }
        }

        await_renewal(&guard);
        assert!(answered(source, "ASK") || !lock_moves);
        within(secs(1), || rival.try_lock(NAME)).unwrap_err();
        guard.unlock().unwrap();
        thread::scope(|scope| {
            let next = scope.spawn(|| cycle(&rival));
            migration.finish();
            assert!(next.join().unwrap() > token);
        });
    }
}

#[test]
fn resharding_under_load_loses_nothing_and_needs_no_pause() {
    let cluster = Cluster::start();
    let failed_unlocks = Load::run(&LockClient::builder(cluster.url()).lease(LONG), |load| {
        for name in load::NAMES.repeat(3) {
            cluster.move_slot(slot_of(key_of(name)));
            load.await_progress();
        }
    });
    assert!(failed_unlocks.is_empty(), "{failed_unlocks:?}");
}

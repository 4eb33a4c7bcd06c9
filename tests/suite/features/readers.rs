//! Shared holds and downgrading.

use crate::common::*;

#[test]
fn readers_hold_together_and_a_writer_waits_for_the_last() {
    let rig = Rig::new();
    let (one, other) = (rig.client(), rig.client());
    let readers = [&one, &one, &other].map(|client| client.request(NAME).shared().try_lock());
    assert_eq!(one.inspect(NAME).unwrap().mode(), Some(Mode::Shared));
    for reader in readers {
        busy(one.try_lock(NAME));
        busy(other.try_lock(NAME));
        reader.unwrap().unlock().unwrap();
    }
    let _writer = one.try_lock(NAME).unwrap();
    busy(one.request(NAME).shared().try_lock());
    busy(other.request(NAME).shared().try_lock());
}

#[test]
fn readers_and_writers_are_served_in_arrival_order() {
    let rig = Rig::new();
    let client = rig.client();
    let reading = || rig.client().request(NAME).shared();
    let early_reader = reading().lock().unwrap();
    let writer = enqueue(&client, 1, rig.client().request(NAME));
    busy(reading().try_lock());
    let late_readers = [2, 3].map(|place| enqueue(&client, place, reading()));
    let last_writer = enqueue(&client, 4, rig.client().request(NAME));

    early_reader.unlock().unwrap();
    let writer = writer.join().unwrap().unwrap();
    assert!(late_readers.iter().all(|reader| !reader.is_finished()));
    writer.unlock().unwrap();
    let late_readers = late_readers.map(|reader| reader.join().unwrap().unwrap());
    assert!(!last_writer.is_finished());
    drop(late_readers);
    last_writer.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn readers_that_overlap_without_end_let_a_writer_in() {
    let rig = Rig::new();
    let client = rig.client();
    for writer in [client.clone(), rig.client()] {
        let mut current = client.lock_shared(NAME).unwrap();
        let writer = thread::spawn(move || writer.lock(NAME));
        // Each reader leaves only when the next is in, until the writer's arrival bars the next.
        eventually("new readers are held back", || {
            let next = client.request(NAME).shared().try_lock();
            next.map(|next| current = next).is_err()
        });
        assert!(!writer.is_finished());
        current.unlock().unwrap();
        within(Duration::ZERO, || drop(writer.join().unwrap().unwrap()));
    }
}

#[test]
fn waiting_readers_of_one_client_all_enter_and_leave_one_by_one() {
    let rig = Rig::new();
    let (holder, client) = (rig.client(), rig.client());
    let writer = holder.lock(NAME).unwrap();
    let readers = [(); 8].map(|()| enqueue(&holder, 1, client.request(NAME).shared()));
    writer.unlock().unwrap();
    for reader in readers.map(|reader| reader.join().unwrap().unwrap()) {
        busy(holder.try_lock(NAME));
        reader.unlock().unwrap();
    }
    rig.assert_no_keys();
}

#[test]
fn a_reader_that_leaves_takes_its_long_deadline_along() {
    let rig = Rig::new();
    let long = rig.client().lock_shared(NAME).unwrap();
    let short = rig.client().request(NAME).shared().lease(LONG / 4);
    let _short = short.lock().unwrap();
    assert!(ms(rig.query(&["PTTL", KEY])) > LONG / 2);
    long.unlock().unwrap();
    assert!(ms(rig.query(&["PTTL", KEY])) <= LONG / 4);
}

#[test]
fn a_downgrade_lets_readers_in_and_leaves_no_gap_for_a_writer() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.request(NAME).lease(RENEWED).lock().unwrap();
    let token = guard.fencing_token();
    let reader = enqueue(&client, 1, rig.client().request(NAME).shared());
    let writer = enqueue(&client, 2, rig.client().request(NAME));

    let guard = guard.downgrade().unwrap();
    assert_eq!(guard.fencing_token(), token);
    reader.join().unwrap().unwrap().unlock().unwrap();
    assert!(!guard.wait_lost(RENEWED));
    assert!(!writer.is_finished());
    guard.unlock().unwrap();
    writer.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_downgrade_admits_readers_of_the_same_client() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.lock_all([NAME, "other"]).unwrap();
    let request = client.request(NAME).shared();
    let reader = thread::spawn(move || request.lock());
    throughout(ms(40), "waiting", || !reader.is_finished());
    let _guard = guard.downgrade().unwrap();
    reader.join().unwrap().unwrap().unlock().unwrap();
    assert_eq!(client.inspect("other").unwrap().mode(), Some(Mode::Shared));
    busy(client.try_lock(NAME));
}

#[test]
fn a_lost_guard_or_a_permit_cannot_downgrade() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.lock(NAME).unwrap();
    rig.run("DEL lock:job");
    assert_eq!(loss(guard.downgrade()), LossReason::Gone);
    rejected(client.semaphore(NAME, 2).lock().unwrap().downgrade());
    rig.assert_no_keys();
}

#[test]
fn readers_with_deadlines_of_their_own_never_share_an_entry() {
    let rig = Rig::new();
    let holder = rig.client();
    let reading = rig.client().request(NAME).shared().lease(LONG / 4);
    for request in [reading.clone().auto_renew(false), reading.max_hold(LONG)] {
        let writer = holder.lock(NAME).unwrap();
        let readers = [(); 2].map(|()| enqueue(&holder, 1, request.clone()));
        throughout(ms(50), "waiting", || !readers[1].is_finished());
        writer.unlock().unwrap();
        let [extended, other] = readers.map(|reader| reader.join().unwrap().unwrap());
        assert_eq!(holder.inspect(NAME).unwrap().holders.len(), 2);

        extended.extend(LONG / 2).unwrap();
        extended.unlock().unwrap();
        assert!(other.remaining() <= LONG / 4);
        assert!(ms(rig.query(&["PTTL", KEY])) <= LONG / 4);
        other.unlock().unwrap();
    }
}

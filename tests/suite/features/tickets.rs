//! Handing a lock to another process.

use crate::common::*;

fn ticket(request: LockRequest) -> Ticket {
    request.lock().unwrap().into_ticket().unwrap()
}

#[test]
fn another_process_adopts_a_ticket_and_renews_the_lock() {
    let rig = Rig::new();
    let (client, heir) = (rig.client(), Worker::start(&rig, RENEWED));
    heir.send(&ticket(client.request(NAME).lease(RENEWED)).to_string());
    heir.token();
    assert_matches!(
        busy(client.try_lock_for(NAME, RENEWED + ms(200))),
        Blocker::Holder(holder) if holder.pid == heir.pid()
    );
    assert_eq!(heir.ask("unlock"), "unlocked");
    client.lock(NAME).unwrap().unlock().unwrap();
}

#[test]
fn exactly_one_of_the_racing_clients_adopts_a_ticket() {
    let rig = Rig::new();
    let clients = [(); 3].map(|()| rig.client());
    let ticket = ticket(clients[0].request(NAME));
    let results = in_parallel(6, |index| clients[index % 3].adopt(&ticket));
    let (won, lost): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1);
    assert!(lost.into_iter().all(|r| loss(r) == LossReason::TicketSpent));
    drop(won);
    assert_eq!(loss(clients[0].adopt(&ticket)), LossReason::TicketSpent);
    rig.assert_no_keys();
}

#[test]
fn a_ticket_that_nobody_adopts_lapses_after_one_lease() {
    let rig = Rig::new();
    let client = rig.client();
    let (guard, losses) = (client.request(NAME).lease(RENEWED), Losses::default());
    let guard = guard.lock().unwrap();
    losses.watch(&guard);
    let ticket = guard.into_ticket().unwrap();
    let successor = within(RENEWED, || client.lock(NAME).unwrap());
    assert_eq!(loss(rig.client().adopt(&ticket)), LossReason::TicketSpent);
    successor.unlock().unwrap();
    assert_eq!(losses.count(), 0);
}

#[test]
fn a_lost_reply_does_not_spend_the_ticket() {
    let rig = Rig::new();
    let heir = rig.proxied(|builder| builder);
    let ticket = ticket(rig.client().request(NAME));
    rig.proxy.close_at_next_reply();
    heir.adopt(&ticket).unwrap().unlock().unwrap();
    assert_eq!(rig.proxy.discarded(), 1);
    rig.assert_no_keys();
}

#[test]
fn a_lost_guard_gives_no_ticket_and_a_revoked_ticket_no_guard() {
    let rig = Rig::new();
    let client = rig.client();
    let guard = client.lock(NAME).unwrap();
    rig.run("DEL lock:job");
    assert_eq!(loss(guard.into_ticket()), LossReason::Gone);

    let ticket = ticket(client.request(NAME));
    let holder = client.inspect(NAME).unwrap().holders.remove(0);
    assert!(client.revoke(NAME, &holder.id).unwrap());
    assert_matches!(client.adopt(&ticket), Err(Error::Lost { .. }));
}

#[test]
fn a_ticket_is_one_printable_word_whatever_the_names() {
    let rig = Rig::new();
    let client = rig.client();
    let names = ["a b\n", "c:d,e.f/%41", "名前"];
    let text = ticket(client.request_all(names).label("é :,")).to_string();
    assert!(text.chars().all(|c| c.is_ascii_graphic()), "{text}");
    let guard = client.adopt(&text.parse().unwrap()).unwrap();
    assert!(guard.fencing_tokens().map(|(name, _)| name).eq(names));
}

#[test]
fn damaged_ticket_text_never_takes_the_lock() {
    let rig = Rig::new();
    let client = rig.client();
    for text in ["", "ticket", "redlatch1", "名前:名前"] {
        rejected(text.parse::<Ticket>());
    }
    let text = ticket(client.request(NAME)).to_string();
    for length in 0..text.len() {
        let result = text[..length].parse().and_then(|cut| client.adopt(&cut));
        assert_matches!(result, Err(Error::Config { .. } | Error::Lost { .. }));
    }
    client.adopt(&text.parse().unwrap()).unwrap().unlock().unwrap();
}

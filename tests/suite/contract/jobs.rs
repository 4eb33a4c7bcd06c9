//! Tickets, operating and run-once work wherever locks do.

use super::*;

pub fn a_ticket_moves_a_hold_once(case: &Case) {
    let (heir, rival) = (case.client(), case.rival());
    let guard = case.request().lock().unwrap();
    let (first, names) = (token(&guard), guard.fencing_tokens().count());
    let ticket: Ticket = guard.into_ticket().unwrap().to_string().parse().unwrap();
    busy(rival.try_lock());

    let adopted = heir.adopt(&ticket).unwrap();
    assert!(token(&adopted) > first);
    assert_eq!(adopted.fencing_tokens().count(), names);
    assert_eq!(loss(case.client().adopt(&ticket)), LossReason::TicketSpent);
    assert_matches!(heir.inspect(NAME).unwrap().holders[..], [only] if only.mode == case.kind.mode());
    adopted.unlock().unwrap();
    assert_eq!(case.lock_keys(), [""; 0]);
}

pub fn a_holder_can_be_found_and_revoked(case: &Case) {
    let (operator, rival) = (case.client(), case.rival());
    let guard = case.request().lease(RENEWED).label("stuck").lock().unwrap();
    let listed = operator.list("").unwrap();
    let names = listed.iter().map(|lock| lock.name.as_str());
    assert!(names.eq(guard.fencing_tokens().map(|(name, _)| name)));

    let holder = operator.inspect(NAME).unwrap().holders.remove(0);
    assert_eq!(holder.label, "stuck");
    assert_eq!(holder.fencing_token, token(&guard));
    assert!(operator.revoke(NAME, &holder.id).unwrap());
    let _next = within(RENEWED, || rival.lock().unwrap());
    assert_eq!(loss(guard.check()), LossReason::Revoked);
}

pub fn work_runs_once(case: &Case) {
    let (clients, runs) = ([case.client(), case.client()], AtomicUsize::new(0));
    let outcomes = in_parallel(8, |index| {
        let outcome = clients[index % 2].run_once(NAME, LONG, |guard| {
            guard.check()?;
            thread::sleep(ms(20));
            Ok::<_, Error>(runs.fetch_add(1, SeqCst))
        });
        // Whoever returns, the work is complete.
        assert_eq!(runs.load(SeqCst), 1);
        outcome.unwrap()
    });
    let count = |wanted| outcomes.iter().filter(|&got| *got == wanted).count();
    assert_eq!(count(RunOnce::Ran(0)), 1);
    assert_eq!(count(RunOnce::AlreadyDone), 7);
    assert!((LONG / 2..=LONG).contains(&ms(case.on_key("PTTL", &[]))));
}

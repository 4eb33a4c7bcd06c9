//! Runs that the checker must fail.

use std::thread;

use crate::check::{Promise, Timeline, Violations, check};
use crate::flawed::Flawed;
use crate::history::{Kind, Record};
use crate::run::Run;
use crate::support::deployment::Deployment;
use crate::terms::{JOB, SLACK, ms};

/// Suspends holders of a broken lock until the checker finds two holders at once.
pub fn is_caught(flawed: Flawed) -> bool {
    let mut run = Run::start(Deployment::single(), 0, Some(flawed));
    let caught = (0..20).any(|_| {
        run.stall_a_holder_of_the_set();
        // For the records of the holds under way.
        thread::sleep(ms(100));
        run.found = Violations::default();
        run.check_history(SLACK);
        run.found.count(Promise::Exclusion) > 0
    });
    println!("  after {} suspensions:", run.client_faults);
    run.found.print();
    caught
}

/// For each rule that the broken locks do not reach, the least history that breaks it.
pub fn forged_histories_are_caught() -> bool {
    use Kind::*;
    let at = |kind, from: u64, to: u64, value| Record {
        from: from * 1_000_000,
        to: to * 1_000_000,
        permits: 2,
        ..Record::new(kind, JOB, value)
    };
    let cases = [
        (Promise::Exclusion, vec![at(Shared, 0, 9, 1), at(Exclusive, 5, 6, 2)]),
        (Promise::Exclusion, vec![at(Permits, 0, 9, 1); 3]),
        (Promise::Fencing, vec![at(Exclusive, 0, 1, 1), at(Exclusive, 2, 3, 1)]),
        (Promise::Fencing, vec![at(Shared, 0, 1, 2), at(Exclusive, 2, 3, 1)]),
        (Promise::Deadlines, vec![at(Call, 0, 9000, 100)]),
        (Promise::RunOnce, vec![at(Done, 0, 0, 1), at(RunOnce, 5, 6, 2)]),
        (Promise::TicketWorksOnce, vec![at(TicketUsed, 0, 0, 1); 2]),
    ];
    cases.into_iter().all(|(promise, mut history)| {
        let mut found = Violations::default();
        check(&mut history, &Timeline::default(), &mut found);
        let caught = found.count(promise) == 1 && found.0.len() == 1;
        if !caught {
            println!("  expected one violation of {promise:?}");
            found.print();
        }
        caught
    })
}

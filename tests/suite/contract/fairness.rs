//! Nobody starves.

use super::*;

/// A waiter that is kept off the CPU for long enough loses its place, so a try may fail.
pub fn clients_are_served_in_arrival_order(case: &Case) {
    let client = case.client();
    at_best(0, || {
        let guard = case.kind.request(&client).lock().unwrap();
        let (newcomer, served) = (case.kind.rival(&client), Mutex::new(Vec::new()));
        thread::scope(|scope| {
            for place in 1..=4 {
                let (request, served) = (case.rival().wait_timeout(LONG), &served);
                scope.spawn(move || {
                    let _guard = request.lock().unwrap();
                    served.lock().unwrap().push(place);
                });
                await_waiters(&client, place);
            }
            guard.unlock().unwrap();
            let _last = newcomer.lock().unwrap();
            served.lock().unwrap().push(5);
        });
        let served = served.into_inner().unwrap();
        served.into_iter().zip(1..).filter(|(place, turn)| place != turn).count()
    });
}

pub fn greedy_threads_starve_nobody(case: &Case) {
    let client = case.client();
    let victims = [case.kind.rival(&client), case.rival()];
    let (cycles, victims_served) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // Ends the test even if a victim fails.
    let give_up = Instant::now() + secs(30);
    in_parallel(victims.len() + 3, |index| match victims.get(index) {
        Some(victim) => {
            for _ in 0..3 {
                let seen = cycles.load(SeqCst);
                eventually("the others run", || cycles.load(SeqCst) > seen + 5);
                within(secs(5), || victim.lock().unwrap().unlock().unwrap());
            }
            victims_served.fetch_add(1, SeqCst);
        }
        None => {
            let request = case.kind.request(&client);
            while victims_served.load(SeqCst) < victims.len() && Instant::now() < give_up {
                let _guard = request.lock().unwrap();
                cycles.fetch_add(1, SeqCst);
                thread::sleep(ms(1));
            }
        }
    });
}

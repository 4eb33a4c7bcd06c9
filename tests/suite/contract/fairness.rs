//! Nobody starves.

use super::*;

pub fn clients_are_served_in_arrival_order(case: &Case) {
    let client = case.client();
    let mut guard = case.kind.request(&client).lock().unwrap();
    let line: Vec<_> =
        (1..=4).map(|place| enqueue(&client, place, case.rival().wait_timeout(LONG))).collect();
    for waiter in line {
        let previous = token(&guard);
        guard.unlock().unwrap();
        // A newcomer finds the next in line either inside or still waiting.
        busy(case.kind.rival(&client).try_lock());
        guard = waiter.join().unwrap().unwrap();
        assert!(token(&guard) > previous);
    }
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

//! A name's tokens rise with each grant.

use super::*;

pub fn tokens_rise_across_threads_and_clients(case: &Case) {
    // Readers may enter together in any order, so they are only compared with writers.
    let highest = Mutex::new((0, 0));
    case.contend(|guard, shared| {
        let (of_all, of_writers) = &mut *highest.lock().unwrap();
        assert!(token(guard) > if shared { *of_writers } else { *of_all });
        *of_all = token(guard).max(*of_all);
        if !shared {
            *of_writers = token(guard);
        }
    });
}

pub fn tokens_rise_after_expiry_and_data_loss(case: &Case) {
    let expired = lapsing(case.request());
    let forgotten = case.rival().lock().unwrap();
    assert!(token(&forgotten) > token(&expired));

    for key in case.keys() {
        query::<()>(&mut case.deployment.connection_for(&key), &["DEL", &key]);
    }
    assert!(token(&case.request().try_lock().unwrap()) > token(&forgotten));
}

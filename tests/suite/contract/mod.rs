//! The library's promises, each written once and run for every kind of hold on every deployment.

mod exclusion;
mod fairness;
mod fencing;
mod hygiene;
mod jobs;
mod liveness;

use std::sync::LazyLock;

use redis::FromRedisValue;

use crate::common::*;
use crate::support::deployment::Deployment;

macro_rules! contract {
    ($deployment:ident) => {
        mod $deployment {
            use super::*;

            /// Never dropped: each server's watchdog stops it when the test binary ends.
            static SHARED: LazyLock<Deployment> = LazyLock::new(Deployment::$deployment);

            contract!(@each_kind
                exclusion::conflicting_guards_never_overlap
                exclusion::a_hold_refuses_rivals_until_it_is_released
                exclusion::a_lapsed_guard_cannot_touch_its_successor
                exclusion::renewal_outlasts_the_lease
                exclusion::renewal_never_revives_an_entry
                exclusion::nothing_shortens_an_extended_hold
                fencing::tokens_rise_across_threads_and_clients
                fencing::tokens_rise_after_expiry_and_data_loss
                liveness::a_wait_ends_at_its_deadline_and_leaves_the_line
                liveness::cancelling_ends_a_wait_but_not_a_hold
                liveness::a_forgotten_guard_blocks_for_one_lease
                liveness::max_hold_ends_renewal
                fairness::clients_are_served_in_arrival_order
                fairness::greedy_threads_starve_nobody
                hygiene::no_key_is_left_for_names_once_used
                hygiene::a_foreign_key_blocks_and_is_left_alone
                hygiene::a_hold_excludes_set_nx_clients
                jobs::a_ticket_moves_a_hold_once
                jobs::a_holder_can_be_found_and_revoked
            );

            #[test]
            fn work_runs_once() {
                jobs::work_runs_once(&Case::new(&SHARED, Kind::Exclusive));
            }

            /// Freezes its servers, so it has a deployment of its own.
            #[test]
            fn calls_return_in_time_when_no_primary_answers() {
                liveness::calls_return_in_time_when_no_primary_answers(&Deployment::$deployment());
            }
        }
    };
    (@each_kind $($module:ident::$test:ident)+) => {$(
        #[test]
        fn $test() {
            each_kind(|kind| $module::$test(&Case::new(&SHARED, kind)));
        }
    )+};
}

contract!(single);
#[cfg(feature = "tls")]
contract!(tls);
contract!(sentinel);
contract!(cluster);

/// One run of one test. Its own key prefix lets it share the deployment with others.
struct Case<'a> {
    deployment: &'a Deployment,
    kind: Kind,
    prefix: String,
}

impl Case<'_> {
    fn new(deployment: &Deployment, kind: Kind) -> Case<'_> {
        static CASES: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("case-{}:", CASES.fetch_add(1, SeqCst));
        Case { deployment, kind, prefix }
    }

    fn builder(&self) -> LockClientBuilder {
        patient(self.deployment.builder()).key_prefix(&self.prefix)
    }

    fn client(&self) -> LockClient {
        self.builder().build().unwrap()
    }

    /// The hold under test, on a new client.
    fn request(&self) -> LockRequest {
        self.kind.request(&self.client())
    }

    /// A conflicting request, on a new client.
    fn rival(&self) -> LockRequest {
        self.kind.rival(&self.client())
    }

    /// Sends `command` for the key of [`NAME`], followed by `args`.
    #[track_caller]
    fn on_key<T: FromRedisValue>(&self, command: &str, args: &[&str]) -> T {
        let key = format!("{}{NAME}", self.prefix);
        let mut connection = self.deployment.connection_for(&key);
        query(&mut connection, &[&[command, &key], args].concat())
    }

    /// Every key under the prefix, counters included.
    fn keys(&self) -> Vec<String> {
        let pattern = format!("{}*", self.prefix);
        let primaries = self.deployment.primaries().into_iter();
        primaries
            .flat_map(|node| query::<Vec<String>>(&mut node.connection(), &["KEYS", &pattern]))
            .collect()
    }

    fn lock_keys(&self) -> Vec<String> {
        let own = format!("{}\0", self.prefix);
        let mut keys = self.keys();
        keys.retain(|key| !key.starts_with(&own));
        keys
    }

    /// Has six threads on two clients take turns, half of them as rivals. `inside` runs under
    /// the lock, and is told whether the hold is one that tolerates others like it.
    fn contend(&self, inside: impl Fn(&LockGuard, bool) + Sync) {
        let clients = [self.client(), self.client()];
        in_parallel(6, |index| {
            let (client, rival) = (&clients[index % 2], index >= 3);
            let request = match rival {
                true => self.kind.rival(client),
                false => self.kind.request(client),
            };
            let request = request.wait_timeout(LONG);
            for _ in 0..20 {
                let guard = request.lock().unwrap();
                inside(&guard, self.kind == Kind::Shared && !rival);
                guard.unlock().unwrap();
            }
        });
    }
}

fn token(guard: &LockGuard) -> i64 {
    guard.fencing_token_for(NAME).unwrap()
}

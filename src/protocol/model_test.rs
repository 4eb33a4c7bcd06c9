//! Runs seeded batches of operations on the real script and on a plain model, and compares them.

#[path = "../../tests/support/server.rs"]
mod server;

use std::time::Duration;

use fastrand::Rng;
use redis::{Connection, Value, cmd};

use super::{Operation, Protocol, Reply, SOURCE, Transfer};
use crate::base::id::{Id, Ids};
use crate::base::terms::{Mode, Terms};

const NAMES: [&str; 3] = ["a", "b", "c"];
const HOUR: Duration = Duration::from_secs(3600);
const MODES: [Mode; 6] = [
    Mode::Exclusive,
    Mode::Shared,
    Mode::Shared,
    Mode::Permits { count: 1, limit: 3 },
    Mode::Permits { count: 2, limit: 3 },
    Mode::Permits { count: 1, limit: 2 },
];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Held {
    id: Id,
    mode: Mode,
    revoked: bool,
}

#[derive(Debug, Default)]
struct Model {
    holders: Vec<Held>,
    waiters: Vec<(Id, Mode)>,
    done_by: Option<Id>,
    highest_token: i64,
}

#[derive(Debug, PartialEq)]
enum Expected {
    NewGrant,
    SameGrant,
    Refused { ahead: usize },
    Applied,
    Absent,
    Revoked,
    AlreadyDone,
    MixedModes,
}

impl Model {
    fn apply(&mut self, id: Id, operation: Operation<'_>) -> Expected {
        let mine = self.holders.iter().position(|held| held.id == id);
        match (operation, mine) {
            (Operation::Lock { .. }, Some(at)) if !self.holders[at].revoked => Expected::SameGrant,
            (Operation::Lock { terms, queue, .. }, _) => {
                self.lock(id, terms, queue, mine.is_some())
            }
            (Operation::Finish(_), _) if self.done_by == Some(id) => Expected::Applied,
            (Operation::Free | Operation::Finish(_), Some(at)) => {
                self.holders.remove(at);
                if matches!(operation, Operation::Finish(_)) {
                    self.done_by = Some(id);
                }
                Expected::Applied
            }
            (Operation::Free, None) => {
                self.waiters.retain(|(waiter, _)| *waiter != id);
                Expected::Absent
            }
            (Operation::Transfer { terms, from, kind }, None) => {
                self.transfer(id, terms.mode, from, kind)
            }
            (_, None) => Expected::Absent,
            (_, Some(at)) if self.holders[at].revoked => Expected::Revoked,
            (Operation::Transfer { .. }, Some(_)) => Expected::SameGrant,
            (_, Some(at)) => {
                match operation {
                    Operation::Revoke => self.holders[at].revoked = true,
                    Operation::Downgrade(terms) => self.holders[at].mode = terms.mode,
                    _ => {}
                }
                Expected::Applied
            }
        }
    }

    fn lock(&mut self, id: Id, terms: &Terms, queue: bool, revoked: bool) -> Expected {
        let place = self.waiters.iter().position(|(waiter, _)| *waiter == id);
        let ahead = place.unwrap_or(self.waiters.len());
        let held = self.holders.iter().map(|held| held.mode);
        let all: Vec<_> = held.chain(self.waiters.iter().map(|(_, mode)| *mode)).collect();
        let others = &all[..self.holders.len() + ahead];
        let permits = |mode: &Mode| {
            if let Mode::Permits { count, .. } = mode { *count } else { 0 }
        };
        let room = match terms.mode {
            Mode::Exclusive => others.is_empty(),
            Mode::Shared => others.iter().all(|mode| *mode == Mode::Shared),
            Mode::Permits { count, .. } => {
                let total = others.iter().map(permits).sum::<u32>() + count;
                let mut entering = others[self.holders.len()..].iter().chain([&terms.mode]);
                entering.all(|mode| matches!(mode, Mode::Permits { limit, .. } if total <= *limit))
            }
        };
        let expected = if terms.remember.is_some() && self.done_by.is_some() {
            Expected::AlreadyDone
        } else if all.iter().any(|mode| mode.is_permits() != terms.mode.is_permits()) {
            Expected::MixedModes
        } else if room && !revoked {
            self.holders.push(Held { id, mode: terms.mode, revoked: false });
            Expected::NewGrant
        } else {
            Expected::Refused { ahead }
        };
        match (queue && matches!(expected, Expected::Refused { .. }), place) {
            (true, None) => self.waiters.push((id, terms.mode)),
            (false, Some(at)) => _ = self.waiters.remove(at),
            _ => {}
        }
        expected
    }

    fn transfer(&mut self, id: Id, mode: Mode, from: Id, kind: Transfer) -> Expected {
        let source = self.holders.iter().position(|held| held.id == from && held.mode == mode);
        let new = Held { id, mode, revoked: false };
        match source {
            None => return Expected::Absent,
            Some(at) if self.holders[at].revoked => return Expected::Revoked,
            Some(_) if kind == Transfer::Copy => self.holders.push(new),
            Some(at) => self.holders[at] = new,
        }
        Expected::NewGrant
    }

    fn verify(&mut self, expected: Expected, reply: Reply) {
        let actual = match reply {
            Reply::Granted(token) if token > self.highest_token => {
                self.highest_token = token;
                Expected::NewGrant
            }
            Reply::Granted(_) => Expected::SameGrant,
            Reply::Refused(refusal) => Expected::Refused { ahead: refusal.ahead as usize },
            Reply::Applied { .. } => Expected::Applied,
            Reply::Absent => Expected::Absent,
            Reply::Revoked => Expected::Revoked,
            Reply::AlreadyDone => Expected::AlreadyDone,
            Reply::MixedModes => Expected::MixedModes,
            Reply::Info(info) => panic!("unasked for: {info:?}"),
        };
        assert_eq!(actual, expected, "leaving {self:?}");
    }
}

struct Run {
    protocol: Protocol,
    connection: Connection,
    rng: Rng,
    /// Each id keeps its terms, as in the engine.
    actors: Vec<(Id, Terms)>,
    models: [Model; NAMES.len()],
}

impl Run {
    fn evaluate(&mut self, batch: &[(usize, Id, Operation<'_>)]) -> Vec<Reply> {
        let calls: Vec<_> =
            batch.iter().map(|(at, id, it)| self.protocol.call(NAMES[*at], *id, *it)).collect();
        // The model has no clock, so here a place in the queue outlasts the test.
        let source = SOURCE.replace("= 400, 250", "= 3600000, 0");
        let mut eval = cmd("EVAL");
        eval.arg(source).arg(calls.len() + 1);
        calls.iter().for_each(|call| _ = eval.arg(&call.key));
        eval.arg("counter");
        for argument in calls.iter().flat_map(|call| call.args.args_iter()) {
            let redis::Arg::Simple(bytes) = argument else { unreachable!() };
            eval.arg(bytes);
        }
        let replies = match eval.query(&mut self.connection).unwrap() {
            Value::Array(replies) => replies,
            all => vec![all; calls.len()],
        };
        replies.iter().map(|reply| Reply::parse(reply).unwrap()).collect()
    }

    /// One operation on each name, in one script.
    fn step(&mut self) {
        let actors = self.actors.clone();
        let shared = Terms { mode: Mode::Shared, ..actors[0].1.clone() };
        let mut batch = Vec::new();
        for at in 0..NAMES.len() {
            let (id, terms) = &actors[self.rng.usize(..actors.len())];
            let from = actors[self.rng.usize(..actors.len())].0;
            let waiting = self.models[at].waiters.iter().any(|(waiter, _)| waiter == id);
            let operation = match self.rng.u8(..20) {
                0..8 => Operation::Lock {
                    terms,
                    queue: self.rng.bool(),
                    ticket: self.rng.bool().then_some(0),
                },
                8 => Operation::Renew(HOUR),
                9 => Operation::Revoke,
                10 if terms.remember.is_some() => Operation::Finish(terms),
                11 if terms.mode == Mode::Exclusive => Operation::Downgrade(&shared),
                12 if !waiting => Operation::Transfer { terms, from, kind: Transfer::Move },
                13 if !waiting && terms.mode == Mode::Shared => {
                    Operation::Transfer { terms, from, kind: Transfer::Copy }
                }
                _ => Operation::Free,
            };
            batch.push((at, *id, operation));
        }
        for ((at, id, operation), reply) in batch.iter().zip(self.evaluate(&batch)) {
            let expected = self.models[*at].apply(*id, *operation);
            let reply = match (operation, reply) {
                (Operation::Free, Reply::Granted(_)) => Reply::Applied { others_next: false },
                (_, reply) => reply,
            };
            self.models[*at].verify(expected, reply);
        }
    }

    fn compare_state(&mut self, at: usize) {
        let reply = self.evaluate(&[(at, self.actors[0].0, Operation::Inspect)]).remove(0);
        let Reply::Info(info) = reply else { panic!("{reply:?}") };
        let model = &self.models[at];
        let held = |it: &crate::Holder| Held {
            id: Id::parse(&it.id).unwrap(),
            mode: it.mode,
            revoked: it.revoked,
        };
        assert_eq!(info.holders.iter().map(held).collect::<Vec<_>>(), model.holders);
        assert!(info.waiters.iter().map(|it| it.mode).eq(model.waiters.iter().map(|it| it.1)));
        assert_eq!(info.done_for.is_some(), model.done_by.is_some());
        let key = format!("{}{}", self.protocol.prefix, NAMES[at]);
        let time_to_live: i64 = cmd("PTTL").arg(key).query(&mut self.connection).unwrap();
        let empty = model.holders.is_empty() && model.waiters.is_empty() && model.done_by.is_none();
        assert!(
            if empty { time_to_live == -2 } else { time_to_live > 0 },
            "{time_to_live} {model:?}"
        );
    }
}

#[test]
fn the_script_follows_the_model() {
    let server = server::Server::start();
    for seed in 0..30 {
        println!("seed {seed}");
        let (mut rng, ids) = (Rng::with_seed(seed), Ids::new());
        let modes = [&MODES[..3], &MODES[3..], &MODES[..]][seed as usize % 3];
        let actor = |_| {
            let mode = modes[rng.usize(..modes.len())];
            let remember = (mode == Mode::Exclusive && rng.bool()).then_some(HOUR);
            let label = "a label\n% with spaces".to_owned();
            (
                ids.next(),
                Terms {
                    mode,
                    lease: HOUR,
                    auto_renew: true,
                    max_hold: Duration::MAX,
                    label,
                    remember,
                },
            )
        };
        let mut run = Run {
            protocol: Protocol {
                prefix: format!("{seed}:"),
                recover_stale_keys: false,
                lease: HOUR,
            },
            connection: server.connection(),
            actors: (0..6).map(actor).collect(),
            rng,
            models: Default::default(),
        };
        if seed % 2 == 1 {
            let ahead_of_the_clock = 1_i64 << 52;
            cmd("SET").arg("counter").arg(ahead_of_the_clock).exec(&mut run.connection).unwrap();
        } else {
            cmd("DEL").arg("counter").exec(&mut run.connection).unwrap();
        }
        for step in 0..200 {
            run.step();
            run.compare_state(step % NAMES.len());
        }
    }
}

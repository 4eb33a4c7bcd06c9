//! The ways to hold a name, so that one test serves them all.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Exclusive,
    Shared,
    Permits,
    Several,
}

impl Kind {
    /// A request of this kind for [`NAME`].
    pub fn request(self, client: &LockClient) -> LockRequest {
        self.request_for(client, NAME)
    }

    pub fn request_for(self, client: &LockClient, name: &str) -> LockRequest {
        static COMPANIONS: AtomicUsize = AtomicUsize::new(0);
        match self {
            Kind::Exclusive => client.request(name),
            Kind::Shared => client.request(name).shared(),
            Kind::Permits => client.semaphore(name, 3).permits(2),
            // The companion is free and sorts first, so a refusal has something to undo.
            Kind::Several => {
                let companion = format!("companion-{}", COMPANIONS.fetch_add(1, SeqCst));
                client.request_all([name, &companion])
            }
        }
    }

    /// A request that conflicts with [`Kind::request`] and with itself.
    pub fn rival(self, client: &LockClient) -> LockRequest {
        match self {
            Kind::Shared => client.request(NAME),
            _ => self.request(client),
        }
    }

    pub fn mode(self) -> Mode {
        match self {
            Kind::Exclusive | Kind::Several => Mode::Exclusive,
            Kind::Shared => Mode::Shared,
            Kind::Permits => Mode::Permits { count: 2, limit: 3 },
        }
    }
}

/// Runs `test` for every kind, side by side because tests mostly wait for leases.
/// A failure names the kind as its thread.
pub fn each_kind(test: impl Fn(Kind) + Sync) {
    thread::scope(|scope| {
        for kind in [Kind::Exclusive, Kind::Shared, Kind::Permits, Kind::Several] {
            let (test, thread) = (&test, thread::Builder::new().name(format!("{kind:?}")));
            thread.spawn_scoped(scope, move || test(kind)).unwrap();
        }
    });
}

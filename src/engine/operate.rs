//! Looking at locks, and ending other people's.

use std::collections::BTreeMap;

use super::Engine;
use super::store::Outcome;
use crate::base::error::{Blocker, Error};
use crate::base::id::Id;
use crate::base::info::LockInfo;
use crate::protocol::{Operation, Refusal, Reply};

impl Engine {
    pub fn inspect(&self, names: &[&str]) -> Result<Vec<LockInfo>, Error> {
        let (store, id) = (&self.store, self.ids.next());
        let call = |name: &&str| store.protocol.call(name, id, Operation::Inspect);
        let calls: Vec<_> = names.iter().map(call).collect();
        let outcomes = store.insist(&calls, &mut store.budget());
        let describe = |(name, outcome): (&&str, Outcome)| {
            let name = name.to_string();
            match outcome.reply.map_err(|fault| fault.error)? {
                Reply::Info(info) => Ok(LockInfo { name, ..*info }),
                Reply::Refused(Refusal { blocker: Blocker::Foreign(key), .. }) => {
                    Ok(LockInfo { name, foreign: Some(key), ..LockInfo::default() })
                }
                reply => Err(Error::unexpected(reply)),
            }
        };
        names.iter().zip(outcomes).map(describe).collect()
    }

    pub fn list(&self, start: &str) -> Result<Vec<LockInfo>, Error> {
        let store = &self.store;
        // SCAN may return a key twice.
        let mut held = BTreeMap::new();
        for node in store.retry(&mut store.budget(), |end| store.transport.primaries(end))? {
            let mut cursor = 0;
            loop {
                let scan = store.protocol.scan(start, cursor);
                let keys: Vec<Vec<u8>>;
                (cursor, keys) = store.retry(&mut store.budget(), |end| node.query(&scan, end))?;
                let names: Vec<_> =
                    keys.iter().filter_map(|key| store.protocol.name_of(key)).collect();
                let found = self.inspect(&names)?.into_iter().filter(LockInfo::is_held);
                held.extend(found.map(|info| (info.name.clone(), info)));
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(held.into_values().collect())
    }

    /// Whether `holder` held `name`.
    pub fn revoke(&self, name: &str, holder: Id, at_once: bool) -> Result<bool, Error> {
        let operation = if at_once { Operation::Free } else { Operation::Revoke };
        let call = self.store.protocol.call(name, holder, operation);
        let outcome = self.store.insist(&[call], &mut self.store.budget()).remove(0);
        let reply = outcome.reply.map_err(|fault| fault.error)?;
        Ok(!matches!(reply, Reply::Absent) || at_once && outcome.repeated)
    }

    pub fn health_check(&self) -> Result<(), Error> {
        let store = &self.store;
        store.retry(&mut store.budget(), |end| store.transport.probe(store.protocol.lease, end))
    }
}

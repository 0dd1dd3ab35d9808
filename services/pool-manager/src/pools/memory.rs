//! The pool-manager's own keys in etcd, and the writes that wait for a commit.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use simmer_model::{Key, Millis};
use simmer_protocol::internal::{AutoRecord, ExtraRecord, Learned};
use simmer_store::Write;

/// What one pool has learned takes up to 10 KB.
const MOST_WRITES: usize = 64;

pub enum Stored {
    Auto(Box<AutoRecord>),
    Extra(String, ExtraRecord),
}

/// What was last saved of a pool's learning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Saved {
    at: Millis,
    last_claim: Millis,
    is_awake: bool,
}

impl Saved {
    pub fn of(learned: &Learned, at: Millis) -> Self {
        Self { at, last_claim: learned.last_claim_ms, is_awake: learned.awake.is_some() }
    }

    /// In a silence nothing is learned, but the size falls.
    pub fn is_outdated_by(self, new: Self) -> bool {
        let pace = if new.last_claim == self.last_claim { 30_000 } else { 5000 };
        new.is_awake != self.is_awake || (new.is_awake && new.at >= self.at + pace)
    }
}

pub fn auto_path(pool: &Key) -> String {
    format!("auto/{pool}")
}

pub fn extra_path(pool: &Key, id: &str) -> String {
    format!("extras/{pool}/{id}")
}

/// `None` for a record that is not this release's. No safety rests on any, so it is left alone.
pub fn read(path: &str, bytes: &[u8]) -> Option<(Key, Stored)> {
    match Vec::from_iter(path.split('/'))[..] {
        ["auto", namespace, pool] => Some((
            Key::new(namespace, pool),
            Stored::Auto(Box::new(AutoRecord::decode(bytes).ok()?)),
        )),
        ["extras", namespace, pool, id] => Some((
            Key::new(namespace, pool),
            Stored::Extra(id.to_owned(), ExtraRecord::decode(bytes).ok()?),
        )),
        _ => None,
    }
}

#[derive(Debug, Default)]
pub struct Memory {
    waiting: BTreeMap<String, Option<Vec<u8>>>,
    in_flight: BTreeSet<String>,
}

impl Memory {
    pub fn put(&mut self, path: String, record: &impl Message) {
        self.waiting.insert(path, Some(record.encode_to_vec()));
    }

    pub fn delete(&mut self, path: String) {
        self.waiting.insert(path, None);
    }

    /// The next transaction. Asking for it says that the last one was committed.
    pub fn take(&mut self) -> Vec<Write> {
        let writes =
            Vec::from_iter(std::iter::from_fn(|| self.waiting.pop_first()).take(MOST_WRITES));
        self.in_flight = writes.iter().map(|(path, _)| path.clone()).collect();
        writes
    }

    pub fn is_committed(&self, path: &str) -> bool {
        !self.waiting.contains_key(path) && !self.in_flight.contains(path)
    }
}

//! One pool's pods that are not retired, sorted by what they are good for.

pub mod plan;

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Ready,
    /// Ready, and offered last.
    Reluctant,
    Starting,
    /// Not ready, and Kubernetes says why.
    Stuck,
    /// Probably gone, finished or on a bad node.
    Doubtful,
    /// Named in the ledger, and not known to exist.
    Unborn,
    Claimed,
}

impl Shelf {
    /// In the order in which they are offered.
    pub const WARM: &[Self] = &[Self::Ready, Self::Reluctant];
    pub const COMING: &[Self] = &[Self::Starting, Self::Stuck];
    /// In the order in which they are given up.
    pub const UNREADY: &[Self] = &[Self::Doubtful, Self::Unborn, Self::Stuck, Self::Starting];
    pub const UNCLAIMED: &[Self] =
        &[Self::Doubtful, Self::Unborn, Self::Stuck, Self::Starting, Self::Reluctant, Self::Ready];
}

/// Picks pods by their template.
#[derive(Clone, Copy, Debug)]
pub enum Revision<'a> {
    Any,
    Is(&'a str),
    Not(&'a str),
}

/// A pod's birth stamp, which orders pods by age, and its name.
type Entry = (u64, String);

#[derive(Debug, Default)]
pub struct Stock(BTreeMap<(Shelf, String), BTreeSet<Entry>>);

impl Stock {
    pub fn shift(
        &mut self,
        name: &str,
        born: u64,
        revision: &str,
        from: Option<Shelf>,
        to: Option<Shelf>,
    ) {
        let entry = (born, name.to_owned());
        if let Some(place) = from.map(|shelf| (shelf, revision.to_owned()))
            && let Some(pods) = self.0.get_mut(&place)
            && pods.remove(&entry)
            && pods.is_empty()
        {
            self.0.remove(&place);
        }
        if let Some(shelf) = to {
            self.0.entry((shelf, revision.to_owned())).or_default().insert(entry);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self, shelves: &[Shelf], revision: Revision<'_>) -> u32 {
        self.select(shelves, revision).map(|pods| pods.len() as u32).sum()
    }

    /// Shelf by shelf, oldest first.
    pub fn oldest<'a>(
        &'a self,
        shelves: &'a [Shelf],
        revision: Revision<'a>,
    ) -> impl Iterator<Item = &'a str> {
        self.select(shelves, revision).flatten().map(|(_, name)| name.as_str())
    }

    /// The newest pod on the first shelf that has any.
    pub fn newest<'a>(&'a self, shelves: &'a [Shelf], revision: Revision<'a>) -> Option<&'a str> {
        self.select(shelves, revision).find_map(BTreeSet::last).map(|(_, name)| name.as_str())
    }

    /// The pod for the next claim: on a good node if possible, then of the current template.
    pub fn best<'a>(&'a self, current: &'a str) -> Option<&'a str> {
        Shelf::WARM.chunks(1).find_map(|shelf| {
            self.oldest(shelf, Revision::Is(current))
                .chain(self.oldest(shelf, Revision::Not(current)))
                .next()
        })
    }

    fn select<'a>(
        &'a self,
        shelves: &'a [Shelf],
        revision: Revision<'a>,
    ) -> impl Iterator<Item = &'a BTreeSet<Entry>> {
        let fits = move |other: &str| match revision {
            Revision::Any => true,
            Revision::Is(wanted) => other == wanted,
            Revision::Not(unwanted) => other != unwanted,
        };
        shelves.iter().flat_map(move |wanted| {
            self.0
                .iter()
                .filter(move |((shelf, other), _)| shelf == wanted && fits(other))
                .map(|(_, pods)| pods)
        })
    }
}

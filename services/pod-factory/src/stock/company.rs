//! Whether claims can be on one pod.

use simmer_model::metadata::{self, Pairs};
use simmer_protocol::v1::{Claim, Error, ErrorCode};

use crate::command::Part;

/// Of each kind, from all of a pod's claims.
const MOST_KEYS: usize = 256;
/// Kubernetes takes 256 KiB of annotations, and the template and the lists of keys need room too.
const MOST_BYTES: usize = 64 << 10;

/// What keeps a claim from the others on a pod.
#[derive(Debug)]
pub enum Clash<'a> {
    /// Another claim wants another value for this key.
    Value(Part, &'a str),
    Amount(Part),
}

/// All that the claims on a pod want there, labels that are held back included.
#[derive(Debug, Default, PartialEq)]
pub struct Company {
    labels: Pairs,
    annotations: Pairs,
}

impl Company {
    pub fn of<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Self {
        let mut company = Self::default();
        claims.into_iter().for_each(|claim| company.add(claim));
        company
    }

    pub fn add(&mut self, claim: &Claim) {
        self.labels.extend(claim.labels.clone());
        self.annotations.extend(claim.annotations.clone());
    }

    pub fn clash<'a>(&self, claim: &'a Claim) -> Option<Clash<'a>> {
        clash(Part::Labels, &self.labels, &claim.labels)
            .or_else(|| clash(Part::Annotations, &self.annotations, &claim.annotations))
    }
}

fn clash<'a>(part: Part, there: &Pairs, more: &'a Pairs) -> Option<Clash<'a>> {
    let (mut keys, mut bytes) = (there.len(), metadata::bytes(there));
    for (key, value) in more {
        match there.get(key) {
            Some(other) if other != value => return Some(Clash::Value(part, key)),
            Some(_) => {}
            None => (keys, bytes) = (keys + 1, bytes + key.len() + value.len()),
        }
    }
    (keys > MOST_KEYS || bytes > MOST_BYTES).then_some(Clash::Amount(part))
}

impl From<Clash<'_>> for Error {
    fn from(clash: Clash<'_>) -> Self {
        let (part, message) = match clash {
            Clash::Value(part, key) => (
                part,
                format!("another claim on the pod has another value for the {} {key}", part.noun()),
            ),
            Clash::Amount(part) => {
                let limit = format!("{MOST_KEYS} keys or {MOST_BYTES} bytes");
                (part, format!("the pod's claims would pass {limit} of {}", part.field()))
            }
        };
        Self::new(ErrorCode::FailedPrecondition, "METADATA_CONFLICT", message).at(part.field())
    }
}

//! Work on one pod that the state asks of the shell, and how it went.

use simmer_bus::Trace;
use simmer_model::Key;
use simmer_protocol::internal::{PatchRequest, PodFact};
use simmer_protocol::v1::Error;
use simmer_resources::Failure;

use crate::agenda::Lane;

#[derive(Debug)]
pub struct Job {
    pub pod: Key,
    pub lane: Lane,
    pub work: Work,
    pub trace: Trace,
    /// What the API server says of such a pod can quote its claim's overrides.
    pub overridden: bool,
}

#[derive(Debug)]
pub enum Work {
    Create(serde_json::Value),
    /// A live GET of the pod, and of its node. `uid` is what the ledger had when it asked.
    Confirm {
        uid: String,
    },
    Patch {
        request: PatchRequest,
        stamp: u64,
    },
    /// A strategic merge patch.
    Resize(serde_json::Value),
    Delete {
        uid: String,
        grace_seconds: Option<u32>,
    },
}

#[derive(Debug)]
pub struct Done {
    pub pod: Key,
    pub lane: Lane,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    /// The new pod's UID.
    Created(Result<String, Failure>),
    Confirmed {
        uid: String,
        found: Result<Option<Box<Sighting>>, Failure>,
    },
    /// The pod's resource version with `stamp` on it.
    Patched {
        stamp: u64,
        version: Result<u64, Error>,
    },
    Resized(Result<(), Failure>),
    Deleted(Result<(), Failure>),
}

#[derive(Debug)]
pub struct Sighting {
    pub fact: PodFact,
    pub node_is_gone: bool,
}

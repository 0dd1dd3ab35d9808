//! One pod's life in the ledger: named, seen, claimed, retired, forgotten.

use simmer_bus::Trace;
use simmer_model::metadata::{SEAL, Wanted};
use simmer_model::{Backoff, Key, Millis, Versioned};
use simmer_protocol::facts::Fact;
use simmer_protocol::internal::{Cause, PodFact, PodRecord, PodState};
use simmer_protocol::v1::ClaimState;

use super::{AFTERLIFE, Caller, Factory};
use crate::agenda::Lane;
use crate::stock::Shelf;
use crate::view::Standing;

/// A pod's record, and what this term has learned about it.
#[derive(Debug, Default)]
pub(super) struct Pod {
    pub record: PodRecord,
    pub shelf: Option<Shelf>,
    pub trace: Trace,
    pub queued: Option<Lane>,
    /// One job runs at a time for a pod.
    pub busy: bool,
    pub backoff: Backoff,
    /// Whether the pod exists is unknown, so a live GET must come first.
    pub in_doubt: bool,
    /// The API server has spoken more lately than the view. Until this time, believe it.
    pub settled_until: Millis,
    /// The last stamp that the label-patcher wrote, and the version that it made.
    pub patched: Option<(u64, u64)>,
    /// A live GET showed that its labels have drifted out of the watcher's sight.
    pub unlisted: bool,
    pub deleted: bool,
    /// Retired in an earlier term, which most likely deleted it.
    pub inherited: bool,
    /// When this term created it.
    pub created_at: Option<Millis>,
    /// The last create or sighting.
    pub touched_at: Millis,
}

/// The next thing that a pod needs. Creates are its pool's business.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    Confirm,
    Patch,
    Delete,
    Forget,
    Wait(Option<Millis>),
}

impl Pod {
    /// An earlier term may have sent the create of a pod with no UID.
    pub fn loaded(record: PodRecord, now: Millis) -> Self {
        let (in_doubt, inherited) = (record.uid.is_empty(), record.state() == PodState::Retired);
        Self { record, in_doubt, inherited, touched_at: now, ..Self::default() }
    }
}

impl<C: Caller> Factory<'_, C> {
    /// A pod's facts have changed. What bears on offers is done at once, and the rest in a step.
    pub(super) fn notice(&mut self, key: &Key) {
        self.check_stamp(key);
        if let Some(pod) = self.pods.get_mut(key) {
            if pod.record.state() != PodState::Retired {
                pod.settled_until = 0;
            }
            self.shelve(key);
        }
        self.pods_to_examine.insert(key.clone());
    }

    /// The one way to change a pod's record: it also writes it and moves the pod to its shelf.
    pub(super) fn change_pod(&mut self, key: &Key, change: impl FnOnce(&mut Pod)) {
        let Some(pod) = self.pods.get_mut(key) else { return };
        change(pod);
        self.journal.put(key, &pod.record);
        self.shelve(key);
        self.pods_to_examine.insert(key.clone());
    }

    pub(super) fn retire(&mut self, key: &Key) {
        let now = self.now;
        self.change_pod(key, |pod| {
            pod.record.set_state(PodState::Retired);
            (pod.touched_at, pod.settled_until, pod.backoff) = (now, 0, Backoff::default());
        });
    }

    pub(super) fn shelve(&mut self, key: &Key) {
        let Some(pod) = self.pods.get_mut(key) else { return };
        let PodRecord { uid, pool, revision, birth_stamp, .. } = &pod.record;
        let shelf = match pod.record.state() {
            PodState::Retired | PodState::Unspecified => None,
            PodState::Claimed => Some(Shelf::Claimed),
            PodState::Idle if uid.is_empty() => Some(Shelf::Unborn),
            PodState::Idle => Some(match self.view.standing(key, uid) {
                _ if pod.in_doubt => Shelf::Doubtful,
                Standing::Ready => Shelf::Ready,
                Standing::Reluctant => Shelf::Reluctant,
                Standing::Starting => Shelf::Starting,
                Standing::Stuck => Shelf::Stuck,
                // The view has not caught up with its create.
                Standing::Suspect if self.now < pod.settled_until => Shelf::Starting,
                Standing::Suspect | Standing::Stranded => Shelf::Doubtful,
            }),
        };
        if shelf != pod.shelf {
            let pool_key = key.sibling(pool);
            let stock = &mut self.pools.entry(pool_key.clone()).or_default().stock;
            stock.shift(&key.name, *birth_stamp, revision, pod.shelf, shelf);
            pod.shelf = shelf;
            self.pool_changed(&pool_key);
        }
    }

    /// Acts on what the view shows of a pod, and queues the job that it needs.
    pub(super) fn examine(&mut self, key: &Key) {
        if !self.may_act() {
            return;
        }
        if let Some(fact) = self.view.pods.get(key).filter(|fact| self.is_newborn(key, fact)) {
            self.adopt(key, fact.uid().to_owned());
        }
        self.check_stranger(key);
        self.shelve(key);
        let Some(pod) = self.pods.get(key) else { return };
        match pod.record.state() {
            PodState::Claimed => self.follow_pod(&key.sibling(&pod.record.claim), key),
            PodState::Idle if self.view.standing(key, &pod.record.uid) == Standing::Stranded => {
                self.lose_idle(
                    key,
                    Cause::new(
                        "NODE_UNFIT",
                        "the pod's node is not ready, is cordoned or is tainted",
                    ),
                );
            }
            _ => {}
        }
        match self.need(key) {
            Need::Wait(until) => self.pod_timers.set(key, until),
            Need::Forget => {
                self.pods.remove(key);
                self.pod_timers.set(key, None);
                self.journal.delete::<PodRecord>(key);
            }
            need => self.queue(key, &need),
        }
    }

    /// Whether `fact` shows a pod that one of our creates made, and whose UID the record lacks.
    /// A create that lands after its pod was retired and deleted makes a second such pod.
    pub(super) fn is_newborn(&self, key: &Key, fact: &PodFact) -> bool {
        self.pods.get(key).map(|pod| &pod.record).is_some_and(|record| {
            record.uid != fact.uid()
                && (record.uid.is_empty() || record.state() == PodState::Retired)
                && fact.stamp() == Some(self.journal.stamp(record.birth_stamp))
        })
    }

    pub(super) fn adopt(&mut self, key: &Key, uid: String) {
        self.change_pod(key, |pod| {
            (pod.record.uid, pod.in_doubt, pod.deleted) = (uid, false, false)
        });
    }

    pub(super) fn need(&self, key: &Key) -> Need {
        let Some(pod) = self.pods.get(key).filter(|pod| !pod.busy) else { return Need::Wait(None) };
        let uid = &pod.record.uid;
        let from = |at: Millis, need: Need| match at.max(pod.backoff.until()) {
            at if at > self.now => Need::Wait(Some(at)),
            _ => need,
        };
        if pod.record.state() == PodState::Retired {
            return match self.view.pod(key, uid) {
                Some(fact) if fact.terminating => Need::Wait(None),
                Some(_) => from(pod.settled_until, Need::Delete),
                // A pod can be out of the watcher's sight, so none is forgotten without a delete.
                None if !pod.deleted && !uid.is_empty() => {
                    from(if pod.inherited { pod.touched_at + AFTERLIFE } else { 0 }, Need::Delete)
                }
                // A stale view could hide a sighting. The survey that ends it comes back here.
                None if self.view.problem(self.now).is_some() => Need::Wait(None),
                None => from(pod.touched_at + AFTERLIFE, Need::Forget),
            };
        }
        let suspect = !uid.is_empty() && self.view.standing(key, uid) == Standing::Suspect;
        if pod.in_doubt || (suspect && self.now >= pod.settled_until) {
            from(0, Need::Confirm)
        } else if !uid.is_empty() && !self.is_labeled(key) {
            from(0, Need::Patch)
        } else {
            Need::Wait(suspect.then_some(pod.settled_until))
        }
    }

    fn queue(&mut self, key: &Key, need: &Need) {
        let claim = self.pods.get(key).and_then(|pod| self.claim(&key.sibling(&pod.record.claim)));
        let lane = match (need, claim.map(|claim| claim.state())) {
            (Need::Patch, Some(ClaimState::Pending)) | (Need::Confirm, Some(_)) => Lane::Urgent,
            (Need::Patch, _) => Lane::Labels,
            _ => Lane::Chores,
        };
        if self.pods.get_mut(key).is_some_and(|pod| pod.queued.replace(lane) != Some(lane)) {
            self.agenda.push(lane, key.clone(), self.now);
        }
    }

    pub(super) fn wanted(&self, key: &Key, record: &PodRecord) -> Wanted {
        let mut wanted = match self.claim(&key.sibling(&record.claim)) {
            Some(claim) => {
                Wanted::claimed(&record.pool, &record.revision, &claim.id, &claim.labels)
            }
            None => Wanted::idle(&record.pool, &record.revision),
        };
        wanted.annotations.insert(SEAL.to_owned(), self.journal.seal(key, record.stamp));
        wanted
    }

    /// Whether the pod has its wanted metadata, by the newest word on it.
    pub(super) fn is_labeled(&self, key: &Key) -> bool {
        let Some(Pod { record, patched, unlisted: false, .. }) = self.pods.get(key) else {
            return false;
        };
        let patched = patched.filter(|(stamp, _)| *stamp == record.stamp);
        match self.view.pod(key, &record.uid) {
            None => patched.is_some() || record.stamp == record.birth_stamp,
            Some(fact) if patched.is_some_and(|(_, version)| fact.version() <= version) => true,
            Some(fact) => self.bears_wanted(key, record, fact),
        }
    }

    pub(super) fn bears_wanted(&self, key: &Key, record: &PodRecord, fact: &PodFact) -> bool {
        fact.stamp() == Some(self.journal.stamp(record.stamp))
            && self.wanted(key, record).is_met_by(&fact.labels, &fact.annotations)
    }
}

//! What the result of a job means for its pod.

use simmer_model::{Backoff, Key, Millis};
use simmer_protocol::facts::Fact;
use simmer_protocol::internal::{Cause, PodPhase, PodState};
use simmer_protocol::v1::{ClaimState, ErrorCode};
use simmer_resources::Failure;

use super::pools::Trouble;
use super::{Caller, Factory};
use crate::job::{Done, Outcome, Sighting};

/// How long the view gets to catch up with what the API server has just said.
const VIEW_LAG: Millis = 5000;

impl<C: Caller> Factory<'_, C> {
    pub fn finish(&mut self, Done { pod: key, lane, outcome }: Done, now: Millis) {
        self.now = now;
        self.agenda.finished(lane);
        self.pods_to_examine.insert(key.clone());
        let Some(pod) = self.pods.get_mut(&key) else { return };
        pod.busy = false;
        match outcome {
            Outcome::Created(result) => self.created(&key, result),
            // A GET made before the UID was known may have come before the create.
            Outcome::Confirmed { uid, .. } if uid != pod.record.uid => {}
            Outcome::Confirmed { found: Ok(found), .. } => {
                (pod.in_doubt, pod.backoff) = (false, Backoff::default());
                self.confirmed(&key, found.as_deref());
            }
            Outcome::Patched { stamp, version: Ok(version) } => {
                (pod.patched, pod.unlisted, pod.backoff) =
                    (Some((stamp, version)), false, Backoff::default());
            }
            Outcome::Patched { version: Err(error), .. } => {
                pod.in_doubt |= error.code() == ErrorCode::NotFound;
                pod.backoff.fail(now);
            }
            Outcome::Deleted(Ok(())) => {
                (pod.deleted, pod.settled_until) = (true, now + VIEW_LAG);
                // It may have freed the quota that its pool is waiting for.
                let pool_key = key.sibling(&pod.record.pool);
                if let Some(pool) =
                    self.pools.get_mut(&pool_key).filter(|pool| pool.refusals.cause.is_some())
                {
                    pool.refusals.backoff = Backoff::default();
                    self.pool_changed(&pool_key);
                }
            }
            Outcome::Confirmed { found: Err(_), .. } | Outcome::Deleted(Err(_)) => {
                pod.backoff.fail(now)
            }
        }
        self.shelve(&key);
    }

    fn created(&mut self, key: &Key, result: Result<String, Failure>) {
        let Some(pod) = self.pods.get_mut(key) else { return };
        let pool_key = key.sibling(&pod.record.pool);
        let pool = self.pools.entry(pool_key.clone()).or_default();
        pool.creates_in_flight = pool.creates_in_flight.saturating_sub(1);
        pod.touched_at = self.now;
        match result {
            Ok(uid) => {
                pool.refusals = Trouble::default();
                if pod.record.uid.is_empty() {
                    if pod.record.state() != PodState::Retired {
                        pod.settled_until = self.now + VIEW_LAG;
                    }
                    self.adopt(key, uid);
                }
            }
            Err(failure) => {
                let exists = failure.reason == "AlreadyExists";
                pod.in_doubt = pod.record.uid.is_empty() && (exists || !failure.is_refusal());
                // A refusal of the last template says nothing about this one.
                if !exists && pod.record.revision == pool.revision() {
                    pool.refusals.note(refusal(key, &failure), self.now);
                }
            }
        }
        self.pool_changed(&pool_key);
    }

    fn confirmed(&mut self, key: &Key, found: Option<&Sighting>) {
        if let Some(Sighting { fact, .. }) = found.filter(|found| self.is_newborn(key, &found.fact))
        {
            self.adopt(key, fact.uid().to_owned());
        }
        let Some(pod) = self.pods.get(key).filter(|pod| pod.record.state() != PodState::Retired)
        else {
            return;
        };
        if self.distrust().is_some() {
            return;
        }
        if pod.record.uid.is_empty() {
            return match found {
                // The name is someone else's.
                Some(_) => self.retire(key),
                None => self.pool_changed(&key.sibling(&pod.record.pool)),
            };
        }
        let found = found.filter(|found| found.fact.uid() == pod.record.uid);
        let Some((state, cause)) = ending(found) else {
            let unlisted =
                found.is_some_and(|found| !self.bears_wanted(key, &pod.record, &found.fact));
            if let Some(pod) = self.pods.get_mut(key) {
                (pod.unlisted, pod.settled_until) = (unlisted, self.now + VIEW_LAG);
            }
            return;
        };
        if pod.record.state() == PodState::Claimed {
            let exit_code =
                found.filter(|_| state != ClaimState::Lost).and_then(|found| found.fact.exit_code);
            self.end(&key.sibling(&pod.record.claim), state, cause, exit_code);
        } else {
            self.lose_idle(key, cause);
        }
        if let Some(pod) =
            self.pods.get_mut(key).filter(|_| found.is_none_or(|found| found.fact.terminating))
        {
            (pod.deleted, pod.settled_until) = (true, self.now + VIEW_LAG);
        }
    }
}

/// How a claim on this pod ends, if the pod is over.
fn ending(found: Option<&Sighting>) -> Option<(ClaimState, Cause)> {
    let Some(Sighting { fact, node_is_gone }) = found else {
        return Some((ClaimState::Lost, Cause::new("POD_DELETED", "the pod was deleted")));
    };
    let exit = fact.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
    let detail =
        fact.cause.as_ref().map(|cause| format!(": {}", cause.message)).unwrap_or_default();
    let over = fact.terminating || fact.phase() != PodPhase::Unspecified;
    let (state, reason, message) = match fact.phase() {
        _ if over && fact.disrupted => {
            (ClaimState::Lost, "POD_DISRUPTED", format!("the pod was evicted or preempted{detail}"))
        }
        _ if fact.terminating => {
            (ClaimState::Lost, "POD_DELETED", "the pod was deleted".to_owned())
        }
        PodPhase::Succeeded => {
            (ClaimState::Completed, "POD_SUCCEEDED", "the pod succeeded".to_owned())
        }
        PodPhase::Failed => {
            (ClaimState::Failed, "POD_FAILED", format!("the pod failed{exit}{detail}"))
        }
        _ if *node_is_gone => (
            ClaimState::Lost,
            "NODE_DELETED",
            format!("the pod's node, {}, does not exist", fact.node),
        ),
        _ => return None,
    };
    Some((state, Cause::new(reason, message)))
}

/// The API server's words, without the pod's name, so that the same refusal reads the same.
fn refusal(pod: &Key, failure: &Failure) -> Cause {
    let reason = match failure.code {
        Some(403) if failure.message.contains("quota") => "QUOTA",
        _ if failure.is_refusal() && !matches!(failure.code, Some(409 | 429)) => "CREATE_REFUSED",
        _ => "KUBERNETES_UNAVAILABLE",
    };
    Cause::new(reason, failure.message.replace(&format!(" \"{}\"", pod.name), ""))
}

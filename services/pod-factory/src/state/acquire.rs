//! Giving a claim a pod, at once or from its pool's queue.

use simmer_bus::Trace;
use simmer_model::{Key, Millis};
use simmer_protocol::internal::{ClaimRecord, PodState};
use simmer_protocol::time;
use simmer_protocol::v1::{Claim, ClaimState, Error, ErrorCode, WaitFor};

use super::{Answer, Caller, Factory};
use crate::command::{Acquire, label_not_allowed};
use crate::stock::{Revision, Shelf};

const DEFAULT_TTL: Millis = 60 * 60_000;
/// For one claim. A client that resends to one inbox counts once.
const MOST_WAITERS: usize = 64;

impl<C: Caller> Factory<'_, C> {
    pub(super) fn acquire(&mut self, key: Key, request: Acquire, caller: C, trace: Trace) {
        self.agenda.note_claim(self.now);
        let wait_for = request.wait_for;
        let admitted = match self.claims.get(&key) {
            Some(record) => check_repeat(record, &request).and_then(|()| self.check_trusted()),
            None => self.admit(&key, request, trace),
        };
        match admitted.and_then(|()| self.outcome(&key, wait_for)).transpose() {
            Some(outcome) => self.replies.push((caller, outcome.map(Answer::Claim))),
            None => self.join_wait(key, caller, wait_for),
        }
    }

    /// Records a new claim, with a warm pod or in the queue. A refusal writes nothing.
    fn admit(&mut self, key: &Key, request: Acquire, trace: Trace) -> Result<(), Error> {
        self.check_may_offer()?;
        self.check_ledger_room()?;
        let pool_key = key.sibling(&request.pool);
        let found =
            self.pools.get_mut(&pool_key).and_then(|pool| Some((pool.target.clone()?, pool)));
        let (target, pool) = found.ok_or_else(|| {
            // The factory never hears of a pool that has had no valid spec.
            let error = Error::pool_not_found(&pool_key).at("pool");
            Error { message: format!("{}, or its spec is invalid", error.message), ..error }
        })?;
        if let Some(label) =
            target.template_labels.iter().find(|label| request.labels.contains_key(*label))
        {
            return Err(label_not_allowed(label, "the pool's template sets it"));
        }
        // Warm pods belong to the claims in the queue first.
        let spare = pool.stock.count(Shelf::WARM, Revision::Any) as usize > pool.queue.len();
        let warm =
            pool.stock.best(&target.revision).filter(|_| spare).map(|name| key.sibling(name));
        if warm.is_none() && request.fail_on_empty {
            let message = format!("pool {} has no warm pod", request.pool);
            return Err(Error::new(ErrorCode::ResourceExhausted, "POOL_EMPTY", message));
        }
        if warm.is_none() && pool.queue.len() >= self.limits.waiting {
            let message =
                format!("{} claims already wait for pool {}", pool.queue.len(), request.pool);
            return Err(Error::new(ErrorCode::ResourceExhausted, "QUEUE_FULL", message));
        }

        let claim = Claim {
            id: key.name.clone(),
            namespace: key.namespace.clone(),
            pool: request.pool,
            state: ClaimState::Pending.into(),
            warm: warm.is_some(),
            labels: request.labels,
            ttl: Some(time::duration(request.ttl.or(target.claim_ttl_ms).unwrap_or(DEFAULT_TTL))),
            created_at: Some(time::timestamp(self.now)),
            ..Claim::default()
        };
        let ticket = pool.queue.last_key_value().map_or(1, |(last, _)| last + 1);
        let record = ClaimRecord {
            claim: Some(claim),
            shape: request.shape,
            wait_for: request.wait_for.into(),
            deadline_ms: self.now + request.timeout,
            ticket,
        };
        self.claims.insert(key.clone(), record);
        match warm {
            Some(pod) => self.assign(key, &pod, trace),
            None => {
                pool.enqueue(ticket, &key.name, request.wait_for, trace);
                self.pool_changed(&pool_key);
                self.change_claim(key, |_| {});
            }
        }
        Ok(())
    }

    /// Gives a pod to the first claim in the queue that can use one. Returns whether it did.
    pub(super) fn serve_queue(&mut self, pool_key: &Key) -> bool {
        if self.check_may_offer().is_err() {
            return false;
        }
        let Some(pool) = self.pools.get_mut(pool_key) else { return false };
        let Some(target) = pool.target.clone() else { return false };
        let current = Revision::Is(&target.revision);
        let warm = || Some((*pool.queue.first_key_value()?.0, pool.stock.best(&target.revision)?));
        // Others take whichever pod is ready first. One that asked for a pod as soon as
        // it exists gets one of its own, if that leaves one for each claim ahead of it.
        let coming = || {
            let mut covered =
                pool.queue.iter().take(pool.stock.count(Shelf::COMING, current) as usize);
            let (ticket, _) = covered.find(|(_, place)| place.takes_unready)?;
            Some((*ticket, pool.stock.newest(Shelf::COMING, current)?))
        };
        let Some((ticket, pod)) = warm().or_else(coming) else { return false };
        let pod = pool_key.sibling(pod);
        let Some(place) = pool.queue.remove(&ticket) else { return false };
        self.assign(&pool_key.sibling(place.claim), &pod, place.trace);
        true
    }

    /// The one place where a pod becomes a claim's. It takes pods from the
    /// unclaimed shelves alone, and the pod never returns to them.
    fn assign(&mut self, key: &Key, pod_key: &Key, trace: Trace) {
        let stamp = self.journal.next_stamp();
        self.change_pod(pod_key, |pod| {
            pod.record.set_state(PodState::Claimed);
            pod.record.claim.clone_from(&key.name);
            pod.record.stamp = stamp;
            pod.trace = trace;
        });
        self.follow_pod(key, pod_key);
    }

    /// Brings a claim up to date with its pod, and binds it once the pod is as it asked.
    pub(super) fn follow_pod(&mut self, key: &Key, pod_key: &Key) {
        let (Some(record), Some(pod)) = (self.claims.get(key), self.pods.get(pod_key)) else {
            return;
        };
        let Some(claim) = &record.claim else { return };
        let (uid, now) = (&pod.record.uid, self.now);
        let binds = claim.state() == ClaimState::Pending
            && self.view.standing(pod_key, uid).is_offerable()
            && (record.wait_for() != WaitFor::Labeled || self.is_labeled(pod_key))
            && self.check_may_offer().is_ok();
        let fact = self.view.pod(pod_key, uid);
        if fact.is_none() && claim.pod.is_some() {
            return;
        }
        let described = Some(self.view.describe(pod_key, uid, &pod.record.revision));
        let restarts = fact.map_or(0, |fact| fact.restarts);
        if !binds && claim.pod == described && claim.restarts == restarts {
            return;
        }
        self.change_claim(key, |claim| {
            (claim.pod, claim.restarts) = (described, restarts);
            if binds {
                claim.set_state(ClaimState::Bound);
                claim.bound_at = Some(time::timestamp(now));
                super::claims::restart_ttl(claim, now);
            }
        });
        for (caller, wait_for) in self.waiters.remove(key).unwrap_or_default() {
            match self.outcome(key, wait_for).transpose() {
                Some(outcome) => self.replies.push((caller, outcome.map(Answer::Claim))),
                None => self.join_wait(key.clone(), caller, wait_for),
            }
        }
    }

    /// What to tell a caller who waits for a live claim, or `None` if it is to wait on.
    fn outcome(&self, key: &Key, wait_for: WaitFor) -> Result<Option<Claim>, Error> {
        let claim = self.get(key)?;
        let Some(pod) = &claim.pod else { return Ok(None) };
        match (claim.state(), wait_for) {
            (_, WaitFor::Created) => Ok(Some(claim)),
            (ClaimState::Pending, _) => Ok(None),
            // The claim was made without this wait. The caller's retries do the waiting.
            (_, WaitFor::Labeled) if !self.is_labeled(&key.sibling(&pod.name)) => {
                Err(Error::unavailable(
                    "LABELS_PENDING",
                    "the claim is bound, and its labels are not on the pod yet",
                ))
            }
            _ => Ok(Some(claim)),
        }
    }

    fn join_wait(&mut self, key: Key, caller: C, wait_for: WaitFor) {
        let waiters = self.waiters.entry(key).or_default();
        waiters.retain(|(other, wish)| other.inbox() != caller.inbox() || *wish != wait_for);
        // The oldest is the likeliest to have been given up by a client that resends.
        if waiters.len() >= MOST_WAITERS {
            let message = format!("{MOST_WAITERS} later requests wait for this claim");
            let error = Error::new(ErrorCode::ResourceExhausted, "TOO_MANY_WAITERS", message);
            self.replies.push((waiters.remove(0).0, Err(error)));
        }
        waiters.push((caller, wait_for));
    }
}

/// Whether `request` is the one that made the claim, sent again.
fn check_repeat(record: &ClaimRecord, request: &Acquire) -> Result<(), Error> {
    let Some(claim) = &record.claim else { return Ok(()) };
    let Claim { id, pool, message, .. } = claim;
    let (code, reason, message) = if !claim.state().is_live() {
        (ErrorCode::FailedPrecondition, "CLAIM_ENDED", format!("claim {id} has ended ({message})"))
    } else if *pool != request.pool {
        (ErrorCode::AlreadyExists, "ID_IN_USE", format!("claim {id} exists in pool {pool}"))
    } else if record.shape != request.shape {
        (ErrorCode::AlreadyExists, "ID_IN_USE", format!("claim {id} exists with other labels"))
    } else {
        return Ok(());
    };
    Err(Error::new(code, reason, format_args!("{message}: use a new id")).at("id"))
}

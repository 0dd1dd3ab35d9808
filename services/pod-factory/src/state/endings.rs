//! How claims end, and when their records go.

use simmer_model::{Key, Millis};
use simmer_protocol::internal::{Cause, ClaimRecord};
use simmer_protocol::time;
use simmer_protocol::v1::{Claim, ClaimState, Error, ErrorCode, Pod};

use super::{AFTERLIFE, Caller, Factory, INTERRUPTION, claims};

/// After an outage every holder gets its TTL to renew in, or this if that is longer.
const LONGEST_GRACE: Millis = 60_000;

/// When the claim next needs a look.
pub(super) fn due(record: &ClaimRecord) -> Option<Millis> {
    let claim = record.claim.as_ref()?;
    match claim.state() {
        ClaimState::Pending => Some(record.deadline_ms),
        state if state.is_live() => claim.expires_at.map(time::from_timestamp),
        _ => Some(claim.ended_at.map_or(0, time::from_timestamp) + AFTERLIFE),
    }
}

impl<C: Caller> Factory<'_, C> {
    pub(super) fn check_deadline(&mut self, key: &Key) {
        let Some((claim, due)) = self.claim(key).zip(self.claims.get(key).and_then(due)) else {
            return;
        };
        if !claim.state().is_live() {
            self.claims.remove(key);
            return self.journal.delete::<ClaimRecord>(key);
        }
        if !self.may_act() || self.backlog {
            let pause = if self.backlog { 100 } else { INTERRUPTION };
            return self.claim_timers.set(key, Some(self.now + pause));
        }
        if claim.state() == ClaimState::Pending {
            let cause = self.why_pending(key, claim);
            self.refuse_waiters(key, ErrorCode::DeadlineExceeded, &cause);
            return self.end(key, ClaimState::Failed, cause, None);
        }
        // A renewal may be lost in a bus that is down. A watcher's heartbeat from
        // after the deadline shows that the bus was up when the deadline passed.
        let due = due.max(self.reachable_since + claims::ttl(claim).min(LONGEST_GRACE));
        match self.view.age(self.now) {
            Some(age) if self.now - age >= due => {
                self.end(
                    key,
                    ClaimState::Expired,
                    Cause::new("EXPIRED", "it was not renewed within its TTL"),
                    None,
                );
            }
            Some(age) if age <= INTERRUPTION => {
                self.claim_timers.set(key, Some(due.max(self.now + 100)))
            }
            _ => self.claim_timers.set(key, Some(due.max(self.now + INTERRUPTION))),
        }
    }

    fn why_pending(&self, key: &Key, claim: &Claim) -> Cause {
        let cause = match &claim.pod {
            Some(pod) => {
                let pod_key = key.sibling(&pod.name);
                if self.view.standing(&pod_key, &pod.uid).is_offerable()
                    && !self.is_labeled(&pod_key)
                {
                    return Cause::new(
                        "LABELS_PENDING",
                        "the pod's labels were not written in time",
                    );
                }
                self.view.pod(&pod_key, &pod.uid).and_then(|fact| fact.cause.clone())
            }
            None => self.why_short(&key.sibling(&claim.pool)),
        };
        match cause {
            Some(Cause { reason, message }) => {
                Cause::new(&reason, format_args!("no pod was ready in time: {message}"))
            }
            None => Cause::new("TIMEOUT", "no pod was ready in time"),
        }
    }

    /// Ends a claim and retires its pod, in the same transaction.
    pub(super) fn end(
        &mut self,
        key: &Key,
        state: ClaimState,
        cause: Cause,
        exit_code: Option<i32>,
    ) {
        let Some((ticket, claim)) =
            self.claims.get(key).map(|record| record.ticket).zip(self.claim(key))
        else {
            return;
        };
        let pool_key = key.sibling(&claim.pool);
        match claim.pod.as_ref().map(|pod| key.sibling(&pod.name)) {
            Some(pod) => self.retire(&pod),
            None => {
                if self
                    .pools
                    .get_mut(&pool_key)
                    .and_then(|pool| pool.queue.remove(&ticket))
                    .is_some()
                {
                    self.pool_changed(&pool_key);
                }
            }
        }
        self.refuse_waiters(key, ErrorCode::FailedPrecondition, &cause);
        let now = self.now;
        self.change_claim(key, |claim| {
            claim.set_state(state);
            (claim.reason, claim.message, claim.exit_code) =
                (cause.reason, cause.message, exit_code);
            (claim.expires_at, claim.ended_at) = (None, Some(time::timestamp(now)));
            claim.pod = (claim.pod.take()).map(|Pod { name, uid, node, revision, .. }| Pod {
                name,
                uid,
                node,
                revision,
                ..Pod::default()
            });
        });
    }

    fn refuse_waiters(&mut self, key: &Key, code: ErrorCode, cause: &Cause) {
        for (caller, _) in self.waiters.remove(key).unwrap_or_default() {
            let error = Error::new(
                code,
                &cause.reason,
                format_args!("claim {} has ended: {}", key.name, cause.message),
            );
            self.replies.push((caller, Err(error)));
        }
    }
}

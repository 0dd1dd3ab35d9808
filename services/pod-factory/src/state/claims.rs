//! Reading, renewing and releasing claims.

use simmer_bus::Trace;
use simmer_model::metadata::includes;
use simmer_model::{Key, Millis};
use simmer_protocol::internal::{Cause, ClaimRecord};
use simmer_protocol::v1::event::Object;
use simmer_protocol::v1::{Claim, ClaimPage, ClaimState, Error, ErrorCode, ListClaimsRequest};
use simmer_protocol::{paging, time};

use super::endings::ending;
use super::holders::Parting;
use super::{Caller, Event, Factory};

impl<C: Caller> Factory<'_, C> {
    pub(super) fn claim(&self, key: &Key) -> Option<&Claim> {
        self.claims.get(key)?.claim.as_ref()
    }

    pub(super) fn get(&self, key: &Key) -> Result<Claim, Error> {
        self.claim(key).cloned().ok_or_else(|| {
            let message = format!("there is no claim {} in namespace {}", key.name, key.namespace);
            Error::new(ErrorCode::NotFound, "CLAIM_NOT_FOUND", message).at("id")
        })
    }

    pub(super) fn list(&self, after: &Key, filter: &ListClaimsRequest) -> ClaimPage {
        let passes = |claim: &&Claim| {
            (filter.pool.is_empty() || claim.pool == filter.pool)
                && (filter.states.is_empty() || filter.states.contains(&claim.state))
                && (filter.pod.is_empty()
                    || claim.pod.as_ref().is_some_and(|pod| pod.name == filter.pod))
                && includes(&claim.labels, &filter.labels)
        };
        let rest = (self.claims.after(after))
            .take_while(|(key, _)| key.namespace == after.namespace)
            .map(|(key, record)| (key, record.claim.as_ref().filter(passes).cloned()));
        let (claims, next_page_token) = paging::page(rest, filter.page_size);
        ClaimPage { claims, next_page_token }
    }

    /// An ended claim is returned as it is: its state is the answer.
    pub(super) fn renew(&mut self, key: &Key, ttl: Option<Millis>) -> Result<Claim, Error> {
        let old = self.get(key)?;
        if old.state().is_live() {
            let now = self.now;
            self.change_claim(key, |claim| {
                claim.ttl = ttl.map(time::duration).or(claim.ttl);
                if claim.state() != ClaimState::Pending {
                    restart_ttl(claim, now);
                }
            });
            // The pod's roster has the TTL.
            if ttl.is_some_and(|new| new != self::ttl(&old)) && self.distrust().is_none() {
                for pod in
                    Vec::from_iter(self.pod_of(key).into_iter().chain(self.replacement_of(key)))
                {
                    self.restamp(&pod, None, None);
                }
            }
        }
        self.get(key)
    }

    pub(super) fn release(
        &mut self,
        key: &Key,
        spoiled: bool,
        trace: Trace,
    ) -> Result<Claim, Error> {
        match self.claim(key) {
            Some(claim) if !claim.state().is_live() => return self.get(key),
            Some(_) => {
                self.check_trusted()?;
                self.trace_pod(key, trace);
            }
            // Its acquire may still be on its way, and must find the id used.
            None => {
                self.check_ledger_room(key)?;
                let Key { namespace, name: id } = key.clone();
                let claim = Claim {
                    id,
                    namespace,
                    created_at: Some(time::timestamp(self.now)),
                    ..Claim::default()
                };
                self.claims.insert(
                    key.clone(),
                    ClaimRecord { claim: Some(claim), ..ClaimRecord::default() },
                );
            }
        }
        let released = ending(ClaimState::Released, Cause::new("RELEASED", "it was released"));
        self.end(key, released, if spoiled { Parting::Spoiled } else { Parting::Clean });
        self.get(key)
    }

    /// Puts what is next done to a claim's pod in this trace.
    pub(super) fn trace_pod(&mut self, key: &Key, trace: Trace) {
        if let Some(pod) = self.pod_of(key).and_then(|pod| self.pods.get_mut(&pod)) {
            pod.trace = trace;
        }
    }

    pub(super) fn check_ledger_room(&self, key: &Key) -> Result<(), Error> {
        if !self.claims.has_room(&key.namespace, self.limits.claims) {
            let message = format!(
                "the ledger holds {} claims, which is the pod-factory's --max-claims",
                self.claims.count()
            );
            return Err(Error::new(ErrorCode::ResourceExhausted, "TOO_MANY_CLAIMS", message));
        }
        Ok(())
    }

    /// Publishes a claim that has changed, under another type than its state.
    pub(super) fn announce(&mut self, key: &Key, kind: &str) {
        let Some(claim) = self.claim(key).cloned() else { return };
        self.events.push(Event {
            is_repeat: true,
            ..Event::new(key.sibling(&claim.pool), kind, Object::Claim(claim))
        });
    }

    /// The one way to change a claim: it also writes the record, sets its timer,
    /// and announces a first version or a new state.
    pub(super) fn change_claim(&mut self, key: &Key, change: impl FnOnce(&mut Claim)) {
        let Some(record) = self.claims.get_mut(key) else { return };
        let claim = record.claim.get_or_insert_default();
        let before = claim.state;
        change(claim);
        claim.version += 1;
        if claim.version == 1 || claim.state != before {
            let (pool, kind) = (key.sibling(&claim.pool), claim.state().word());
            let is_repeat = before == i32::from(ClaimState::Migrating) && claim.state().is_live();
            self.events
                .push(Event { is_repeat, ..Event::new(pool, &kind, Object::Claim(claim.clone())) });
        }
        self.journal.put(key, record);
        self.claims.schedule(key);
    }
}

pub(super) fn ttl(claim: &Claim) -> Millis {
    claim.ttl.map_or(0, time::from_duration)
}

pub(super) fn restart_ttl(claim: &mut Claim, now: Millis) {
    claim.expires_at =
        Some(ttl(claim)).filter(|ttl| *ttl > 0).map(|ttl| time::timestamp(now + ttl));
}

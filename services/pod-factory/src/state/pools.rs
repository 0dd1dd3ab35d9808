//! Pools' targets, and keeping each pool at its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use simmer_bus::Trace;
use simmer_model::{Backoff, Key, Millis};
use simmer_protocol::internal::{
    Cause, PodRecord, PodState, PoolReport, RemoveTargetRequest, Target,
};
use simmer_protocol::v1::{ClaimState, Error, ErrorCode, WaitFor};

use super::pods::Pod;
use super::{Caller, Factory};
use crate::agenda::Lane;
use crate::manifest;
use crate::stock::plan::Census;
use crate::stock::{Revision, Shelf, Stock};

/// Pods are named only this far ahead of their creates, so a refused pool stays small in the ledger.
const MOST_UNBORN: u32 = 32;
/// An idle pod that goes within this time of its create says something about its template.
const INFANCY: Millis = 30_000;

#[derive(Debug, Default)]
pub(super) struct Pool {
    /// Unset once the pool is deleted. The rest stays until its last claim has ended.
    pub target: Option<Arc<Target>>,
    pub stock: Stock,
    /// The claims that have no pod, by ticket.
    pub queue: BTreeMap<u64, Place>,
    pub queued: Option<Lane>,
    pub creates_in_flight: u32,
    /// Creates that failed.
    pub refusals: Trouble,
    /// Idle pods that went in their infancy.
    pub deaths: Trouble,
}

#[derive(Debug)]
pub(super) struct Place {
    pub claim: String,
    pub takes_unready: bool,
    pub trace: Trace,
}

#[derive(Debug, Default)]
pub(super) struct Trouble {
    pub backoff: Backoff,
    pub cause: Option<Cause>,
}

impl Trouble {
    pub fn note(&mut self, cause: Cause, now: Millis) {
        self.backoff.fail(now);
        self.cause = Some(cause);
    }
}

impl Pool {
    pub fn new(target: Target) -> Self {
        Self { target: Some(Arc::new(target)), ..Self::default() }
    }

    pub fn enqueue(&mut self, ticket: u64, claim: &str, wait_for: WaitFor, trace: Trace) {
        let takes_unready = wait_for == WaitFor::Created;
        self.queue.insert(ticket, Place { claim: claim.to_owned(), takes_unready, trace });
    }

    pub fn revision(&self) -> &str {
        self.target.as_ref().map_or("", |target| &target.revision)
    }

    pub fn census(&self) -> Census {
        let (current, old) = (Revision::Is(self.revision()), Revision::Not(self.revision()));
        Census {
            size: self.target.as_ref().map_or(0, |target| target.size),
            max_size: self.target.as_ref().map_or(Some(0), |target| target.max_size),
            waiting: self.queue.len() as u32,
            claimed: self.stock.count(&[Shelf::Claimed], Revision::Any),
            ready: self.stock.count(Shelf::WARM, current),
            unready: self.stock.count(Shelf::UNREADY, current),
            old_ready: self.stock.count(Shelf::WARM, old),
            old_unready: self.stock.count(Shelf::UNREADY, old),
        }
    }

    /// No pod is created before this time.
    pub fn paused_until(&self) -> Millis {
        self.refusals.backoff.until().max(self.deaths.backoff.until())
    }
}

impl<C: Caller> Factory<'_, C> {
    pub(super) fn set_target(&mut self, target: Target) -> Result<PoolReport, Error> {
        self.check_term(target.term)?;
        let key = Key::new(&target.namespace, &target.pool);
        let pool = self.pools.entry(key.clone()).or_default();
        let stored = pool.target.as_deref().filter(|stored| stored.uid == target.uid);
        if stored.is_none_or(|stored| stored.generation <= target.generation && *stored != target) {
            if stored.is_none() || pool.revision() != target.revision {
                (pool.refusals, pool.deaths) = Default::default();
            }
            self.journal.put(&key, &target);
            pool.target = Some(Arc::new(target));
            self.pool_changed(&key);
        }
        Ok(self.report(&key).unwrap_or_default())
    }

    pub(super) fn remove_target(
        &mut self,
        request: &RemoveTargetRequest,
    ) -> Result<PoolReport, Error> {
        self.check_term(request.term)?;
        let key = Key::new(&request.namespace, &request.pool);
        if self
            .pools
            .get_mut(&key)
            .and_then(|pool| pool.target.take_if(|target| target.uid == request.uid))
            .is_some()
        {
            self.journal.delete::<Target>(&key);
            self.pool_changed(&key);
        }
        Ok(PoolReport::default())
    }

    fn check_term(&mut self, term: i64) -> Result<(), Error> {
        let newest = self.journal.meta().manager_term;
        if term < newest {
            let message = format!("the pool-manager's term {term} is older than {newest}");
            return Err(Error::new(ErrorCode::FailedPrecondition, "OLD_TERM", message));
        }
        if term > newest {
            self.journal.meta_mut().manager_term = term;
        }
        Ok(())
    }

    pub(super) fn pool_changed(&mut self, key: &Key) {
        self.pool_timers.set(key, Some(self.now));
        self.schedule.mark(key);
    }

    /// Takes one step toward the pool's target. A step changes the pool, which brings on the next.
    pub(super) fn tend(&mut self, key: &Key) {
        if !self.may_act() || self.serve_queue(key) {
            return;
        }
        let Some(pool) = self.pools.get_mut(key) else { return };
        if pool.target.is_none()
            && let Some((_, place)) = pool.queue.first_key_value()
        {
            let cause = Cause::new("POOL_DELETED", "its pool was deleted");
            let claim = key.sibling(&place.claim);
            return self.end(&claim, ClaimState::Failed, cause, None);
        }
        let plan = pool.census().plan();
        let (current, old) = (Revision::Is(pool.revision()), Revision::Not(pool.revision()));
        let surplus = [(plan.retire_old, old), (plan.retire, current)]
            .into_iter()
            .find(|(count, _)| *count > 0);
        if let Some(name) =
            surplus.and_then(|(_, revision)| pool.stock.newest(Shelf::UNCLAIMED, revision))
        {
            let pod = key.sibling(name);
            return self.retire(&pod);
        }
        let unborn = pool.stock.count(&[Shelf::Unborn], Revision::Any);
        if plan.create > 0 && unborn < MOST_UNBORN {
            let revision = pool.revision().to_owned();
            return self.name_pod(key, revision);
        }
        if unborn == 0 {
            pool.refusals = Trouble::default();
            if pool.target.is_none() && pool.stock.is_empty() && pool.creates_in_flight == 0 {
                self.pools.remove(key);
            }
        } else if self.now < pool.paused_until() {
            self.pool_timers.set(key, Some(pool.paused_until()));
        } else {
            self.queue_creates(key, self.now);
        }
    }

    /// Puts the pool in the lane that suits it, unless it is there.
    pub(super) fn queue_creates(&mut self, key: &Key, since: Millis) {
        let Some(pool) = self.pools.get_mut(key) else { return };
        let lane = if pool.queue.is_empty() { Lane::Refill } else { Lane::Cold };
        if pool.queued.replace(lane) != Some(lane) {
            self.agenda.push(lane, key.clone(), since);
        }
    }

    fn name_pod(&mut self, pool: &Key, revision: String) {
        let key = loop {
            let key = pool.sibling(manifest::name(&pool.name, &mut self.rng));
            if !self.pods.contains_key(&key) && self.view.pods.get(&key).is_none() {
                break key;
            }
        };
        let stamp = self.journal.next_stamp();
        let state = PodState::Idle.into();
        let record = PodRecord {
            pool: pool.name.clone(),
            revision,
            state,
            birth_stamp: stamp,
            stamp,
            ..PodRecord::default()
        };
        self.pods.insert(key.clone(), Pod::default());
        self.change_pod(&key, |pod| pod.record = record);
    }

    /// Retires an idle pod that is no good. If pods keep going young, their replacements slow down.
    pub(super) fn lose_idle(&mut self, key: &Key, cause: Cause) {
        let young = self
            .pods
            .get(key)
            .filter(|pod| pod.created_at.is_some_and(|at| self.now - at < INFANCY));
        if let Some(pool) = young.and_then(|pod| self.pools.get_mut(&key.sibling(&pod.record.pool)))
        {
            if self.now > pool.deaths.backoff.until() + INFANCY {
                pool.deaths = Trouble::default();
            }
            pool.deaths.note(cause, self.now);
        }
        self.retire(key);
    }

    /// What keeps the pool from having the pods that it wants.
    pub(super) fn obstacle(&self, key: &Key) -> Option<Cause> {
        let pool = self.pools.get(key)?;
        let census = pool.census();
        if census.ready >= census.wanted() {
            return None;
        }
        let stuck = || {
            let mut stuck = pool.stock.oldest(&[Shelf::Stuck], Revision::Is(pool.revision()));
            self.view.pods.get(&key.sibling(stuck.next()?))?.cause.clone()
        };
        let dying = || {
            let Trouble { backoff, cause } = &pool.deaths;
            cause
                .clone()
                .filter(|_| backoff.failures() >= 3 && self.now < backoff.until() + INFANCY)
        };
        pool.refusals.cause.clone().or_else(stuck).or_else(dying)
    }

    /// Why a claim in the pool's queue has no pod.
    pub(super) fn why_short(&self, key: &Key) -> Option<Cause> {
        self.obstacle(key).or_else(|| {
            let census = self.pools.get(key)?.census();
            let full = census.max_size.filter(|_| census.room() < census.waiting)?;
            Some(Cause::new("POOL_FULL", format_args!("the pool is at its maxSize of {full}")))
        })
    }
}

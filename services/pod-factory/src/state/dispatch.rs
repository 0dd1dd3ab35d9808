//! Turning the agenda into jobs.

use simmer_model::metadata::Wanted;
use simmer_model::{Key, Millis};
use simmer_protocol::internal::{PatchRequest, PodFact};

use super::pods::Need;
use super::{Caller, Factory};
use crate::agenda::Lane;
use crate::job::{Job, Work};
use crate::manifest;
use crate::stock::{Revision, Shelf};

impl<C: Caller> Factory<'_, C> {
    pub(super) fn dispatch(&mut self) -> Vec<Job> {
        let mut jobs = Vec::new();
        for lane in Lane::ALL {
            while self.may_act()
                && let Some((key, since)) = self.agenda.pop(lane, self.now)
            {
                let job = match lane {
                    Lane::Cold | Lane::Refill => self.create_job(&key, lane, since),
                    _ => self.pod_job(key, lane),
                };
                jobs.extend(job.inspect(|_| self.agenda.started(lane, self.now)));
            }
        }
        jobs
    }

    /// The job is chosen now, since the pod may have changed while it was queued.
    fn pod_job(&mut self, key: Key, lane: Lane) -> Option<Job> {
        self.pods.get_mut(&key)?.queued.take_if(|queued| *queued == lane)?;
        let record = &self.pods.get(&key)?.record;
        let uid = record.uid.clone();
        let work = match self.need(&key) {
            Need::Confirm => Work::Confirm { uid },
            Need::Delete => Work::Delete { uid },
            Need::Patch => {
                let Wanted { labels, annotations } = self.wanted(&key, record);
                let seen = self.view.pod(&key, &uid).and_then(PodFact::stamp);
                let request = PatchRequest {
                    namespace: key.namespace.clone(),
                    name: key.name.clone(),
                    stamp: self.journal.stamp(record.stamp).to_string(),
                    seen_stamp: seen.unwrap_or(self.journal.stamp(record.birth_stamp)).to_string(),
                    uid,
                    labels,
                    annotations,
                };
                Work::Patch { request, stamp: record.stamp }
            }
            Need::Forget | Need::Wait(_) => {
                self.pods_to_examine.insert(key);
                return None;
            }
        };
        let pod = self.pods.get_mut(&key)?;
        pod.busy = true;
        Some(Job { trace: pod.trace.clone(), pod: key, lane, work })
    }

    /// Starts one of a pool's creates, and sends the pool to the back of the lane.
    fn create_job(&mut self, pool_key: &Key, lane: Lane, since: Millis) -> Option<Job> {
        let pool = self.pools.get_mut(pool_key)?;
        pool.queued.take_if(|queued| *queued == lane)?;
        let target = pool.target.clone()?;
        if self.now < pool.paused_until() {
            self.pool_timers.set(pool_key, Some(self.now));
            return None;
        }
        // After a refusal, one create at a time tries whether it still holds.
        if pool.refusals.cause.is_some() && pool.creates_in_flight > 0 {
            return None;
        }
        let key = (pool.stock.oldest(&[Shelf::Unborn], Revision::Is(&target.revision)))
            .map(|name| pool_key.sibling(name))
            .find(|key| self.pods.get(key).is_some_and(|pod| !pod.busy && !pod.in_doubt))?;
        let pod = self.pods.get_mut(&key)?;
        (pod.busy, pod.touched_at, pod.created_at) = (true, self.now, Some(self.now));
        pool.creates_in_flight += 1;
        let trace =
            pool.queue.last_key_value().map(|(_, place)| place.trace.clone()).unwrap_or_default();
        let record = &self.pods.get(&key)?.record;
        let (wanted, stamp) = (self.wanted(&key, record), self.journal.stamp(record.stamp));
        let work = Work::Create(manifest::build(&key.name, &target, wanted, stamp));
        self.queue_creates(pool_key, since);
        Some(Job { pod: key, lane, work, trace })
    }
}

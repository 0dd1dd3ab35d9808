//! What the pool-manager knows of each pool, and the next thing to do for it. No I/O.

use std::collections::HashMap;

use simmer_model::mirror::Update;
use simmer_model::{Backoff, Key, Millis, Mirror, Timers};
use simmer_protocol::facts::Fact;
use simmer_protocol::internal::{PoolFact, PoolReport, RemoveTargetRequest, Target};
use simmer_protocol::v1;
use simmer_resources::{Invalid, PodPoolStatus, ValidSpec, parse_spec};

use crate::status;

/// A busy pool's status is written no more often than this.
const STATUS_PACE: Millis = 500;
/// The pod-factory reports every pool every 2 s. One that it stops reporting is sent again.
const REPORT_LIFE: Millis = 6000;
/// A pod-factory that comes back should not wait long for its targets.
const LONGEST_PAUSE: Millis = 2000;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// The namespace's UID is still to be filled in.
    SendTarget(Box<Target>),
    WriteStatus(Box<PoolFact>, PodPoolStatus),
    /// To be sent only if a live GET shows the pool gone.
    RemoveTarget(RemoveTargetRequest),
}

#[derive(Default)]
pub struct Pools {
    pub mirror: Mirror<PoolFact>,
    term: i64,
    progress: HashMap<Key, Progress>,
    due: Timers<Key>,
}

#[derive(Default)]
struct Progress {
    report: Option<PoolReport>,
    reported_at: Millis,
    /// The UID and generation that the pod-factory acknowledged in this term.
    sent: Option<(String, i64)>,
    /// One action runs at a time for a pool.
    busy: bool,
    target_backoff: Backoff,
    target_after: Millis,
    status_backoff: Backoff,
    status_after: Millis,
}

pub fn validate(fact: &PoolFact) -> Result<ValidSpec, Invalid> {
    ValidSpec::new(&parse_spec(&fact.spec)?)
}

impl Pools {
    pub fn begin_term(&mut self, term: i64, now: Millis) {
        self.term = term;
        self.progress.clear();
        self.mirror.iter().for_each(|(key, _)| self.due.set(key, Some(now)));
    }

    pub fn see(&mut self, update: Update<PoolFact>, now: Millis) {
        for key in self.mirror.apply(update, now) {
            // A standby runs no actions, so it must not keep timers for pools that are gone.
            let known = self.mirror.get(&key).is_some() || self.progress.contains_key(&key);
            self.due.set(&key, known.then_some(now));
        }
    }

    pub fn hear(&mut self, report: PoolReport, now: Millis) {
        let key = Key::new(&report.namespace, &report.pool);
        let progress = self.progress.entry(key.clone()).or_default();
        if progress.report.as_ref() != Some(&report) || self.mirror.get(&key).is_none() {
            self.due.set(&key, Some(now));
        }
        (progress.report, progress.reported_at) = (Some(report), now);
    }

    /// The pod-factory has stored a target.
    pub fn acknowledge(&mut self, report: PoolReport, now: Millis) {
        let progress = self.progress.entry(Key::new(&report.namespace, &report.pool)).or_default();
        progress.sent = Some((report.uid.clone(), report.generation));
        self.hear(report, now);
    }

    /// The pod-factory has dropped a target.
    pub fn forget(&mut self, key: &Key) {
        self.progress.entry(key.clone()).and_modify(|progress| progress.report = None);
    }

    pub fn is_acknowledged(&self, key: &Key, fact: &PoolFact) -> bool {
        let report = self.progress.get(key).and_then(|progress| progress.report.as_ref());
        report
            .is_some_and(|report| report.uid == fact.uid() && report.generation >= fact.generation)
    }

    /// A pool with its newest status, which may not be written yet.
    pub fn show(&self, key: &Key, fact: &PoolFact, now: Millis) -> v1::Pool {
        let report = self.progress.get(key).and_then(|progress| progress.report.as_ref());
        status::public(fact, status::compute(fact, validate(fact).err().as_ref(), report, now))
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.due.next()
    }

    /// The next action that is due. Call [`finish`](Self::finish) when it is over.
    pub fn start(&mut self, now: Millis) -> Option<(Key, Action)> {
        while let Some(key) = self.due.pop_due(now) {
            let progress = self.progress.entry(key.clone()).or_default();
            if progress.busy {
                continue;
            }
            progress.report.take_if(|_| now - progress.reported_at >= REPORT_LIFE);
            match decide(&key, self.mirror.get(&key), progress, self.term, now) {
                Next::Do(action) => {
                    progress.busy = true;
                    return Some((key, *action));
                }
                Next::Wait(until) => self.due.set(&key, Some(until)),
                Next::Forget => drop(self.progress.remove(&key)),
            }
        }
        None
    }

    pub fn finish(&mut self, key: &Key, action: &Action, succeeded: bool, now: Millis) {
        let Some(progress) = self.progress.get_mut(key) else { return };
        let settle = |backoff: &mut Backoff| {
            backoff.wake();
            if succeeded {
                *backoff = Backoff::default()
            } else {
                backoff.fail(now)
            }
            backoff.until()
        };
        match action {
            Action::WriteStatus(..) => {
                progress.status_after = settle(&mut progress.status_backoff).max(now + STATUS_PACE)
            }
            _ => {
                progress.target_after =
                    settle(&mut progress.target_backoff).min(now + LONGEST_PAUSE)
            }
        }
        progress.busy = false;
        self.due.set(key, Some(now));
    }
}

enum Next {
    Do(Box<Action>),
    Wait(Millis),
    Forget,
}

fn decide(key: &Key, fact: Option<&PoolFact>, progress: &Progress, term: i64, now: Millis) -> Next {
    let report = progress.report.as_ref();
    let mut wanted = Vec::new();
    let spec = fact.map(validate);
    match (fact, &spec, report) {
        (None, _, None) => return Next::Forget,
        (Some(fact), Some(Ok(spec)), _) => {
            let version = (fact.uid().to_owned(), fact.generation);
            let stored = report
                .is_some_and(|report| report.uid == version.0 && report.generation >= version.1);
            if !stored || progress.sent != Some(version) {
                wanted.push((
                    progress.target_after,
                    Action::SendTarget(Box::new(target(key, fact, spec, term))),
                ));
            }
        }
        // The target is that of a pool which is gone, or was made again with an invalid spec.
        (_, _, Some(report)) if fact.is_none_or(|fact| fact.uid() != report.uid) => {
            let Key { namespace, name: pool } = key.clone();
            let request = RemoveTargetRequest { namespace, pool, uid: report.uid.clone(), term };
            wanted.push((progress.target_after, Action::RemoveTarget(request)));
        }
        _ => {}
    }
    if let Some((fact, spec)) = fact.zip(spec) {
        let status = status::compute(fact, spec.err().as_ref(), report, now);
        if status::stored(fact).as_ref() != Some(&status) {
            wanted
                .push((progress.status_after, Action::WriteStatus(Box::new(fact.clone()), status)));
        }
    }
    let expiry = if report.is_some() { progress.reported_at } else { now } + REPORT_LIFE;
    let wake = wanted.iter().map(|(at, _)| *at).fold(expiry, Millis::min);
    match wanted.into_iter().find(|(at, _)| *at <= now) {
        Some((_, action)) => Next::Do(Box::new(action)),
        None => Next::Wait(wake),
    }
}

fn target(key: &Key, fact: &PoolFact, spec: &ValidSpec, term: i64) -> Target {
    let ValidSpec { size, max_size, claim_ttl, template, rules, revision } = spec.clone();
    Target {
        namespace: key.namespace.clone(),
        pool: key.name.clone(),
        uid: fact.uid().to_owned(),
        generation: fact.generation,
        term,
        size,
        max_size,
        template,
        revision,
        rules: Some(rules),
        namespace_uid: String::new(),
        claim_ttl_ms: claim_ttl,
    }
}

#[cfg(test)]
mod tests;

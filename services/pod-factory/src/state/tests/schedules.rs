//! Seeded random interleavings of requests, late facts, lost answers and crashes.

use std::collections::{BTreeMap, BTreeSet};

use simmer_model::metadata::CLAIM;
use simmer_protocol::facts::Fact;
use simmer_protocol::internal::Target;
use simmer_protocol::v1::{Claim, ClaimState};
use simmer_resources::Failure;

use super::world::{World, key, pod_of, target};
use crate::command::Command;
use crate::job::{Done, Job, Outcome};
use crate::state::{AFTERLIFE, Answer};

const WAITS: [&str; 3] = ["WAIT_FOR_READY", "WAIT_FOR_LABELED", "WAIT_FOR_CREATED"];

#[derive(Default)]
struct History {
    /// Claims that a caller was told are bound.
    bound: BTreeMap<String, Claim>,
    /// Ids that a release was sent for, and pods that someone else deleted.
    excused: BTreeSet<String>,
    holders: BTreeMap<String, String>,
}

impl History {
    fn check(&mut self, world: &mut World, seed: u64) {
        for (_, reply) in std::mem::take(&mut world.replies) {
            let Ok(Answer::Claim(claim)) = reply else { continue };
            let Some(pod) = &claim.pod else { continue };
            let holder = self.holders.entry(pod.uid.clone()).or_insert(claim.id.clone());
            assert_eq!(*holder, claim.id, "seed {seed}: {} was given twice", pod.name);
            if claim.state() == ClaimState::Bound {
                self.bound.insert(claim.id.clone(), claim);
            }
        }
        for claim in self.held() {
            let alive = world.pods.get(&pod_of(claim)).map(Fact::uid);
            assert_eq!(
                alive,
                claim.pod.as_ref().map(|pod| pod.uid.as_str()),
                "seed {seed}: a held pod is gone"
            );
            assert_eq!(
                world.factory.get(&key(&claim.id)).map(|now| now.state()),
                Ok(ClaimState::Bound),
                "seed {seed}"
            );
        }
    }

    fn held(&self) -> impl Iterator<Item = &Claim> {
        let excused = |claim: &Claim| {
            self.excused.contains(&claim.id) || self.excused.contains(&pod_of(claim).name)
        };
        self.bound.values().filter(move |claim| !excused(claim))
    }
}

fn run(seed: u64) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut world, mut history) = (World::new(target(4)), History::default());
    let (mut late, mut results): (Vec<Job>, Vec<Done>) = Default::default();
    for _ in 0..300 {
        let id = format!("c{}", rng.u8(..25));
        match rng.u8(..100) {
            0..15 => world.send(
                &id,
                World::acquire_command(
                    &id,
                    &format!(r#""ttl":"0s","waitFor":"{}""#, WAITS[rng.usize(..3)]),
                ),
            ),
            15..19 => {
                world.send(&id, Command::Release(key(&id)));
                history.excused.insert(id);
            }
            19..22 => {
                let (size, revision) = (rng.u32(..7), format!("r{}", rng.u8(..2)));
                let max_size = rng.bool().then(|| size + rng.u32(..9));
                world.send(
                    "manager",
                    Command::SetTarget(Target { max_size, revision, ..target(size) }),
                );
            }
            22..45 => world.commit(),
            45..63 if !world.jobs.is_empty() => {
                let job = world.jobs.remove(rng.usize(..world.jobs.len())).unwrap();
                let mut done = world.perform(job);
                if matches!(done.outcome, Outcome::Created(_)) && rng.u8(..4) == 0 {
                    done.outcome = Outcome::Created(Err(Failure::silent(Default::default())));
                }
                results.push(done);
            }
            63..79 if !results.is_empty() => {
                world.finish(results.swap_remove(rng.usize(..results.len())))
            }
            79..87 => world.deliver(rng.usize(..6)),
            87..90 => world.start_pods(),
            90..92 if !late.is_empty() => {
                drop(world.perform(late.swap_remove(rng.usize(..late.len()))))
            }
            92 if !world.pods.is_empty() => {
                let pod = world.pods.keys().nth(rng.usize(..world.pods.len())).unwrap().clone();
                world.delete_pod(&pod);
                history.excused.insert(pod.name);
            }
            93..95 => {
                // A commit of unknown outcome, which ends the term.
                let writes = world.factory.batch(world.now).writes;
                if rng.bool() {
                    world.write(writes);
                }
                late.extend(world.restart());
                results.clear();
            }
            _ => (world.now, world.pods_start) = (world.now + rng.i64(0..2000), rng.bool()),
        }
        history.check(&mut world, seed);
    }

    results.into_iter().for_each(|done| world.finish(done));
    late.into_iter().for_each(|job| drop(world.perform(job)));
    world.pods_start = true;
    world.start_pods();
    world.ask(Command::SetTarget(target(3)));
    world.pass(30_000);
    history.check(&mut world, seed);
    for claim in history.held() {
        assert_eq!(world.pods[&pod_of(claim)].labels.get(CLAIM), Some(&claim.id), "seed {seed}");
    }
    (0..25).for_each(|n| drop(world.release(&format!("c{n}")).unwrap()));
    world.pass(30_000);
    assert_eq!(
        (world.pods.len(), world.report().idle),
        (3, 3),
        "seed {seed}: pods leaked, or are missing"
    );
    world.now += AFTERLIFE;
    world.settle();
    assert_eq!(world.store.len(), 5, "seed {seed}: records leaked: {:?}", world.store.keys());
    history.bound.len()
}

#[test]
fn no_pod_is_given_twice_no_claim_is_lost_and_nothing_leaks() {
    let bound: usize = (0..400).map(run).sum();
    assert!(bound > 2000, "only {bound} claims were bound, so the schedules prove little");
}

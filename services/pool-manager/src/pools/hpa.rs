//! The HPA that a pool asks for, against those that exist.
//!
//! Simmer writes only an HPA that it made for the pool, and never the pool's size.

use kube::Resource;
use serde_json::{Value, json};
use simmer_model::{Key, Mirror, Versioned, digest};
use simmer_protocol::facts::Fact;
use simmer_protocol::internal::AutoscalerFact;
use simmer_resources::PodPool;
use simmer_resources::facts::DIGEST;
use simmer_resources::merge::without_nulls;
use simmer_resources::scaling::Hpa;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Creates it, or replaces the version that it names.
    Write(Value),
    Delete {
        uid: String,
    },
}

/// What to do next, and the name of someone else's HPA that is in the way.
pub fn plan(
    pool: &Key,
    uid: &str,
    wanted: Option<&Hpa>,
    all: &Mirror<AutoscalerFact>,
) -> (Option<Step>, Option<String>) {
    let is_own = |hpa: &AutoscalerFact| hpa.owner == uid && !hpa.digest.is_empty();
    let own = all.get(pool).filter(|hpa| is_own(hpa));
    // Two that scale one pool would fight.
    let is_rival = |(key, hpa): &(&Key, &AutoscalerFact)| {
        if *key == pool { !is_own(hpa) } else { hpa.pool == pool.name }
    };
    let rival = wanted
        .and_then(|_| all.after(&pool.sibling("")).find(is_rival).map(|it| it.0.name.clone()));
    let Some(wanted) = wanted.filter(|_| rival.is_none()) else {
        return (own.map(|hpa| Step::Delete { uid: hpa.uid().to_owned() }), rival);
    };
    let (api_version, kind) = (PodPool::api_version(&()), PodPool::kind(&()));
    let mut spec = without_nulls(&json!(wanted));
    spec["scaleTargetRef"] = json!({"apiVersion": api_version, "kind": kind, "name": pool.name});
    // The API server fills in the rest of a spec, so that is compared by what it was given.
    let given = format!("{:016x}", digest([spec.to_string()]));
    let is_current = own.is_some_and(|hpa| {
        (&hpa.digest, &hpa.pool, hpa.min_replicas, hpa.max_replicas)
            == (&given, &pool.name, wanted.min_replicas.unwrap_or(1), wanted.max_replicas)
    });
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": pool.name, "uid": uid, "controller": true});
    let metadata = json!({
        "name": pool.name,
        "resourceVersion": own.map(|hpa| hpa.version().to_string()),
        "ownerReferences": [owner],
        "annotations": {DIGEST: given},
    });
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec});
    ((!is_current).then_some(Step::Write(hpa)), None)
}

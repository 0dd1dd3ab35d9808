//! A made-to-order pod's node affinity, and the pods that it is to be near or away from.

use serde_json::{Value, json};
use simmer_protocol::v1::{Error, Neighbors, NodeAffinityMode};
use simmer_resources::merge::{items, merge};

use super::{Wish, bad};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// Of each kind. The scheduler tries every term on every node.
const MOST_TERMS: usize = 64;

pub fn apply(spec: &mut Value, template: &Value, wish: &Wish) -> Result<(), Error> {
    let [pools, claims] = [template, &wish.pod_spec].map(|spec| &spec["affinity"]["nodeAffinity"]);
    let pools = match wish.typed.node_affinity_mode() {
        NodeAffinityMode::Replace => &Value::Null,
        _ => pools,
    };
    let nodes = if claims.is_null() { pools.clone() } else { combine(pools, claims)? };
    if nodes != spec["affinity"]["nodeAffinity"] {
        merge(spec, &json!({"affinity": {"nodeAffinity": null}}));
        merge(spec, &json!({"affinity": {"nodeAffinity": nodes}}));
    }
    let sides = [("podAffinity", &wish.typed.near), ("podAntiAffinity", &wish.typed.away_from)];
    for (side, all) in sides {
        for neighbors in all {
            let (kind, term) = pod_term(neighbors);
            let terms = Vec::from_iter(items(&spec["affinity"][side][kind]).cloned().chain([term]));
            check_count(if side == "podAffinity" { "near" } else { "awayFrom" }, terms.len())?;
            merge(spec, &json!({"affinity": {side: {kind: terms}}}));
        }
    }
    Ok(())
}

/// A node must meet any one term whole. So it meets both sides if it meets the union of some pair.
fn combine(pools: &Value, claims: &Value) -> Result<Value, Error> {
    let path = |kind: &str| format!("podSpec.affinity.nodeAffinity.{kind}");
    let [first, second] = [pools, claims].map(|side| items(&side[REQUIRED]["nodeSelectorTerms"]));
    let (first, second) = (Vec::from_iter(first), Vec::from_iter(second));
    // An empty term matches no node, and would match all of the other side's once joined.
    if !claims[REQUIRED].is_null() && (second.is_empty() || second.iter().any(|t| is_empty(t))) {
        return Err(bad(&path(REQUIRED), "has an empty term or none, which no node meets"));
    }
    check_count(&path(REQUIRED), first.len().max(1) * second.len().max(1))?;
    let required: Vec<Value> = match (&first[..], &second[..]) {
        ([], terms) | (terms, []) => terms.iter().copied().cloned().collect(),
        _ => first.iter().flat_map(|one| second.iter().map(|other| union(one, other))).collect(),
    };
    let preferred = Vec::from_iter(items(&pools[PREFERRED]).chain(items(&claims[PREFERRED])));
    check_count(&path(PREFERRED), preferred.len())?;
    // The merge drops the nulls.
    Ok(json!({
        REQUIRED: (!required.is_empty()).then(|| json!({"nodeSelectorTerms": required})),
        PREFERRED: (!preferred.is_empty()).then_some(preferred),
    }))
}

const TERM_PARTS: [&str; 2] = ["matchExpressions", "matchFields"];

fn is_empty(term: &Value) -> bool {
    TERM_PARTS.iter().all(|part| items(&term[part]).next().is_none())
}

fn union(pools: &Value, claims: &Value) -> Value {
    let mut term = pools.clone();
    for part in TERM_PARTS.into_iter().filter(|_| !is_empty(pools)) {
        let all = Vec::from_iter(items(&pools[part]).chain(items(&claims[part])));
        merge(&mut term, &json!({part: (!all.is_empty()).then_some(all)}));
    }
    term
}

fn pod_term(Neighbors { labels, topology_key, required, weight }: &Neighbors) -> (&str, Value) {
    let key = if topology_key.is_empty() { HOSTNAME } else { topology_key };
    let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": key});
    let weight = if *weight == 0 { 100 } else { *weight };
    match required {
        true => (REQUIRED, term),
        false => (PREFERRED, json!({"weight": weight, "podAffinityTerm": term})),
    }
}

fn check_count(path: &str, terms: usize) -> Result<(), Error> {
    if terms > MOST_TERMS {
        let complaint =
            format!("makes {terms} terms with the pool's, and the limit is {MOST_TERMS}");
        return Err(bad(path, complaint));
    }
    Ok(())
}

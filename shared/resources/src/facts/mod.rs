//! Kubernetes objects, cut down to what Simmer decides on.

mod pod;
mod workloads;

use k8s_openapi::api::core::v1::Node;
use kube::api::ObjectMeta;
pub use pod::{pod, size, tolerations};
use simmer_protocol::internal::{Identity, NodeFact, PoolFact};
use simmer_protocol::v1::Taint;
pub use workloads::{DIGEST, RawDeployment, RawPodTemplate, autoscaler, deployment, pod_template};

use crate::RawPool;

/// Kubernetes puts no bound on an object's lists and maps, and a fact must fit a NATS message.
const MOST_ITEMS: usize = 256;
const LARGEST_SPEC: usize = 256 << 10;

pub fn identity(meta: &ObjectMeta) -> Identity {
    Identity {
        namespace: meta.namespace.clone().unwrap_or_default(),
        name: meta.name.clone().unwrap_or_default(),
        uid: meta.uid.clone().unwrap_or_default(),
        version: version(meta.resource_version.as_deref()),
    }
}

/// The versions of one resource are numbers that rise, on every API server that stores in etcd.
pub fn version(resource_version: Option<&str>) -> u64 {
    resource_version.and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub fn node(node: Node) -> NodeFact {
    let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let taints = spec.taints.into_iter().flatten().take(MOST_ITEMS);
    let addresses = status.addresses.into_iter().flatten().take(MOST_ITEMS);
    let zone = node.metadata.labels.as_ref().and_then(|all| all.get("topology.kubernetes.io/zone"));
    NodeFact {
        identity: Some(identity(&node.metadata)),
        ready: status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"),
        cordoned: spec.unschedulable.unwrap_or(false),
        taints: taints
            .map(|t| Taint { key: t.key, value: t.value.unwrap_or_default(), effect: t.effect })
            .collect(),
        ips: addresses.filter(|a| a.type_.ends_with("IP")).map(|a| a.address).collect(),
        zone: zone.cloned().unwrap_or_default(),
        labels: node.metadata.labels.into_iter().flatten().take(4 * MOST_ITEMS).collect(),
    }
}

/// Empty if it is too large to send.
fn json(part: Option<Box<serde_json::value::RawValue>>) -> String {
    let text = part.as_ref().map_or("null", |json| json.get());
    if text.len() <= LARGEST_SPEC { text.to_owned() } else { String::new() }
}

pub fn pool(pool: RawPool) -> PoolFact {
    PoolFact {
        identity: Some(identity(&pool.metadata)),
        generation: pool.metadata.generation.unwrap_or(0),
        created_at_ms: pool.metadata.creation_timestamp.map_or(0, |time| time.0.as_millisecond()),
        spec: json(pool.spec),
        status: json(pool.status),
        labels: pool.metadata.labels.into_iter().flatten().take(MOST_ITEMS).collect(),
    }
}

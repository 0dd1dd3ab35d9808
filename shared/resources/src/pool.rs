//! The `PodPool` custom resource. The comments on its fields are what `kubectl explain` shows.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Pods of one template, kept warm until they are claimed.
#[derive(CustomResource, KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "simmer.dev",
    version = "v1",
    kind = "PodPool",
    namespaced,
    doc = "A PodPool keeps pods of one template warm until they are claimed.",
    status = "PodPoolStatus",
    scale(
        spec_replicas_path = ".spec.size",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Size","type":"integer","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"Idle","type":"integer","jsonPath":".status.idle"}"#,
    printcolumn = r#"{"name":"Starting","type":"integer","jsonPath":".status.starting"}"#,
    printcolumn = r#"{"name":"Claimed","type":"integer","jsonPath":".status.claimed"}"#,
    printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.waiting"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[x_kube(validation = Rule::new("!has(self.maxSize) || self.maxSize >= self.size")
    .message("spec.maxSize is below spec.size: raise maxSize or lower size"))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodPoolSpec {
    /// How many pods to keep waiting. A claimed pod no longer counts.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub size: i32,

    /// A cap on starting, idle and claimed pods together. Unset means no cap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_size: Option<i32>,

    /// Whether a released pod stays in the pool. Only false is supported.
    #[serde(default)]
    #[x_kube(validation = Rule::new("!self").message("reuse is not supported yet: leave it out"))]
    pub reuse: bool,

    /// How many claims share one pod. Only 1 is supported.
    #[serde(default = "one")]
    #[x_kube(validation = Rule::new("self == 1").message("shared pods are not supported yet: leave claimsPerPod out"))]
    pub claims_per_pod: i32,

    /// The TTL of claims that give none, such as 90s or 1h30m. 0s means never. Unset means 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_ttl: Option<String>,

    /// A PodTemplateSpec. The API server checks it when a pod is made from it.
    #[schemars(schema_with = "any_object")]
    pub template: serde_json::Value,
}

fn one() -> i32 {
    1
}

/// The template is passed on as it is, so it may use every field that the cluster knows.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodPoolStatus {
    pub phase: Phase,
    /// The newest generation that the pod-factory has stored.
    pub observed_generation: i64,
    /// How many pods the pool is to keep waiting.
    pub target: i32,
    /// Idle and starting pods, which are those that spec.size counts.
    pub replicas: i32,
    /// Selects the pods that spec.size counts.
    pub selector: String,
    /// Pods that a claim can have now.
    pub idle: i32,
    /// Pods that exist and cannot be offered yet.
    pub starting: i32,
    /// Pods assigned to a claim.
    pub claimed: i32,
    /// Idle and starting pods of an older template.
    pub outdated: i32,
    /// Claims that have no pod yet.
    pub waiting: i32,
    /// Identifies the current template.
    pub revision: String,
    /// Ready, Progressing and Degraded.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Warming,
    Updating,
    Ready,
    Degraded,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

/// The definition that `deploy/crds/podpools.yaml` holds.
pub fn crd() -> CustomResourceDefinition {
    PodPool::crd()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shipped_crd_matches_the_types() {
        let path = "../../deploy/crds/podpools.yaml";
        let yaml = serde_saphyr::to_string(&super::crd()).unwrap();
        let generated = format!("# Generated from shared/resources by `make crds`.\n{yaml}");
        if std::env::var_os("WRITE_CRDS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        let shipped = std::fs::read_to_string(path).unwrap();
        assert!(shipped == generated, "{path} is out of date: run `make crds`");
        assert_eq!(serde_saphyr::from_str(&shipped).ok(), Some(super::crd()));
    }
}

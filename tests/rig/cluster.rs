//! Pods, as Kubernetes has them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, ListParams, Patch};
use serde_json::{Value, json};
use simmer_client::v1::Claim;
use simmer_model::metadata::CLAIM;

use super::{Rig, eventually, pod_name};

impl Rig {
    /// The UIDs of the pods, in any namespace, that match `selector` and are not terminating.
    pub async fn pod_uids(&self, selector: &str) -> BTreeSet<String> {
        let pods = Api::<Pod>::all(self.cluster.client())
            .list_metadata(&ListParams::default().labels(selector))
            .await
            .unwrap();
        pods.iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            .filter_map(ResourceExt::uid)
            .collect()
    }

    pub async fn pod_count(&self, selector: &str, expected: usize) {
        eventually(&format!("pods with {selector:?}"), expected, async || {
            self.pod_uids(selector).await.len()
        })
        .await;
    }

    /// Waits until the pods that match `selector` are on these simulated nodes, a digit for each pod.
    pub async fn pods_on(&self, selector: &str, nodes: &str) {
        eventually(&format!("the nodes of {selector}"), nodes.to_owned(), async || {
            let pods =
                self.cluster.pods("default").list(&ListParams::default().labels(selector)).await;
            let nodes = pods.unwrap().into_iter().map(|pod| pod.spec?.node_name?.pop());
            let mut digits = Vec::from_iter(nodes.map(|digit| digit.unwrap_or('?')));
            digits.sort_unstable();
            String::from_iter(digits)
        })
        .await;
    }

    pub async fn pod(&self, name: &str) -> Option<Pod> {
        self.cluster.pods("default").get_opt(name).await.unwrap()
    }

    /// Waits until the claim's pod bears its id.
    pub async fn labelled(&self, claim: &Claim) -> Pod {
        let (name, expected) = (pod_name(claim), simmer_model::metadata::as_label(&claim.id));
        eventually("the claim's label", Some(expected), async || {
            self.pod(&name).await?.labels().get(CLAIM).cloned()
        })
        .await;
        self.pod(&name).await.unwrap()
    }

    pub async fn pod_json(&self, claim: &Claim) -> Value {
        serde_json::to_value(self.pod(&pod_name(claim)).await.unwrap()).unwrap()
    }

    /// Waits until the claim's pod has these labels and annotations, or lacks those that are null.
    pub async fn bears(&self, claim: &Claim, expected: Value) {
        eventually("the pod's metadata", expected.clone(), async || {
            let metadata = self.pod_json(claim).await["metadata"].take();
            let parts = expected.as_object().unwrap().iter().map(|(part, pairs)| {
                let keys = pairs.as_object().unwrap().keys();
                (part, Value::from_iter(keys.map(|key| (key, metadata[part][key].clone()))))
            });
            Value::from_iter(parts)
        })
        .await;
    }

    /// Speaks for a pod's kubelet, once the pod exists.
    pub async fn set_status(&self, pod: &str, status: Value) {
        let (pods, patch) =
            (self.cluster.pods("default"), Patch::Strategic(json!({"status": status})));
        let patched = async || pods.patch_status(pod, &Default::default(), &patch).await.is_ok();
        eventually("the pod to take its status", true, patched).await;
    }

    pub async fn pod_gone(&self, claim: &Claim) {
        eventually("the pod to go", true, async || self.pod(&pod_name(claim)).await.is_none())
            .await;
    }

    pub async fn create_namespace(&self, name: &str) {
        self.kubectl(&format!("create namespace {name}"), "").await.ok();
    }
}

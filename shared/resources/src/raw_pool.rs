//! A pool as the API server sent it, whatever its owner put in it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use simmer_model::metadata::Pairs;

use crate::PodPool;

/// The spec stays text. One that is wrong, or nested past what a JSON parser
/// takes, then fails alone, and not the list of every pool.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = PodPool)]
pub struct RawPool {
    #[serde(deserialize_with = "shallow")]
    pub metadata: ObjectMeta,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
}

/// Skips `managedFields`, which nests as deep as the spec.
pub(crate) fn shallow<'de, D: Deserializer<'de>>(json: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Meta {
        namespace: Option<String>,
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        labels: Option<Pairs>,
    }
    let Meta { namespace, name, uid, resource_version, generation, creation_timestamp, labels } =
        Meta::deserialize(json)?;
    Ok(ObjectMeta {
        namespace,
        name,
        uid,
        resource_version,
        generation,
        creation_timestamp,
        labels,
        ..ObjectMeta::default()
    })
}

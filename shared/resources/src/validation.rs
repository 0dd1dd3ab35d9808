//! Whether a pool's spec can be carried out.

use serde_json::Value;
use simmer_model::metadata::{PREFIX, Pairs};
use simmer_model::text::quoted;
use simmer_model::{Millis, digest, names};
use simmer_protocol::internal::Rules;
use simmer_protocol::v1::Error;

use crate::{PodPoolSpec, rules};

pub const MAX_SIZE: u32 = 1_000_000;
/// The template is stored in the ledger and sent over NATS.
const MAX_TEMPLATE: usize = 128 << 10;

/// Protobuf readers stop at 100 levels, and each level of JSON takes three. A PodSpec has about 12.
const MAX_DEPTH: usize = 28;

/// What is wrong with a spec.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {complaint}")]
pub struct Invalid {
    pub field: String,
    complaint: String,
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid("BAD_SPEC", &invalid.field, &invalid)
    }
}

impl Invalid {
    pub fn new(field: impl Into<String>, complaint: impl Into<String>) -> Self {
        Self { field: field.into(), complaint: complaint.into() }
    }
}

/// A spec that passed every check.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidSpec {
    pub size: u32,
    pub max_size: Option<u32>,
    pub claim_ttl: Option<Millis>,
    /// As JSON with sorted keys.
    pub template: String,
    pub rules: Rules,
    pub revision: String,
}

impl ValidSpec {
    /// Checks a spec that is about to be applied. If it has no size, the stored
    /// one stays, and only the API server can hold that against `maxSize`.
    pub fn check_applied(spec: &Value) -> Result<(), Invalid> {
        let mut spec = spec.clone();
        spec.as_object_mut().map(|fields| fields.entry("size").or_insert(0.into()));
        Self::new(&spec).map(drop)
    }

    pub fn new(spec: &Value) -> Result<Self, Invalid> {
        if depth(spec) > MAX_DEPTH {
            return Err(too_much());
        }
        let mut spec: PodPoolSpec = read("spec", spec)?;
        let (size, max_size) = check_sizes(&spec)?;
        let claim_ttl = rules::span("claimTtl", &spec.claim_ttl)?;
        check_template(&spec.template)?;
        let rules = rules::check(&spec)?;

        spec.template.sort_all_objects();
        let template = spec.template.to_string();
        if template.len() > MAX_TEMPLATE {
            let complaint =
                format!("has {} bytes, and the limit is {MAX_TEMPLATE}", template.len());
            return Err(Invalid::new("spec.template", complaint));
        }
        // These two rules change the pods that a template makes.
        let token = format!("token for {}", rules.main_container);
        let marks = [rules.reuse.then_some("reuse"), rules.pod_token.then_some(&token)];
        let parts = [template.as_str()].into_iter().chain(marks.into_iter().flatten());
        let revision = format!("{:010x}", digest(parts) >> 24);
        Ok(Self { size, max_size, claim_ttl, template, rules, revision })
    }
}

/// A fact's spec, if it is small enough to work with.
pub fn parse_spec(json: &str) -> Result<Value, Invalid> {
    serde_json::from_str(json).ok().filter(|spec| depth(spec) <= MAX_DEPTH).ok_or_else(too_much)
}

fn too_much() -> Invalid {
    Invalid::new(
        "spec",
        format!("is too large: keep it within {} KiB and {MAX_DEPTH} levels", MAX_TEMPLATE >> 10),
    )
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn read<T: serde::de::DeserializeOwned>(field: &str, value: &Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|why| {
        let path = format!("{field}.{}", why.path());
        Invalid::new(path.trim_end_matches('.'), format!("is not valid: {}", why.inner()))
    })
}

fn check_sizes(spec: &PodPoolSpec) -> Result<(u32, Option<u32>), Invalid> {
    let Some(size) = u32::try_from(spec.size).ok().filter(|size| *size <= MAX_SIZE) else {
        return Err(Invalid::new(
            "spec.size",
            format!("({}) must be from 0 to {MAX_SIZE}", spec.size),
        ));
    };
    match spec.max_size {
        Some(max) if max < spec.size => {
            let complaint =
                format!("({max}) is below spec.size ({size}): raise maxSize or lower size");
            Err(Invalid::new("spec.maxSize", complaint))
        }
        max => Ok((size, max.map(i32::unsigned_abs))),
    }
}

/// The parts of a template that Simmer itself reads or adds to.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Template {
    metadata: Option<TemplateMeta>,
    spec: TemplateSpec,
}

#[derive(Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct TemplateMeta {
    labels: Option<Pairs>,
    annotations: Option<Pairs>,
    /// kubectl prints it as null in every template that it generates.
    #[serde(default, rename = "creationTimestamp")]
    _creation_timestamp: (),
}

#[derive(serde::Deserialize)]
struct TemplateSpec {
    containers: Vec<serde_json::Map<String, Value>>,
}

fn check_template(template: &Value) -> Result<(), Invalid> {
    // serde would read a list as the fields in their order.
    for (path, part) in
        [("", template), (".metadata", &template["metadata"]), (".spec", &template["spec"])]
    {
        if part.is_array() {
            return Err(Invalid::new(
                format!("spec.template{path}"),
                "is a list: make it an object",
            ));
        }
    }
    let Template { metadata, spec } = read("spec.template", template)?;
    if spec.containers.is_empty() {
        return Err(Invalid::new("spec.template.spec.containers", "is empty: add a container"));
    }
    let metadata = metadata.unwrap_or_default();
    let (labels, annotations) =
        (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
    for (name, pairs) in [("labels", &labels), ("annotations", &annotations)] {
        if let Some(key) = pairs.keys().find(|key| key.starts_with(PREFIX)) {
            let complaint =
                format!("has {}, but keys under {PREFIX} are Simmer's: use another", quoted(key));
            return Err(Invalid::new(format!("spec.template.metadata.{name}"), complaint));
        }
    }
    for (key, value) in &labels {
        if let Err(why) = names::label_key(key).and_then(|()| names::label_value(value)) {
            return Err(Invalid::new(
                "spec.template.metadata.labels",
                format!("is not valid: {why}"),
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(changes: Value) -> Result<ValidSpec, Invalid> {
        let mut spec =
            json!({"template": {"spec": {"containers": [{"name": "main", "image": "a"}]}}});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        ValidSpec::new(&spec)
    }

    fn with_metadata(metadata: Value) -> Value {
        json!({"template": {"metadata": metadata, "spec": {"containers": [{}]}}})
    }

    #[test]
    fn an_error_names_the_field_the_value_and_the_way_out() {
        assert_eq!(
            check(json!({"size": 20, "maxSize": 5})).unwrap_err().to_string(),
            "spec.maxSize (5) is below spec.size (20): raise maxSize or lower size"
        );
    }

    #[test]
    fn each_fault_is_pinned_to_its_field() {
        let limits = |field: &str, value| json!({"overrideLimits": {field: value}});
        for (changes, field) in [
            (json!({"size": -1}), "spec.size"),
            (json!({"size": "3"}), "spec.size"),
            (json!({"size": 1_000_001}), "spec.size"),
            (json!({"claimsPerPod": 0}), "spec.claimsPerPod"),
            (json!({"claimsPerPod": 2, "podToken": true}), "spec.podToken"),
            (json!({"maxUses": 0}), "spec.maxUses"),
            (json!({"idleTimeout": "5"}), "spec.idleTimeout"),
            (json!({"mainContainer": "other"}), "spec.mainContainer"),
            (json!({"sharedEnv": ["A"]}), "spec.sharedEnv"),
            (json!({"resizeInPlace": true}), "spec.resizeInPlace"),
            (json!({"allowOverrides": ["images"]}), "spec.allowOverrides[0]"),
            (json!({"allowLabels": ["simmer.dev/*"]}), "spec.allowLabels"),
            (json!({"allowAnnotations": ["*/*"]}), "spec.allowAnnotations"),
            (limits("imagePrefixes", json!([])), "spec.overrideLimits.imagePrefixes"),
            (limits("imagePrefixes", json!(["a.io/*"])), "spec.overrideLimits.imagePrefixes"),
            (limits("maxResources", json!({"cpus": 1})), "spec.overrideLimits.maxResources"),
            (limits("maxResources", json!({"memory": "1GB"})), "spec.overrideLimits.maxResources"),
            (json!({"scaling": {}}), "spec.scaling"),
            (json!({"claimTtl": "soon"}), "spec.claimTtl"),
            (json!({"claimTtl": "1ns"}), "spec.claimTtl"),
            (json!({"template": {}}), "spec.template"),
            (with_metadata(json!([null, null])), "spec.template.metadata"),
            (with_metadata((0..MAX_DEPTH).fold(json!(1), |inner, _| json!({"a": inner}))), "spec"),
            (json!({"template": {"spec": {"containers": []}}}), "spec.template.spec.containers"),
            (
                json!({"template": {"spec": {"containers": [{"a": "x".repeat(MAX_TEMPLATE)}]}}}),
                "spec.template",
            ),
            (
                with_metadata(json!({"ownerReferences": []})),
                "spec.template.metadata.ownerReferences",
            ),
            (
                with_metadata(json!({"labels": {"simmer.dev/pool": "x"}})),
                "spec.template.metadata.labels",
            ),
            (with_metadata(json!({"labels": {"a b": "x"}})), "spec.template.metadata.labels"),
            (
                with_metadata(json!({"annotations": {"a": 1}})),
                "spec.template.metadata.annotations.a",
            ),
        ] {
            assert_eq!(check(changes.clone()).unwrap_err().field, field, "{changes:.200}");
        }
    }

    #[test]
    fn defaults_and_what_kubectl_generates_are_accepted() {
        let spec = check(json!({"reuse": false, "claimsPerPod": 1, "claimTtl": "1h30m"})).unwrap();
        assert_eq!((spec.size, spec.max_size, spec.claim_ttl), (1, None, Some(5_400_000)));
        assert!(check(with_metadata(json!({"creationTimestamp": null, "labels": null}))).is_ok());
    }

    #[test]
    fn the_revision_follows_the_templates_content_alone() {
        let revision = |container| {
            check(json!({"size": 7, "template": {"spec": {"containers": [container]}}}))
                .unwrap()
                .revision
        };
        assert_eq!(
            revision(json!({"image": "a", "name": "main"})),
            check(json!({})).unwrap().revision
        );
        assert_ne!(
            revision(json!({"image": "b", "name": "main"})),
            check(json!({})).unwrap().revision
        );
    }

    #[test]
    fn only_rules_that_change_a_pod_change_the_revision() {
        let revision = |changes| check(changes).unwrap().revision;
        let limits = json!({"maxResources": {"cpu": 0.5, "memory": "1Gi"}});
        let rules = json!({"allowOverrides": ["env"], "overrideLimits": limits, "maxUses": 3});
        assert_eq!(revision(rules), "9009384595", "an upgrade must not roll every pool");
        for changes in [json!({"claimsPerPod": 2}), json!({"podToken": true})] {
            assert_ne!(revision(changes), revision(json!({})));
        }
    }
}

//! The name and the JSON of a new pod.

use serde_json::{Value, json};
use simmer_model::Stamp;
use simmer_model::metadata::{STAMP, Wanted};
use simmer_protocol::internal::Target;

/// No vowels, so no words.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// A name that also fits a host name.
pub fn name(pool: &str, rng: &mut fastrand::Rng) -> String {
    let stem = pool.chars().take(57).map(|c| if c == '.' { '-' } else { c });
    let suffix = (0..5).map(|_| char::from(SUFFIX_LETTERS[rng.usize(..SUFFIX_LETTERS.len())]));
    stem.chain(['-']).chain(suffix).collect()
}

/// Whether [`build`] can add its metadata to this JSON.
pub fn is_template(json: &str) -> bool {
    let open = |part: &Value| part.is_object() || part.is_null();
    serde_json::from_str::<Value>(json).is_ok_and(|template| {
        let metadata = &template["metadata"];
        template.is_object()
            && open(metadata)
            && open(&metadata["labels"])
            && open(&metadata["annotations"])
    })
}

pub fn build(name: &str, target: &Target, wanted: Wanted, stamp: Stamp<'_>) -> Value {
    let mut pod: Value = serde_json::from_str(&target.template).unwrap_or_default();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    let metadata = &mut pod["metadata"];
    metadata["name"] = name.into();
    // With the pool as owner, garbage collection would take held pods with it. With
    // no controller, a ReplicaSet could adopt the pod, and `kubectl drain` would refuse.
    metadata["ownerReferences"] = json!([{
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": target.namespace,
        "uid": target.namespace_uid,
        "controller": true,
    }]);
    let Wanted { labels, annotations } = wanted;
    for (part, pairs) in [("labels", labels), ("annotations", annotations)] {
        pairs.into_iter().for_each(|(key, value)| metadata[part][key] = value.into());
    }
    metadata["annotations"][STAMP] = stamp.to_string().into();
    pod
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_pool_name_still_gives_a_host_name() {
        let name = name(&"a.".repeat(126), &mut fastrand::Rng::with_seed(1));
        assert_eq!(simmer_model::names::dns_label(&name, "host name"), Ok(()));
    }

    #[test]
    fn the_templates_own_metadata_stays() {
        let template =
            json!({"metadata": {"labels": {"app": "a"}}, "spec": {"future": 1}}).to_string();
        let target = Target { pool: "p".into(), template, ..Default::default() };
        let pod = build("p-1", &target, Wanted::idle("p", "r"), Stamp { ledger: "l", counter: 3 });
        assert_eq!(pod["metadata"]["labels"]["app"], "a");
        assert_eq!(pod["metadata"]["labels"]["simmer.dev/pool"], "p");
        assert_eq!(pod["metadata"]["annotations"][STAMP], "l:3");
        assert_eq!(pod["spec"], json!({"future": 1}));
        assert!(is_template(&target.template) && !is_template(r#"{"metadata":{"labels":[]}}"#));
    }
}

//! The guarded patch for one pod. No I/O.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, TestOperation};
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use simmer_model::Stamp;
use simmer_model::metadata::{Pairs, STAMP, includes};
use simmer_protocol::internal::PatchRequest;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// There is no pod with this UID.
    Gone,
    Superseded,
    Patch(Patch),
}

/// The patch for a pod that is as the pod-factory last saw it.
pub fn guess(wanted: &PatchRequest) -> Patch {
    build(wanted, vec![test(&["annotations", STAMP], &wanted.seen_stamp)])
}

/// What to do about a pod that was just read.
pub fn judge(wanted: &PatchRequest, pod: &ObjectMeta) -> Verdict {
    if pod.uid.as_ref() != Some(&wanted.uid) {
        return Verdict::Gone;
    }
    let none = Pairs::new();
    let (labels, annotations) =
        (pod.labels.as_ref().unwrap_or(&none), pod.annotations.as_ref().unwrap_or(&none));
    let borne = annotations.get(STAMP);
    let stamps = borne.and_then(|stamp| Stamp::parse(stamp)).zip(Stamp::parse(&wanted.stamp));
    if stamps.is_some_and(|(borne, wanted)| borne.is_ahead_of(wanted)) {
        return Verdict::Superseded;
    }
    if borne == Some(&wanted.stamp)
        && includes(labels, &wanted.labels)
        && includes(annotations, &wanted.annotations)
    {
        return Verdict::Done;
    }
    let mut first = Vec::from_iter(borne.map(|stamp| test(&["annotations", STAMP], stamp)));
    // A patch cannot test that something is absent, so it tests that nothing has changed.
    if borne.is_none() || labels.is_empty() {
        first.push(test(&["resourceVersion"], pod.resource_version.as_deref().unwrap_or_default()));
    }
    for (name, pairs) in [("labels", labels), ("annotations", annotations)] {
        first.extend(pairs.is_empty().then(|| add(&[name], json!({}))));
    }
    Verdict::Patch(build(wanted, first))
}

fn build(wanted: &PatchRequest, first: Vec<PatchOperation>) -> Patch {
    let mut operations = vec![test(&["uid"], &wanted.uid)];
    operations.extend(first);
    for (name, pairs) in [("labels", &wanted.labels), ("annotations", &wanted.annotations)] {
        operations.extend(pairs.iter().map(|(key, value)| add(&[name, key], json!(value))));
    }
    operations.push(add(&["annotations", STAMP], json!(wanted.stamp)));
    Patch(operations)
}

fn test(path: &[&str], value: &str) -> PatchOperation {
    PatchOperation::Test(TestOperation { path: pointer(path), value: json!(value) })
}

fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: pointer(path), value })
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(["metadata"].iter().chain(path).copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted() -> PatchRequest {
        PatchRequest {
            uid: "u".into(),
            stamp: "l:5".into(),
            seen_stamp: "l:1".into(),
            labels: [("simmer.dev/state".into(), "claimed".into())].into(),
            ..Default::default()
        }
    }

    fn pod(uid: &str, stamp: &str) -> Value {
        json!({"metadata": {"uid": uid, "labels": {"other": "x"}, "annotations": {STAMP: stamp}}})
    }

    fn verdict(pod: &Value) -> Verdict {
        judge(&wanted(), &serde_json::from_value(pod["metadata"].clone()).unwrap())
    }

    #[test]
    fn the_guess_lands_only_on_the_pod_and_stamp_that_it_was_made_for() {
        let mut right = pod("u", "l:1");
        json_patch::patch(&mut right, &guess(&wanted())).unwrap();
        assert_eq!(verdict(&right), Verdict::Done);
        assert_eq!(right["metadata"]["labels"]["other"], "x");
        for mut wrong in [pod("v", "l:1"), pod("u", "l:9")] {
            assert!(json_patch::patch(&mut wrong, &guess(&wanted())).is_err());
        }
    }

    #[test]
    fn another_pod_or_a_later_stamp_is_left_alone() {
        assert_eq!(verdict(&pod("v", "l:1")), Verdict::Gone);
        assert_eq!(verdict(&pod("u", "l:10")), Verdict::Superseded);
    }

    #[test]
    fn a_pod_that_drifted_or_was_stripped_is_mended_unless_it_changes_again() {
        for mut pod in [pod("u", "l:5"), json!({"metadata": {"uid": "u", "resourceVersion": "7"}})]
        {
            let Verdict::Patch(patch) = verdict(&pod) else { panic!("no patch for {pod}") };
            let mut changed = self::pod("u", "l:6");
            assert!(json_patch::patch(&mut changed, &patch).is_err());
            json_patch::patch(&mut pod, &patch).unwrap();
            assert_eq!(verdict(&pod), Verdict::Done);
        }
    }
}

//! The baseline: one guarded pod PATCH, the best case of a system that writes to
//! the API server before it answers. Its pods are not Simmer's, so no service stirs.

use std::cell::RefCell;
use std::collections::VecDeque;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::json;
use simmer_local_stack::wait_for;
use simmer_resources::cluster::{call, find};
use simmer_resources::facts;

use super::measure::Figures;
use super::{PATIENCE, Run, emptied, pod_spec};

const LABEL: &str = "simmer-bench";

pub async fn measure(run: &Run<'_>) -> anyhow::Result<Figures> {
    let (namespace, count) = (run.client.namespace(), 2 * run.load.in_flight);
    let pods = run.cluster.pods(namespace);
    let create = async |number: usize| {
        let metadata = json!({"name": format!("{}-baseline-{number}", run.name), "labels": {LABEL: run.name, "holder": "none"}});
        Ok(run
            .cluster
            .create_pod(namespace, &json!({"metadata": metadata, "spec": pod_spec()}), false)
            .await
            .map(drop)?)
    };
    run.load.together(0..count, &create).await?;
    let ready = wait_for("the baseline's pods", PATIENCE, async || {
        let all = call(pods.list(&selector(run))).await?.items;
        ensure!(
            all.iter().filter(|&pod| facts::pod(pod.clone()).ready).count() == count,
            "some are not ready"
        );
        Ok(all)
    });

    // Each pod is in one patch at a time, so no guard ever fails and nothing is retried.
    let free: VecDeque<_> =
        ready.await?.iter().map(|pod| (pod.name_any(), pod.uid(), "none".to_owned())).collect();
    let free = RefCell::new(free);
    let patch = async |number: usize| {
        let (name, uid, holder) = free.borrow_mut().pop_front().context("no pod is free")?;
        let operations = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "test", "path": "/metadata/labels/holder", "value": holder},
            {"op": "add", "path": "/metadata/labels/holder", "value": number.to_string()},
        ]))?;
        call(pods.patch_metadata(&name, &PatchParams::default(), &Patch::Json::<()>(operations)))
            .await?;
        free.borrow_mut().push_back((name, uid, number.to_string()));
        Ok(())
    };
    run.load.measure(patch, async || Ok(())).await
}

pub async fn clean(run: &Run<'_>) -> anyhow::Result<()> {
    let namespace = run.client.namespace();
    let (pods, params) = (run.cluster.pods(namespace), DeleteParams::default());
    let all = call(pods.list_metadata(&selector(run))).await?.items;
    let delete =
        async |n: usize| Ok(find(pods.delete(&all[n].name_any(), &params)).await.map(drop)?);
    run.load.together(0..all.len(), &delete).await?;
    emptied(run.stack, namespace, &format!("{LABEL}={}", run.name)).await
}

fn selector(run: &Run<'_>) -> ListParams {
    ListParams::default().labels(&format!("{LABEL}={}", run.name))
}

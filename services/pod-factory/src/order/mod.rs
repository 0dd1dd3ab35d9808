//! The pod that a claim's overrides call for. No I/O.
//!
//! A [`Wish`] is a claim's overrides, checked for form. [`build`] lays it over
//! the pool's template and holds it against the pool's rules.

mod affinity;
mod permit;
mod sizing;
#[cfg(test)]
mod tests;
mod wish;

use std::fmt::Display;

use serde_json::{Value, json};
use simmer_model::text::quoted;
use simmer_protocol::internal::OrderRecord;
use simmer_protocol::v1::{Error, ErrorCode};
use simmer_resources::merge::{items, merge, named};

pub use self::affinity::{HOSTNAME, REQUIRED};
pub use self::sizing::resources;
pub use self::wish::Wish;
use crate::blueprint::Blueprint;

/// The template's limit and the overrides' together. It must fit one step of a transaction.
const LARGEST_POD: usize = 192 << 10;

/// Variables that tell a container its own limits: the name, the limit and its unit.
const LIMIT_VARIABLES: [[&str; 3]; 2] = [
    ["SIMMER_CPU_LIMIT_MILLICORES", "limits.cpu", "1m"],
    ["SIMMER_MEMORY_LIMIT_BYTES", "limits.memory", "1"],
];

/// `None` if the wish changes nothing, so that any of the pool's pods will do.
pub fn build(pool: &Blueprint, wish: &Wish) -> Result<Option<OrderRecord>, Error> {
    let (template, main) = (&pool.template["spec"], pool.main_container());
    let mut spec = template.clone();
    merge(&mut spec, &wish.pod_spec);
    permit::check(pool, wish, &spec)?;

    merge(&mut spec, &wish.pod_fields());
    change_container(&mut spec, main, wish.container_fields());
    let runtime = wish.runtime.as_ref().map(|it| add_runtime(&mut spec, it, pool)).transpose()?;
    let sized = runtime.unwrap_or(main);
    if let Some(resources) = &wish.resources {
        change_container(&mut spec, sized, json!({"resources": resources}));
    }
    if wish.typed.pin_cpus {
        sizing::pin(&mut spec, sized)?;
    }
    affinity::apply(&mut spec, template, wish)?;
    sizing::check_ceilings(&pool.rules.max_resources, template, &spec, wish)?;
    if spec == *template {
        return Ok(None);
    }

    // The kubelet does not resize a pod with pinned CPUs.
    let may_resize = pool.rules.resize_in_place && !wish.typed.pin_cpus;
    let resize = may_resize.then(|| sizing::resize(template, &spec, main)).flatten();
    let limits = LIMIT_VARIABLES.map(|[name, resource, divisor]| {
        json!({"name": name, "valueFrom": {"resourceFieldRef": {"resource": resource, "divisor": divisor}}})
    });
    for container in [main, sized] {
        change_container(&mut spec, container, json!({"env": limits}));
    }
    let template = json!({"metadata": pool.template["metadata"], "spec": spec}).to_string();
    if template.len() > LARGEST_POD {
        let size = template.len();
        return Err(bad("", format_args!("make a pod of {size} bytes, over {LARGEST_POD}")));
    }
    Ok(Some(OrderRecord {
        template,
        revision: pool.target.revision.clone(),
        namespace_uid: pool.target.namespace_uid.clone(),
        main_container: main.to_owned(),
        runtime_container: runtime.unwrap_or_default().to_owned(),
        pod_token: pool.rules.pod_token,
        resize,
        fail_on_empty: false,
    }))
}

pub fn change_container(spec: &mut Value, name: &str, mut fields: Value) {
    merge(&mut fields, &json!({"name": name}));
    merge(spec, &json!({"containers": [fields]}));
}

/// Returns the container's name.
fn add_runtime<'a>(spec: &mut Value, given: &'a Value, pool: &Blueprint) -> Result<&'a str, Error> {
    let name = given["name"].as_str().unwrap_or_default();
    if ["containers", "initContainers"].iter().any(|list| named(&spec[list], name).is_some()) {
        let complaint = format!("({}) is taken by another container", quoted(name));
        return Err(bad("runtimeContainer.name", complaint));
    }
    let main = named(&pool.template["spec"]["containers"], pool.main_container());
    let is_shared =
        |entry: &&Value| pool.rules.shared_env.iter().any(|name| entry["name"] == *name);
    let shared: Vec<&Value> =
        main.into_iter().flat_map(|main| items(&main["env"])).filter(is_shared).collect();
    // The shared ones come first, so that its own can refer to them, and they win a clash.
    let (shared, mut container) = (json!({"env": shared}), json!({}));
    for part in [&shared, given, &shared] {
        merge(&mut container, part);
    }
    if let Some(Value::Array(containers)) = spec.get_mut("containers") {
        containers.insert(0, container);
    }
    Ok(name)
}

fn field(path: &str) -> String {
    format!("overrides.{path}").trim_end_matches('.').to_owned()
}

/// Every error from here names a field under `overrides`, which keeps its words out of events.
fn bad(path: &str, complaint: impl Display) -> Error {
    let field = field(path);
    Error::invalid("BAD_OVERRIDE", &field, format_args!("{field} {complaint}"))
}

fn denied(path: &str, why: impl Display) -> Error {
    let field = field(path);
    let message = format!("{field} is not allowed: {why}");
    Error::new(ErrorCode::PermissionDenied, "OVERRIDE_NOT_ALLOWED", message).at(&field)
}

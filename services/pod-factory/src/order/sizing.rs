//! A made-to-order pod's resources: pinning, ceilings, and whether a resize will do.

use serde_json::{Map, Value, json};
use simmer_model::Quantity;
use simmer_model::metadata::Pairs;
use simmer_model::text::quoted;
use simmer_protocol::internal::Size;
use simmer_protocol::v1::Error;
use simmer_resources::merge::{containers, merge, named};

use super::{Wish, bad, change_container, denied};

const SIDES: [&str; 2] = ["requests", "limits"];
const RESIZABLE: [&str; 2] = ["cpu", "memory"];
/// A container with no limit on one of these may take all that its node has.
const ELASTIC: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// What a container or a pod has of one resource. Zero is the same as none.
#[derive(Clone, Copy, Default)]
struct Share {
    request: Quantity,
    limit: Quantity,
}

impl Share {
    fn of(owner: &Value, resource: &str) -> Result<Self, Error> {
        let [request, limit] = SIDES.map(|side| {
            let amount = match &owner["resources"][side][resource] {
                Value::Null => return Ok(None),
                Value::String(text) => text.parse(),
                other => other.to_string().parse(),
            };
            amount.map(Some).map_err(|why| bad("", format_args!("leave {resource} unclear: {why}")))
        });
        // Kubernetes gives a missing request the limit's value.
        let limit = limit?.unwrap_or_default();
        Ok(Self { request: request?.unwrap_or(limit), limit })
    }

    fn most(self) -> Quantity {
        self.request.max(self.limit)
    }
}

/// Gives every container requests that equal its limits, and `sized` whole CPUs.
pub fn pin(spec: &mut Value, sized: &str) -> Result<(), Error> {
    if !spec["resources"].is_null() {
        return Err(bad("pinCpus", "does not work in a pod that has pod-level resources"));
    }
    let mut patches = Vec::new();
    for (list, container) in containers(spec) {
        let name = container["name"].as_str().unwrap_or_default();
        let mut amounts = Map::new();
        for resource in RESIZABLE {
            let amount = match Share::of(container, resource)?.most() {
                Quantity::ZERO => {
                    let complaint = format!(
                        "needs cpu and memory for every container, and {} has no {resource}",
                        quoted(name)
                    );
                    return Err(bad("pinCpus", complaint));
                }
                amount if name == sized && resource == "cpu" => amount.rounded_up(),
                amount => amount,
            };
            amounts.insert(resource.to_owned(), amount.to_string().into());
        }
        let resources = json!({"requests": amounts, "limits": amounts});
        patches.push(json!({list: [{"name": name, "resources": resources}]}));
    }
    patches.iter().for_each(|patch| merge(spec, patch));
    Ok(())
}

/// What the template itself has above a ceiling is not the claim's doing.
pub fn check_ceilings(
    all: &Pairs,
    template: &Value,
    spec: &Value,
    wish: &Wish,
) -> Result<(), Error> {
    for (resource, ceiling) in all {
        let ceiling: Quantity = ceiling.parse().unwrap_or_default();
        let rule = format!("the pool's overrideLimits.maxResources allows {ceiling} of {resource}");
        let asked = total(spec, resource)?;
        if asked > ceiling && asked > total(template, resource)? {
            return Err(denied(
                wish.sizing_field(),
                format_args!("the pod would have {asked}, and {rule}"),
            ));
        }
        if ELASTIC.contains(&resource.as_str())
            && let Some(name) = unlimited(template, spec, resource)?
        {
            let path = if wish.runtime_name() == Some(name) { "resources" } else { "podSpec" };
            return Err(denied(
                path,
                format_args!("container {} needs a limit, as {rule}", quoted(name)),
            ));
        }
    }
    Ok(())
}

fn total(spec: &Value, resource: &str) -> Result<Quantity, Error> {
    let sum = containers(spec).try_fold(Quantity::ZERO, |sum, (_, container)| {
        Share::of(container, resource).map(|share| sum.saturating_add(share.most()))
    });
    Ok(sum?.max(Share::of(spec, resource)?.most()))
}

/// A container that the claim has added with no limit, or has freed from one.
fn unlimited<'a>(
    template: &Value,
    spec: &'a Value,
    resource: &str,
) -> Result<Option<&'a str>, Error> {
    let is_limited = |pod: &Value, container: &Value| {
        let limit = Share::of(pod, resource)?.limit.max(Share::of(container, resource)?.limit);
        Ok::<_, Error>(limit > Quantity::ZERO)
    };
    for (list, container) in containers(spec) {
        let name = container["name"].as_str().unwrap_or_default();
        let before = named(&template[list], name).map(|before| is_limited(template, before));
        if !is_limited(spec, container)? && before.unwrap_or(Ok(true))? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The size that makes a pod of `template` into one of `spec`, if Kubernetes can do that in place.
pub fn resize(template: &Value, spec: &Value, main: &str) -> Option<Size> {
    let container = named(&spec["containers"], main)?;
    let mut resized = template.clone();
    for (side, resource) in SIDES.into_iter().flat_map(|side| RESIZABLE.map(|name| (side, name))) {
        if let Some(amount) = container["resources"][side].get(resource) {
            change_container(&mut resized, main, json!({"resources": {side: {resource: amount}}}));
        }
    }
    if resized != *spec || !spec["resources"].is_null() || class(template)? != class(spec)? {
        return None;
    }
    let (cpu, memory) = (Share::of(container, "cpu").ok()?, Share::of(container, "memory").ok()?);
    Some(Size {
        cpu_request: cpu.request.millis(),
        cpu_limit: cpu.limit.millis(),
        memory_request: memory.request.units(),
        memory_limit: memory.limit.units(),
    })
}

/// A container's `resources` for a size.
pub fn resources(size: Size) -> Value {
    let side = |cpu: u64, memory: u64| -> Value {
        let amounts =
            [("cpu", Quantity::from_millis(cpu)), ("memory", Quantity::from_units(memory))];
        let given = amounts.into_iter().filter(|(_, amount)| *amount > Quantity::ZERO);
        given.map(|(name, amount)| (name, amount.to_string())).collect()
    };
    json!({
        "requests": side(size.cpu_request, size.memory_request),
        "limits": side(size.cpu_limit, size.memory_limit),
    })
}

/// A pod's quality of service, which no resize may change.
#[derive(PartialEq)]
enum Class {
    BestEffort,
    Burstable,
    Guaranteed,
}

fn class(spec: &Value) -> Option<Class> {
    let shares =
        containers(spec).flat_map(|(_, it)| RESIZABLE.map(|name| Share::of(it, name).ok()));
    let shares: Vec<Share> = shares.collect::<Option<_>>()?;
    Some(if shares.iter().all(|share| share.most() == Quantity::ZERO) {
        Class::BestEffort
    } else if shares.iter().all(|it| it.limit > Quantity::ZERO && it.request == it.limit) {
        Class::Guaranteed
    } else {
        Class::Burstable
    })
}

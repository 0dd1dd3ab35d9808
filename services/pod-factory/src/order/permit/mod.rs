//! Whether a pool allows a wish.
//!
//! Each field that a wish names needs the grant for its place, and a field with
//! no known place is refused. On top of that, each power needs its own grant,
//! wherever it appears.

mod grants;

use serde_json::Value;
use simmer_model::text::quoted;
use simmer_protocol::v1::{Error, NodeAffinityMode};
use simmer_resources::Grant;

use super::merge::{containers, fields, items, named};
use super::{Wish, bad, denied};
use crate::blueprint::Blueprint;

const MOUNTS: [&str; 2] = ["volumeMounts", "volumeDevices"];

struct Inspector<'a> {
    pool: &'a Blueprint,
    template: &'a Value,
    /// The template's volumes, with the wish's merged in.
    volumes: &'a Value,
}

/// `merged` is the template with the wish's `podSpec` merged in.
pub fn check(pool: &Blueprint, wish: &Wish, merged: &Value) -> Result<(), Error> {
    let inspector =
        Inspector { pool, template: &pool.template["spec"], volumes: &merged["volumes"] };
    inspector.typed(wish)?;
    inspector.pod(&wish.pod_spec)?;
    wish.runtime.iter().try_for_each(|container| {
        inspector.new_container("runtimeContainer", Grant::RuntimeContainer, container)
    })
}

impl Inspector<'_> {
    fn need(&self, path: &str, grant: Grant) -> Result<(), Error> {
        if self.pool.rules.allow_overrides.contains(&grant.to_string()) {
            return Ok(());
        }
        let pool = &self.pool.target.pool;
        Err(denied(path, format_args!("pool {pool} does not list {grant} in spec.allowOverrides")))
    }

    fn typed(&self, wish: &Wish) -> Result<(), Error> {
        let typed = &wish.typed;
        let replaces = typed.node_affinity_mode() == NodeAffinityMode::Replace;
        for (given, path, grant) in [
            (!typed.image.is_empty(), "image", Grant::Image),
            (!typed.command.is_empty(), "command", Grant::Command),
            (!typed.args.is_empty(), "args", Grant::Args),
            (!typed.env.is_empty(), "env", Grant::Env),
            (wish.resources.is_some(), "resources", Grant::Resources),
            (!typed.node_selector.is_empty(), "nodeSelector", Grant::NodeSelector),
            (wish.grace_seconds.is_some(), "gracePeriod", Grant::GracePeriod),
            (replaces, "nodeAffinityMode", Grant::Affinity),
            (!typed.near.is_empty(), "near", Grant::Affinity),
            (!typed.away_from.is_empty(), "awayFrom", Grant::Affinity),
            (typed.pin_cpus, "pinCpus", Grant::PinCpus),
        ] {
            if given {
                self.need(path, grant)?;
            }
        }
        if !typed.image.is_empty() {
            self.image("image", &typed.image.as_str().into())?;
        }
        self.powers("nodeSelector", "nodeSelector", &wish.pod_fields()["nodeSelector"], false)
    }

    fn pod(&self, patch: &Value) -> Result<(), Error> {
        for (name, value) in fields(patch) {
            let path = format!("podSpec.{name}");
            if !matches!(name, "containers" | "initContainers") {
                self.need(&path, grants::in_pod(name).ok_or_else(|| unknown(&path))?)?;
                self.powers(&path, name, value, false)?;
            } else if value.is_null() {
                return Err(bad(&path, "is null, and the template's containers cannot be removed"));
            }
            for (index, item) in items(value).enumerate() {
                let path = format!("{path}[{index}]");
                match name {
                    "containers" | "initContainers" => self.container(&path, name, item)?,
                    "volumes" => self.volume(&path, item)?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn container(&self, path: &str, list: &str, patch: &Value) -> Result<(), Error> {
        let name = patch["name"].as_str().unwrap_or_default();
        let Some(own) = named(&self.template[list], name) else {
            if containers(self.template).any(|(_, own)| own["name"] == name) {
                let complaint = format!("({}) is in the template's other list", quoted(name));
                return Err(bad(&format!("{path}.name"), complaint));
            }
            let stays = list == "containers" || patch["restartPolicy"] == "Always";
            let grant = if stays { Grant::Sidecars } else { Grant::InitContainers };
            return self.new_container(path, grant, patch);
        };
        if list != "containers" || name != self.pool.main_container() {
            // To change what a container runs is to have whatever it has.
            self.need(path, Grant::OtherContainers)?;
            self.reach(path, own, true)?;
        }
        for (name, _) in fields(patch).filter(|(name, _)| *name != "name") {
            let path = format!("{path}.{name}");
            self.need(&path, grants::in_container(name).ok_or_else(|| unknown(&path))?)?;
        }
        self.content(path, patch, false)
    }

    /// `grant` covers all that stays inside the container.
    fn new_container(&self, path: &str, grant: Grant, container: &Value) -> Result<(), Error> {
        self.need(path, grant)?;
        for (name, _) in fields(container).filter(|(name, _)| *name != "name") {
            let path = format!("{path}.{name}");
            if grants::in_container(name).ok_or_else(|| unknown(&path))? == Grant::Volumes {
                self.need(&path, Grant::Volumes)?;
            }
        }
        // Its own settings would win over those that the pool has for the whole pod.
        for (name, value) in fields(&container["securityContext"]) {
            if self.template["securityContext"].get(name).is_some_and(|pools| pools != value) {
                self.need(&format!("{path}.securityContext.{name}"), Grant::SecurityContext)?;
            }
        }
        self.content(path, container, true)
    }

    fn content(&self, path: &str, container: &Value, is_new: bool) -> Result<(), Error> {
        if let Some(image) = container.get("image") {
            self.image(&format!("{path}.image"), image)?;
        }
        self.reach(path, container, is_new)
    }

    /// The powers in a container, and in the volumes that it mounts.
    fn reach(&self, path: &str, container: &Value, is_new: bool) -> Result<(), Error> {
        self.powers(path, "", container, is_new)?;
        for list in MOUNTS {
            for (index, mount) in items(&container[list]).enumerate() {
                let name = mount["name"].as_str().unwrap_or_default();
                let volume = named(self.volumes, name).unwrap_or(&Value::Null);
                self.source(&format!("{path}.{list}[{index}]"), volume)?;
            }
        }
        Ok(())
    }

    fn volume(&self, path: &str, patch: &Value) -> Result<(), Error> {
        let mounts_it = |container: &Value| {
            MOUNTS
                .iter()
                .flat_map(|list| items(&container[list]))
                .any(|m| m["name"] == patch["name"])
        };
        for (list, container) in containers(self.template).filter(|(_, it)| mounts_it(it)) {
            if list != "containers" || container["name"] != self.pool.main_container() {
                self.need(path, Grant::OtherContainers)?;
                self.reach(path, container, true)?;
            }
        }
        if let Some(image) = patch["image"].get("reference") {
            self.image(&format!("{path}.image.reference"), image)?;
        }
        self.source(path, patch)
    }

    fn source(&self, path: &str, volume: &Value) -> Result<(), Error> {
        self.powers(path, "", volume, true)?;
        let mut others = fields(volume).filter(|(name, _)| !grants::is_plain_volume_field(name));
        others.try_for_each(|(name, _)| self.need(&format!("{path}.{name}"), Grant::Storage))
    }

    /// Looks for powers in the field `name` and in all that it holds.
    fn powers(&self, path: &str, name: &str, value: &Value, is_new: bool) -> Result<(), Error> {
        for grant in grants::powers(name, value, is_new) {
            self.need(path, *grant)?;
        }
        for (index, item) in items(value).enumerate() {
            self.powers(&format!("{path}[{index}]"), "", item, is_new)?;
        }
        for (inner, value) in fields(value).filter(|_| !grants::has_free_keys(name)) {
            let path = format!("{path}.{inner}");
            if name == "securityContext" && !grants::is_security_field(inner) {
                return Err(unknown(&path));
            }
            self.powers(&path, inner, value, is_new)?;
        }
        Ok(())
    }

    fn image(&self, path: &str, image: &Value) -> Result<(), Error> {
        let (prefixes, image) =
            (&self.pool.rules.image_prefixes, image.as_str().unwrap_or_default());
        if prefixes.is_empty() || prefixes.iter().any(|prefix| lies_under(image, prefix)) {
            return Ok(());
        }
        let why = format!("{} starts with none of the pool's imagePrefixes", quoted(image));
        Err(denied(path, format_args!("{why}: {}", prefixes.join(", "))))
    }
}

/// A prefix ends where a part of the name does: `a.io/team` covers neither
/// `a.io/team-b/x` nor, with a port, another registry.
fn lies_under(image: &str, prefix: &str) -> bool {
    let Some(rest) = image.strip_prefix(prefix) else { return false };
    let at_boundary = rest.is_empty()
        || rest.starts_with(['/', ':', '@'])
        || !prefix.ends_with(|c: char| c.is_ascii_alphanumeric());
    // With no slash of its own, the prefix could be the start of any registry's host.
    let names_a_host = prefix.contains(['.', ':']) || prefix == "localhost";
    at_boundary
        && (prefix.contains('/') || !rest.contains('/') || (names_a_host && rest.starts_with('/')))
}

fn unknown(path: &str) -> Error {
    denied(path, "it is misspelt, or is a field that no pool can allow")
}

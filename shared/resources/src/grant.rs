//! The entries of a pool's `allowOverrides`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    // Parts of a container.
    Image,
    Command,
    Args,
    Env,
    Resources,
    PinCpus,
    Ports,
    Probes,
    Lifecycle,
    SecurityContext,
    // Which containers.
    Sidecars,
    InitContainers,
    RuntimeContainer,
    OtherContainers,
    // Parts of the pod.
    Volumes,
    GracePeriod,
    NodeSelector,
    Affinity,
    Tolerations,
    TopologySpread,
    RuntimeClass,
    Scheduler,
    HostAliases,
    Dns,
    // Powers, which are needed on top of the entry for the place where they appear.
    Privileged,
    Capabilities,
    HostNamespaces,
    HostPaths,
    HostPorts,
    Secrets,
    Storage,
    ResourceClaims,
    ServiceAccount,
    PriorityClass,
    NodeName,
}

/// As it is written in a spec.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

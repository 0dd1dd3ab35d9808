//! Which grant each field of a PodSpec needs.

use serde_json::Value;
use simmer_resources::Grant::{self, *};

use crate::order::affinity::HOSTNAME;
use crate::order::merge::items;

pub fn in_pod(field: &str) -> Option<Grant> {
    Some(match field {
        "activeDeadlineSeconds" | "restartPolicy" => Lifecycle,
        "affinity" => Affinity,
        "dnsConfig" | "dnsPolicy" | "enableServiceLinks" | "hostname" | "hostnameOverride"
        | "setHostnameAsFQDN" | "subdomain" => Dns,
        "hostAliases" => HostAliases,
        "hostIPC" | "hostNetwork" | "hostPID" | "hostUsers" | "shareProcessNamespace" => {
            HostNamespaces
        }
        "imagePullSecrets" => Secrets,
        "nodeName" => NodeName,
        "nodeSelector" | "os" => NodeSelector,
        "overhead" | "runtimeClassName" => RuntimeClass,
        "preemptionPolicy" | "priority" | "priorityClassName" => PriorityClass,
        "readinessGates" => Probes,
        "resourceClaims" => ResourceClaims,
        "resources" => Resources,
        "schedulerName" | "schedulingGates" => Scheduler,
        "securityContext" => SecurityContext,
        "automountServiceAccountToken" | "serviceAccount" | "serviceAccountName" => ServiceAccount,
        "terminationGracePeriodSeconds" => GracePeriod,
        "tolerations" => Tolerations,
        "topologySpreadConstraints" => TopologySpread,
        "volumes" => Volumes,
        _ => return None,
    })
}

pub fn in_container(field: &str) -> Option<Grant> {
    Some(match field {
        "args" => Args,
        "command" | "stdin" | "stdinOnce" | "tty" | "workingDir" => Command,
        "env" | "envFrom" => Env,
        "image" | "imagePullPolicy" => Image,
        "lifecycle"
        | "restartPolicy"
        | "restartPolicyRules"
        | "terminationMessagePath"
        | "terminationMessagePolicy" => Lifecycle,
        "livenessProbe" | "readinessProbe" | "startupProbe" => Probes,
        "ports" => Ports,
        "resizePolicy" | "resources" => Resources,
        "securityContext" => SecurityContext,
        "volumeDevices" | "volumeMounts" => Volumes,
        _ => return None,
    })
}

/// The powers that one field gives, at any depth. A null counts as the worst
/// that the field could be, since it takes away whatever the template had there.
/// In a container that `is_new` there is nothing to take away.
pub fn powers(field: &str, value: &Value, is_new: bool) -> &'static [Grant] {
    match field {
        "secret"
        | "secretRef"
        | "secretKeyRef"
        | "secretName"
        | "secretFile"
        | "nodePublishSecretRef" => &[Secrets],
        "serviceAccountToken" | "podCertificate" => &[ServiceAccount],
        // The last two run programs on the node.
        "hostPath" | "flexVolume" | "gitRepo" => &[HostPaths],
        "mountPropagation" if value != "None" => &[HostPaths],
        "hostPort" if value != 0 => &[HostPorts],
        "hostIP" => &[HostPorts],
        // The kubelet sends a probe or a hook to this host from the node's network.
        "host" => &[HostNamespaces],
        "claims" => &[ResourceClaims],
        "matchFields" => &[NodeName],
        "nodeSelector" if value.get(HOSTNAME).is_some() => &[NodeName],
        "matchExpressions" if items(value).any(|rule| rule["key"] == HOSTNAME) => &[NodeName],

        "securityContext" if value.is_null() && !is_new => &[Privileged, Capabilities],
        "privileged" | "allowPrivilegeEscalation" if value != false => &[Privileged],
        "procMount" if value != "Default" => &[Privileged],
        "seLinuxOptions" | "sysctls" | "windowsOptions" => &[Privileged],
        "seccompProfile" | "appArmorProfile"
            if value["type"] != "RuntimeDefault" && value["type"] != "Localhost" =>
        {
            &[Privileged]
        }
        "capabilities" if items(&value["add"]).next().is_some() => &[Capabilities],
        // A list of capabilities to drop takes the place of the template's.
        "capabilities" if !is_new && !items(&value["drop"]).any(|name| name == "ALL") => {
            &[Capabilities]
        }
        _ => &[],
    }
}

/// A field of a security context that is newer than this list could be a power.
pub fn is_security_field(field: &str) -> bool {
    [
        "allowPrivilegeEscalation",
        "appArmorProfile",
        "capabilities",
        "fsGroup",
        "fsGroupChangePolicy",
        "privileged",
        "procMount",
        "readOnlyRootFilesystem",
        "runAsGroup",
        "runAsNonRoot",
        "runAsUser",
        "seLinuxChangePolicy",
        "seLinuxOptions",
        "seccompProfile",
        "supplementalGroups",
        "supplementalGroupsPolicy",
        "sysctls",
        "windowsOptions",
    ]
    .contains(&field)
}

/// Any other source reaches storage outside the pod.
pub fn is_plain_volume_field(field: &str) -> bool {
    ["name", "configMap", "downwardAPI", "emptyDir", "hostPath", "image", "projected", "secret"]
        .contains(&field)
}

/// Maps whose keys are the user's own words, and not fields.
pub fn has_free_keys(field: &str) -> bool {
    ["annotations", "labels", "matchLabels", "nodeSelector", "options", "volumeAttributes"]
        .contains(&field)
}

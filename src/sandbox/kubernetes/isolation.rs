//! Keeping a pod from the API server, other pods and its node, and proving it before any code runs.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::manifest::{self, NAME};
use crate::error::Error;

pub const CUTTER: &str = "cut-network";
/// How long a network plugin may take to apply a new policy.
const POLICY_PATIENCE: Duration = Duration::from_secs(15);
const CUT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// A second container takes the pod's links down, which holds whatever the network plugin does.
    Cut,
    /// Where that container is not allowed: a NetworkPolicy that denies all.
    Policy,
    /// `network: direct`.
    Open,
}

impl Isolation {
    /// That of a pod which an earlier process has made.
    pub fn of(pod: &Pod, is_isolated: bool) -> Self {
        let has_cutter = pod.spec.iter().flat_map(|spec| &spec.containers).any(|container| container.name == CUTTER);
        match (has_cutter, is_isolated) {
            (true, _) => Self::Cut,
            (false, true) => Self::Policy,
            (false, false) => Self::Open,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Cut => "a pod takes its own network down before code runs",
            Self::Policy => "a NetworkPolicy cuts each pod off, and is enforced",
            Self::Open => "none, since execution.network is direct",
        }
    }

    /// Python that writes `+` once the pod is cut off, or else `-` and what leaks.
    pub fn gate(self, node_address: &str) -> String {
        let (name, patience) = match self {
            Self::Cut => ("cut", CUT_PATIENCE),
            Self::Policy => ("policy", POLICY_PATIENCE),
            Self::Open => ("open", Duration::ZERO),
        };
        format!("{}guard(*{})", include_str!("gate.py"), json!([name, node_address, patience.as_secs()]))
    }

    pub fn leak(self, leaks: &str, cut_refusal: Option<&String>) -> Error {
        if self == Self::Cut {
            return Error::transient(format!("the container {CUTTER} has not taken down {leaks}"));
        }
        let refusal = cut_refusal.map(|refusal| format!(". It cannot cut its own network either, since {refusal}"));
        Error::setup(format!(
            "the sandbox cannot be isolated: its NetworkPolicy is not enforced, and it reaches {leaks}{}",
            refusal.unwrap_or_default()
        ))
        .hint(
            "set `execution.network: direct` to let code use the cluster's network unchecked; or use a namespace that \
             allows NET_ADMIN, or a network plugin that enforces policies",
        )
    }
}

/// The only thing that runs as root. A quota may insist that every container has the limits that it counts.
pub fn cutter(image: &str, has_cpu_limit: bool) -> Value {
    let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let limits = if has_cpu_limit { json!({"memory": "64Mi", "cpu": "250m"}) } else { json!({"memory": "64Mi"}) };
    json!({
        "name": CUTTER,
        "image": image,
        "command": ["python3", "-I", "-S", "-c", include_str!("cut.py")],
        "env": [field("POD_IP", "status.podIP"), field("NODE_IP", "status.hostIP")],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": limits},
        "securityContext": {
            "runAsNonRoot": false,
            "runAsUser": 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// It belongs to the pod, and so lasts exactly as long.
pub fn policy(pod: &Pod) -> Value {
    let name = pod.name_any();
    let mut metadata = manifest::metadata(&name, "sandbox");
    metadata["ownerReferences"] = json!([pod.owner_ref(&())]);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": metadata,
        "spec": {"podSelector": {"matchLabels": {NAME: name}}, "policyTypes": ["Ingress", "Egress"]},
    })
}

//! Where the model's code runs, and what it may use there.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::values::{Duration, Memory, Text, choice};

choice! {
    Backend {
        #[default]
        Docker = "docker" | "harbor",
        Kubernetes = "kubernetes",
        Host = "host" | "local",
        Modal = "modal",
        Disabled = "disabled",
    }
}

choice! {
    NetworkMode {
        /// The science databases and `allow_hosts`.
        #[default]
        Allowlist = "allowlist",
        /// Any public address.
        Public = "public",
        None = "none",
        /// The backend's own network, unchecked.
        Direct = "direct",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Execution {
    pub backend: Backend,
    /// Any image with python3 3.8+ and bash. The default is Faraday's science image, built on first use.
    #[serde(alias = "docker_image")]
    pub image: Option<String>,
    /// pip requirements, built once into a cached image.
    pub packages: Vec<String>,
    pub workspace: SandboxWorkspace,
    /// Read-only data that is too large to copy.
    pub mounts: Vec<Mount>,
    /// All that the sandbox gets of the environment. `${NAME}` is the value of your own variable.
    pub env: BTreeMap<String, Text>,
    pub limits: Limits,
    pub network: NetworkMode,
    /// `host`, `*.domain` or `host:port`, on top of the science databases.
    pub allow_hosts: Vec<String>,
    pub kubernetes: Kubernetes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxWorkspace {
    /// Where the workspace appears inside the sandbox.
    #[serde(alias = "container_path")]
    pub mount_path: String,
}

impl Default for SandboxWorkspace {
    fn default() -> Self {
        Self { mount_path: "/workspace".into() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: PathBuf,
    /// A path in the sandbox. A relative one starts at the workspace.
    pub target: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For each call.
    pub timeout: Duration,
    pub memory: Memory,
    pub cpus: Option<f64>,
    pub pids: NonZeroU32,
    pub gpus: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(600),
            memory: Memory(8 * bytesize::GIB),
            cpus: None,
            pids: const { NonZeroU32::new(1024).unwrap() },
            gpus: 0,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub requests: Requests,
    /// Merged into the pod spec, where the container is named `sandbox`.
    pub pod: Map<String, Value>,
    /// How long a pod may take to start, with scheduling and pulling its image.
    pub start_timeout: Duration,
    /// How long a pod waits for a Faraday that has fallen silent, before it goes away.
    pub grace: Duration,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            context: None,
            namespace: None,
            requests: Requests::default(),
            pod: Map::new(),
            start_timeout: Duration::from_secs(600),
            grace: Duration::from_secs(60),
        }
    }
}

/// Kubernetes quantities.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Requests {
    #[serde(deserialize_with = "super::values::scalar_text")]
    #[schemars(extend("type" = ["string", "number"]))]
    pub cpu: String,
    #[serde(deserialize_with = "super::values::scalar_text")]
    pub memory: String,
}

impl Default for Requests {
    fn default() -> Self {
        Self { cpu: "100m".into(), memory: "256Mi".into() }
    }
}

//! `faraday.yaml` as types. The doc comments on fields become the JSON Schema that editors show.

mod batch;
mod env;
mod execution;
mod llm;
mod load;
mod overrides;
mod parse;
mod recorded;
mod secrets;
mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use batch::{Batch, BatchItem};
pub use env::Env;
pub use execution::{Backend, Execution, Kubernetes, Limits, Mount, NetworkMode, Requests, SandboxWorkspace};
pub use llm::{Llm, Price, Provider};
pub use load::{ConfigSource, Settings};
pub use overrides::Overrides;
pub use parse::parse_yaml;
pub use recorded::{RecordedSettings, seal};
pub use secrets::Secrets;
use values::choice;
pub use values::{Duration, Location, Memory, Text, TextOr};

/// Faraday's scratch folder, in the working directory.
pub const RUNTIME_DIR: &str = ".faraday_runtime";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// A label for the run.
    pub name: Option<Text>,
    /// The prompt when none is given.
    pub query: Option<String>,
    pub llm: Llm,
    pub budget: Budget,
    #[serde(alias = "app")]
    pub runtime: Runtime,
    #[serde(alias = "sandbox")]
    pub execution: Execution,
    pub outputs: Outputs,
    pub backends: Backends,
    #[serde(alias = "storage")]
    pub persistence: Persistence,
    pub batch: Batch,
    /// Python modules that export `EXTRA_TOOLS` and `EXTRA_TOOL_HANDLERS`, by dotted name or path.
    pub tool_modules: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// Other addresses for the science services, by service name: mirrors, say.
    pub service_urls: BTreeMap<String, String>,
}

/// For each run. When one is spent, the model is asked for its best answer so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub steps: NonZeroU32,
    pub tokens: Option<NonZeroU64>,
    pub usd: Option<f64>,
    pub time: Option<Duration>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { steps: const { NonZeroU32::new(50).unwrap() }, tokens: None, usd: None, time: None }
    }
}

choice! {
    AppRuntime {
        #[default]
        Host = "host" | "local",
        Docker = "docker",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Runtime {
    /// Where Faraday itself runs.
    #[serde(alias = "mode")]
    pub backend: AppRuntime,
    /// The image for `backend: docker`. On Linux none is needed.
    pub app_image: Option<String>,
    pub workspace: Workspace,
}

choice! {
    InitMode {
        /// Each run works on a private copy.
        #[default]
        Copy = "copy",
        /// Runs work on the source itself.
        Bind = "bind",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    /// The folder that runs start from. The working directory, if none is given.
    pub source_root: Option<PathBuf>,
    pub init_mode: InitMode,
    /// Where the copies are made.
    pub copy_root: PathBuf,
    pub keep_copy: bool,
}

impl Default for Workspace {
    fn default() -> Self {
        let copy_root = [RUNTIME_DIR, "workspace-copies"].iter().collect();
        Self { source_root: None, init_mode: InitMode::default(), copy_root, keep_copy: false }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Outputs {
    /// A folder, or an s3://, gs:// or az:// address.
    pub root: Location,
}

impl Default for Outputs {
    fn default() -> Self {
        Self { root: Location::Folder("run_outputs".into()) }
    }
}

choice! {
    Database {
        #[default]
        Sqlite = "sqlite" | "auto",
    }
}

choice! {
    Rag {
        #[default]
        InMemory = "in-memory" | "auto",
        None = "none",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backends {
    pub db: Database,
    /// `in-memory` gives the model `search_workspace`.
    pub rag: Rag,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Persistence {
    /// Keep conversations in the history database, so that a chat id continues them.
    #[serde(alias = "save_messages")]
    pub db_messages: bool,
    #[serde(alias = "save_trajectory")]
    pub atif_trajectory: bool,
    pub sqlite_path: PathBuf,
    /// A trajectory or a run folder to go on from.
    pub previous_context: Option<Location>,
}

impl Default for Persistence {
    fn default() -> Self {
        let sqlite_path = "~/.faraday/faraday.db".into();
        Self { db_messages: true, atif_trajectory: true, sqlite_path, previous_context: None }
    }
}

/// Either a `command` to start or a `url` to call. `${NAME}` in `env` and `headers` is your own variable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    pub command: Option<String>,
    pub args: Vec<Text>,
    pub env: BTreeMap<String, Text>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, Text>,
}

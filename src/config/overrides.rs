//! What flags and SDK arguments change in the config.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;

use super::{AppRuntime, Backend, Config, Location};

#[derive(Debug, Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    /// The model, as NAME or PROVIDER:NAME
    #[arg(long, short)]
    pub model: Option<String>,
    /// The most steps before the model must answer
    #[arg(long, value_name = "N")]
    pub max_steps: Option<NonZeroU32>,
    /// Go on from a trajectory or a run folder
    #[arg(long, value_name = "PATH")]
    pub previous_context: Option<Location>,
    /// Add the tools of a Python module, by dotted name or path (repeatable)
    #[arg(long = "tool-module", value_name = "MODULE")]
    pub tool_modules: Vec<String>,
    /// Where code runs: docker, kubernetes, host, modal or disabled
    #[arg(long, alias = "sandbox-backend", value_name = "BACKEND", help_heading = "Sandbox")]
    pub execution_backend: Option<Backend>,
    /// Where Faraday itself runs: host or docker
    #[arg(long, alias = "app-mode", value_name = "RUNTIME", help_heading = "Sandbox")]
    pub app_runtime: Option<AppRuntime>,
    /// The original's spelling of `--app-runtime docker`
    #[arg(long, hide = true)]
    pub use_docker: bool,
    /// The folder that the run starts from
    #[arg(long, value_name = "DIR", help_heading = "Sandbox")]
    pub workspace_source_root: Option<PathBuf>,
    /// Where that folder appears in the sandbox
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub workspace_mount_path: Option<String>,
    /// Run the sandbox as a Kubernetes pod
    #[arg(long, conflicts_with = "execution_backend", help_heading = "Cluster")]
    pub cluster: bool,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub context: Option<String>,
    /// The namespace for pods
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub namespace: Option<String>,
    /// Run this prompt in a batch (repeatable)
    #[arg(long, value_name = "PROMPT", help_heading = "Batch")]
    pub batch_query: Vec<String>,
    /// Run the prompts of a .txt, .json, .jsonl, .yaml, .csv or .tsv file
    #[arg(long, value_name = "FILE", help_heading = "Batch")]
    pub batch_file: Option<PathBuf>,
    /// How many runs go at once
    #[arg(long, value_name = "N", help_heading = "Batch")]
    pub batch_max_concurrency: Option<NonZeroU32>,
    /// How often a run is tried again after an infrastructure error
    #[arg(long, value_name = "N", help_heading = "Batch")]
    pub batch_max_retries: Option<u32>,
    /// Go on when a run fails
    #[arg(long, help_heading = "Batch")]
    pub batch_continue_on_error: bool,
    /// Where results go, in place of outputs.root
    #[arg(long, value_name = "DIR", help_heading = "Batch")]
    pub batch_output_root: Option<Location>,
}

impl Overrides {
    pub fn names_a_batch(&self) -> bool {
        !self.batch_query.is_empty() || self.batch_file.is_some()
    }

    pub(super) fn apply(self, config: &mut Config) {
        if self.names_a_batch() {
            config.batch.enabled = Some(true);
            config.batch.prompts = self.batch_query.into_iter().map(super::TextOr::Text).collect();
            config.batch.replaced_prompts_file = std::mem::replace(&mut config.batch.prompts_file, self.batch_file);
        }
        if let Some(model) = self.model {
            config.llm = config.llm.with_model(&model);
            config.batch.models.clear();
        }
        config.tool_modules.extend(self.tool_modules);
        config.batch.continue_on_error |= self.batch_continue_on_error;
        set(&mut config.budget.steps, self.max_steps);
        set(&mut config.persistence.previous_context, self.previous_context.map(Some));
        set(&mut config.execution.backend, self.execution_backend.or(self.cluster.then_some(Backend::Kubernetes)));
        set(&mut config.runtime.backend, self.app_runtime.or(self.use_docker.then_some(AppRuntime::Docker)));
        set(&mut config.runtime.workspace.source_root, self.workspace_source_root.map(Some));
        set(&mut config.execution.workspace.mount_path, self.workspace_mount_path);
        set(&mut config.execution.kubernetes.context, self.context.map(Some));
        set(&mut config.execution.kubernetes.namespace, self.namespace.map(Some));
        set(&mut config.batch.max_concurrency, self.batch_max_concurrency.map(Some));
        set(&mut config.batch.max_retries, self.batch_max_retries);
        set(&mut config.outputs.root, self.batch_output_root);
    }
}

/// The flags that take a follow-up from the config `file` to the model, backend, workspace and tools of `used`.
pub(super) fn lasting_flags(file: &Config, used: &Config) -> Vec<String> {
    let settings = |Config { llm, execution, runtime, .. }: &Config| {
        [
            ("--model", Some(format!("{}:{}", llm.provider, llm.model_name()))),
            ("--execution-backend", Some(execution.backend.to_string())),
            ("--context", execution.kubernetes.context.clone()),
            ("--namespace", execution.kubernetes.namespace.clone()),
            ("--workspace-source-root", runtime.workspace.source_root.as_ref().map(|root| root.display().to_string())),
            ("--workspace-mount-path", Some(execution.workspace.mount_path.clone())),
        ]
    };
    let changed = settings(used).into_iter().filter(|setting| !settings(file).contains(setting));
    let modules = used.tool_modules.iter().filter(|module| !file.tool_modules.contains(module));
    let flags = changed.chain(modules.map(|module| ("--tool-module", Some(module.clone()))));
    flags.filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

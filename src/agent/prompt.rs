//! The system prompt.

use minijinja::{Environment, UndefinedBehavior, context};

use crate::config::{Backend, Config, InitMode, NetworkMode};
use crate::error::{Context, Result};

/// What the model is told about its surroundings.
pub struct Briefing<'a> {
    pub config: &'a Config,
    /// What the sandbox has installed; `None` if code cannot run.
    pub sandbox: Option<String>,
    /// What the workspace holds.
    pub workspace: String,
}

pub fn system_prompt(Briefing { config, sandbox, workspace }: Briefing) -> Result<String> {
    let execution = &config.execution;
    let is_confined = execution.backend != Backend::Host;
    let network = match execution.network {
        _ if !is_confined => "",
        NetworkMode::Allowlist => {
            "Code reaches only the main public science databases and the hosts that the user has allowed."
        }
        NetworkMode::Public => "Code reaches public hosts, through a proxy that is already set.",
        NetworkMode::None => "There is no network.",
        NetworkMode::Direct => "",
    };
    let mounts: Vec<_> = execution.mounts.iter().map(|mount| mount.target.as_str()).collect();
    let facts = context! {
        has_sandbox => sandbox.is_some(),
        sandbox => sandbox.unwrap_or_default(),
        workspace,
        network,
        today => jiff::Timestamp::now().strftime("%Y-%m-%d").to_string(),
        is_copy => config.runtime.workspace.init_mode == InitMode::Copy,
        mount_path => if is_confined { execution.workspace.mount_path.as_str() } else { "" },
        mounts => mounts.join(", "),
        allowed_hosts => execution.allow_hosts.join(", "),
        timeout => execution.limits.timeout.to_string(),
        memory => execution.limits.memory.to_string(),
        gpus => execution.limits.gpus,
        steps => config.budget.steps.get(),
        time => config.budget.time.map(|time| time.to_string()).unwrap_or_default(),
    };
    let mut templates = Environment::empty();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.render_str(include_str!("prompt.md"), facts).context("cannot write the system prompt")
}

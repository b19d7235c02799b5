//! Sandboxes on Modal. It has no Rust client, so `modal_bridge.py` starts the guest there and relays its streams.

use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::host::find_python;
use super::process::Process;
use super::{Image, Instance, Launch, Launcher, MANAGED_BY, Placement, guest, image};
use crate::config::{InitMode, NetworkMode, Settings};
use crate::error::{Check, Context, Error, Result};

const BRIDGE: &str = include_str!("modal_bridge.py");

struct Modal {
    image: Image,
    description: String,
}

pub async fn connect(settings: &Settings) -> Result<Arc<dyn Launcher>> {
    let execution = &settings.config.execution;
    if settings.config.runtime.workspace.init_mode == InitMode::Bind || !execution.mounts.is_empty() {
        return Err(Error::usage("a Modal sandbox cannot see this machine's folders")
            .hint("set runtime.workspace.init_mode to copy, and remove execution.mounts"));
    }
    check(settings).await?;
    let image = Image { name: image::name(execution), id: String::new() };
    Ok(Arc::new(Modal { image, description: image::describe(execution) }))
}

pub async fn doctor(settings: &Settings) -> Vec<Check> {
    vec![Check::new("Modal", check(settings).await.map(|()| "the package and a token are here".into()))]
}

fn bridge(settings: &Settings) -> Result<Command> {
    let mut command = Command::new(find_python(&settings.env)?);
    // Away from the user's folder, where a modal.py would be imported in the package's place.
    command.args(["-c", BRIDGE]).current_dir("/").env_clear().envs(settings.env.variables());
    Ok(command)
}

async fn check(settings: &Settings) -> Result<()> {
    let output = bridge(settings)?.stdin(Stdio::null()).output().await.context("cannot start Python")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match complaint.trim().rsplit_once("\nhint: ") {
        _ if output.status.success() => Ok(()),
        Some((message, hint)) => Err(Error::setup(message).hint(hint)),
        None => Err(Error::setup(format!("cannot use Modal: {}", complaint.trim()))),
    }
}

#[async_trait]
impl Launcher for Modal {
    fn image(&self) -> Option<Image> {
        Some(self.image.clone())
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    async fn launch(&self, Launch { name, settings, .. }: &Launch) -> Result<Box<dyn Instance>> {
        let execution = &settings.config.execution;
        let env: Map<_, _> =
            guest::startup_env(settings)?.into_iter().map(|(name, v)| (name, Value::from(v))).collect();
        let request = json!({
            "command": guest::command(),
            "env": env,
            "image": execution.image,
            "dockerfile": image::DOCKERFILE,
            "requirements": image::REQUIREMENTS,
            "packages": execution.packages,
            "memory_mib": execution.limits.memory.0 / bytesize::MIB,
            "cpus": execution.limits.cpus,
            "gpus": execution.limits.gpus,
            "block_network": execution.network != NetworkMode::Direct,
            "tags": {MANAGED_BY.0: MANAGED_BY.1, "query": name},
        });
        let mut command = bridge(settings)?;
        command.arg(request.to_string());
        Ok(Box::new(Process::spawn(command, Placement::remote(settings)).context("cannot start Python")?))
    }
}

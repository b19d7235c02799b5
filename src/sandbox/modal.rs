//! Sandboxes on Modal. It has no Rust client, so `modal_bridge.py` starts the guest there and relays its streams.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::process::Command;

use super::host::find_python;
use super::process::Process;
use super::{Image, Instance, Launch, Launcher, MANAGED_BY, Placement, guest, image};
use crate::config::{InitMode, NetworkMode, Settings};
use crate::error::{Check, Context, Error, Result};
use crate::event::Reporter;
use crate::util::new_id;

const BRIDGE: &str = include_str!("modal_bridge.py");
const GRACE: Duration = Duration::from_secs(120);

struct Modal {
    image: Image,
    description: String,
}

pub async fn connect(settings: &Settings, reporter: &Reporter) -> Result<Arc<dyn Launcher>> {
    let execution = &settings.config.execution;
    if settings.config.runtime.workspace.init_mode == InitMode::Bind || !execution.mounts.is_empty() {
        return Err(Error::usage("a Modal sandbox cannot see this machine's folders")
            .hint("set runtime.workspace.init_mode to copy, and remove execution.mounts"));
    }
    reporter.update("Preparing the image on Modal");
    ask(settings, &["build", &request(settings, "")?]).await?;
    let image = Image { name: image::name(execution), id: String::new() };
    Ok(Arc::new(Modal { image, description: image::describe(execution) }))
}

pub async fn doctor(settings: &Settings) -> Vec<Check> {
    vec![Check::new("Modal", ask(settings, &["check"]).await.map(|()| "the package and a token are here".into()))]
}

fn bridge(settings: &Settings, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(find_python(&settings.env)?);
    // Away from the user's folder, where a modal.py would be imported in the package's place.
    command.args(["-c", BRIDGE]).args(arguments).current_dir("/").env_clear().envs(settings.env.variables());
    Ok(command)
}

async fn ask(settings: &Settings, arguments: &[&str]) -> Result<()> {
    let output = bridge(settings, arguments)?.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.context("cannot start Python")?;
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
        let command = bridge(settings, &["run", &request(settings, name)?])?;
        Ok(Box::new(Process::spawn(command, Placement::remote(settings)).context("cannot start Python")?))
    }
}

fn request(settings: &Settings, name: &str) -> Result<String> {
    let (execution, address) = (&settings.config.execution, new_id("faraday"));
    let request = json!({
        // The sandbox ends with the listener, and so stops costing money even if the bridge is killed.
        "listener": guest::listener(&address, GRACE, GRACE),
        "relay": guest::relay(&address, ""),
        "env": BTreeMap::from_iter(guest::startup_env(settings)?),
        "image": execution.image,
        "dockerfile": image::DOCKERFILE,
        "requirements": image::REQUIREMENTS,
        "packages": execution.packages,
        "memory_mib": execution.limits.memory.0 / bytesize::MIB,
        "cpus": execution.limits.cpus,
        "gpus": execution.limits.gpus,
        "block_network": execution.network != NetworkMode::Direct,
        "tags": {"managed-by": MANAGED_BY.1, "query": name},
    });
    Ok(request.to_string())
}

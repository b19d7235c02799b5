//! Running the model's code away from the user's files and keys.
//!
//! A [`Launcher`] starts the [`guest`] and hands back one connection. All else is the same on every backend: calls,
//! files and tunnels share a `channel` on that connection, a `keeper` reconnects or replaces the sandbox, and a `tracker`
//! mirrors what code changes. A run sees only the [`Sandbox`].

mod channel;
pub mod docker;
pub mod frame;
pub mod guest;
mod handle;
mod host;
pub mod image;
mod keeper;
pub mod kubernetes;
mod launcher;
mod modal;
mod output;
mod process;
mod saving;
mod session;
mod suspects;
mod tracker;
mod transfer;
mod tunnel;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub use handle::{Call, Execution, Language, Sandbox, SandboxSpec};
pub use launcher::{Image, Instance, Launch, Launcher, Placement, Streams};
pub use output::was_cut_short;

use crate::config::{Backend, Settings};
use crate::error::{Check, Error, Result};
use crate::event::Reporter;

/// The label on every container, volume and Kubernetes object that Faraday makes.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "faraday");

/// The configured backend, checked and with its image at hand. `None` if running code is switched off.
pub async fn launcher(settings: &Settings, reporter: &Reporter) -> Result<Option<Arc<dyn Launcher>>> {
    let launcher = match settings.config.execution.backend {
        Backend::Disabled => return Ok(None),
        // Before an image is built or a model is paid.
        _ if let Err(error) = guest::configured_env(settings) => Err(error),
        Backend::Docker => docker::connect(settings, reporter).await,
        Backend::Host => host::connect(settings, reporter),
        Backend::Kubernetes => kubernetes::connect(settings, reporter).await,
        Backend::Modal => modal::connect(settings, reporter).await,
    };
    launcher.map(Some)
}

/// Removes the sandboxes that dead runs have left, and names them. `stuck` are the folders that
/// [`crate::workspace::clean`] could not empty.
pub async fn clean(settings: &Settings, stuck: &[PathBuf]) -> Result<Vec<String>> {
    match settings.config.execution.backend {
        Backend::Kubernetes => kubernetes::clean(settings).await,
        Backend::Docker => docker::clean(settings, stuck).await,
        Backend::Host | Backend::Modal | Backend::Disabled => Ok(Vec::new()),
    }
}

pub async fn doctor(settings: &Settings) -> Vec<Check> {
    match settings.config.execution.backend {
        Backend::Docker => docker::doctor(settings).await,
        Backend::Host => host::doctor(settings),
        Backend::Kubernetes => kubernetes::doctor(settings).await,
        Backend::Modal => modal::doctor(settings).await,
        Backend::Disabled => vec![Check::new("sandbox", Ok("running code is switched off".into()))],
    }
}

fn check_mounts(settings: &Settings) -> Result<()> {
    let execution = &settings.config.execution;
    let root = Path::new(&execution.workspace.mount_path);
    for mount in &execution.mounts {
        if let Err(error) = mount.source.metadata() {
            return Err(Error::usage(format!("execution.mounts: cannot mount {}: {error}", mount.source.display())));
        }
        let target = root.join(&mount.target);
        if root.starts_with(&target) || target.components().any(|part| part == Component::ParentDir) {
            return Err(Error::usage(format!("execution.mounts: {:?} cannot be a target", mount.target))
                .hint("name a place that is not the workspace itself, such as /data or data, with no `..`"));
        }
    }
    Ok(())
}

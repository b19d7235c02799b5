//! Getting the image to the nodes: loaded into a local cluster, and otherwise the user's to push.

use std::process::Stdio;

use kube::config::Kubeconfig;
use tokio::process::Command;

use crate::config::{Env, Execution, Settings};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::sandbox::docker::Engine;
use crate::sandbox::image;
use crate::util::head_and_tail;

/// How much of a failed load's output is shown.
const QUOTED: usize = 1000;
/// The clusters of these programs run on the Docker engine itself, and so have its images.
const DESKTOPS: &[&str] = &["docker-desktop", "rancher-desktop", "orbstack", "colima"];

/// How an image gets from the engine into a local cluster, with the tool's name for that cluster.
pub enum Loader {
    Kind(String),
    Minikube(String),
    SharedEngine,
}

impl Loader {
    pub fn of(kubeconfig: &Kubeconfig, context: &str) -> Option<Self> {
        let found = kubeconfig.contexts.iter().find(|named| named.name == context)?.context.as_ref()?;
        let mut extensions = found.extensions.iter().flatten();
        if extensions.any(|named| named.extension["provider"] == "minikube.sigs.k8s.io") {
            return Some(Self::Minikube(found.cluster.clone()));
        }
        // A context may be renamed, but its cluster keeps the name that the tool gave it.
        [found.cluster.as_str(), context].into_iter().find_map(|name| match name.strip_prefix("kind-") {
            Some(cluster) => Some(Self::Kind(cluster.into())),
            None if name == "minikube" => Some(Self::Minikube(name.into())),
            None => DESKTOPS.contains(&name).then_some(Self::SharedEngine),
        })
    }

    /// `is_constant` says that the image's name always means the same content.
    async fn load(&self, image: &str, is_constant: bool, env: &Env, reporter: &Reporter) -> Result<()> {
        let overwrite = format!("--overwrite={}", !is_constant);
        let (program, arguments) = match self {
            Self::Kind(cluster) => ("kind", vec!["load", "docker-image", image, "--name", cluster]),
            Self::Minikube(profile) => ("minikube", vec!["image", "load", image, "--profile", profile, &overwrite]),
            Self::SharedEngine => return Ok(()),
        };
        reporter.update(format!("Loading the image {image} into the {program} cluster"));
        let mut command = Command::new(program);
        command.args(&arguments).env_clear().envs(env.variables()).stdin(Stdio::null()).kill_on_drop(true);
        match command.output().await {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => {
                let reason = String::from_utf8_lossy(&output.stderr);
                let reason = head_and_tail(reason.trim(), QUOTED);
                Err(Error::setup(format!("cannot load the image {image} into the cluster: {reason}"))
                    .hint(format!("check that `{program} {}` works", arguments.join(" "))))
            }
            Err(error) => {
                reporter.warning(format!("Cannot run {program} ({error}), so the nodes must have or pull the image"));
                Ok(())
            }
        }
    }
}

/// Whether a run has the local engine build the image. The default one would be of no use to a distant cluster.
pub fn is_built_for(execution: &Execution, loader: Option<&Loader>) -> bool {
    image::is_built_here(execution) && (loader.is_some() || !execution.packages.is_empty())
}

/// The name under which the nodes find the configured image.
pub async fn provide(settings: &Settings, loader: Option<&Loader>, reporter: &Reporter) -> Result<String> {
    let execution = &settings.config.execution;
    let (mut name, is_built) = (image::name(execution), is_built_for(execution, loader));
    if !is_built && loader.is_none() {
        return Ok(name);
    }
    // With no engine here, the nodes may have the image all the same.
    let Ok(engine) = Engine::connect(&settings.env).await else { return Ok(name) };
    if is_built {
        name = image::provide(&engine, execution, None, reporter).await?.name;
    }
    if let Some(loader) = loader
        && engine.find_image(&name).await?.is_some()
    {
        loader.load(&name, is_built, &settings.env, reporter).await?;
    }
    Ok(name)
}

/// What to do about an image that the nodes cannot pull.
pub fn remedy(image: &str) -> String {
    let push = "`faraday image --tag REGISTRY/faraday-sandbox:1 --push`";
    if image.trim_start_matches("docker.io/library/").starts_with("faraday-sandbox:") {
        format!(
            "this image is built locally, with Docker. Push it to a registry that the cluster reads, with {push}; then \
             set execution.image to that name, and leave out execution.packages"
        )
    } else {
        format!(
            "check execution.image. If the image is only on this machine, push it with {push}; if the registry is \
             private, add imagePullSecrets to execution.kubernetes.pod"
        )
    }
}

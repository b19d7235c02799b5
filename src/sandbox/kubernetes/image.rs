//! Getting the image to the nodes: loaded into a local cluster, and otherwise the user's to push.

use std::process::Stdio;

use kube::config::Kubeconfig;
use tokio::process::Command;

use crate::config::{Env, Settings};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::sandbox::docker::Engine;
use crate::sandbox::image;
use crate::util::head_and_tail;

/// The tool that made a local cluster, with its name for that cluster.
pub enum Loader {
    Kind(String),
    Minikube(String),
}

impl Loader {
    pub fn of(kubeconfig: &Kubeconfig, context: &str) -> Option<Self> {
        let found = kubeconfig.contexts.iter().find(|named| named.name == context)?.context.as_ref()?;
        // A context may be renamed, but its cluster keeps the name that the tool gave it.
        let cluster = &found.cluster;
        let mut extensions = found.extensions.iter().flatten();
        if extensions.any(|named| named.extension["provider"] == "minikube.sigs.k8s.io") || cluster == "minikube" {
            return Some(Self::Minikube(cluster.clone()));
        }
        let kind = cluster.strip_prefix("kind-").or(context.strip_prefix("kind-"));
        kind.map(|name| Self::Kind(name.into()))
            .or_else(|| (context == "minikube").then(|| Self::Minikube(context.into())))
    }

    pub fn program(&self) -> &'static str {
        match self {
            Self::Kind(_) => "kind",
            Self::Minikube(_) => "minikube",
        }
    }

    async fn load(&self, image: &str, env: &Env) -> Result<()> {
        let arguments = match self {
            Self::Kind(cluster) => ["load", "docker-image", image, "--name", cluster],
            Self::Minikube(profile) => ["image", "load", image, "--profile", profile],
        };
        let mut command = Command::new(self.program());
        command.args(arguments).env_clear().envs(env.variables()).stdin(Stdio::null()).kill_on_drop(true);
        let reason = match command.output().await {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => head_and_tail(String::from_utf8_lossy(&output.stderr).trim(), 1000).into_owned(),
            Err(error) => format!("cannot run {}: {error}", self.program()),
        };
        Err(Error::setup(format!("cannot load the image {image} into the cluster: {reason}")).hint(format!(
            "check that `{} {}` works",
            self.program(),
            arguments.join(" ")
        )))
    }
}

/// The name under which the nodes find the configured image.
pub async fn provide(settings: &Settings, loader: Option<&Loader>, reporter: &Reporter) -> Result<String> {
    let execution = &settings.config.execution;
    let (mut name, is_built_here) = (image::name(execution), image::is_built_here(execution));
    if !is_built_here && loader.is_none() {
        return Ok(name);
    }
    // With no engine here, the nodes may have the image all the same.
    let Ok(engine) = Engine::connect(&settings.env).await else { return Ok(name) };
    if is_built_here {
        name = image::provide(&engine, execution, None, reporter).await?.name;
    }
    if let Some(loader) = loader
        && engine.find_image(&name).await?.is_some()
    {
        reporter.update(format!("Loading the image {name} into the {} cluster", loader.program()));
        loader.load(&name, &settings.env).await?;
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

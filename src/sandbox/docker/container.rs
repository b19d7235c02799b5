//! One container, from its creation to its removal.

use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error as DockerError;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions, WaitContainerOptions,
};
use futures::{StreamExt, TryStreamExt, future};
use tokio::process::Child;
use tokio_util::io::StreamReader;

use super::engine::{Engine, status};
use super::spec::{bind, body, locked_down};
use crate::error::{Error, Result};
use crate::sandbox::process::{LastWords, take_streams};
use crate::sandbox::{Instance, Placement, Streams};
use crate::workspace::Overlay;

pub const NAME_PREFIX: &str = "faraday-sandbox-";
const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);

pub struct Container {
    docker: Docker,
    name: String,
    placement: Placement,
    streams: Mutex<Option<Streams>>,
    last_words: LastWords,
    image: String,
    overlay: Option<Overlay>,
}

impl Container {
    pub async fn start(
        engine: &Engine,
        body: ContainerCreateBody,
        placement: Placement,
        overlay: Option<Overlay>,
    ) -> Result<Self, DockerError> {
        let (docker, image, last_words) = (engine.docker.clone(), body.image.clone(), LastWords::default());
        let (name, image, streams) = (new_name(), image.unwrap_or_default(), Mutex::default());
        let container = Self { docker, name, placement, streams, last_words, image, overlay };
        let janitor = janitor(engine, &container.name);
        let started = attach_and_start(&container.docker, &container.name, body, container.last_words.clone()).await;
        if started.is_err() {
            container.remove().await;
        }
        if let Some(mut janitor) = janitor {
            let _ = janitor.start_kill();
            // Its stdin has to stay open until it is dead.
            tokio::spawn(async move { (janitor.stdin.take(), janitor.wait().await) });
        }
        Ok(Self { streams: Some(started?).into(), ..container })
    }
}

/// Docker removes a container once it has run, but not one that was only created. If Faraday dies in between, this
/// shell reads the end of its stdin, and does it.
fn janitor(engine: &Engine, name: &str) -> Option<Child> {
    let script = r#"read -r _; for pause in 1 4 15; do sleep $pause; docker rm --force --volumes "$0"; done"#;
    let mut command = engine.command("/bin/sh");
    command.args(["-c", script, name]).current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

async fn attach_and_start(
    docker: &Docker,
    name: &str,
    body: ContainerCreateBody,
    last_words: LastWords,
) -> Result<Streams, DockerError> {
    let named = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
    docker.create_container(Some(named), body).await?;
    let all = AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
    let attached = docker.attach_container(name, Some(all)).await?;
    docker.start_container(name, None).await?;
    let stdout = attached.output.map_err(std::io::Error::other).try_filter_map(move |output| {
        future::ok(match output {
            LogOutput::StdErr { message } => {
                last_words.add(&message);
                None
            }
            other => Some(other.into_bytes()),
        })
    });
    Ok(Streams { from_guest: Box::pin(StreamReader::new(stdout)), to_guest: attached.input })
}

/// Returns when the container and its volumes are gone.
pub async fn remove(docker: &Docker, name: &str) {
    let forced = RemoveContainerOptions { force: true, v: true, link: false };
    let removed = docker.remove_container(name, Some(forced)).await;
    // The engine is already removing it.
    if removed.is_err_and(|error| status(&error) == Some(409)) {
        wait_until_gone(docker, name).await;
    }
}

async fn wait_until_gone(docker: &Docker, name: &str) {
    let mut gone = docker.wait_container(name, Some(WaitContainerOptions { condition: "removed".into() }));
    let _ = tokio::time::timeout(REMOVAL_PATIENCE, gone.next()).await;
}

/// Removes what the kernel has left, as root, in an overlay's `work` folder.
pub async fn scrub(docker: &Docker, image: &str, work: &Path) {
    let name = new_name();
    let host_config = HostConfig {
        mounts: Some(vec![bind(work, Path::new("/scrub"), false)]),
        cap_add: Some(vec!["DAC_OVERRIDE".into()]),
        ..locked_down()
    };
    let body = body(image, "0:0", ["rm", "-rf", "/scrub/work"].map(String::from).into(), host_config);
    if attach_and_start(docker, &name, body, LastWords::default()).await.is_ok() {
        wait_until_gone(docker, &name).await;
    }
    remove(docker, &name).await;
}

fn new_name() -> String {
    format!("{NAME_PREFIX}{}", uuid::Uuid::new_v4().simple())
}

#[async_trait]
impl Instance for Container {
    fn placement(&self) -> Placement {
        self.placement.clone()
    }

    async fn connect(&self) -> Result<Streams> {
        take_streams(&self.streams)
    }

    async fn post_mortem(&self) -> Option<Error> {
        Some(self.last_words.explain("its container stopped"))
    }

    async fn remove(&self) {
        remove(&self.docker, &self.name).await;
        if let Some(overlay) = self.overlay.as_ref().filter(|overlay| overlay.needs_root()) {
            scrub(&self.docker, &self.image, &overlay.work).await;
        }
    }
}

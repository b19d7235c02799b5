//! Finding the Docker engine, and saying what to do when it does not answer.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as DockerError;
use tokio::process::Command;

use crate::config::Env;
use crate::error::{Error, Result, describe};
use crate::sandbox::MANAGED_BY;

const USUAL_HOST: &str = "unix:///var/run/docker.sock";
const OLDEST_API: (u32, u32) = (1, 41);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Engine {
    pub docker: Docker,
    pub host: String,
    pub api_version: String,
    pub(super) env: Env,
}

impl Engine {
    pub async fn connect(env: &Env) -> Result<Self> {
        let host = match env.get("DOCKER_HOST") {
            Some(host) => host.to_owned(),
            None => bollard::context::resolve_host(USUAL_HOST).map_err(|error| unreachable("its context", &error))?,
        };
        let docker = Docker::connect_with_host(&host).map_err(|error| unreachable(&host, &error))?;
        // Unlike a request for the version, a ping makes the engine start no programs.
        let ping = docker.clone().with_timeout(PATIENCE).ping_info().await;
        let api_version = ping.map_err(|error| unreachable(&host, &error))?.api_version.unwrap_or_default();
        let numbers = api_version.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        if numbers.is_some_and(|numbers| numbers < OLDEST_API) {
            let message = format!("Docker at {host} is too old: it speaks API {api_version}");
            return Err(Error::setup(message).hint("install Docker 20.10 or later"));
        }
        Ok(Self { docker, host, api_version, env: env.clone() })
    }

    /// Whether it can be expected to see our files.
    pub fn is_local(&self) -> bool {
        self.host.starts_with("unix://")
    }

    /// Whether root in a container is the invoking user outside.
    pub async fn is_rootless(&self) -> bool {
        let socket = self.host.strip_prefix("unix://").and_then(|path| std::fs::metadata(path).ok());
        // Asking is slow, and the usual engine is known by its socket.
        if socket.is_none_or(|socket| socket.uid() == 0) {
            return false;
        }
        let options = self.docker.info().await.ok().and_then(|info| info.security_options);
        options.into_iter().flatten().any(|option| option.contains("rootless"))
    }

    /// `program` with the environment in which the `docker` command finds this engine, and the user's logins.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.variables());
        command
    }
}

pub fn labels() -> HashMap<String, String> {
    [(MANAGED_BY.0.into(), MANAGED_BY.1.into())].into()
}

pub fn status(error: &DockerError) -> Option<u16> {
    match error {
        DockerError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The engine's own words, if it has answered.
pub fn reason(error: &DockerError) -> String {
    match error {
        DockerError::DockerResponseServerError { message, .. } => message.trim().into(),
        DockerError::DockerStreamError { error } => error.trim().into(),
        other => describe(other),
    }
}

fn unreachable(host: &str, error: &DockerError) -> Error {
    let reason = reason(error);
    let hint = if reason.to_lowercase().contains("permission denied") {
        "join the docker group (`sudo usermod -aG docker $USER`), and log in again"
    } else {
        "install and start Docker, or set DOCKER_HOST. To run code on this machine with no sandbox, pass \
         --execution-backend host"
    };
    Error::setup(format!("cannot reach Docker at {host}: {reason}")).hint(hint)
}

//! `runtime.backend: docker`: this same command, run again in a container, with its sandboxes as siblings.
//!
//! The container sees this machine's folders at their own paths, and may write only where Faraday keeps its
//! records. It shares this machine's network, so a model on localhost is still there.

mod mounts;
mod tether;

use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use self::mounts::Mounts;
use self::tether::Tether;
pub use self::tether::environment;
use super::{Exit, output, signals};
use crate::config::{AppRuntime, Backend, Settings};
use crate::error::{Context, Error, Result};
use crate::sandbox::MANAGED_BY;
use crate::sandbox::docker::Engine;

/// It has no files: the binary and its libraries are this machine's own, so there is nothing to build.
const EMPTY_IMAGE: &str = "faraday-app:empty";
/// What libraries read from the process itself. All else, keys included, goes over the tether.
const PROCESS_VARIABLES: &[&str] = &[
    "HOME",
    "PATH",
    "TERM",
    "NO_COLOR",
    "CLICOLOR_FORCE",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "LD_LIBRARY_PATH",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// What the command in the container reads on stdin.
pub enum Input {
    Nothing,
    /// What this process has already read.
    Text(String),
    Inherited,
}

/// What a front door knows beyond the settings.
pub struct Handover {
    pub input: Input,
    /// Further folders that the command writes to.
    pub writes: Vec<PathBuf>,
    /// The caller has tools of its own, which cannot move.
    pub has_tools: bool,
}

/// Runs the command in a container, if the settings ask for that and it can be done. `None` means: go on here.
pub async fn hand_over(settings: &mut Settings, handover: Handover) -> Result<Option<Exit>> {
    if settings.config.runtime.backend != AppRuntime::Docker || tether::is_inside(&settings.env) {
        return Ok(None);
    }
    let engine = Engine::connect(&settings.env).await?;
    let Some(obstacle) = obstacle(settings, &engine, handover.has_tools).await else {
        return run_inside(settings, &engine, handover).await.map(Some);
    };
    if settings.config.execution.backend == Backend::Host {
        // The container was to be all that confines the code.
        let error = Error::usage(format!("runtime.backend is docker, but {obstacle}"));
        return Err(error.hint("set execution.backend: docker, so that code still runs in a container"));
    }
    settings
        .notices
        .push(format!("Faraday itself runs on the host, since {obstacle}. Code still runs in its sandbox."));
    settings.config.runtime.backend = AppRuntime::Host;
    Ok(None)
}

async fn obstacle(settings: &Settings, engine: &Engine, has_tools: bool) -> Option<&'static str> {
    let config = &settings.config;
    let starts_programs = config.mcp_servers.values().any(|server| server.command.is_some());
    let is_desktop = engine.host.contains("/.docker/");
    if !cfg!(target_os = "linux") || !engine.is_local() || is_desktop || engine.is_rootless().await {
        Some("this Docker engine does not share this machine's files, users and network")
    } else if has_tools || starts_programs || !config.tool_modules.is_empty() {
        Some("your tools live on the host")
    } else if matches!(config.execution.backend, Backend::Kubernetes | Backend::Modal) {
        Some("the backend's login lives on the host")
    } else if engine.command("docker").arg("--version").output().await.is_err() {
        Some("the docker command is not installed")
    } else {
        None
    }
}

async fn run_inside(settings: &Settings, engine: &Engine, Handover { input, writes, .. }: Handover) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let app_image = settings.config.runtime.app_image.as_deref();
    if app_image.is_none() {
        provide_empty_image(engine).await?;
    }
    let tether = Tether::open()?;
    let mounts = Mounts::prepare(settings, writes, tether.folder())?;
    let mut docker = docker_run(settings, engine, &tether)?;
    docker.args(mounts.arguments());

    let has_terminal =
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    match input {
        Input::Text(_) => docker.arg("--interactive").stdin(Stdio::piped()).process_group(0),
        _ if has_terminal => docker.args(["--interactive", "--tty"]),
        // In a group of its own, so that Ctrl-C reaches the command once, by the tether.
        Input::Inherited => docker.arg("--interactive").process_group(0),
        Input::Nothing => docker.stdin(Stdio::null()).process_group(0),
    };
    match app_image {
        Some(image) => docker.args(["--entrypoint", "faraday", "--", image]),
        None => docker.arg(EMPTY_IMAGE).arg(std::env::current_exe().context("cannot find Faraday's own binary")?),
    };
    let mut child = docker.args(std::env::args_os().skip(1)).spawn().context("cannot run docker")?;
    if let (Input::Text(text), Some(mut stdin)) = (input, child.stdin.take()) {
        tokio::spawn(async move { stdin.write_all(text.as_bytes()).await });
    }
    let status = tokio::select! {
        status = child.wait() => status.context("cannot wait for docker")?,
        error = tether.hold(&settings.env, &cancel) => return Err(error),
    };
    Ok(Exit::from_code(status.code()).unwrap_or_else(|| {
        output::print_error(
            &Error::failed(format!("Faraday's container failed ({status})")).hint("try --app-runtime host"),
        );
        Exit::Failure
    }))
}

fn docker_run(settings: &Settings, engine: &Engine, tether: &Tether) -> Result<Command> {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let mut docker = engine.command("docker");
    docker.args(["run", "--rm", "--read-only", "--network=host", "--log-driver=none", "--sig-proxy=false"]);
    docker.args([
        "--security-opt=no-new-privileges",
        "--security-opt=label=disable",
        "--tmpfs=/faraday-tmp:exec,mode=1777",
    ]);
    docker.arg(format!("--label={}={}", MANAGED_BY.0, MANAGED_BY.1)).arg(format!("--user={user}:{group}"));
    // The arguments are read again inside. A resumed run's own directory may be another.
    let here = std::env::current_dir().context("cannot find the working directory")?;
    docker.arg("--workdir").arg(here).args(["--env=TMPDIR=/faraday-tmp", "--env"]).arg(tether.variable());
    docker.args(
        PROCESS_VARIABLES.iter().filter(|name| settings.env.get(name).is_some()).flat_map(|name| ["--env", name]),
    );
    let groups = rustix::process::getgroups().context("cannot list the user's groups")?;
    docker.args(groups.iter().map(|group| format!("--group-add={}", group.as_raw())));
    if settings.config.execution.backend == Backend::Docker {
        let socket = Path::new(engine.host.trim_start_matches("unix://"));
        let owner = socket.metadata().with_context(|| format!("cannot find {}", socket.display()))?.gid();
        docker.arg(format!("--group-add={owner}")).arg(mounts::bind(socket, Path::new("/faraday-docker.sock"), false));
        docker.arg("--env=DOCKER_HOST=unix:///faraday-docker.sock");
    }
    Ok(docker)
}

async fn provide_empty_image(engine: &Engine) -> Result<()> {
    if engine.find_image(EMPTY_IMAGE).await?.is_some() {
        return Ok(());
    }
    let mut import = engine.command("docker");
    import.args(["import", "-", EMPTY_IMAGE]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = import.spawn().context("cannot run docker")?;
    if let Some(mut stdin) = child.stdin.take() {
        // Two blocks of zeros are a tar archive with nothing in it.
        stdin.write_all(&[0; 1024]).await.context("cannot make Faraday's image")?;
    }
    let imported = child.wait_with_output().await.context("cannot make Faraday's image")?;
    let complaint = || format!("cannot make Faraday's image: {}", String::from_utf8_lossy(&imported.stderr).trim());
    if imported.status.success() { Ok(()) } else { Err(Error::setup(complaint())) }
}

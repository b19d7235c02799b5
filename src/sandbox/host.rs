//! The `host` backend: the guest as an ordinary process of the user's, with nothing to confine it.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::process::Command;

use super::process::Process;
use super::{Image, Instance, Launch, Launcher, Placement, check_mounts, guest};
use crate::config::{Env, Settings};
use crate::error::{Check, Context, Error, Result};
use crate::event::Reporter;

/// All that code gets of the user's environment: what finds programs and certificates, and no key.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH",
    "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "CUDA_VISIBLE_DEVICES",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
];

struct Host {
    python: PathBuf,
}

pub fn connect(settings: &Settings, reporter: &Reporter) -> Result<Arc<dyn Launcher>> {
    let python = find_python(&settings.env)?;
    check_mounts(settings)?;
    reporter.warning(
        "The host backend cannot be confined: code runs as you, and can reach all your files and the network.",
    );
    let execution = &settings.config.execution;
    if execution.image.is_some() || !execution.packages.is_empty() {
        let python = python.display();
        reporter.warning(format!("execution.image and execution.packages have no effect here: code runs on {python}."));
    }
    Ok(Arc::new(Host { python }))
}

pub fn doctor(settings: &Settings) -> Vec<Check> {
    let found = find_python(&settings.env).map(|python| format!("{}, with no sandbox", python.display()));
    vec![Check::new("Python", found)]
}

pub fn find_python(env: &Env) -> Result<PathBuf> {
    let folders = std::env::split_paths(env.get("PATH").unwrap_or("/usr/local/bin:/usr/bin"));
    let python = folders.map(|folder| env.path(folder).join("python3")).find(|python| python.is_file());
    python.ok_or_else(|| Error::setup("there is no python3 on the PATH").hint("install Python 3.8 or later"))
}

#[async_trait]
impl Launcher for Host {
    fn image(&self) -> Option<Image> {
        None
    }

    fn describe(&self) -> String {
        "Code runs on the user's own machine, with no sandbox: stay inside the workspace, and install nothing unasked. \
         `pip list` shows the Python packages."
            .into()
    }

    async fn launch(&self, Launch { settings, workspace, .. }: &Launch) -> Result<Box<dyn Instance>> {
        let root = workspace.folder().await?;
        let foreign = link_mounts(settings, &root, workspace.snapshot().is_bound())?;
        let foreign = foreign.into_iter().chain(workspace.masked().iter().cloned()).collect();
        let inherited = INHERITED.iter().filter_map(|name| Some((name, settings.env.get(name)?)));
        let mut command = Command::new(&self.python);
        command.args(&guest::command()[1..]).current_dir(&settings.env.cwd);
        command.env_clear().envs(inherited).envs(guest::startup_env(settings)?);
        // Or macOS ends a forked Python as soon as it asks for the system's proxy.
        command.envs(cfg!(target_os = "macos").then_some(("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")));
        let process = Process::spawn(command, Placement { root, is_unconfined: true, foreign, ..Placement::default() });
        Ok(Box::new(process.with_context(|| format!("cannot start {}", self.python.display()))?))
    }
}

/// With no container, a mount can only be a link in the copy. Returns the links.
fn link_mounts(settings: &Settings, root: &Path, is_bound: bool) -> Result<Vec<PathBuf>> {
    let execution = &settings.config.execution;
    let mut links = Vec::new();
    for mount in execution.mounts.iter().filter(|mount| root.join(&mount.target) != mount.source) {
        let target = Path::new(&mount.target);
        let inside = target.strip_prefix(&execution.workspace.mount_path).unwrap_or(target);
        let inside: PathBuf = inside.components().filter(|part| *part != Component::CurDir).collect();
        if is_bound || inside.is_absolute() {
            return Err(Error::usage(format!("the host backend cannot mount anything at {}", mount.target))
                .hint("use a relative target with init_mode: copy, or the docker backend"));
        }
        let link = root.join(&inside);
        if !link.is_symlink() {
            let folder = link.parent().map_or(Ok(()), std::fs::create_dir_all);
            let linked = folder.and_then(|()| std::os::unix::fs::symlink(&mount.source, &link));
            linked.with_context(|| format!("cannot mount {} at {}", mount.source.display(), mount.target))?;
        }
        links.push(inside);
    }
    Ok(links)
}

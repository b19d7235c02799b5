//! What Docker is asked for: the container's limits, its confinement and its mounts.

use std::collections::HashMap;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, DeviceRequest, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig,
};

use super::engine::labels;
use crate::config::{Execution, NetworkMode};
use crate::workspace::Overlay;

const SLOW_TO_SYNC: u64 = 100 * bytesize::MIB;

/// A container that runs `command` for as long as we hold its stdin.
pub fn body(image: &str, user: &str, command: Vec<String>, host_config: HostConfig) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.into()),
        user: Some(user.into()),
        hostname: Some("sandbox".into()),
        entrypoint: Some(command),
        // The image's own would be made, as root, if it lay in the workspace.
        working_dir: Some("/".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        labels: Some(labels()),
        host_config: Some(host_config),
        ..Default::default()
    }
}

pub fn locked_down() -> HostConfig {
    HostConfig {
        auto_remove: Some(true),
        network_mode: Some("none".into()),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        // Its stdout carries the user's files.
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        // The guest has to be the first process, which code cannot kill.
        init: Some(false),
        ..Default::default()
    }
}

pub fn limited(execution: &Execution, mounts: Vec<Mount>) -> HostConfig {
    let (limits, memory) = (&execution.limits, execution.limits.memory.0 as i64);
    let gpus = DeviceRequest {
        count: Some(limits.gpus.into()),
        capabilities: Some(vec![vec!["gpu".into()]]),
        ..Default::default()
    };
    HostConfig {
        memory: Some(memory),
        memory_swap: Some(memory),
        // joblib and PyTorch share arrays there. What is used counts as memory.
        shm_size: Some(memory / 2),
        nano_cpus: limits.cpus.map(|cpus| (cpus * 1e9) as i64),
        pids_limit: Some(limits.pids.get().into()),
        device_requests: (limits.gpus > 0).then(|| vec![gpus]),
        network_mode: Some(if execution.network == NetworkMode::Direct { "default" } else { "none" }.into()),
        mounts: Some(mounts),
        ..locked_down()
    }
}

fn mount(kind: MountType, target: &Path) -> Mount {
    Mount { typ: Some(kind), target: Some(target.to_string_lossy().into()), ..Default::default() }
}

pub fn bind(source: &Path, target: &Path, read_only: bool) -> Mount {
    Mount {
        source: Some(source.to_string_lossy().into()),
        read_only: Some(read_only),
        ..mount(MountType::BIND, target)
    }
}

/// Puts an empty file or folder in front of what is there.
pub fn mask(target: &Path, is_folder: bool) -> Mount {
    match is_folder {
        true => Mount { read_only: Some(true), ..mount(MountType::TMPFS, target) },
        false => bind(Path::new("/dev/null"), target, true),
    }
}

/// A volume with no name, which Docker therefore removes with its container.
pub fn volume(target: &Path, options: Option<HashMap<String, String>>) -> Mount {
    let driver_config = Some(MountVolumeOptionsDriverConfig { name: Some("local".into()), options });
    let options = MountVolumeOptions { no_copy: Some(true), labels: Some(labels()), driver_config, subpath: None };
    Mount { volume_options: Some(options), ..mount(MountType::VOLUME, target) }
}

pub fn overlay(target: &Path, Overlay { lower, upper, work }: &Overlay, bytes: u64) -> Mount {
    let (lower, upper, work) = (lower.display(), upper.display(), work.display());
    // Without `redirect_dir`, a folder of the snapshot cannot be renamed.
    let mut options = format!("lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=on");
    // Otherwise unmounting waits for the fresh snapshot to reach the disk. But it leaves a mark that only root can
    // remove, which costs anyone else another container.
    if (rustix::process::geteuid().is_root() || bytes > SLOW_TO_SYNC)
        && kernel_version().is_some_and(|version| version >= (5, 10))
    {
        options += ",volatile";
    }
    let options = [("type", "overlay"), ("device", "overlay"), ("o", &options)];
    volume(target, Some(options.map(|(name, value)| (name.into(), value.into())).into()))
}

fn kernel_version() -> Option<(u32, u32)> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

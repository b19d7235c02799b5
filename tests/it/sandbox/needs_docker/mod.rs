//! The Docker backend, on the real engine.

mod containers;
mod engines;
mod images;
mod proxy;

use std::process::Command;

use super::{conformance, docker_project};

conformance!(docker_project);

/// What the `docker` command prints, or `None` if it fails.
fn docker(arguments: &[&str]) -> Option<String> {
    let output = Command::new("docker").args(arguments).output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// A workspace that is large enough to get an overlay.
fn with_many_files(project: crate::support::Project) -> crate::support::Project {
    (0..300).for_each(|number| drop(project.write(format!("data/{number}"), "before")));
    project
}

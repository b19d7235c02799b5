//! What a run starts from, what is kept of its work, and how that gets back to the source.

mod apply;
mod mirror;
mod needs_docker;
mod snapshot;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use faraday::error::Result;
use faraday::workspace::Snapshot;
use serde_json::json;

use crate::support::{Finished, Project};

/// Runs one bash call, whose output is the answer.
#[track_caller]
fn run_bash(project: Project, code: &str, flags: &[&str]) -> (Project, Finished) {
    let project = project.script(json!([{"bash": code}, {"say": "{{ output }}."}]));
    let finished = project.run(&[&["run", "do it"], flags].concat()).exits(0);
    (project, finished)
}

async fn take(project: &Project, added: &[PathBuf]) -> Result<Arc<Snapshot>> {
    let snapshot = Snapshot::take(&project.settings(), added).await?;
    snapshot.ready().await?;
    Ok(snapshot)
}

/// The files and links below `root`.
fn listing(root: &Path) -> Vec<String> {
    let entries = faraday::workspace::Tree::open(root).unwrap().walk(Path::new("."));
    let files = entries.iter().filter(|entry| !entry.is_folder());
    let mut names: Vec<_> = files.map(|entry| entry.path.to_string_lossy()[2..].to_owned()).collect();
    names.sort();
    names
}

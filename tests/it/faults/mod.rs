//! Nothing is lost under faults, and nothing that a sandbox sends does harm. See docs/faults.md.

mod check;
mod fuzz;
mod needs_cluster;
mod needs_docker;
mod needs_minio;
mod needs_user_namespaces;
mod plan;
mod scientist;
mod trial;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Everything in `root`, without following links.
fn walk(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    ignore::WalkBuilder::new(root).standard_filters(false).build().map(|found| found.unwrap().into_path())
}

/// The bytes, mode and time of everything in a folder.
type Fingerprint = BTreeMap<PathBuf, (Option<Vec<u8>>, Permissions, SystemTime)>;

fn fingerprint(root: &Path) -> Fingerprint {
    let describe = |path: PathBuf| {
        let facts = path.symlink_metadata().unwrap();
        let content = facts.is_file().then(|| fs::read(&path).unwrap());
        (path, (content, facts.permissions(), facts.modified().unwrap()))
    };
    walk(root).map(describe).collect()
}

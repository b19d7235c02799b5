//! Removing a tree on all cores, however deep it is and whatever modes its folders were given.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

/// A folder this many bytes below the root is moved up, so that no path passes the system's limit.
const DEEP: usize = 256;

/// Removes all that can be removed, and returns the folders that could not be opened.
pub fn remove_tree(root: &Path) -> Vec<PathBuf> {
    let (mut levels, mut stuck) = (Vec::new(), Vec::new());
    let mut level = vec![root.to_owned()];
    unlock(root);
    while !level.is_empty() {
        let below = level.par_iter().flat_map_iter(|folder| remove_files(folder, root)).collect();
        levels.push(std::mem::replace(&mut level, below));
    }
    for folder in levels.into_iter().rev().flatten() {
        if fs::remove_dir(&folder).is_err() && folder.exists() && folder.read_dir().is_err() {
            stuck.push(folder);
        }
    }
    stuck
}

/// Returns the folders that `folder` holds.
fn remove_files(folder: &Path, root: &Path) -> Vec<PathBuf> {
    let children: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
    let remove = |child: &fs::DirEntry| {
        let path = child.path();
        if !child.file_type().is_ok_and(|kind| kind.is_dir()) {
            let _ = fs::remove_file(path);
            return None;
        }
        unlock(&path);
        if path.as_os_str().len() < root.as_os_str().len() + DEEP {
            return Some(path);
        }
        let higher = root.join(uuid::Uuid::new_v4().simple().to_string());
        Some(if fs::rename(&path, &higher).is_ok() { higher } else { path })
    };
    // Threads that share a folder wait for its lock, which pays only in a large one.
    children.par_iter().with_min_len(1000).filter_map(remove).collect()
}

fn unlock(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
}

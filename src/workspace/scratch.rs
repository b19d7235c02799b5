//! The folder of one snapshot under `copy_root`: private, locked while in use, and gone without a trace afterwards.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::exclusions::is_generated_name;
use super::manifest::MANIFEST;
use super::remove::remove_tree;
use crate::config::{RUNTIME_DIR, Settings};
use crate::error::{Error, Result};
use crate::util::{blocking, free_bytes, new_id};

pub(super) struct Scratch {
    pub path: PathBuf,
    pub keep: AtomicBool,
    lock: File,
}

impl Scratch {
    pub fn create(copy_root: &Path) -> Result<Self> {
        let created = create_private(copy_root, "snapshot").and_then(|path| {
            let scratch = Self::hold(path, false)?;
            fs::create_dir(scratch.path.join(super::ARTIFACTS))?;
            fs::write(scratch.path.join(".gitignore"), "*\n")?;
            Ok(scratch)
        });
        created.map_err(|error| {
            Error::setup(format!("cannot make a workspace copy in {}: {error}", copy_root.display()))
                .hint("set runtime.workspace.copy_root to a folder that you may write to")
        })
    }

    /// The snapshot that an unfinished run kept, if it is still there and was complete.
    pub fn reopen(copy_root: &Path, name: &str) -> Option<Self> {
        // The name comes from a run folder, and what it names will be removed in the end.
        let path = is_snapshot_name(name).then(|| copy_root.join(name))?;
        let scratch = Self::hold(path, true).ok()?;
        let is_complete = scratch.path.join(MANIFEST).exists();
        scratch.keep.store(is_complete, Ordering::Relaxed);
        is_complete.then_some(scratch)
    }

    fn hold(path: PathBuf, keep: bool) -> io::Result<Self> {
        let lock = File::options().create(true).append(true).read(true).open(path.join("lock"))?;
        // Some cluster file systems have no locks. Runs work there; `clean` just cannot tell that they are alive.
        let _ = lock.lock_shared();
        Ok(Self { path, keep: keep.into(), lock })
    }

    pub fn free_bytes(&self) -> u64 {
        free_bytes(&self.path)
    }

    /// Returns the folders that only root can empty, or `None` if another process still uses the snapshot.
    fn remove(&self) -> Option<Vec<PathBuf>> {
        if matches!(self.lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return None;
        }
        // First, so that a removal which is cut short leaves nothing that looks complete.
        let _ = fs::remove_file(self.path.join(MANIFEST));
        let stuck = remove_tree(&self.path);
        let ours = self.path.ancestors().take_while(|folder| folder.iter().any(|name| name == RUNTIME_DIR));
        ours.for_each(|folder| drop(fs::remove_dir(folder)));
        Some(stuck)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.keep.load(Ordering::Relaxed) {
            self.remove();
        }
    }
}

fn is_snapshot_name(name: &str) -> bool {
    name.starts_with("snapshot_") && is_generated_name(name) && !name.contains('/')
}

/// A new folder in `parent` that only this user can enter.
pub(super) fn create_private(parent: &Path, prefix: &str) -> io::Result<PathBuf> {
    let path = parent.join(new_id(prefix));
    let create = || fs::create_dir_all(parent).and_then(|()| DirBuilder::new().mode(0o700).create(&path));
    // Another process that is just ending removes `parent` if it finds it empty.
    (0..5).fold(create(), |created, _| created.or_else(|_| create())).map(|()| path)
}

#[derive(Debug, Default)]
pub struct Cleaned {
    pub removed: Vec<PathBuf>,
    /// Overlay work folders in which the kernel has left files of root's. The engine can empty them.
    pub stuck: Vec<PathBuf>,
}

/// Removes the snapshots and layers that no live process holds. Copies made for `keep_copy` stay.
pub async fn clean(settings: &Settings) -> Result<Cleaned> {
    clean_where(settings, |_| true).await
}

/// Removes only what is left of snapshots whose removal could not be finished. No run can resume on those.
pub async fn clean_remains(settings: &Settings) -> Result<Cleaned> {
    clean_where(settings, |folder| !folder.join(super::ARTIFACTS).exists() && folder.read_dir().is_ok_and(has_layer))
        .await
}

/// Unlike a snapshot that another process has only just begun.
fn has_layer(children: fs::ReadDir) -> bool {
    children.flatten().any(|child| child.file_name().to_string_lossy().starts_with("layer_"))
}

async fn clean_where(settings: &Settings, is_due: fn(&Path) -> bool) -> Result<Cleaned> {
    let copy_root = settings.config.runtime.workspace.copy_root.clone();
    blocking(move || {
        let mut cleaned = Cleaned::default();
        let children = copy_root.read_dir().into_iter().flatten().flatten();
        let folders = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
        let snapshots = folders.filter(|child| child.file_name().to_str().is_some_and(is_snapshot_name));
        let due = snapshots.map(|child| child.path()).filter(|folder| is_due(folder));
        for scratch in due.filter_map(|folder| Scratch::hold(folder, true).ok()) {
            let stuck = scratch.remove().unwrap_or_default();
            cleaned.stuck.extend(stuck.iter().filter_map(|folder| folder.parent().map(Path::to_owned)));
            cleaned.removed.extend((!scratch.path.exists()).then(|| scratch.path.clone()));
        }
        Ok(cleaned)
    })
    .await
}

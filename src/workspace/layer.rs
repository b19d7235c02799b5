//! One sandbox's private view of a snapshot: a copy-on-write layer over it, or a plain copy.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::copy::Copier;
use super::mirror::Mirror;
use super::remove::remove_tree;
use super::scratch::create_private;
use super::snapshot::Snapshot;
use super::tree::Tree;
use super::{Manifest, OUTPUTS};
use crate::error::{Context, Result};
use crate::util::blocking;

/// Up to these sizes, a plain copy is made sooner than an overlay is mounted.
const FEW_ENTRIES: usize = 256;
const FEW_BYTES: u64 = 16 * bytesize::MIB;

/// The folders of an overlay mount.
#[derive(Debug, Clone)]
pub struct Overlay {
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

impl Overlay {
    /// Once unmounted: whether the kernel has left files in `work` that this user cannot remove.
    pub fn needs_root(&self) -> bool {
        !remove_tree(&self.work.join("work")).is_empty()
    }
}

pub struct Workspace {
    snapshot: Arc<Snapshot>,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    copy: Option<PathBuf>,
    layer: Option<PathBuf>,
}

impl Workspace {
    pub fn new(snapshot: Arc<Snapshot>) -> Arc<Self> {
        Arc::new(Self { snapshot, made: Mutex::default() })
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// A plain copy, the same one on every call. In bind mode, the source.
    pub async fn folder(self: &Arc<Self>) -> Result<PathBuf> {
        self.snapshot.ready().await?;
        let workspace = self.clone();
        blocking(move || workspace.plain_copy()).await
    }

    /// The plain copy could not be mounted, so code runs elsewhere after all.
    pub fn forsake_copy(&self) {
        self.made().copy.take().iter().for_each(|copy| drop(remove_tree(copy)));
    }

    /// `None` where a plain copy is quicker, or is to be kept.
    pub async fn overlay(&self) -> Result<Option<Overlay>> {
        let manifest = self.snapshot.ready().await?;
        let Some(scratch) = self.snapshot.scratch.as_ref().filter(|_| cfg!(target_os = "linux")) else {
            return Ok(None);
        };
        let fits_mount_options = scratch.path.to_str().is_some_and(|path| !path.contains([',', ':', '\\', '"']));
        if is_small(manifest) || self.snapshot.keep_copies_in.is_some() || !fits_mount_options {
            return Ok(None);
        }
        let failed = || format!("cannot make a layer in {}", scratch.path.display());
        let mut made = self.made();
        let layer = made.layer.clone().map_or_else(|| create_private(&scratch.path, "layer"), Ok);
        let layer = made.layer.insert(layer.with_context(failed)?);
        let overlay =
            Overlay { lower: self.snapshot.root().into(), upper: layer.join("upper"), work: layer.join("work") };
        [&overlay.upper, &overlay.work].into_iter().try_for_each(fs::create_dir_all).with_context(failed)?;
        Ok(Some(overlay))
    }

    /// In bind mode, the paths in the workspace to hide.
    pub fn masked(&self) -> &[PathBuf] {
        &self.snapshot.guards.masked
    }

    /// In bind mode, the paths in the workspace to mount read-only.
    pub fn protected(&self) -> &[PathBuf] {
        &self.snapshot.guards.protected
    }

    /// In bind mode, added files from outside the source, to mount read-only at their own paths.
    pub fn outside_files(&self) -> &[PathBuf] {
        &self.snapshot.guards.outside_files
    }

    /// Removes the layer or copy, or with `keep_copy` returns it. The sandbox must have ended.
    pub async fn close(self: &Arc<Self>, mirror: &Mirror) -> Result<Option<PathBuf>> {
        let (workspace, mirror) = (self.clone(), mirror.clone());
        blocking(move || {
            if workspace.snapshot.keep_copies_in.is_none() {
                workspace.discard();
                return Ok(None);
            }
            let ran_elsewhere = workspace.made().copy.is_none();
            let copy = workspace.plain_copy()?;
            if ran_elsewhere {
                replay(&mirror, &copy)?;
            }
            Ok(Some(copy))
        })
        .await
    }

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn plain_copy(&self) -> Result<PathBuf> {
        let (snapshot, mut made) = (&self.snapshot, self.made());
        let Some(scratch) = &snapshot.scratch else { return Ok(snapshot.root().into()) };
        if let Some(copy) = &made.copy {
            return Ok(copy.clone());
        }
        let parent = snapshot.keep_copies_in.as_ref().unwrap_or(&scratch.path);
        let created = create_private(parent, "workspace").and_then(|to| fs::create_dir(to.join(OUTPUTS)).map(|()| to));
        let to = created.with_context(|| format!("cannot make a copy in {}", parent.display()))?;
        let locate = |path: &Path| snapshot.root().join(path);
        let copier = Copier { locate: &locate, to: &to, hashed: false, abandoned: &AtomicBool::new(false) };
        let entries = snapshot.manifest()?.items().iter().map(|item| &item.entry);
        copier.copy(entries).inspect_err(|_| drop(remove_tree(&to)))?;
        Ok(made.copy.insert(to).clone())
    }

    fn discard(&self) {
        let Made { copy, layer } = std::mem::take(&mut *self.made());
        for folder in copy.filter(|_| self.snapshot.keep_copies_in.is_none()).into_iter().chain(layer) {
            remove_tree(&folder);
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.discard();
    }
}

fn is_small(manifest: &Manifest) -> bool {
    manifest.items().len() <= FEW_ENTRIES && manifest.items().iter().map(|item| item.size()).sum::<u64>() <= FEW_BYTES
}

/// Brings a fresh copy to the state in which a remote sandbox ended.
fn replay(mirror: &Mirror, copy: &Path) -> Result<()> {
    let (tree, saved) = (Tree::open(copy)?, mirror.saved()?);
    let failed = || format!("cannot complete {}", copy.display());
    saved.remove.iter().try_for_each(|path| tree.remove(path)).with_context(failed)?;
    for (entry, bytes) in &saved.write {
        let written = match entry.is_file() {
            true => File::open(bytes)
                .and_then(|bytes| tree.receive(Path::new(""), entry, entry.mode, bytes))
                .and_then(|draft| draft.place(&entry.path)),
            false => tree.create(&entry.path, &entry.kind),
        };
        written.with_context(failed)?;
    }
    Ok(())
}

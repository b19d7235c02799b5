//! The list of what a workspace held at the start.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::slice::ParallelSliceMut;
use serde::{Deserialize, Serialize};

use super::entry::{Digest, Item, Kind, same};
use super::tree::Tree;
use crate::error::Result;

/// Its place in a run folder, a batch folder and a snapshot's folder alike.
pub(super) const MANIFEST: &str = "run_artifacts/workspace_manifest.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    /// Sorted by path, so that a folder is followed by all that it holds.
    items: Vec<Item>,
    #[serde(skip)]
    digest: OnceLock<Digest>,
}

impl Manifest {
    pub(super) fn new(mut items: Vec<Item>) -> Self {
        items.par_sort_by(|a, b| a.path.cmp(&b.path));
        Self { version: 1, items, digest: OnceLock::new() }
    }

    /// The manifest of a run, unless it ended before its workspace was ready.
    pub fn read(run_dir: &Path) -> Result<Option<Self>> {
        Ok(Tree::open(run_dir)?.read_json::<Self>(MANIFEST)?.map(|stored| Self::new(stored.items)))
    }

    pub(super) fn write(&self, folder: &Path) -> io::Result<()> {
        let (path, draft) = (folder.join(MANIFEST), folder.join(MANIFEST).with_extension("tmp"));
        let mut file = BufWriter::with_capacity(1 << 16, File::create(&draft)?);
        serde_json::to_writer(&mut file, self)?;
        file.flush()?;
        std::fs::rename(draft, path)
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn get(&self, path: &Path) -> Option<&Item> {
        self.within(path).next().filter(|item| item.path == path)
    }

    /// What is at `path`, and all below it.
    pub(super) fn within(&self, path: &Path) -> impl Iterator<Item = &Item> {
        let first = self.items.partition_point(|item| item.path.as_path() < path);
        self.items[first..].iter().take_while(move |item| item.path.starts_with(path))
    }

    /// Equal for workspaces with the same files and links, whenever and wherever they were written.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let mut hasher = blake3::Hasher::new();
            for item in self.contents() {
                hasher.update(item.path.as_os_str().as_bytes()).update(b"\0");
                match (&item.kind, item.hash) {
                    (Kind::Link { target }, _) => hasher.update(b"link").update(target.as_os_str().as_bytes()),
                    (_, Some(hash)) => hasher.update(b"file").update(hash.0.as_bytes()),
                    (_, None) => hasher.update(format!("unread {} {}", item.size(), item.mtime).as_bytes()),
                };
                hasher.update(b"\0");
            }
            Digest(hasher.finalize())
        })
    }

    /// The files and links that were added, changed or removed on the way from this manifest to `later`.
    pub fn differences(&self, later: &Self) -> Vec<PathBuf> {
        let differs = |item: &&Item| !same(self.get(&item.path), later.get(&item.path));
        let both = self.contents().chain(later.contents());
        let mut paths: Vec<_> = both.filter(differs).map(|item| item.path.clone()).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// Folders are no part of a comparison: one may be there only to hold Faraday's outputs.
    fn contents(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| !item.is_folder())
    }
}
